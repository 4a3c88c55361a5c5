# shellcheck shell=sh
# Stops services, pods and containers.

units_down() {
  ! systemctl show -p ActiveState -- "$@" | grep -qE '=(active|activating|deactivating|reloading)$'
}

# stop_units UNIT...: disables first, so that a reboot in between starts nothing.
# shellcheck disable=SC2154 # enabled sets link
stop_units() {
  has_systemd || return 0
  for unit; do
    enabled "$unit" || continue
    systemctl --no-reload disable -- "$unit" >/dev/null 2>&1 || :
    # systemctl leaves the links of a unit whose file is gone.
    while enabled "$unit"; do rm -- "$link"; done
  done
  within 15 systemctl stop -- "$@" >/dev/null 2>&1 || :
  ! units_down "$@" || return 0
  for unit; do
    units_down "$unit" && continue
    warn "$unit did not stop within 15s and was killed"
    systemctl kill -s KILL -- "$unit" >/dev/null 2>&1 || :
  done
  eventually 10 units_down "$@" || fail problem "still running: one of $*"
}

cri() {
  seconds=$1
  shift
  within "$seconds" "$crictl" --runtime-endpoint "$endpoint" --image-endpoint "$endpoint" --timeout "${seconds}s" "$@"
}

# remove_pods CRICTL ENDPOINT GRACE SPARED: asks the runtime, which also undoes the pods' networks.
# SPARED is the UID of a pod that stays, or empty.
# shellcheck disable=SC2046,SC2086 # lists of hexadecimal IDs
remove_pods() {
  crictl=$1 endpoint=$2
  if ! pods=$(cri 5 pods --quiet 2>/dev/null); then
    warn "the runtime at $endpoint does not answer: the pods' processes were killed instead"
    return 0
  fi
  if [ -n "$4" ]; then
    spared=$(cri 5 pods --quiet --label "io.kubernetes.pod.uid=$4")
    pods=$(echo "$pods" | grep -vxF -e "$spared") || :
  fi
  [ -n "$pods" ] || return 0
  # Killed, these would leave the cluster's virtual IP on this host.
  if grep -qsxE 'kube-vip|keepalived' /proc/[0-9]*/comm; then
    cri 15 stop --timeout 10 $(cri 5 ps --quiet --name 'kube-vip|keepalived' 2>/dev/null) >/dev/null 2>&1 || :
  fi
  if [ "$3" -gt 0 ]; then
    for pod in $pods; do
      cri $(($3 + 10)) stop --timeout "$3" $(cri 5 ps --quiet --pod "$pod" 2>/dev/null) >/dev/null 2>&1 &
    done
    wait
  fi
  cri 30 rmp --force $pods >/dev/null 2>&1 ||
    warn "the runtime at $endpoint did not remove every pod: their processes were killed instead"
}

# killed PID...: succeeds if there was nothing to kill.
killed() {
  [ $# -gt 0 ] || return 0
  survivors=$*
  kill -s KILL "$@" 2>/dev/null
  return 1
}

# shellcheck disable=SC2046 # a list of PIDs
pods_killed() {
  killed $(for pid in $(pod_processes); do
    [ -n "$1" ] && grep -qsF "pod$1" "/proc/$pid/cgroup" || echo "$pid"
  done)
}

# kill_pods SPARED
kill_pods() {
  eventually 10 pods_killed "$1" || fail problem "processes of pods outlive SIGKILL: $survivors"
}

# supervisors PATTERN: root's shims and monitors whose command line matches.
supervisors() {
  for pid in $(host_processes 'containerd-shim.*|conmon.*'); do
    # shellcheck disable=SC3067 # every shell of a Linux host has -O
    [ -O "/proc/$pid" ] || continue
    ! tr '\0' ' ' 2>/dev/null <"/proc/$pid/cmdline" | grep -qE -e "$1" || echo "$pid"
  done
}

# A supervisor adopts its container's orphans, so it goes only once it has no children.
# shellcheck disable=SC2046,SC2086 # lists of PIDs
containers_killed() {
  parents=$(supervisors "$1")
  [ -n "$parents" ] || return 0
  killed $(grep -slE "^PPid:[[:space:]]*($(printf '%s|' $parents)none)\$" /proc/[0-9]*/status | live_processes) &&
    killed $parents
}

# kill_containers PATTERN: containers outlive their runtime.
kill_containers() {
  eventually 10 containers_killed "$1" || fail problem "processes of containers outlive SIGKILL: $survivors"
}

# stop_docker_containers DOCKER: so that Docker undoes their networks and mounts.
# shellcheck disable=SC2086 # a list of hexadecimal IDs
stop_docker_containers() {
  containers=$(within 5 "$1" --host unix:///run/docker.sock ps --quiet 2>/dev/null) || return 0
  [ -z "$containers" ] || within 30 "$1" --host unix:///run/docker.sock kill $containers >/dev/null 2>&1 ||
    warn "Docker did not stop every container: their processes were killed instead"
}

remove_packages() {
  if have apt-get; then
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=120 remove -qy --allow-change-held-packages -- "$@"
  elif have dnf; then
    dnf remove -qy --disablerepo='*' --noautoremove -- "$@"
  elif have yum; then
    yum remove -qy --disablerepo='*' -- "$@"
  else
    zypper --non-interactive --no-refresh remove -- "$@"
  fi >&2
}
