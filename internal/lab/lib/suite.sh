# shellcheck shell=bash
# `lab test`: the end-to-end suite, from nothing to nothing.

# With --once, the control plane's tests are shared out between the layouts of etcd, not run on both.
STACKED_TESTS='OneMemberOff|ThreeShrink|KilledInEachStep'

# run_suite [--once]. Control planes go last, since only a restore of the whole lab brings one back.
run_suite() {
  local failed=0 on_host=() on_stacked=() e2e=./internal/lab/e2e
  case ${1:-} in
    '') ;;
    --once) on_host=(-skip "$STACKED_TESTS") on_stacked=(-run "$STACKED_TESTS") ;;
    *) die "unknown option: $1" ;;
  esac
  [[ ! -d $STATE ]] || die "a lab is up already: run 'lab down' first"
  install_all
  cd "$HERE/../.." || exit
  say "building the suite"
  go mod download # the lab has no route out
  go list -tags e2e -test -export "$e2e/..." ./cmd/... >/dev/null
  trap '"$HERE/lab" down' EXIT
  suite_on host "${on_host[@]}" "$e2e"/{draining,hostreset,removal,command,controlplane} || failed=1
  suite_on kubeadm "${on_stacked[@]}" "$e2e/controlplane" || failed=1
  return $failed
}

# suite_on ETCD_LAYOUT GO_TEST_ARG...
suite_on() {
  local lab=$HERE/lab
  say "testing with --etcd $1"
  "$lab" down && "$lab" up --etcd "$1" && "$lab" workload && "$lab" snapshot &&
    "$lab" run go test -tags e2e -vet off -p 1 -count 1 -timeout 30m -v "${@:2}"
}
