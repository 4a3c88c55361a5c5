# shellcheck shell=sh
# Clears the pod network, the firewall and DNS settings.

# In this mode kube-proxy or kube-router owns the whole table. Its device says so, and therefore goes later.
clear_ipvs() {
  [ -e /sys/class/net/kube-ipvs0 ] || [ -e /sys/class/net/kube-dummy-if ] || return 0
  within 10 ipvsadm --clear >/dev/null 2>&1 || warn "IPVS entries stay until a reboot: ipvsadm is missing, or failed"
}

delete_devices() {
  for device; do
    [ ! -e "/sys/class/net/$device" ] || ip link delete "$device" || [ ! -e "/sys/class/net/$device" ]
  done
}

# Calico's has no address. One that has is the host's own, and may be the operator's way in.
delete_dummy_device() {
  [ -n "$(ip -o address show dev dummy0 scope global 2>/dev/null)" ] || delete_devices dummy0
}

# A runtime that did not answer leaves its pods' namespaces, and they keep their devices alive.
delete_idle_namespaces() {
  for file in /run/netns/cni-*; do
    [ -e "$file" ] || continue
    [ -n "$(ip netns pids "${file##*/}" 2>/dev/null)" ] || ip netns delete "${file##*/}" 2>/dev/null || :
  done
}

# The default route may be the operator's way in, whoever set it.
delete_bird_routes() {
  for family in -4 -6; do
    ip "$family" route show proto bird 2>/dev/null | while read -r first second _; do
      case $first in
        default | nexthop) ;;
        blackhole | unreachable) ip "$family" route delete "$first" "$second" proto bird || : ;;
        *) ip "$family" route delete "$first" proto bird || : ;;
      esac
    done
  done
}

# restore_rules TOOL OPTION...: each table on standard input changes in one step.
restore_rules() {
  tool=$1
  shift
  within 60 "$tool-restore" --wait "$@"
}

# delete_nftable FAMILY NAME
delete_nftable() { within 30 nft delete table "$1" "$2"; }

# A set that a remaining rule uses cannot be destroyed, and stays.
delete_ipsets() {
  have ipset || return 0
  for name in $(ipset list -n 2>/dev/null | grep -E '^(KUBE-|cali[46]|kube-router-|cilium_)'); do
    ipset destroy "$name" 2>/dev/null || :
  done
}

remove_dns_block() { sed -i '/^# Ansible entries BEGIN/,/^# Ansible entries END/d' "$1"; }

# restart_once UNIT STAMP: STAMP is when the unit last became active. So this can be sent again
# after a restart that cut the connection. setsid lets the restart outlive the session.
restart_once() {
  if [ "$(systemctl show -p ActiveEnterTimestampMonotonic -- "$1")" = "ActiveEnterTimestampMonotonic=$2" ]; then
    # Restarting ifupdown takes hotplug interfaces down, and does not bring them up again.
    # shellcheck disable=SC2016 # expanded by the inner shell
    setsid sh -c 'systemctl restart -- "$1"; [ "$1" != networking.service ] || ifup -a --allow hotplug 9>&-' \
      sh "$1" </dev/null >/dev/null 2>&1 &
    wait $! || :
  fi
  eventually 10 systemctl is-active --quiet -- "$1" || fail problem "$1 is not active after its restart"
}
