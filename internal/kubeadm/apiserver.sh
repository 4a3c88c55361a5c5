# shellcheck shell=sh disable=SC2154 # the caller sets manifests
set -eu
export LC_ALL=C PATH="$PATH:/usr/sbin:/usr/bin:/sbin:/bin"
announcers='kube-vip.yaml kube-vip.yml keepalived.yaml keepalived.yml'
keepalived_stopped=$manifests/.keepalived.service.stopped

# The kubelet ignores a manifest whose name begins with a dot, and stops its pod gracefully.
set_aside() { [ ! -f "$manifests/$1" ] || mv -f -- "$manifests/$1" "$manifests/.$1.stopped"; }
put_back() { [ ! -f "$manifests/.$1.stopped" ] || [ -e "$manifests/$1" ] || mv -- "$manifests/.$1.stopped" "$manifests/$1"; }

# stop_api_server ADVERTISED_ADDRESS: a second SIGTERM would end the server at once, so one is sent
# only if no kubelet will send it.
stop_api_server() {
  set_aside kube-apiserver.yaml
  ! systemctl is-active --quiet kubelet.service || return 0
  for comm in $(grep -slx kube-apiserver /proc/[0-9]*/comm); do
    process=${comm%/comm}
    if tr '\0' '\n' <"$process/cmdline" | grep -qxF -e "--advertise-address=$1"; then kill -s TERM "${process#/proc/}" || :; fi
  done
}

keepalived_names() { grep -rqswF -e "$1" /etc/keepalived; }

# terminate_in_pod PROGRAM: does what a kubelet that is not running would have done.
terminate_in_pod() {
  for comm in $(grep -slx "$1" /proc/[0-9]*/comm); do
    process=${comm%/comm}
    if grep -qs kubepods "$process/cgroup"; then kill -s TERM "${process#/proc/}" || :; fi
  done
}

# release_address ADDRESS
release_address() {
  for name in $announcers; do
    [ -f "$manifests/$name" ] || continue
    case $name in keepalived.*) keepalived_names "$1" || continue ;; esac
    set_aside "$name"
    systemctl is-active --quiet kubelet.service || terminate_in_pod "${name%.*}"
    echo "mv $manifests/.$name.stopped $manifests/$name"
  done
  if keepalived_names "$1" && systemctl is-active --quiet keepalived.service; then
    : >"$keepalived_stopped"
    systemctl stop keepalived.service
    echo "systemctl start keepalived"
  fi
}

start_again() {
  for name in kube-apiserver.yaml $announcers; do put_back "$name"; done
  [ ! -f "$keepalived_stopped" ] || systemctl start keepalived.service
  rm -f -- "$keepalived_stopped"
}
