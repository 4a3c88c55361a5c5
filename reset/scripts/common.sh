# shellcheck shell=sh
# What every script can call. Nothing here writes a temporary file, since the disk may be full.

# say KIND FIELD...: one record for the caller. NUL is the only byte that a path cannot hold.
say() { printf '%s\0' "$#" "$@"; }

warn() { say warning "$1"; }

# fail KIND FIELD...
fail() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

exists() { [ -L "$1" ] || [ -e "$1" ]; }

# within SECONDS COMMAND...: ends with 137 when the time is up. The shell in between can always be
# killed, so this returns even if the kernel will not let go of the command.
within() {
  limit=$1
  shift
  timeout=timeout
  ! have gnutimeout || timeout=gnutimeout # Ubuntu's own, from uutils, kills only that shell
  "$timeout" -s KILL "$limit" sh -c '"$@"; exit $?' sh "$@" || return $(($? == 124 ? 137 : $?))
}

# eventually SECONDS COMMAND...: repeats the command until it succeeds.
eventually() {
  read -r clock _ </proc/uptime
  deadline=$((${clock%.*} + $1))
  shift
  until "$@"; do
    read -r clock _ </proc/uptime
    [ "${clock%.*}" -le "$deadline" ] || return 1
    sleep 0.05
  done
}

# lock SECONDS ACTION: waits for what an earlier run left running. Children inherit the lock.
lock() {
  exec 9>>/run/noderemove-reset.lock
  flock -n 9 || within "$1" flock 9 || fail locked "$(cat /run/noderemove-reset.lock)"
  echo "$2 (process $$)" 2>/dev/null >/run/noderemove-reset.lock || :
}

# live_processes: turns lines of /proc/PID/... into PIDs, without the dead.
live_processes() {
  while IFS=/ read -r _ _ pid _; do
    [ ! -e "/proc/$pid/ns/mnt" ] || echo "$pid"
  done
}

# host_processes PATTERN: by name. What runs in a container, such as a nested cluster, is left out.
host_processes() {
  for pid in $(grep -slxE "$1" /proc/[0-9]*/comm | live_processes); do
    # shellcheck disable=SC3013 # every shell of a Linux host has -ef
    [ ! "/proc/$pid/ns/pid" -ef /proc/self/ns/pid ] || echo "$pid"
  done
}

# pod_processes: by cgroup, so it needs no runtime. A nested cluster's pods lie deeper.
pod_processes() {
  grep -slE '^[^:]*:[^:]*:((/[^/]*)?/[^/]*kubepods[^/]*/.*|/system\.slice/containerd\.service/kubepods[^/]*)pod[0-9a-f]{8}' \
    /proc/[0-9]*/cgroup | live_processes
}

require_no_kubelet() {
  [ -z "$(host_processes kubelet)" ] || fail problem "a kubelet is running"
}

has_systemd() { [ -d /run/systemd/system ]; }

# enabled UNIT: by the links that start it at boot. systemd's own answer is stale until a reload.
enabled() {
  for link in /etc/systemd/system/*.wants/"$1" /etc/systemd/system/*.requires/"$1"; do
    [ ! -L "$link" ] || return 0
  done
  return 1
}

show_mounts() { say mounts "$(cat /proc/self/mountinfo)"; }

# Pods bring their own iptables, so their rules can be in the backend that the host does not use.
show_firewall() {
  for family in iptables ip6tables; do
    tools=$family
    ! have "$family-legacy-save" || tools="$family-legacy $family"
    ! have "$family-nft-save" || tools="$family-nft $family"
    ! have "$family-legacy-save" || ! have "$family-nft-save" || tools="$family-legacy $family-nft"
    for tool in $tools; do
      ! have "$tool-save" || say rules "$tool" "$("$tool-save" 2>/dev/null | grep -v '^-A KUBE-')"
    done
  done
  ! have nft || say nftables "$(nft list tables 2>/dev/null)"
}
