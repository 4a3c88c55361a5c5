# shellcheck shell=sh
# What every script can call. Nothing here writes a temporary file, since the disk may be full.

# say KIND FIELD...: one record for the caller. NUL is the only byte that a path cannot hold.
say() { printf '%s\0' "$#" "$@"; }

# warn CODE OBJECT MESSAGE [REMEDY]: a finding.
warn() { say warning "$@"; }

# fail KIND FIELD...
fail() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

exists() { [ -L "$1" ] || [ -e "$1" ]; }

# enter DIRECTORY: the checks hold only if no link has come into the path since it was read.
enter() {
  cd -P "$1/" || exit
  [ "${PWD%/}" = "$1" ] || fail problem "$1 now resolves to $PWD"
}

# within SECONDS COMMAND...: ends with 137 when the time is up. The shell in between can always be
# killed, so this returns even if the kernel will not let go of the command.
within() {
  limit=$1
  shift
  timeout=timeout
  ! have gnutimeout || timeout=gnutimeout # Ubuntu's own, from uutils, kills only that shell
  "$timeout" -s KILL "$limit" sh -c '"$@"; exit $?' sh "$@" || return $(($? == 124 ? 137 : $?))
}

# tick: sets clock, in hundredths of a second.
tick() {
  read -r clock _ </proc/uptime
  clock=$((${clock%.*} * 100 + 1${clock#*.} - 100))
}

# eventually SECONDS COMMAND...: repeats the command until it succeeds.
eventually() {
  tick
  started=$clock deadline=$((clock + $1 * 100))
  shift
  until "$@"; do
    tick
    [ "$clock" -lt "$deadline" ] || return 1
    if [ $((clock - started)) -lt 30 ]; then sleep 0.01; else sleep 0.1; fi
  done
}

lock_file=/run/noderemove-reset.lock

# lock SECONDS [ACTION]: waits for what an earlier run left running. Children inherit the lock.
# Only an action that changes the host gives its name, so the name also shows that a reset has begun.
lock() {
  exec 9>>"$lock_file"
  flock -n 9 || within "$1" flock 9 || fail locked "$(cat "$lock_file")"
  [ $# -lt 2 ] || echo "$2 (process $$)" 2>/dev/null >"$lock_file" || :
}

# search ARGUMENT...: sets found to what grep finds in /proc. Status 2 means that a process has just ended.
search() { found=$(grep -s "$@") || [ $? -le 2 ] || fail problem "cannot read the host's processes"; }

# processes ARGUMENT...: sets pids to the live processes in whose files grep finds a match.
processes() {
  search -l "$@"
  pids=
  for file in $found; do
    pid=${file#/proc/}
    [ ! -e "/proc/${pid%%/*}/ns/mnt" ] || pids="$pids ${pid%%/*}"
  done
}

# host_processes PATTERN: by name. What runs in a container, such as a nested cluster, is left out.
host_processes() {
  processes -xE "$1" /proc/[0-9]*/comm
  named=$pids pids=
  for pid in $named; do
    # shellcheck disable=SC3013 # every shell of a Linux host has -ef
    [ ! "/proc/$pid/ns/pid" -ef /proc/self/ns/pid ] || pids="$pids $pid"
  done
}

# pod_processes: by cgroup, so it needs no runtime. A nested cluster's pods lie deeper.
pod_processes() {
  processes -E '^[^:]*:[^:]*:((/[^/]*)?/[^/]*kubepods[^/]*/.*|/system\.slice/containerd\.service/kubepods[^/]*)pod[0-9a-f]{8}' \
    /proc/[0-9]*/cgroup
}

# kubelet_listens: a kubelet has this socket whatever its program, unit and ports are called.
kubelet_listens() {
  search -E ' 00010000 .*/device-plugins/kubelet\.sock$' /proc/net/unix
  [ -n "$found" ]
}

require_no_kubelet() {
  host_processes kubelet
  if [ -n "$pids" ] || kubelet_listens; then
    fail problem "a kubelet is still running: stop it and whatever starts it, then run again"
  fi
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

show_addresses() {
  addresses=
  ! have ip || addresses=$(ip -o address show)
  say addresses "$addresses"
}

# show_pods: the cgroup, name and parent of each process in a pod, and which of them have mounted
# what only network and storage agents need.
# shellcheck disable=SC2086 # lists of files in /proc
show_pods() {
  pod_processes
  cgroups=/dev/null statuses=/dev/null mount_tables=/dev/null
  for pid in $pids; do
    cgroups="$cgroups /proc/$pid/cgroup" statuses="$statuses /proc/$pid/status" mount_tables="$mount_tables /proc/$pid/mountinfo"
  done
  if [ -z "$pids" ]; then
    say pods
    return 0
  fi
  search -m 1 kubepods $cgroups
  cgroups=$found
  search -m 2 -E '^(Name|PPid):' $statuses
  statuses=$found
  search -lE '/(plugins|plugins_registry|cni/net\.d|xtables\.lock)[ /]' $mount_tables
  say pods "$cgroups" "$statuses" "$found"
  case $statuses in *kube-vip* | *keepalived*) ;; *) return 0 ;; esac
  for pid in $pids; do
    read -r name 2>/dev/null <"/proc/$pid/comm" || continue
    case $name in
      kube-vip) say settings kube-vip-env "$pid" "$(tr '\0' '\n' <"/proc/$pid/environ" | grep -E '^(vip_)?address=')" ;;
      keepalived) say settings keepalived "$pid" "$(grep -sv auth_pass "/proc/$pid/root/etc/keepalived/keepalived.conf")" ;;
    esac
  done
}

# save_rules TOOL: clears complete if the tool cannot read all of the rules. It leaves out the many
# rules for Services and pods, which go with their chains.
save_rules() {
  have "$1-save" || return 0
  saved=$({ "$1-save" 2>&1 && echo "# status 0" || echo "# status $?"; } |
    grep -vE '^-A KUBE-(SERVICES|EXTERNAL-SERVICES|NODEPORTS|(SVC|SVL|SEP|EXT|FW|POD-FW|NWPLCY)-[A-Z2-7]{16}) ')
  case $saved in
    *incompatible*) complete= ;;
    *'# status 0') ;;
    *'Protocol not supported'* | *'generation id: Invalid argument'*) return 0 ;; # the kernel lacks this backend
    *) complete= ;;
  esac
  case $saved in *'# status 0') say rules "$1" "$saved" ;; esac
}

# show_family TOOL NFT_FAMILY: pods bring their own iptables, so their rules can be in the backend
# that the host does not use, or in a form that only nft can read.
show_family() {
  complete=yes saved=
  if have "$1-legacy-save"; then
    # Without a line in this file, the backend has no tables.
    ! read -r _ 2>/dev/null <"/proc/net/${2}_tables_names" || save_rules "$1-legacy"
  fi
  save_rules "$1-nft"
  if ! have "$1-legacy-save" || ! have "$1-nft-save"; then
    save_rules "$1"
    [ -n "$saved" ] || complete=
  fi
  if [ -n "$complete" ]; then
    return 0
  elif have nft && saved=$(nft -a list ruleset "$2" 2>&1); then
    say nft-rules "$2" "$saved"
  else
    say unread-rules "$1"
  fi
}

show_firewall() {
  say firewall
  show_family iptables ip
  [ ! -e /proc/net/if_inet6 ] || show_family ip6tables ip6
  have nft || return 0
  if saved=$(nft list tables 2>&1); then
    say nftables "$saved"
  else
    case $saved in *'not supported'*) ;; *) say unread-rules nft ;; esac
  fi
}
