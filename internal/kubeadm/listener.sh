# Reads only. Prints the name of the program that listens on $port, which is in hexadecimal. Then come
# its arguments, its environment, the files that its arguments name, and its directory in /etc.
export LC_ALL=C
inode=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | awk -v port=":$port\$" '$4 == "0A" && $2 ~ port { print $10; exit }')
[ -n "$inode" ] || exit 0
pids=$(find /proc/[0-9]*/fd -lname "socket:\[$inode\]" 2>/dev/null | cut -d/ -f3 | grep -vx 1 | sort -nu | head -n 4)
set -f
for pid in $pids; do
  program=$(cat "/proc/$pid/comm") || continue
  echo "$program"
  cat "/proc/$pid/cmdline" "/proc/$pid/environ" | tr '\0' '\n' | grep -vi '^no_proxy='
  for word in $(tr '\0=' '  ' <"/proc/$pid/cmdline"); do
    case $word in /*) file=/proc/$pid/root$word ;; *) file=/proc/$pid/cwd/$word ;; esac
    [ ! -f "$file" ] || grep -Ih '' -- "$file"
  done
  grep -rIh '' -- "/proc/$pid/root/etc/$program"
done 2>/dev/null | head -c 1048576
