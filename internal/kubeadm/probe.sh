# Reads only. Prints pairs of a name and a value, each ended by a NUL: facts first, then whatever
# is named on standard input.
fact() {
  printf '%s\0' "$1"
  shift
  "$@" 2>/dev/null </dev/null
  printf '\0'
}
machine_id() { cat /etc/machine-id || cat /var/lib/dbus/machine-id; }

fact uid id -u
fact machine-id machine_id
fact boot-id cat /proc/sys/kernel/random/boot_id
fact addresses ip -o address show scope global
fact kubelet systemctl is-active kubelet.service
fact announcers grep -shxE 'kube-vip|keepalived|pacemakerd|vip-manager' /proc/[0-9]*/comm
while IFS= read -r path; do
  if [ -d "$path" ]; then
    fact "$path" true
  elif [ -f "$path" ]; then
    fact "$path" head -c 1048577 "$path"
  fi
done
fact end true
