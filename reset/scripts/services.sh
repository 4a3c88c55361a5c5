# shellcheck shell=sh
# shellcheck disable=SC2154 # common.sh sets pids and link
# Stops services, pods and containers.

units_down() {
  states=$(systemctl show -p ActiveState -- "$@") || fail problem "systemd does not answer"
  case $states in *=active* | *=activating* | *=deactivating* | *=reloading* | '') return 1 ;; esac
}

# stop_units UNIT...: disables first, so that a reboot in between starts nothing.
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
    warn unit-killed "$unit" "$unit did not stop within 15s and was killed"
    systemctl kill -s KILL -- "$unit" >/dev/null 2>&1 || :
  done
  eventually 10 units_down "$@" || fail problem "still running: one of $*"
}

cri() {
  seconds=$1
  shift
  within "$seconds" "$crictl" --runtime-endpoint "$endpoint" --image-endpoint "$endpoint" --timeout "${seconds}s" "$@"
}

crictl='' sandboxes='' stopping=''

# ask_runtime CRICTL ENDPOINT: lists the pods. If the runtime does not answer, it is not asked again.
ask_runtime() {
  [ -S "${2#unix://}" ] || return 0 # it is stopped
  crictl=$1 endpoint=$2
  sandboxes=$(cri 5 pods --quiet --no-trunc 2>/dev/null) && return 0
  crictl=
  warn runtime-silent "$endpoint" "the runtime at $endpoint does not answer, so the pods were stopped without it"
}

# in_pod PID: its number may have passed to another process since it was read.
in_pod() {
  [ -e "/proc/$1/ns/mnt" ] || return 1
  while read -r cgroup; do
    case $cgroup in *kubepods*) return 0 ;; esac
  done 2>/dev/null <"/proc/$1/cgroup" || :
  return 1
}

terminate() {
  for pid; do
    ! in_pod "$pid" || kill -s TERM "$pid" 2>/dev/null || :
  done
}

# signal_container SECONDS ID PID...: only the runtime knows an image's own stop signal, and SIGTERM is
# the usual one. A sandbox gets none: it has nothing to finish, and its end can kill the whole pod.
signal_container() {
  grace=$1 id=$2
  shift 2
  if [ -n "$id" ]; then
    case $sandboxes in *"$id"*) return 0 ;; esac
    [ ! -d "/run/containerd/io.containerd.grpc.v1.cri/sandboxes/$id" ] || return 0
  fi
  stopping="$stopping $*"
  if [ -n "$crictl" ] && [ -n "$id" ]; then
    (
      exec >/dev/null 2>&1 9>&-
      cri $((grace + 5)) stop --timeout "$grace" "$id" || terminate "$@"
    ) &
  else
    terminate "$@"
  fi
}

containers_ended() {
  waiting=$stopping stopping=
  for pid in $waiting; do
    ! in_pod "$pid" || stopping="$stopping $pid"
  done
  [ -z "$stopping" ]
}

# await_containers SECONDS: returns as soon as the signalled containers have ended.
# shellcheck disable=SC2086 # a list of PIDs
await_containers() {
  eventually "$1" containers_ended || kill -s KILL $stopping 2>/dev/null || :
  stopping=
  wait # for the runtime to notice, since it fails to remove a pod whose container is just ending
}

# remove_sandboxes ID...: those of the containers that are sandboxes. remove_pods tries again if this fails.
# shellcheck disable=SC2086 # lists of hexadecimal IDs
remove_sandboxes() {
  chosen='' others=''
  for id in $sandboxes; do
    case " $* " in
      *" $id "*) chosen="$chosen $id" ;;
      *) others="$others $id" ;;
    esac
  done
  [ -n "$chosen" ] && [ -n "$crictl" ] && cri 30 rmp --force $chosen >/dev/null 2>&1 || return 0
  sandboxes=$(printf '%s\n' $others)
}

# remove_pods SPARED: asks the runtime, which also undoes the pods' networks. SPARED is the UID of a
# pod that stays, or empty.
# shellcheck disable=SC2086 # a list of hexadecimal IDs
remove_pods() {
  [ -n "$crictl" ] || return 0
  spared=none
  if [ -n "$1" ]; then
    spared=$(cri 5 pods --quiet --no-trunc --label "io.kubernetes.pod.uid=$1")
    [ -n "$spared" ] || fail problem "the runtime does not know which pod is etcd's, and that pod must keep running"
  fi
  for _ in first second; do
    sandboxes=$(echo "$sandboxes" | grep -vxF -e "$spared") || :
    [ -n "$sandboxes" ] || return 0
    ! reason=$(cri 15 rmp --force $sandboxes 2>&1 >/dev/null) || return 0
    sandboxes=$(cri 5 pods --quiet --no-trunc 2>/dev/null) || break
  done
  warn runtime-silent "$endpoint" \
    "the runtime at $endpoint did not remove every pod, so their processes were killed instead: $(echo "$reason" | tail -n 1)"
}

# killed PID...: succeeds if there was nothing to kill.
killed() {
  [ $# -gt 0 ] || return 0
  still_running=$*
  kill -s KILL "$@" 2>/dev/null
  return 1
}

pods_killed() {
  spared=$1
  pod_processes
  set --
  for pid in $pids; do
    if [ -z "$spared" ] || ! grep -qsF "pod$spared" "/proc/$pid/cgroup"; then set -- "$@" "$pid"; fi
  done
  killed "$@"
}

# kill_pods SPARED MOUNT...: no signal ends a process that has writes for a dead server, so name that mount.
kill_pods() {
  eventually 10 pods_killed "$1" && return 0
  shift
  for point; do
    within 2 stat -f "$point" >/dev/null 2>&1 9>&- || [ $? -ne 137 ] || fail mount-hung "$point"
  done
  fail problem "processes of pods are still running after SIGKILL: $still_running: reboot the host, then run again"
}

# containers_killed PATTERN: for root's shims and monitors whose command line matches. Such a
# supervisor adopts its container's orphans, so it goes only once it has no children.
# shellcheck disable=SC2086 # lists of PIDs
containers_killed() {
  host_processes 'containerd-shim.*|conmon.*'
  parents=
  for pid in $pids; do
    # shellcheck disable=SC3067 # every shell of a Linux host has -O
    [ -O "/proc/$pid" ] || continue
    ! tr '\0' ' ' 2>/dev/null <"/proc/$pid/cmdline" | grep -qE -e "$1" || parents="$parents $pid"
  done
  [ -n "$parents" ] || return 0
  processes -E "^PPid:[[:space:]]*($(printf '%s|' $parents)none)\$" /proc/[0-9]*/status
  killed $pids && killed $parents
}

# kill_containers PATTERN: containers outlive their runtime.
kill_containers() {
  eventually 10 containers_killed "$1" || fail problem "processes of containers are still running after SIGKILL: $still_running"
}

# stop_docker_containers DOCKER: so that Docker undoes their networks and mounts.
# shellcheck disable=SC2086 # a list of hexadecimal IDs
stop_docker_containers() {
  containers=$(within 5 "$1" --host unix:///run/docker.sock ps --quiet 2>/dev/null) || return 0
  [ -z "$containers" ] || within 30 "$1" --host unix:///run/docker.sock kill $containers >/dev/null 2>&1 ||
    warn runtime-silent docker "Docker did not stop every container, so their processes were killed instead"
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
