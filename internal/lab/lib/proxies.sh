# shellcheck shell=bash
# How the nodes reach the API servers: through a static pod on each worker that listens on
# 127.0.0.1:6443, or through HAProxy on the control plane to which keepalived gives a virtual address.

api_endpoint() { if [[ $API_PROXY == keepalived ]]; then endpoint vip 8443; else endpoint cp1 6443; fi; }

write_proxy_files() {
  case $API_PROXY:$1 in
    nginx:w*) write_nginx_pod "$2" ;;
    haproxy:w*) write_haproxy_pod "$2" ;;
    keepalived:cp*) write_load_balancer "$@" ;;
  esac
}

write_nginx_pod() {
  local host servers=
  for host in "${CONTROL_PLANES[@]}"; do servers+="server $(endpoint "$host" 6443) max_fails=0; "; done
  put "$1/etc/nginx/nginx.conf" <<CONF
load_module /usr/lib/nginx/modules/ngx_stream_module.so;
daemon off;
events {}
stream {
  upstream api { $servers}
  server { listen 127.0.0.1:6443; proxy_pass api; proxy_connect_timeout 1s; }
}
CONF
  proxy_pod nginx-proxy nginx /etc/nginx nginx | put "$1/etc/kubernetes/manifests/nginx-proxy.yml"
}

# The command is the one that HAProxy's official image runs.
write_haproxy_pod() {
  local inside=/usr/local/etc/haproxy
  haproxy_config 127.0.0.1:6443 | put "$1/etc/haproxy/haproxy.cfg"
  proxy_pod haproxy haproxy $inside "haproxy, -W, -db, -f, $inside/haproxy.cfg" | put "$1/etc/kubernetes/manifests/haproxy.yml"
}

# proxy_pod NAME PROGRAM MOUNT_PATH COMMAND
proxy_pod() {
  cat <<YAML
apiVersion: v1
kind: Pod
metadata: {name: $1, namespace: kube-system}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  containers:
    - name: $1
      image: $IMAGES/$2:1
      command: [$4]
      volumeMounts: [{name: config, mountPath: $3, readOnly: true}]
  volumes: [{name: config, hostPath: {path: /etc/$2}}]
YAML
}

# haproxy_config LISTEN_ADDRESS
haproxy_config() {
  local host
  cat <<CONF
global
  maxconn 400

defaults
  mode tcp
  option redispatch
  retries 3
  timeout connect 1s
  timeout client 15m
  timeout server 15m

frontend api
  bind $1
  default_backend api

backend api
  balance roundrobin
  option httpchk GET /healthz
  http-check expect status 200
  default-server inter 2s rise 1 fall 2
CONF
  for host in "${CONTROL_PLANES[@]}"; do echo "  server $host $(endpoint "$host" 6443) check check-ssl verify none"; done
}

# Both are services of the operating system, as in kubeadm's guide to high availability. The virtual
# address is on the first control plane whose HAProxy reaches an API server.
write_load_balancer() {
  local host=$1 root=$2 wants=$2/etc/systemd/system/multi-user.target.wants
  haproxy_config :8443 | put "$root/etc/haproxy/haproxy.cfg"
  put "$root/etc/keepalived/check_apiserver.sh" 755 <<'SCRIPT'
#!/bin/sh
exec curl --silent --fail --insecure --max-time 2 --output /dev/null https://localhost:8443/healthz
SCRIPT
  put "$root/etc/keepalived/keepalived.conf" <<CONF
global_defs {
  enable_script_security
  script_user root
}
vrrp_script check_apiserver {
  script /etc/keepalived/check_apiserver.sh
  interval 3
  weight -10
  fall 10
  rise 2
}
vrrp_instance api {
  interface eth0
  virtual_router_id 51
  priority $((104 - ${host#cp}))
  virtual_ipaddress {
    $(address vip)
  }
  track_script {
    check_apiserver
  }
}
CONF
  ln -s /lib/systemd/system/{haproxy,keepalived}.service "$wants/"
}
