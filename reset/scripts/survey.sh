# shellcheck shell=sh
# Reads the host. Changes nothing.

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
    [ ! -f "$file" ] || say settings "$topic" "$file" "$(grep -E -e "$pattern" "$file")"
  done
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

# same FILE OTHER
same() { ! cmp -s "$1" "$2" || say same "$1"; }

show_units() {
  has_systemd || return 0
  say units "$(systemctl show -p Id -p LoadState -p ActiveState -p ActiveEnterTimestampMonotonic -- "$@")"
  for unit; do
    ! enabled "$unit" || say enabled "$unit"
  done
}

show_host() {
  say user "$(id -u)"
  # shellcheck disable=SC2016 # the fields are awk's
  say homes "$(awk -F: '($3 == 0 || $3 >= 1000) && $7 !~ /(nologin|false)$/ { print $6 }' /etc/passwd)"
  say devices /sys/class/net/*
  for pid in $(host_processes kubelet); do say kubelet "$pid"; done
  for pid in $(pod_processes); do
    read -r name 2>/dev/null <"/proc/$pid/comm" || continue
    while read -r cgroup; do
      case $cgroup in *kubepods*) say pod-process "$name" "$cgroup" && break ;; esac
    done 2>/dev/null <"/proc/$pid/cgroup" || :
  done
}

# Only the packages of a host whose package manager may change them.
show_docker_packages() {
  if [ -e /run/ostree-booted ]; then
    return 0
  elif have dpkg-query; then
    # shellcheck disable=SC2016 # the fields are dpkg's
    say packages "$(dpkg-query -W -f '${Status} ${Package}\n' 'docker*' 'containerd*' 2>/dev/null |
      awk '$3 != "not-installed" && $3 != "config-files" { print $4 }')"
  elif have rpm; then
    say packages "$(rpm -qa --qf '%{NAME}\n' 'docker*' 'containerd*')"
  fi
}
