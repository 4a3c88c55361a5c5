# shellcheck shell=sh
# Deletes files. It runs in a mount namespace of its own, so the mounts that it checks are the only
# ones that it can meet, whatever is mounted on the host meanwhile.

freeze_mounts() {
  mount --make-rprivate /
  mount_points=$(cut -d ' ' -f 5 /proc/self/mountinfo)
  [ -n "$mount_points" ] || fail problem "cannot read the mounts"
}

# require_unmounted ROOT SPARED...: no mount is at or below ROOT, but for those at or below a SPARED
# path. With a slash at its end, ROOT itself may be one. All are spelled as mountinfo spells them.
require_unmounted() {
  root=$1
  shift
  case $mount_points in *"$root"*) ;; *) return 0 ;; esac
  set -f
  for point in $mount_points; do
    case $point in "$root" | "${root%/}"/*) ;; *) continue ;; esac
    for spared; do
      case $point/ in "$spared"/*) continue 2 ;; esac
    done
    fail mount-present "$point"
  done
  set +f
}

# erase PATH...: one rm for all is faster. The loop finds what it left, and says why.
erase() {
  rm -rf -- "$@" 2>/dev/null && return 0
  chattr -i -a . >/dev/null 2>&1 || :
  for doomed; do
    exists "$doomed" || continue
    find "$doomed" \( -type d -o -type f \) -exec chattr -i -a {} + >/dev/null 2>&1 || :
    reason=$(rm -rf -- "$doomed" 2>&1 | head -n 3)
    ! exists "$doomed" || fail problem "cannot delete $doomed: $reason"
  done
}

# delete_tree PATH...: they are all in one directory.
delete_tree() {
  for doomed; do
    exists "$doomed" || continue
    enter "${doomed%/*}"
    erase "$@"
    return 0
  done
}

# delete_file PATH...: they are all in one directory.
delete_file() {
  for doomed; do
    [ -L "$doomed" ] || [ ! -d "$doomed" ] || fail problem "$doomed has become a directory"
  done
  delete_tree "$@"
}

# delete_contents DIRECTORY
delete_contents() {
  [ -d "$1" ] || return 0
  enter "$1"
  for doomed in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    exists "$doomed" || continue
    find "$1" -mindepth 1 -maxdepth 1 -exec rm -rf -- {} + 2>/dev/null && return 0
    break
  done
  for doomed in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    ! exists "$doomed" || erase "$doomed"
  done
}

# delete_if_empty DIRECTORY...
delete_if_empty() { rmdir -- "$@" 2>/dev/null || :; }

# require_closed FILE...: no etcd has one of them open. The units that were stopped may not be all that ran one.
# shellcheck disable=SC2154 # processes sets pids
require_closed() {
  processes -x etcd /proc/[0-9]*/comm
  for pid in $pids; do
    for descriptor in "/proc/$pid/fd"/*; do
      for file; do
        # shellcheck disable=SC3013 # every shell of a Linux host has -ef
        [ ! "$descriptor" -ef "$file" ] || fail problem "an etcd (process $pid) still uses $file: stop it, or add its directory to reset_keep_paths"
      done
    done
  done
}

# write_out DIRECTORY...: so that a power cut cannot bring back data whose settings went later.
write_out() {
  within 30 sync -f -- "$@" >/dev/null 2>&1 9>&- || :
}

# keep_ca FILE TEXT: a host whose disk cannot take it only loses the chance of a deeper reset.
keep_ca() { printf '%s' "$2" 2>/dev/null >"$1" || :; }

# kubeadm_reset KUBEADM ENDPOINT: the two paths cannot exist. So kubeadm leaves the CA alone, and
# does not wait for an API server. Whatever it fails to do is done by the actions that follow.
kubeadm_reset() {
  output=$(within 30 "$1" reset --force --skip-phases=remove-etcd-member --cri-socket="$2" \
    --cert-dir=/proc/none --kubeconfig=/proc/none 2>&1) ||
    warn kubeadm-failed "" "kubeadm reset ended with status $?, so the cleanup was done without it: $(echo "$output" | tail -n 2)"
}

reload_units() {
  has_systemd || return 0
  within 60 systemctl daemon-reload
  systemctl reset-failed -- "$@" >/dev/null 2>&1 || :
}
