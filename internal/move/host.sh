# shellcheck shell=sh disable=SC2154
# All that a move does on a host. The caller sets $dir, $marker and $live, and calls one function.
# Lists of paths are on standard input, and each path ends with a NUL.
set -eu
umask 077
export LC_ALL=C
unset TAR_OPTIONS POSIXLY_CORRECT
any_marker='.noderemove-move-????????????????'

fail() {
  printf '%s\n' "$*" >&2
  exit 1
}

# While pods run, files change and vanish under a reader. The last copy makes up for that.
tolerant() { "$@" || [ -n "$live" ]; }

# mounts SUFFIX GREP_OPTION: the mount points that start with the current directory and SUFFIX.
mounts() {
  here=$(printf ' %s' "$PWD" | sed 's/\\/\\134/g; s/ /\\040/2g')
  cut -d' ' -f5 /proc/self/mountinfo | sed 's/^/ /' | grep "$2" -- "$here$1" | head -n 1
}

enter() {
  cd -P -- "$dir"
  [ -z "$(mounts / -F)" ] || fail "something is mounted below it, at$(mounts / -F)"
}

# Every function that changes a file starts here, so only a directory with this move's marker can be changed.
enter_copy() {
  enter
  [ -f "$marker" ] || fail "it does not have the marker of this move"
}

# contents ACTION...: finds what is in the current directory, apart from markers and an empty lost+found.
contents() {
  find . -ignore_readdir_race \( -path "./$any_marker" -type f -o -path ./lost+found -type d -empty \) -prune -o "$@"
}

state() {
  if [ -L "$dir" ]; then echo link
  elif [ ! -e "$dir" ]; then echo absent
  elif [ ! -d "$dir" ]; then echo file
  elif [ -f "$dir/$marker" ]; then echo ours
  elif cd -P -- "$dir" && [ -z "$(find . -mindepth 1 ! \( -path ./lost+found -type d -empty \) -print -quit)" ]; then echo empty
  else echo used
  fi
}

# inspect [measure]
inspect() {
  read -r streamed || fail "its executor does not stream a command's Input and Output"
  tar --version 2>/dev/null | grep -q 'GNU tar' || fail "it does not have GNU tar"
  { find / -maxdepth 0 -printf '' && sha256sum -z /dev/null; } >/dev/null 2>&1 ||
    fail "it does not have GNU find and coreutils 8.30 or later"
  found=$(state)
  echo "state $found"
  if [ -d "$dir" ]; then
    cd -P -- "$dir"
    echo "directory $streamed"
    printf '%s\n' "mount$(mounts '' -Fx)" "nested$(mounts / -F)"
    # du -x would leave out the files of an overlay, and the subvolumes of btrfs.
    if [ -z "$(mounts / -F)" ] && { [ -n "${1:-}" ] || [ "$found" = ours ]; }; then
      echo "used $(du -s -B1 . 2>/dev/null | cut -f1) $(du -s --inodes . 2>/dev/null | cut -f1)"
    fi
  else
    until [ -e "$dir" ]; do dir=$(dirname -- "$dir"); done
    cd -P -- "$dir" 2>/dev/null || fail "$dir is not a directory"
  fi
  stat -f -c 'space %S %b %a %c %d %T' .
  echo "device $(stat -c %d .)"
  echo "kubelet $(stat -L -c %d /var/lib/kubelet 2>/dev/null)"
}

empty_copy() { contents -path . -o -prune -print0 | xargs -0r rm -rf --one-file-system --; }

# claim leaves an empty directory with the marker, which says whether a move created the directory.
claim() {
  case $(state) in
    absent)
      (umask 022 && mkdir -p -- "$(dirname -- "$dir")")
      mkdir -- "$dir"
      echo created >"$dir/$marker"
      ;;
    empty) : >"$dir/$marker" ;;
    ours) enter_copy && empty_copy ;;
    *) fail "the path is in use" ;;
  esac
  enter_copy
  [ "$(find . -maxdepth 1 -name "$any_marker")" = "./$marker" ] || fail "another move uses the path"
  # This drops a default ACL, which every copied file would inherit.
  tar -cf - --format=posix --no-recursion . | tar -xpf - --acls --numeric-owner 2>/dev/null
  sync -f .
}

# list prints the host's time, and four fields for each file. The sync makes the next write to a mapped
# page change its file's ctime. That does not work on tmpfs, so there every file counts as recent.
list() {
  enter
  if [ "$(stat -f -c %T .)" = tmpfs ]; then printf '0\0'; else printf '%s\0' "$(date +%s.%N)"; fi
  [ -z "$live" ] || sync -f .
  tolerant contents ! -type s -printf '%y %s %b %T@ %C@ %D:%i\0%m %U %G\0%l\0%p\0'
}

# What is listed is on the disk, so a power cut cannot undo it.
list_copy() {
  enter_copy
  sync -f .
  live=''
  list
}

checksum() {
  enter
  tolerant xargs -0r sha256sum -z --
}

# ACLs travel as extended attributes, which hold numbers. --acls would map users by their names.
pack() {
  enter
  tolerant tar -cf - -b 256 --format=posix --numeric-owner --sparse --xattrs --xattrs-include='*' --no-recursion --null -T -
}

# tar only warns when it cannot set an attribute, and reads on after the disk is full. So its first message ends it.
unpack() {
  enter_copy
  said=$({
    tar -xpf - -b 256 --numeric-owner --xattrs --xattrs-include='*' --delay-directory-restore --warning=no-timestamp ||
      echo "tar exited with status $?"
  } 2>&1 | head -n 1)
  [ -z "$said" ] || fail "$said"
}

remove() {
  enter_copy
  xargs -0r rm -rf --one-file-system --
}

# release hands the copy over. From then on, no move can change it.
release() {
  [ -f "$dir/$marker" ] || return 0
  modified=$(stat -c %.9Y -- "$dir")
  rm -- "$dir/$marker"
  touch -m -d "@$modified" -- "$dir"
  sync -f -- "$dir"
}

# discard removes the marker last, so that it can be repeated.
discard() {
  [ "$(state)" = ours ] || return 0
  enter_copy
  empty_copy
  created=$(cat "$marker")
  rm "$marker"
  cd /
  [ -z "$created" ] || rmdir -- "$dir"
}
