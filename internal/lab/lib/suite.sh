# shellcheck shell=bash
# `lab test`: the end-to-end suite, from nothing to nothing.

run_suite() {
  local failed=0
  [[ ! -d $STATE ]] || die "a lab is up already: run 'lab down' first"
  install_all
  cd "$HERE/../.." || exit
  say "building the suite"
  go mod download # the lab has no route out
  go test -tags e2e -run '^$' ./internal/e2e/... >/dev/null
  trap '"$HERE/lab" down' EXIT
  suite_on host ./internal/e2e/... || failed=1
  suite_on kubeadm ./internal/e2e/controlplane || failed=1
  return $failed
}

# suite_on ETCD_LAYOUT PACKAGES
suite_on() {
  local lab=$HERE/lab
  say "testing $2 with --etcd $1"
  "$lab" down && "$lab" up --etcd "$1" && "$lab" workload && "$lab" snapshot &&
    "$lab" run go test -tags e2e -p 1 -count 1 -timeout 30m -v "$2"
}
