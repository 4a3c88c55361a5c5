# shellcheck shell=bash
# `lab install`: fills $CACHE with binaries and the root file system all hosts share.

KUBE_PROGRAMS=(kubeadm kubelet kubectl kube-apiserver kube-controller-manager kube-scheduler kube-proxy)
if [[ ${LAB_KUBE_BIN:-} ]]; then
  KUBE_BIN=$(realpath -m "$LAB_KUBE_BIN")
  for name in "${KUBE_PROGRAMS[@]}"; do
    [[ -x $KUBE_BIN/$name ]] || { echo "lab: LAB_KUBE_BIN ($KUBE_BIN) has no program $name" >&2 && exit 1; }
  done
  K8S_VERSION=$("$KUBE_BIN/kubeadm" version --output short | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | head -n 1)
else
  K8S_VERSION=1.34.3
  KUBE_BIN=$CACHE/kubernetes-$K8S_VERSION/bin
fi
ETCD_VERSION=3.6.17
CRICTL_VERSION=1.34.0
IMAGES=localhost/lab # names only: images are built here and imported, never pulled
# Every container has this directory of the shared root mounted, and the images hold only links into
# it. That keeps the hosts' disks small, and so quick to fill, save and restore.
PROGRAMS=/opt/lab/programs

# These stay installed on the hosts.
HOST_PACKAGES="systemd systemd-sysv dbus openssh-server sudo python3 python3-apt iproute2 iptables
  nftables ipset conntrack procps e2fsprogs curl openssl ca-certificates libseccomp2 ${LAB_PACKAGES:-}"
# These only lend their binaries to /usr/local/bin, /opt/cni/bin and the images.
DONOR_PACKAGES="containerd runc containernetworking-plugins busybox-static nginx nginx-common libnginx-mod-stream"

install_all() {
  local stamp pids=()
  check_machine
  mkdir -p "$CACHE"
  install_tools
  stamp=$(cat "$HERE/lib/install.sh" - <<<"${LAB_PACKAGES:-} $KUBE_BIN" | sha256sum)
  if [[ -f $CACHE/stamp && $(<"$CACHE/stamp") == "$stamp" ]]; then
    say "already installed in $CACHE"
    return
  fi
  [[ ! -d $STATE ]] || die "run 'lab down' first: the hosts use the files being replaced"
  rm -f "$CACHE/stamp"
  say "installing into $CACHE (logs: $CACHE/*.log)"
  logged "$CACHE/kubernetes.log" install_kubernetes & pids+=($!)
  logged "$CACHE/go.log" install_go_programs & pids+=($!)
  logged "$CACHE/debian.log" install_debian & pids+=($!)
  wait_all "${pids[@]}"
  logged "$CACHE/rootfs.log" assemble_rootfs
  echo "$stamp" >"$CACHE/stamp"
  say "installed"
}

check_machine() {
  command -v go >/dev/null || die "needs Go on PATH, to build etcd and crictl"
  command -v apt-get >/dev/null || die "needs apt-get, to build the hosts' Debian"
  [[ -x $KUBE_BIN/kube-apiserver ]] || command -v micromamba >/dev/null ||
    die "needs micromamba, or LAB_KUBE_BIN set to a folder with: ${KUBE_PROGRAMS[*]}"
  [[ -d /sys/fs/cgroup/unified ]] || die "needs the hybrid cgroup layout (v1 with /sys/fs/cgroup/unified)"
}

# Command-line tools only: no daemon is installed on this machine.
install_tools() {
  local pair missing=()
  for pair in debootstrap:debootstrap ip:iproute2 ssh:openssh-client openssl:openssl mkfs.ext4:e2fsprogs; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  apt-get update -qq || say "apt-get update failed; trying the package lists at hand"
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_kubernetes() {
  [[ ! -x $KUBE_BIN/kube-apiserver ]] || return 0
  micromamba create --yes --prefix "${KUBE_BIN%/bin}" --channel conda-forge \
    kubernetes-{server,node,client}="$K8S_VERSION"
}

install_go_programs() {
  go_build "etcd-$ETCD_VERSION" "go.etcd.io/etcd/server/v3@v$ETCD_VERSION"
  go_build "etcdctl-$ETCD_VERSION" "go.etcd.io/etcd/etcdctl/v3@v$ETCD_VERSION"
  go_build "crictl-$CRICTL_VERSION" "sigs.k8s.io/cri-tools/cmd/crictl@v$CRICTL_VERSION"
}

# go_build NAME PACKAGE@VERSION. `go install` refuses modules with replace lines, hence the scratch module.
go_build() (
  [[ ! -x $CACHE/bin/$1 ]] || return 0
  export CGO_ENABLED=0 GOFLAGS="-mod=mod -buildvcs=false -gcflags=all=-dwarf=false" GOWORK=off GOGC=off GOMEMLIMIT=2GiB
  rm -rf "$CACHE/go"
  mkdir -p "$CACHE/go" "$CACHE/bin"
  cd "$CACHE/go" || exit
  go mod init scratch
  go get -tool "$2"
  go build -ldflags='-s -w' -o "$CACHE/bin/$1" "${2%@*}"
)

install_debian() {
  local packages
  packages=$(xargs <<<"$HOST_PACKAGES $DONOR_PACKAGES")
  rm -rf --one-file-system "$ROOTFS"
  unshare --mount --pid --fork debootstrap --variant=minbase bookworm "$ROOTFS" ${LAB_DEBIAN_MIRROR:+"$LAB_DEBIAN_MIRROR"}
  printf '#!/bin/sh\nexit 101\n' >"$ROOTFS/usr/sbin/policy-rc.d"
  chmod +x "$ROOTFS/usr/sbin/policy-rc.d"
  echo force-unsafe-io >"$ROOTFS/etc/dpkg/dpkg.cfg.d/lab"
  cp /etc/hosts "$ROOTFS/etc/hosts"
  in_rootfs sh -c "apt-get -o Acquire::Check-Date=false update && apt-get install -y --no-install-recommends $packages"
}

in_rootfs() {
  DEBIAN_FRONTEND=noninteractive LC_ALL=C unshare --mount --pid --fork --uts --ipc --root="$ROOTFS" --mount-proc "$@"
}

assemble_rootfs() {
  local name bin=$ROOTFS/usr/local/bin
  install -t "$bin" "$KUBE_BIN"/{kubelet,kubeadm,kubectl} \
    "$ROOTFS"/usr/bin/{containerd,containerd-shim-runc-v2,ctr} "$ROOTFS/usr/sbin/runc"
  install "$CACHE/bin/etcd-$ETCD_VERSION" "$bin/etcd"
  install "$CACHE/bin/etcdctl-$ETCD_VERSION" "$bin/etcdctl"
  install "$CACHE/bin/crictl-$CRICTL_VERSION" "$bin/crictl"
  install -D -t "$ROOTFS/opt/cni/bin" "$ROOTFS"/usr/lib/cni/{bridge,host-local,loopback,portmap}

  write_base_spec
  kubernetes_images
  image_start "$bin/etcd" "$bin/etcdctl"
  image_finish etcd "$ETCD_VERSION"
  image_start
  image_add /usr/sbin/nginx /usr/lib/nginx/modules/ngx_stream_module.so /etc/passwd /etc/group
  image_finish nginx 1
  image_start
  install -t "$CACHE/image/root/usr/local/bin" "$ROOTFS/bin/busybox"
  for name in $("$ROOTFS/bin/busybox" --list | grep -vx busybox); do ln -s busybox "$CACHE/image/root/usr/local/bin/$name"; done
  image_finish busybox 1

  in_rootfs sh -c "dpkg --purge $DONOR_PACKAGES && apt-get clean"
  in_rootfs useradd --create-home --shell /bin/bash --password '*' "$SSH_USER"
  in_rootfs useradd --system --shell /usr/sbin/nologin etcd
  in_rootfs systemctl enable systemd-networkd.service
  # Units that act on the kernel or the hardware, which a host shares with this machine.
  in_rootfs systemctl mask systemd-{binfmt,modules-load,pstore,remount-fs,networkd-wait-online}.service \
    systemd-journald-audit.socket proc-sys-fs-binfmt_misc.{auto,}mount sys-kernel-{config,debug,tracing}.mount \
    dev-hugepages.mount sys-fs-fuse-connections.mount {apparmor,console-getty,e2scrub_reap}.service getty.target \
    {apt-daily,apt-daily-upgrade,dpkg-db-backup,e2scrub_all,fstrim}.timer
  rm -rf "$ROOTFS"/etc/ssh/ssh_host_* "$ROOTFS"/var/lib/apt/lists/* "$ROOTFS/var/lib/dbus/machine-id" \
    "$ROOTFS"/etc/{nginx,containerd,cni} "$CACHE/image"
  cp "$ROOTFS/etc/apt/sources.list" "$CACHE/sources.list" # for the variants
  : >"$ROOTFS/etc/apt/sources.list"
  : >"$ROOTFS/etc/resolv.conf"
}

write_base_spec() {
  mkdir -p "$ROOTFS$PROGRAMS"
  in_rootfs ctr oci spec | in_rootfs python3 -c "
import json, sys
spec = json.load(sys.stdin)
del spec['process']['rlimits']
spec['mounts'].append({'source': '$PROGRAMS', 'destination': '$PROGRAMS', 'type': 'bind', 'options': ['bind', 'ro']})
json.dump(spec, sys.stdout)" >"$ROOTFS/opt/lab/base-spec.json"
}

kubernetes_images() {
  local name
  for name in kube-apiserver kube-controller-manager kube-scheduler; do
    image_start "$KUBE_BIN/$name"
    image_finish "$name" "v$K8S_VERSION"
  done
  image_start "$KUBE_BIN/kube-proxy"
  image_add /usr/sbin/ip{,6}tables{,-save,-restore} '/usr/lib/*-linux-gnu/xtables/*.so'
  image_finish kube-proxy "v$K8S_VERSION"
}

# image_start [BINARY...]: begins a one-layer image with binaries that need the loader but no library.
image_start() {
  local binary
  rm -rf "$CACHE/image"
  mkdir -p "$CACHE/image/root"/{usr/local/bin,tmp,run}
  image_add '/lib*/ld-linux-*.so.*'
  for binary; do
    install -t "$ROOTFS$PROGRAMS" "$binary"
    ln -s "$PROGRAMS/${binary##*/}" "$CACHE/image/root/usr/local/bin/"
  done
}

# image_add PATTERN...: adds files of the root file system, with the libraries they load.
image_add() {
  in_rootfs sh -c "{ ls $*; ldd $* 2>/dev/null | grep -o '/[^ ]* (' | tr -d ' ('; } | sort -u | tar -chf - -T -" |
    tar -xf - -C "$CACHE/image/root"
}

# image_finish NAME TAG: writes /opt/lab/images/NAME.tar. The default command idles until SIGTERM.
image_finish() {
  local dir=$CACHE/image digest
  tar -C "$dir/root" -cf "$dir/layer.tar" .
  digest=$(sha256sum <"$dir/layer.tar")
  cat >"$dir/config.json" <<JSON
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin", "GOGC=300"], "Cmd": ["sh", "-c", "trap 'exit 0' TERM INT; sleep inf & wait"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$IMAGES/$1:$2\"], \"Layers\": [\"layer.tar\"]}]" >"$dir/manifest.json"
  mkdir -p "$ROOTFS/opt/lab/images"
  tar -C "$dir" -cf "$ROOTFS/opt/lab/images/$1.tar" manifest.json config.json layer.tar
}
