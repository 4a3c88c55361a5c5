# shellcheck shell=sh
# shellcheck disable=SC2154 # common.sh sets pids and lock_file
# Reads the host. Changes nothing.

newline='
'

# look PATH: what is there, and where it really is once the links among its parents are followed.
look() {
  say reading "$1"
  parent=${1%/*} rest=/${1##*/} destination=
  until cd -P "$parent/" 2>/dev/null; do
    rest=/${parent##*/}$rest parent=${parent%/*}
  done
  place=${PWD%/}$rest
  cd /
  if [ -L "$1" ]; then
    kind='link'
    [ ! -d "$1" ] || kind='directory-link'
    destination=$(readlink -f "$1" && echo .) || :
    destination=${destination%?.}
  elif [ -d "$1" ]; then
    kind=directory
  elif [ -e "$1" ]; then
    kind='file'
  else
    kind=absent
  fi
  say path "$1" "$kind" "$place" "$destination"
}

# list DIRECTORY: names only, since a look at an entry would hang on a dead mount.
list() {
  say reading "$1"
  say entries "$1" "$1"/* "$1"/.[!.]* "$1"/..?*
  for pattern in '*' '.[!.]*' '..?*'; do
    exists "$1/$pattern" || say unmatched "$1" "$pattern"
  done
}

# settings TOPIC PATTERN FILE...: only the lines that match, since others may hold passwords.
settings() {
  topic=$1 pattern=$2
  shift 2
  for file; do
    say reading "$file"
    [ -f "$file" ] || continue
    lines=$(grep -aE -e "$pattern" "$file") || [ $? -eq 1 ] || fail problem "cannot read $file"
    say settings "$topic" "$file" "$lines"
  done
}

# text FILE PATTERN: the whole of a file that may need editing, if a line of it matches.
text() {
  say reading "$1"
  content=.
  if [ -f "$1" ] && { grep -qE -e "$2" "$1" || [ $? -ne 1 ]; }; then
    content=$(cat "$1" && echo .) || fail problem "cannot read $1"
  fi
  say text "$1" "${content%.}"
}

# certificate FILE: without a key that the file may hold too.
certificate() {
  say reading "$1"
  content=
  if [ -f "$1" ]; then
    content=$(sed -n '/-BEGIN CERTIFICATE-/,/-END CERTIFICATE-/p' "$1") || fail problem "cannot read $1"
  fi
  say certificate "$1" "$content"
}

# find_remote_mounts LOCAL_TYPES: for trace.
find_remote_mounts() {
  # shellcheck disable=SC2016 # the fields are awk's
  remote=$(awk -v known=" $1 " '$2 != "/" && !index(known, " " $3 " ") { printf " %s ", $2 }' /proc/self/mounts)
  answering=
}

# answers PATH: is false for a network mount whose server is silent. Each is asked once.
answers() {
  case $remote in *" $1 "*) ;; *) return 0 ;; esac
  case $answering in
    *" $1=yes "*) return 0 ;;
    *" $1=no "*) return 1 ;;
  esac
  answer=yes
  within 1 stat -f "$1" >/dev/null 2>&1 9>&- || [ $? -ne 137 ] || answer=no
  answering="$answering $1=$answer "
  [ $answer = yes ]
}

# trace PATH: follows a path as the kernel does. Says where it ends, and which links are on the way.
# It starts a process only for a link, since there may be thousands of paths.
trace() {
  asked=$1 rest=$1/ at=
  set --
  while [ -n "$rest" ]; do
    name=${rest%%/*} rest=${rest#*/}
    case $name in
      '' | .) continue ;;
      ..) at=${at%/*} && continue ;;
    esac
    if ! answers "$at/$name"; then
      say trace "$asked" silent "$at/$name" "$@"
      return 0
    elif [ -L "$at/$name" ] && [ $# -lt 40 ]; then
      set -- "$@" "$at/$name"
      to=$(readlink "$at/$name" && echo .) || fail problem "cannot read the link $at/$name"
      rest=${to%?.}/$rest
      case $to in /*) at= ;; esac
    elif [ -e "$at/$name" ]; then
      at=$at/$name
    else
      say trace "$asked" absent
      return 0
    fi
  done
  say trace "$asked" present "${at:-/}" "$@"
}

# show_kube_dirs: users from a directory service are not in /etc/passwd, but their homes are in /home.
show_kube_dirs() {
  {
    cut -d : -f 6 /etc/passwd
    ! answers /home || printf '%s\n' /home/*
  } | sort -u | while IFS= read -r home; do
    case $home in /dev | /proc | /sys | [!/]* | '') continue ;; esac
    trace "${home%/}/.kube"
    say kube-dir "${home%/}/.kube"
  done
}

read_directories=''

# read_files PATH: a file, or the files below a directory. It follows no link there, and reads no more
# than 500 entries, 4 MiB and 5 levels, so that its time does not depend on what else is on the disk.
read_files() {
  say reading "$1"
  entries_left=500 bytes_left=4194304
  if [ -f "$1" ]; then
    say searched "$1" "$1"
    read_file "$1"
  elif cd -P "$1" 2>/dev/null; then
    set -- "$1" "$PWD"
    cd /
    say searched "$@"
    read_directory "$2" 5 || say file "$2" '' 'it has too many files to search'
  else
    say searched "$1"
  fi
}

# read_directory DIRECTORY LEVELS: fails when a limit is reached.
read_directory() {
  case $read_directories in *"$newline$1$newline"*) return 0 ;; esac
  for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    [ $((entries_left -= 1)) -gt 0 ] && [ "$bytes_left" -gt 0 ] || return 1
    if ! answers "$entry"; then
      say file "$entry" '' 'it is a mount that does not answer'
    elif [ -L "$entry" ]; then
      say file "$entry" '' 'it is a link'
    elif [ -f "$entry" ]; then
      read_file "$entry"
    fi
  done
  for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    case $entry in */.kube/cache | */.kube/http-cache) continue ;; esac
    if ! answers "$entry" || [ -L "$entry" ] || [ ! -d "$entry" ]; then
      continue
    elif [ "$2" -gt 1 ]; then
      read_directory "$entry" $(($2 - 1)) || return 1
    else
      say file "$entry" '' 'it is too deep to search'
    fi
  done
  read_directories="$read_directories$newline$1$newline"
}

read_file() {
  if [ ! -s "$1" ]; then
    return 0
  elif ! status=$(stat -c '%h %s' -- "$1" 2>/dev/null) || [ ! -r "$1" ]; then
    say file "$1" '' 'it cannot be read'
  elif [ "${status#* }" -gt 1048576 ]; then
    say file "$1" '' 'it is larger than 1 MiB'
  else
    bytes_left=$((bytes_left - ${status#* }))
    printf '5\0file\0%s\0' "$1"
    head -c 1048576 -- "$1" 2>/dev/null | tr '\0' '?'
    printf '\0\0%s\0' "${status% *}"
  fi
}

# unit_settings TOPIC PATTERN UNIT
unit_settings() {
  for directory in /usr/lib/systemd/system /etc/systemd/system; do
    settings "$1" "$2" "$directory/$3" "$directory/$3.d"/*.conf
  done
}

# tool NAME [DIRECTORY]
tool() {
  if [ $# -gt 1 ] && [ -f "$2/$1" ] && [ -x "$2/$1" ]; then
    say tool "$1" "$2/$1"
  elif have "$1"; then
    say tool "$1" "$(command -v "$1")"
  fi
}

# same ORIGINAL FILE...: the files that are copies of it.
same() {
  original=$1
  shift
  [ -f "$original" ] || return 0
  for file; do
    [ ! -f "$file" ] || ! cmp -s "$original" "$file" || say same "$file"
  done
}

# emptied FILE...: as an interrupted reset leaves a CA's copy.
emptied() {
  for file; do
    [ ! -f "$file" ] || [ -s "$file" ] || say same "$file"
  done
}

# etcd_units TOPIC PATTERN: the units of the host's own making that start an etcd, and their settings.
# shellcheck disable=SC2086 # a unit's name has no blank
etcd_units() {
  units=$(grep -slE '^ExecStart=(.*[ /])?etcd( |$)' /etc/systemd/system/*.service) || [ $? -le 2 ]
  say etcd-units "$units"
  settings "$1" "$2" $units
}

show_units() {
  has_systemd || return 0
  shown=$(systemctl show -p Id -p LoadState -p ActiveState -p ActiveEnterTimestampMonotonic -p FragmentPath -- "$@") ||
    fail problem "systemd does not answer"
  say units "$shown"
  for unit; do
    ! enabled "$unit" || say enabled "$unit"
  done
}

show_users() {
  say user "$(id -u)"
  # shellcheck disable=SC2016 # the fields are awk's
  homes=$(awk -F: '($3 == 0 || $3 >= 1000) && $7 !~ /(nologin|false)$/ { print $6 }' /etc/passwd) || fail problem "cannot read /etc/passwd"
  say homes "$homes"
  [ ! -s "$lock_file" ] || say begun
}

show_devices() {
  [ -e /sys/class/net/lo ] || fail problem "cannot read the network devices in /sys/class/net"
  say devices /sys/class/net/*
}

# shellcheck disable=SC2086 # a list of PIDs
show_daemons() {
  host_processes 'kubelet|etcd'
  kubelets=
  set --
  for pid in $pids; do
    read -r name 2>/dev/null <"/proc/$pid/comm" || continue
    if [ "$name" = kubelet ]; then
      kubelets="$kubelets $pid"
    elif cgroup=$(cat "/proc/$pid/cgroup" 2>/dev/null); then
      set -- "$@" "$cgroup"
    fi
  done
  say etcd-processes "$@"
  [ -n "$kubelets" ] || ! kubelet_listens || kubelets=unknown
  say kubelets $kubelets
}

# show_packaged PATH...: the files and directories at or below these that a package owns.
show_packaged() {
  present=
  for file; do
    case $file in *"$newline"*) continue ;; esac
    ! exists "$file" || present=${present:+$present$newline}$file
  done
  if [ -z "$present" ]; then
    return 0
  elif [ -s /var/lib/dpkg/status ]; then
    # This is what dpkg-query --search reads, in a tenth of its time.
    owned=$(cd /var/lib/dpkg/info && grep -F -e "$present" -- *.list /dev/null) || [ $? -eq 1 ] || say unread-packages
  elif have rpm; then
    # Its status counts the paths that no package owns, so a path that one must own shows that it works.
    rpm -qf /bin/sh >/dev/null 2>&1 || say unread-packages
    # shellcheck disable=SC2086 # split at line ends only
    owned=$(IFS=$newline && set -f && rpm -qf --qf '[%{=NAME}.list:%{FILENAMES}\n]' -- $present 2>/dev/null | grep -F -e "$present") || :
  else
    return 0
  fi
  printf '%s\n' "$owned" | while IFS= read -r line; do
    file=${line#*.list:}
    if [ -d "$file" ] && [ ! -L "$file" ]; then
      say packaged "${line%%.list:*}" "$file" directory
    elif exists "$file"; then
      say packaged "${line%%.list:*}" "$file" file
    fi
  done
}

# docker_containers ROOT: their names, from the disk, since Docker may be stopped. A stopped container has data too.
docker_containers() {
  say reading "$1"
  names=$(grep -saho '"Name": *"/[^"]*' "$1"/containers/*/config.v2.json | cut -d / -f 2)
  say docker-containers "$1" "$names"
}

# Only the packages of a host whose package manager may change them.
show_docker_packages() {
  if [ -e /run/ostree-booted ]; then
    return 0
  elif have dpkg-query; then
    # shellcheck disable=SC2016 # the fields are dpkg's
    listed=$(dpkg-query -W -f '${Status} ${Package}\n' 'docker*' 'containerd*' 2>/dev/null) || [ $? -eq 1 ] ||
      fail problem "dpkg-query cannot list the packages"
    # shellcheck disable=SC2016 # the fields are awk's
    say packages "$(echo "$listed" | awk '$3 != "not-installed" && $3 != "config-files" { print $4 }')"
  elif have rpm; then
    listed=$(rpm -qa --qf '%{NAME}\n' 'docker*' 'containerd*') || fail problem "rpm cannot list the packages"
    say packages "$listed"
  fi
}
