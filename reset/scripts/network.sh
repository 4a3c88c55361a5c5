# shellcheck shell=sh
# shellcheck disable=SC2154 # common.sh sets pids
# Clears the pod network and the firewall.

# In this mode kube-proxy or kube-router owns the whole table, unless the host is a load balancer
# too. Its device says so, and therefore goes later.
clear_ipvs() {
  [ -e /sys/class/net/kube-ipvs0 ] || [ -e /sys/class/net/kube-dummy-if ] || return 0
  host_processes 'keepalived|ldirectord'
  if [ -n "$pids" ]; then
    warn ipvs-stays "" "the cluster's IPVS entries are kept, because a load balancer on the host may have entries too" "reboot the host to clear them"
  elif ! within 10 ipvsadm --clear >/dev/null 2>&1; then
    warn ipvs-stays "" "the cluster's IPVS entries are kept, because ipvsadm is missing or failed" "reboot the host to clear them"
  fi
}

# delete_address ADDRESS/LENGTH DEVICE: the addresses are read back afterwards.
delete_address() { ip address delete "$1" dev "$2" || :; }

delete_devices() {
  for device; do
    [ ! -e "/sys/class/net/$device" ] || ip link delete "$device" || [ ! -e "/sys/class/net/$device" ]
  done
}

# Calico's has no address. One that has is the host's own, and may be the operator's way in.
delete_dummy_device() {
  [ -e /sys/class/net/dummy0 ] || return 0
  addresses=$(ip -o address show dev dummy0 scope global)
  [ -n "$addresses" ] || delete_devices dummy0
}

# A runtime that did not answer leaves its pods' namespaces, and they keep their devices alive.
delete_idle_namespaces() {
  for file in /run/netns/cni-*; do
    [ -e "$file" ] || continue
    users=$(ip netns pids "${file##*/}" 2>/dev/null) || continue
    [ -n "$users" ] || ip netns delete "${file##*/}" 2>/dev/null || :
  done
}

# The default route may be the operator's way in, whoever set it. So may any route of a BIRD that
# still runs, which is the host's own: the pods have stopped.
delete_bird_routes() {
  host_processes 'bird6?'
  if [ -n "$pids" ]; then
    warn routes-stay "" "Calico's routes are kept, because the host runs its own BIRD, whose routes look the same" "reboot the host to clear them"
    return 0
  fi
  for family in -4 -6; do
    ip "$family" route show proto bird 2>/dev/null | while read -r first second _; do
      case $first in
        default | nexthop) continue ;;
        blackhole | unreachable) set -- "$first" "$second" ;;
        *) set -- "$first" ;;
      esac
      ip "$family" route delete "$@" proto bird || warn routes-stay "" "some of Calico's routes could not be deleted" "reboot the host to clear them"
    done
  done
}

# kube-proxy lets packets from the network reach 127.0.0.1, and only its chain KUBE-FIREWALL stops them.
close_loopback() {
  grep -RqsE '^[^#;]*(all|\*)[./]route_localnet *= *1' /etc/sysctl.conf /etc/sysctl.d ||
    echo 0 2>/dev/null >/proc/sys/net/ipv4/conf/all/route_localnet || :
}

# restore_rules TOOL RULES OPTION...: each table changes in one step.
restore_rules() {
  tool=$1 rules=$2
  shift 2
  printf '%s' "$rules" | within 60 "$tool-restore" --wait "$@"
}

# apply_nft COMMANDS: all of them take effect in one step.
apply_nft() { printf '%s' "$1" | within 60 nft -f -; }

# delete_nftable FAMILY NAME
delete_nftable() { within 30 nft delete table "$1" "$2"; }

# A set that a remaining rule uses cannot be destroyed, and stays.
delete_ipsets() {
  have ipset || return 0
  proxy='KUBE-(6-)?(CLUSTER-IP|EXTERNAL-IP|LOOP-BACK|LOAD-BALANCER|(HEALTH-CHECK-)?NODE-PORT|IPVS-IPS)(-(LOCAL|FW|SOUR|TCP|UDP|SCTP).*)?'
  plugins='KUBE-(SRC|DST)-[A-Z2-7]{16}|kube-router-.*|cali[46][0t-].*|cilium_node_set_v[46]'
  for name in $(ipset list -n 2>/dev/null | grep -xE "$proxy|$plugins"); do
    ipset destroy "$name" 2>/dev/null || :
  done
}

# restart_once UNIT STAMP: STAMP is when the unit last became active. So this can be sent again
# after a restart that cut the connection. setsid lets the restart outlive the session.
restart_once() {
  since=$(systemctl show -p ActiveEnterTimestampMonotonic -- "$1")
  if [ "$since" = "ActiveEnterTimestampMonotonic=$2" ]; then
    # Restarting ifupdown takes hotplug interfaces down, and does not bring them up again.
    # shellcheck disable=SC2016 # expanded by the inner shell
    setsid sh -c 'systemctl restart -- "$1"; [ "$1" != networking.service ] || ifup -a --allow hotplug 9>&-' \
      sh "$1" </dev/null >/dev/null 2>&1 &
    wait $! || :
  fi
  eventually 10 systemctl is-active --quiet -- "$1" || fail problem "$1 is not active after its restart"
}
