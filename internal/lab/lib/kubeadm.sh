# shellcheck shell=bash
# The files that kubeadm init and kubeadm join are given.

PATCHES=/opt/lab/patches

make_join_token() { JOIN_TOKEN=$(openssl rand -hex 3).$(openssl rand -hex 8); }

# Version v1beta4 came with Kubernetes 1.31.
has_v1beta4() { (($(cut -d. -f2 <<<"$K8S_VERSION") >= 31)); }
kubeadm_api() { if has_v1beta4; then echo kubeadm.k8s.io/v1beta4; else echo kubeadm.k8s.io/v1beta3; fi; }

# extra_args NAME=VALUE...
extra_args() {
  local arg items=
  for arg; do
    if has_v1beta4; then items+=", {name: ${arg%%=*}, value: '${arg#*=}'}"; else items+=", ${arg%%=*}: '${arg#*=}'"; fi
  done
  if has_v1beta4; then echo "[${items#, }]"; else echo "{${items#, }}"; fi
}

write_kubeadm_config() {
  if [[ $1 == cp1 ]]; then kubeadm_init_config; else kubeadm_join_config "$1"; fi | put "$2$KUBEADM_CONFIG" 640
  [[ $INSTALLER == kubespray ]] || chmod 700 "$2/root"
  ! is_control_plane "$1" || write_patches "$2"
}

# kubeadm's probes would first ask after 10 s, and then every 10 s.
write_patches() {
  local name
  for name in etcd kube-apiserver kube-controller-manager kube-scheduler; do
    put "$1$PATCHES/$name.yaml" <<YAML
spec:
  containers:
    - name: $name
      startupProbe: {initialDelaySeconds: 0, periodSeconds: 1, failureThreshold: 240}
YAML
  done
}

kubeadm_init_config() {
  local host names='' etcd="local: {imageTag: $ETCD_VERSION}"
  local api_args=(shutdown-watch-termination-grace-period=1s) # or open watches hold a restart up for 30 s
  ! $ETCD_EVENTS || api_args+=("etcd-servers-overrides=/events#$(comma_list events_url "${ETCD_HOSTS[@]}" | tr , ';')")
  for host in "${CONTROL_PLANES[@]}"; do names+=", $host, '$(address "$host")'"; done
  [[ $ETCD_MODE == kubeadm ]] || etcd="external:
    endpoints: ['$(comma_list etcd_url "${ETCD_HOSTS[@]}" | sed "s/,/', '/g")']
    caFile: $ETCD_SSL/ca.pem
    certFile: $ETCD_SSL/node-cp1.pem
    keyFile: $ETCD_SSL/node-cp1-key.pem"
  cat <<YAML
apiVersion: $(kubeadm_api)
kind: InitConfiguration
bootstrapTokens: [{token: $JOIN_TOKEN}]
localAPIEndpoint: {advertiseAddress: '$(address cp1)'}
skipPhases: [preflight, addon/coredns]
patches: {directory: $PATCHES}
---
apiVersion: $(kubeadm_api)
kind: ClusterConfiguration
clusterName: $([[ $INSTALLER == kubeadm ]] && echo kubernetes || echo cluster.local)
kubernetesVersion: v$K8S_VERSION
imageRepository: $IMAGES
certificatesDir: $CERT_DIR
controlPlaneEndpoint: '$(api_endpoint)'
networking: {serviceSubnet: '$SERVICE_SUBNET', podSubnet: '$POD_SUBNET'}
apiServer:
  certSANs: [localhost, 127.0.0.1$names]
  extraArgs: $(extra_args "${api_args[@]}")
controllerManager: {extraArgs: $(extra_args allocate-node-cidrs=false)}
etcd:
  $etcd
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: iptables
conntrack: {maxPerCore: 0} # the table's size belongs to this machine's kernel
YAML
}

kubeadm_join_config() {
  cat <<YAML
apiVersion: $(kubeadm_api)
kind: JoinConfiguration
caCertPath: $CERT_DIR/ca.crt
skipPhases: [preflight]
discovery:
  bootstrapToken: {apiServerEndpoint: "$(api_endpoint)", token: $JOIN_TOKEN, unsafeSkipCAVerification: true}
YAML
  ! is_control_plane "$1" || cat <<YAML
controlPlane: {localAPIEndpoint: {advertiseAddress: '$(address "$1")'}}
patches: {directory: $PATCHES}
YAML
}
