# shellcheck shell=sh
# Releases mounts. Never lazily, which hides a mount that is in use, and never by force, which
# drops writes that have not reached the server.

# on_mount POINT COMMAND...: a command that hangs must hold neither the lock nor the connection.
# Any other failure is judged by reading the mounts again.
on_mount() {
  point=$1
  shift
  within 10 "$@" "$point" >/dev/null 2>&1 9>&- || [ $? -ne 137 ] || fail mount-hung "$point"
}

# isolate POINT: or unmounting what is below a recursive bind would unmount the originals as well.
isolate() { on_mount "$1" mount -c --make-rslave; }

# -c and -i keep umount from looking into a file system that may not answer.
unmount() { on_mount "$1" umount -c -i; }
