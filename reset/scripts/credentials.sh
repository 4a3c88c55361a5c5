# shellcheck shell=sh
# Erases credentials. The owner of a directory can swap a file for a link at any moment. So each file
# is opened once and checked through its descriptor, and nothing is written by its name.

opened=/proc/self/fd/7 linked=''

# open_credential FILE DIGEST: sets links, size and inode.
open_credential() {
  enter "${1%/*}"
  name=./${1##*/}
  [ -f "$name" ] || fail problem "$1 has changed since it was read: run again"
  exec 7<"$name"
  [ "$(readlink $opened && echo .)" = "$1
." ] && [ "$(tr '\0' '?' <&7 | sha256sum)" = "$2  -" ] || fail problem "$1 has changed since it was read: run again"
  # shellcheck disable=SC2046 # three numbers
  set -- $(stat -L -c '%h %s %d:%i' $opened)
  links=$1 size=$2 inode=$3
  [ -w $opened ] && [ -w . ] || chattr -i -a . "$name" >/dev/null 2>&1 || :
}

# overwrite TEXT: blanks cover the rest of the file. Unless it is synced, a deletion would cancel the write.
overwrite() { printf "%-${size}s" "$1" 1<>$opened && sync $opened; }

# erase_credential FILE DIGEST: another hard link may be a file that is kept, so only the last one is
# overwritten. A full disk may refuse that, and the file goes all the same.
erase_credential() {
  exists "$1" || return 0
  open_credential "$@"
  if [ "$links" = 1 ]; then
    overwrite '' 2>/dev/null || :
    [ -z "$linked" ] || linked=$(printf '%s\n' "$linked" | grep -v "^$inode ") || :
  else
    linked="$linked
$inode $1"
  fi
  rm -f -- "$name" 2>/dev/null || { chattr -i -a . "$name" && rm -f -- "$name"; }
}

name_other_links() {
  printf '%s\n' "$linked" | while read -r inode file; do
    [ -z "$file" ] || warn credential-stays "$file" "$file was deleted, but a hard link to it is kept elsewhere on its file system" \
      "find it with find -xdev -inum ${inode#*:}, and delete it before the host leaves your control"
  done
}

# replace_credential FILE DIGEST LENGTH: the new text is the input. The file is a valid kubeconfig
# both before and after it is cut to its new length.
replace_credential() {
  content=$(cat && echo .)
  [ "${#content}" -eq $(($3 + 1)) ] || fail problem "the new text of $1 did not arrive whole"
  open_credential "$@"
  [ "$links" = 1 ] || fail problem "$1 has changed since it was read: run again"
  overwrite "${content%.}"
  truncate -s "$3" $opened
}
