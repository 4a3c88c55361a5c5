# shellcheck shell=bash
# Machines and their network. "operator" is the network namespace that holds the bridge; it has
# no link to this machine's network. Each of them has a cgroup, which is how its processes are known.

CGROUP=noderemove-lab-$(cksum <<<"$LAB_DIR" | cut -d' ' -f1)

host_number() {
  case $1 in
    cp*) echo $((10 + ${1#cp})) ;;
    w*) echo $((20 + ${1#w})) ;;
    e*) echo $((40 + ${1#e})) ;;
    vip) echo 100 ;;
  esac
}
is_ipv6() { [[ $NET == *:* ]]; }
address() { echo "$NET$(host_number "$1")"; }
endpoint() { if is_ipv6; then echo "[$(address "$1")]:$2"; else echo "$(address "$1"):$2"; fi; }
pod_subnet() { if is_ipv6; then echo "fd77:0:64:$(host_number "$1")::/64"; else echo "10.233.$((64 + $(host_number "$1"))).0/24"; fi; }
forwarding() { if is_ipv6; then echo net.ipv6.conf.all.forwarding; else echo net.ipv4.ip_forward; fi; }

pid_file() { if [[ $1 == operator ]]; then echo "$STATE/pid"; else echo "$STATE/hosts/$1/pid"; fi; }
pid_of() { cat "$(pid_file "$1")" 2>/dev/null; }
in_cgroup() { grep -qsE "/$CGROUP/$2(/|$)" "/proc/$1/cgroup"; }
running() {
  local pid
  pid=$(pid_of "$1") && in_cgroup "$pid" "$1" && [[ -e /proc/$pid/ns/net ]]
}

in_network() { nsenter --target "$(pid_of operator)" --net "$@"; }
# OpenSSH's default key exchange takes several times as long as this one.
host_ssh() { in_network ssh -o KexAlgorithms=curve25519-sha256 -F "$STATE/home/.ssh/config" "$@"; }

boot_id() {
  local file=/proc/sys/kernel/random/boot_id
  if is_guest "$1"; then host_ssh "$1" cat $file; else cat "/proc/$(pid_of "$1")/root$file"; fi
}

# as_root HOST: runs the script on standard input on the host.
as_root() { host_ssh "$1" sudo -H bash -euo pipefail; }

# The lab's cgroups sit below the caller's, so the caller's limits go on applying.
make_cgroups() {
  local controller path dir
  while IFS=: read -r _ controller path; do
    controller=${controller#name=}
    dir=/sys/fs/cgroup/${controller:-unified}${path%/}/$CGROUP
    echo "$dir" >>"$STATE/cgroups"
    mkdir -p "$dir"
    if [[ $controller == cpuset ]]; then
      cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
      cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
      echo 1 >"$dir/cgroup.clone_children"
    fi
    # Beside a compiler, the hosts go first: etcd and the leader elections have deadlines.
    [[ $controller != cpu ]] || echo 4096 >"$dir/cpu.shares"
  done </proc/self/cgroup
}

# join_cgroups NAME: moves the current shell into NAME's cgroups.
join_cgroups() {
  local dir
  while read -r dir; do
    mkdir -p "$dir/$1"
    echo "$BASHPID" >"$dir/$1/cgroup.procs"
  done <"$STATE/cgroups"
}

# detach_into NAME: readies a subshell to outlive its caller, whose locks and pipes it must not hold.
detach_into() {
  local fd
  join_cgroups "$1"
  cd /
  for fd in "/proc/$BASHPID/fd"/*; do
    fd=${fd##*/}
    ((fd <= 2 || fd == 255)) || exec {fd}>&-
  done
}

# end_cgroups NAME: kills the processes in NAME's cgroups, then removes the cgroups.
end_cgroups() {
  local dir
  [[ -f $STATE/cgroups ]] || return 0
  while read -r dir; do
    [[ ! -e $dir/$1/cgroup.kill ]] || echo 1 >"$dir/$1/cgroup.kill"
  done <"$STATE/cgroups"
  while read -r dir; do
    [[ ! -d $dir/$1 ]] || retry 60 find "$dir/$1" -depth -type d -delete
  done <"$STATE/cgroups"
}

network_up() {
  local host
  make_cgroups
  (
    detach_into operator
    # shellcheck disable=SC2016
    exec setsid --fork unshare --net sh -c 'echo $$ >"$0"; exec sleep infinity' "$STATE/pid"
  ) </dev/null >/dev/null 2>&1
  retry 10 running operator
  set_network_option net.ipv6.conf.default.accept_dad 0
  {
    echo "link set lo up"
    echo "link add lab0 address 02:77:00:00:00:01 up type bridge"
    echo "address add ${NET}1/$PREFIX dev lab0"
    for host in "${HOSTS[@]}"; do echo "route add $(pod_subnet "$host") via $(address "$host")"; done
  } | in_network ip -batch -
  set_network_option "$(forwarding)" 1 # routes between the hosts' pod subnets
}

set_network_option() { in_network tee "/proc/sys/${1//./\/}" <<<"$2" >/dev/null; }

network_down() {
  local dir
  end_cgroups operator
  [[ -f $STATE/cgroups ]] || return 0
  while read -r dir; do
    [[ ! -d $dir ]] || rmdir "$dir"
  done <"$STATE/cgroups"
}

# make_disk HOST: one sparse ext4 file holds the overlay's upper layer and /var.
make_disk() {
  local dir=$STATE/hosts/$1
  if is_guest "$1"; then
    make_guest_disk "$1"
    return
  fi
  mkdir -p "$dir/seed"/{upper,scratch}
  cp -a "$ROOTFS/var" "$dir/seed/var"
  write_host_files "$1" "$dir/seed/upper"
  mkfs.ext4 -q -O ^has_journal -d "$dir/seed" "$dir/disk" 8G
  rm -rf "$dir/seed"
}

unified_cgroup() { echo "$(grep ^/sys/fs/cgroup/unified/ "$STATE/cgroups")/$1"; }
thaw() { ! running "$1" || echo 0 >"$(unified_cgroup "$1")/cgroup.freeze"; }
freeze() {
  running "$1" || return 0
  echo 1 >"$(unified_cgroup "$1")/cgroup.freeze"
  retry 30 grep -qx 'frozen 1' "$(unified_cgroup "$1")/cgroup.events"
}

save_disk() {
  ! running "$1" || sync --file-system "/proc/$(pid_of "$1")/root/var"
  cp --sparse=always "$STATE/hosts/$1"/disk{,.saved}
}
restore_disk() { cp --sparse=always --remove-destination "$STATE/hosts/$1"/disk{.saved,}; }
disk_is_free() { [[ -z $(losetup --associated "$STATE/hosts/$1/disk") ]]; }

power_on() {
  local dir=$STATE/hosts/$1
  ! running "$1" || return 0
  power_off "$1" # clears up after a host that shut itself down
  if is_guest "$1"; then
    boot_guest "$1"
    return
  fi
  (
    detach_into "$1"
    exec setsid --fork unshare --mount --pid --net --uts --ipc --cgroup --fork bash "$HERE/lib/boot" "$dir" "$ROOTFS" "$CGROUP_VERSION"
  ) </dev/null >"$dir/boot.log" 2>&1
  (retry 30 running "$1") || die "$1 did not boot: $(<"$dir/boot.log")"
  in_network ip link add "$1" master lab0 up type veth \
    peer name eth0 address "02:77:00:00:00:$(host_number "$1")" netns "$(pid_of "$1")"
  retry 90 host_ssh "$1" true
}

# The link goes first: like a machine that lost power, the host says no goodbye to its peers.
power_off() {
  if running operator; then in_network ip link delete "$1" 2>/dev/null || true; fi
  end_cgroups "$1"
  retry 60 disk_is_free "$1"
  rm -f "$(pid_file "$1")"
}
