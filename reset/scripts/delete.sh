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

# enter DIRECTORY: the checks hold only if no link has come into the path since it was read.
enter() {
  cd -P "$1/" || exit
  [ "${PWD%/}" = "$1" ] || fail problem "$1 now leads to $PWD"
}

erase() {
  rm -rf -- "$1" 2>/dev/null && return 0
  find "$1" \( -type d -o -type f \) -exec chattr -i -a {} + >/dev/null 2>&1 || :
  reason=$(rm -rf -- "$1" 2>&1 | head -n 3)
  ! exists "$1" || fail problem "cannot delete $1: $reason"
}

# prune PATH SPARED...: deletes PATH, but for the SPARED paths and the way to them.
prune() {
  exists "$1" || return 0
  path=$1 holds=
  shift
  for spared; do
    case $spared in
      "$path") return 0 ;;
      "$path"/*) holds=yes ;;
    esac
  done
  set -- "$path" "$@"
  if [ -z "$holds" ]; then
    erase "$1"
  elif [ ! -L "$1" ] && [ -d "$1" ]; then
    prune_entries "$@"
    rmdir -- "$1" 2>/dev/null || :
  fi
}

prune_entries() {
  directory=$1
  shift
  chattr -i -a "$directory" >/dev/null 2>&1 || :
  # One rm for all is faster. The loop finds what it left, and says why.
  [ $# -gt 0 ] || find "$directory" -mindepth 1 -maxdepth 1 -exec rm -rf -- {} + 2>/dev/null || :
  for entry in "$directory"/* "$directory"/.[!.]* "$directory"/..?*; do
    prune "$entry" "$@"
  done
}

# delete_tree PATH SPARED...
delete_tree() {
  exists "$1" || return 0
  enter "${1%/*}"
  prune "$@"
}

# delete_contents DIRECTORY SPARED...
delete_contents() {
  [ -d "$1" ] || return 0
  enter "$1"
  prune_entries "$@"
}

delete_file() {
  exists "$1" || return 0
  [ -L "$1" ] || [ ! -d "$1" ] || fail problem "$1 has become a directory"
  enter "${1%/*}"
  erase "$1"
}

# write_out DIRECTORY...: so that a power cut cannot bring back data whose settings went later.
write_out() {
  within 30 sync -f -- "$@" >/dev/null 2>&1 9>&- || :
}

# kubeadm_reset KUBEADM ENDPOINT: the two paths cannot exist. So kubeadm leaves the CA alone, and
# does not wait for an API server. Whatever it fails to do is done by the actions that follow.
kubeadm_reset() {
  output=$(within 30 "$1" reset --force --skip-phases=remove-etcd-member --cri-socket="$2" \
    --cert-dir=/proc/none --kubeconfig=/proc/none 2>&1) ||
    warn "kubeadm reset ended with status $?, so its work was done without it: $(echo "$output" | tail -n 2)"
}

reload_units() {
  has_systemd || return 0
  within 60 systemctl daemon-reload
  systemctl reset-failed -- "$@" >/dev/null 2>&1 || :
}
