# shellcheck shell=bash
# Kubernetes on the hosts: kubeadm init and join, and the operator's clients.

READY='{.status.conditions[?(@.type=="Ready")].status}'

cluster_up() {
  make_join_token
  [[ $ETCD_MODE == kubeadm ]] || logged "$STATE/certificates.log" make_etcd_certificates
  say "booting ${HOSTS[*]}"
  for_each prepare_host "${HOSTS[@]}"
  say "kubeadm init on cp1"
  for_each init_first_host cp1
  say "kubeadm join on the others"
  if [[ $ETCD_MODE == host ]]; then
    for_each join_host "${CONTROL_PLANES[@]:1}" "${WORKERS[@]}"
  else # stacked etcd takes one new member at a time
    for_each join_host cp2 "${WORKERS[@]}"
    for_each join_host cp3
  fi
  for_each "finish_${INSTALLER}_host" "${CONTROL_PLANES[@]}" "${WORKERS[@]}"
  cluster_wait
}

prepare_host() {
  local images="busybox kube-proxy" unused="etcd etcdctl kubectl"
  if is_control_plane "$1"; then
    images+=" kube-apiserver kube-controller-manager kube-scheduler" unused=
    [[ $ETCD_MODE == host ]] || images+=" etcd" unused=etcd
  elif [[ $API_PROXY != keepalived ]]; then
    images+=" $API_PROXY"
  fi
  make_disk "$1"
  power_on "$1"
  if ! is_node "$1"; then
    as_root "$1" <<<"cd /usr/local/bin && rm -r kube* containerd* ctr crictl runc /opt/cni"
    return
  fi
  as_root "$1" <<SCRIPT
cd /usr/local/bin && rm -f $unused
systemctl start containerd
for image in $images; do ctr --namespace k8s.io images import /opt/lab/images/\$image.tar; done
SCRIPT
}

init_first_host() {
  as_root cp1 <<<"kubeadm init --config $KUBEADM_CONFIG --skip-token-print </dev/null"
  host_ssh cp1 sudo cat /etc/kubernetes/admin.conf | put "$STATE/home/.kube/config" 600
  if [[ $ETCD_MODE == kubeadm ]]; then # the operator's etcd client, under the names host etcd uses
    host_ssh cp1 sudo cat "$CERT_DIR/etcd/ca.crt" | put "$STATE/etcd-ssl/ca.pem"
    host_ssh cp1 sudo cat "$CERT_DIR/apiserver-etcd-client.crt" | put "$STATE/etcd-ssl/admin-cp1.pem"
    host_ssh cp1 sudo cat "$CERT_DIR/apiserver-etcd-client.key" | put "$STATE/etcd-ssl/admin-cp1-key.pem" 600
  fi
  [[ $INSTALLER == kubeadm ]] || as_root cp1 <<'SCRIPT'
export KUBECONFIG=/etc/kubernetes/admin.conf
kubectl -n kube-system get configmap kube-proxy -o yaml | sed 's#server: https://.*#server: https://127.0.0.1:6443#' | kubectl replace -f -
kubectl -n kube-system delete pod -l k8s-app=kube-proxy --wait=false
SCRIPT
}

join_host() {
  local shared="ca.* front-proxy-ca.* sa.*"
  [[ $ETCD_MODE == host ]] || shared+=" etcd/ca.*"
  if is_control_plane "$1"; then
    as_root cp1 <<<"cd $CERT_DIR && tar -c $shared" | host_ssh "$1" "sudo mkdir -p $CERT_DIR && sudo tar -x -C $CERT_DIR"
  fi
  # kubeadm looks for the token's signature only every five seconds.
  retry 120 token_is_signed
  as_root "$1" <<<"kubeadm join --config $KUBEADM_CONFIG"
}

token_is_signed() {
  host_ssh cp1 curl -sk https://localhost:6443/api/v1/namespaces/kube-public/configmaps/cluster-info | grep jws-kubeconfig
}

# No host depends on cp1: each talks to 127.0.0.1:6443, its own API server or its proxy.
finish_kubespray_host() {
  # A kubelet that is restarted while it starts the proxy takes a minute to try again.
  retry 120 host_ssh "$1" curl -sk https://127.0.0.1:6443/livez
  as_root "$1" <<'SCRIPT'
cd /etc/kubernetes
sed -i 's#server: https://.*#server: https://127.0.0.1:6443#' kubelet.conf
if [[ -f admin.conf ]]; then
  sed -i 's#server: https://.*#server: https://127.0.0.1:6443#' admin.conf
  install -D -m 600 admin.conf /root/.kube/config
fi
systemctl restart kubelet
SCRIPT
}

# The login user gets a copy of admin.conf, as kubeadm advises.
finish_kubeadm_host() {
  ! is_control_plane "$1" ||
    host_ssh "$1" "mkdir .kube && sudo install -m 600 -o $SSH_USER /etc/kubernetes/admin.conf .kube/config"
}

cluster_resume() {
  local since
  since=$(date -u +%FT%TZ)
  for_each power_on "${HOSTS[@]}"
  cluster_wait "$since"
}

# cluster_wait [SINCE]
cluster_wait() {
  say "waiting for nodes and pods"
  retry 240 cluster_ready "${1:-}"
}

# nodes_ready HOST...: their Nodes are Ready in the hosts' current boot. The taint of a Node that was not
# Ready lasts for up to five seconds longer, and keeps pods away.
nodes_ready() {
  local nodes host taints='{.spec.taints[*].key}'
  sleep 0.5
  nodes=$(cluster_kubectl get nodes -o jsonpath="{range .items[*]}{.metadata.name} {.status.nodeInfo.bootID} $READY $taints{'\n'}{end}") ||
    return 1
  for host; do
    grep -q "^$host " <<<"$nodes" || continue
    grep "^$host $(boot_id "$host") True " <<<"$nodes" | grep -qvE 'node.kubernetes.io/(not-ready|unreachable)' || return 1
  done
}

# cluster_ready SINCE: every Node is ready, and so is every pod. The status of a pod that started
# before SINCE is left over from an earlier boot.
cluster_ready() {
  local pods
  nodes_ready "${HOSTS[@]}" || return 1
  pods=$(cluster_kubectl get pods --all-namespaces --field-selector status.phase!=Succeeded \
    -o jsonpath="{range .items[*]}$READY {.status.containerStatuses[0].state.running.startedAt}{'\n'}{end}") || return 1
  awk -v since="$1" '$1 != "True" || $2 < since { exit 1 }' <<<"$pods"
}

listening() { running "$1" && in_network timeout 2 bash -c ": </dev/tcp/$(address "$1")/$2" 2>/dev/null; }

cluster_kubectl() {
  local host
  for host in "${CONTROL_PLANES[@]}"; do
    listening "$host" 6443 || continue
    HOME=$STATE/home KUBECONFIG=$STATE/home/.kube/config in_network "$KUBE_BIN/kubectl" --server "https://$(endpoint "$host" 6443)" "$@"
    return
  done
  die "no API server is listening"
}

# cluster_etcdctl [--events] ARG...
cluster_etcdctl() {
  local host endpoints='' ssl=$STATE/etcd-ssl port=2379
  [[ ${1:-} != --events ]] || { port=2383 && shift; }
  for host in "${ETCD_HOSTS[@]}"; do
    if listening "$host" "$port"; then endpoints+=",https://$(endpoint "$host" "$port")"; fi
  done
  [[ $endpoints ]] || die "no etcd is listening"
  in_network "$STATE/bin/etcdctl" --endpoints "${endpoints#,}" \
    --cacert "$ssl/ca.pem" --cert "$ssl/admin-cp1.pem" --key "$ssl/admin-cp1-key.pem" "$@"
}

# cluster_clear_workload HOST...: before these hosts boot, so that they do not start their old pods.
cluster_clear_workload() {
  local host
  cluster_kubectl scale deployment --all --replicas=0
  cluster_kubectl delete pod --selector 'app!=everywhere' --grace-period=1 --wait=false
  for host; do cluster_kubectl delete pod --field-selector "spec.nodeName=$host" --force --wait=false 2>/dev/null; done
}

# New pods spread over the workers that are there now.
cluster_renew_workload() {
  cluster_kubectl apply -f "$HERE/pods.yaml"
  retry 120 workload_settled
}

workload_settled() {
  local pods
  pods=$(cluster_kubectl get pods --no-headers) &&
    (($(grep -cE '^(web-|scratch-)' <<<"$pods") >= 6)) && ! grep -qvE ' 1/1 +Running ' <<<"$pods"
}

cluster_workload() {
  cluster_kubectl apply -f "$HERE/pods.yaml"
  cluster_kubectl rollout status deployment/web --timeout=120s
  cluster_kubectl rollout status daemonset/everywhere --timeout=120s
  cluster_kubectl wait --for=condition=Ready pod --all --timeout=120s
}
