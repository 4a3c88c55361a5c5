# shellcheck shell=bash
# `lab test`: the end-to-end suite, from nothing to nothing.

# With --once, the control plane's tests are shared out between the layouts of etcd, not run on both,
# the slow ones are left out, and only those that fail print their logs.
STACKED_TESTS='OneMemberOff|ThreeShrink|KilledInEachStep'
SLOW_TESTS='TestSlow|ThroughAJumpHost|TestControlPlaneHost|ProgramOutsideTheCheckout'
GO_TEST=(go test -tags e2e -vet off -p 1 -count 1 -timeout 30m -v)

# run_suite [--once | --release | --hosts | --wide [VARIANT...] | --scheduler [FLAG...]]. Control planes go last, since only a restore of the whole lab brings one back.
run_suite() {
  local failed=0 on_host=() on_stacked=() e2e=./internal/lab/e2e
  case ${1:-} in
    '') ;;
    --wide) run_wide_suite "${@:2}"; return ;;
    --hosts) run_hosts_suite "${@:2}"; return ;;
    --scheduler) install_all; compare_with_scheduler -clusters 200 "${@:2}"; return ;;
    --release) run_release_suite "${@:2}"; return ;;
    --once) on_host=(-skip "$STACKED_TESTS|$SLOW_TESTS") on_stacked=(-run "$STACKED_TESTS") GO_TEST+=(-v=false) ;;
    --moving) run_moving_suite "${@:2}"; return ;;
    *) die "unknown option: $1" ;;
  esac
  prepare_suite "$e2e/..."
  compare_with_scheduler || failed=1
  suite_on host "${on_host[@]}" "$e2e"/{draining,clients,hostreset,removal,command,controlplane} || failed=1
  suite_on kubeadm "${on_stacked[@]}" "$e2e/controlplane" || failed=1
  return $failed
}

# run_wide_suite [VARIANT... | volumes]. One test takes each variant apart, so there is nothing to
# restore. The tests with the CSI driver run on the ordinary lab.
run_wide_suite() {
  local variant broken=() lab=$HERE/lab wide=./internal/lab/e2e/wide
  (($#)) || set -- "${VARIANTS[@]}" volumes
  for variant; do [[ $variant == volumes ]] || (use_variant "$variant"); done
  prepare_suite "$wide"
  for variant; do
    if [[ $variant == volumes ]]; then
      suite_on host -run TestVolumes "$wide" || broken+=("$variant")
      continue
    fi
    say "testing the variant $variant"
    "$lab" down && "$lab" install "$variant" && "$lab" up --variant "$variant" && "$lab" workload &&
      "$lab" run "${GO_TEST[@]}" -skip TestVolumes "$wide" || broken+=("$variant")
  done
  ((${#broken[@]} == 0)) || die "these variants failed: ${broken[*]}"
}

# run_release_suite [GO_TEST_FLAG...]
run_release_suite() {
  local release=./internal/lab/e2e/release
  prepare_suite "$release"
  command -v umoci >/dev/null ||
    { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends umoci; }
  suite_on host "$release" "$@"
}

# run_hosts_suite [GO_TEST_FLAG...]
run_hosts_suite() {
  local lab=$HERE/lab hosts=./internal/lab/e2e/hosts
  prepare_suite "$hosts"
  "$lab" install guest && "$lab" up --variant guest && "$lab" run "${GO_TEST[@]}" "$hosts" "$@"
}

# compare_with_scheduler [FLAG...]. The test starts a control plane of its own on loopback.
compare_with_scheduler() (
  cd "$HERE/../.." || exit
  LAB_KUBE_BIN=$KUBE_BIN LAB_ETCD_BIN=$CACHE/bin/etcd-$ETCD_VERSION "${GO_TEST[@]}" ./internal/lab/e2e/scheduling "$@"
)

# prepare_suite PACKAGES
prepare_suite() {
  [[ ! -d $STATE ]] || die "a lab is up already: run 'lab down' first"
  install_all
  cd "$HERE/../.." || exit
  say "building the suite"
  go mod download # the lab has no route out
  go list -tags e2e -test -export "$1" ./cmd/... >/dev/null
  trap '"$HERE/lab" down' EXIT
}

# suite_on ETCD_LAYOUT GO_TEST_ARG...
suite_on() {
  local lab=$HERE/lab
  say "testing with --etcd $1"
  "$lab" down && "$lab" up --etcd "$1" && "$lab" workload && "$lab" snapshot &&
    "$lab" run "${GO_TEST[@]}" "${@:2}"
}
