# shellcheck shell=bash
# What sets one lab apart from another, and `lab install VARIANT`.

VARIANTS=(kubeadm oldest ipv6)

# The ordinary lab. `up` saves these settings for the commands that follow it.
VARIANT='' VARIANT_VARS='' # the second goes into the inventory
INSTALLER=kubespray BIN_DIR=/usr/local/bin UNIT_DIR=/etc/systemd/system
CERT_DIR=/etc/kubernetes/ssl KUBEADM_CONFIG=/etc/kubernetes/kubeadm-config.yaml
API_PROXY=nginx
ETCD_MODE=host ETCD_EVENTS=false ETCD_ONLY=()
NET=10.77.0. PREFIX=24 SERVICE_SUBNET=10.233.0.0/18 POD_SUBNET=10.233.64.0/18
CGROUP_VERSION=1 GUEST=''
SETTINGS=(VARIANT VARIANT_VARS INSTALLER BIN_DIR UNIT_DIR CERT_DIR KUBEADM_CONFIG API_PROXY ETCD_MODE ETCD_EVENTS
  ETCD_ONLY NET PREFIX SERVICE_SUBNET POD_SUBNET CGROUP_VERSION GUEST ROOTFS K8S_VERSION KUBE_BIN)

use_variant() {
  case $1 in
    kubeadm)
      INSTALLER=kubeadm BIN_DIR=/usr/bin UNIT_DIR=/usr/lib/systemd/system
      CERT_DIR=/etc/kubernetes/pki KUBEADM_CONFIG=/root/kubeadm-config.yaml
      API_PROXY=keepalived ETCD_MODE=kubeadm
      ;;
    oldest)
      K8S_VERSION=1.29.4 KUBE_BIN=$CACHE/kubernetes-1.29.4/bin
      API_PROXY=haproxy ETCD_EVENTS=true ETCD_ONLY=(e1)
      VARIANT_VARS=$'etcd_events_cluster_enabled: true\nloadbalancer_apiserver_type: haproxy'
      ;;
    ipv6)
      NET=fd77:: PREFIX=64 SERVICE_SUBNET=fd77:0:1::/112 POD_SUBNET=fd77:0:64::/48
      CGROUP_VERSION=2
      VARIANT_VARS=$'ipv4_stack: false\nipv6_stack: true'
      ;;
    guest) GUEST=w2 ;;
    *) die "unknown variant \"$1\"; name one of: ${VARIANTS[*]} guest" ;;
  esac
  VARIANT=$1 ROOTFS=$CACHE/variants/$1
}

stamp_file() { if [[ $VARIANT ]]; then echo "$ROOTFS.stamp"; else echo "$CACHE/stamp"; fi; }

# A variant's root file system is a changed copy of the ordinary one.
install_variant() {
  local stamp
  use_variant "$1"
  stamp=$(cat "$CACHE/stamp" "$HERE/lib/variants.sh" | sha256sum)
  [[ ! -f $(stamp_file) || $(<"$(stamp_file)") != "$stamp" ]] || return 0
  ! grep -qsF "\"$ROOTFS\"" "$STATE/settings" || die "run 'lab down' first: the hosts use the files being replaced"
  say "installing the variant $1"
  logged "$CACHE/variant-$1.log" assemble_variant
  echo "$stamp" >"$(stamp_file)"
}

assemble_variant() {
  rm -rf --one-file-system "$(stamp_file)" "$ROOTFS"
  mkdir -p "$CACHE/variants"
  cp -a "$CACHE/rootfs" "$ROOTFS"
  cp "$CACHE/sources.list" "$ROOTFS/etc/apt/"
  cp /etc/resolv.conf /etc/hosts "$ROOTFS/etc/"
  variant_apt update
  "assemble_$VARIANT"
  variant_apt clean
  rm -rf "$ROOTFS"/var/lib/apt/lists/* "$CACHE/image"
  : >"$ROOTFS/etc/apt/sources.list"
  : >"$ROOTFS/etc/resolv.conf"
}

variant_apt() { in_rootfs apt-get -o Acquire::Check-Date=false --yes --no-install-recommends "$@"; }

# unpack PACKAGE: leaves a Debian package's files in /tmp/unpacked, without installing it.
unpack() {
  in_rootfs sh -ec "cd /tmp; apt-get download $1; dpkg-deb --extract ./*.deb unpacked; rm ./*.deb"
}

# The programs are where packages put them, and there is no crictl or etcdctl.
assemble_kubeadm() {
  variant_apt install haproxy keepalived
  in_rootfs systemctl disable haproxy keepalived # only the control planes run them
  rm "$ROOTFS"/usr/local/bin/{crictl,etcd,etcdctl} "$ROOTFS/etc/haproxy/haproxy.cfg"
  mv "$ROOTFS"/usr/local/bin/* "$ROOTFS/usr/bin/"
}

assemble_oldest() {
  install_kubernetes
  install -t "$ROOTFS/usr/local/bin" "$KUBE_BIN"/{kubelet,kubeadm,kubectl}
  kubernetes_images

  unpack etcd-server # 3.4 in Debian 12
  mv "$ROOTFS/tmp/unpacked/usr/bin/etcd" "$ROOTFS/usr/local/bin/"
  rm -r "$ROOTFS/tmp/unpacked"

  variant_apt install haproxy
  image_start
  image_add /usr/sbin/haproxy
  image_finish haproxy 1
  variant_apt purge haproxy
  rm -rf "$ROOTFS/etc/haproxy"
}

assemble_ipv6() {
  variant_apt install jq
  # A controller can be in only one hierarchy, and on this machine they are all in version 1. So the
  # hosts' cgroups hold processes but cannot limit them, and runc must not be asked to.
  put "$ROOTFS/opt/lab/runc" 755 <<'SCRIPT'
#!/bin/sh
for argument; do
  [ "${previous:-}" != --bundle ] || bundle=$argument
  previous=$argument
done
if [ -n "${bundle:-}" ]; then
  spec=$(jq '.linux.resources |= {devices}' "$bundle/config.json") || exit
  printf '%s' "$spec" >"$bundle/config.json"
fi
exec runc "$@"
SCRIPT

  # Debian 14 is the first to have containerd 2.
  sed -i s/bookworm/forky/ "$ROOTFS/etc/apt/sources.list"
  variant_apt update
  unpack containerd/forky
  mv "$ROOTFS"/tmp/unpacked/usr/bin/{containerd,containerd-shim-runc-v2,ctr} "$ROOTFS/usr/local/bin/"
  rm -r "$ROOTFS/tmp/unpacked"
}

# The guest boots from a disk image. The other hosts get Debian's Docker, which a test starts.
assemble_guest() {
  command -v qemu-system-x86_64 >/dev/null ||
    { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends qemu-system-x86; }
  image_start "$KUBE_BIN/kube-proxy"
  image_add /usr/sbin/{ipset,nft} /usr/sbin/ip{,6}tables{,-save,-restore} '/usr/lib/*-linux-gnu/xtables/*.so'
  image_finish kube-proxy "v$K8S_VERSION"

  rm -rf --one-file-system "$ROOTFS.tree"
  cp -a "$ROOTFS" "$ROOTFS.tree"
  assemble_guest_disk "$ROOTFS"
  rm -rf --one-file-system "$ROOTFS.tree"

  variant_apt install docker.io
  in_rootfs systemctl disable docker.service docker.socket containerd.service
}

# assemble_guest_disk NAME: turns NAME.tree into NAME.disk, NAME.kernel and NAME.initrd.
assemble_guest_disk() {
  local ROOTFS=$1.tree
  put "$ROOTFS/etc/initramfs-tools/conf.d/lab" <<<MODULES=list
  variant_apt install initramfs-tools zstd
  printf '%s\n' virtio_pci virtio_blk virtio_net ext4 >>"$ROOTFS/etc/initramfs-tools/modules"
  variant_apt install linux-image-cloud-amd64 ipvsadm nfs-kernel-server ufw firewalld
  in_rootfs systemctl disable firewalld nfs-server nfs-client.target rpcbind.service rpcbind.socket
  in_rootfs systemctl unmask systemd-modules-load.service
  printf '%s\n' overlay br_netfilter ip_vs ip_vs_rr nf_conntrack | put "$ROOTFS/etc/modules-load.d/lab.conf"
  variant_apt clean
  : >"$ROOTFS/etc/resolv.conf"
  mv "$ROOTFS"/boot/vmlinuz-* "$1.kernel"
  mv "$ROOTFS"/boot/initrd.img-* "$1.initrd"
  rm -f "$1.disk" "$ROOTFS$PROGRAMS"/{etcd*,kube-apiserver,kube-controller-manager,kube-scheduler}
  mkfs.ext4 -q -d "$ROOTFS" "$1.disk" 8G
}
