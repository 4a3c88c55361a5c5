package reset

import (
	"path"
	"slices"
	"strings"
)

const (
	kubeadmConfigDir = "/etc/kubernetes"
	kubeletDir       = "/var/lib/kubelet"
	usualCRIODir     = "/var/lib/containers/storage"
	usualDockerDir   = "/var/lib/docker"
	rootKubeDir      = "/root/.kube"
	rookDir          = "/var/lib/rook"
	ciliumBPFDir     = "/sys/fs/bpf/cilium"
	// formerCA is a copy of the cluster's public CA certificate. It stays on a host that keeps programs or data of the
	// cluster, as the proof that a deeper reset needs.
	formerCA = "/var/lib/noderemove-former-ca.crt"
)

// What the cluster puts into the directories that it may share, as patterns for the entries' names.
// Any other entry stays.
const (
	// kubeletState is for a root that may be any directory, so it has no pattern that fits others' names.
	kubeletState = `pods pods-api plugins plugins_registry device-plugins pod-resources image_manager pki cpu_manager_state
		memory_manager_state dra_manager_state dra_health_state pod_status_manager_state actuated_pods_state allocated_pods_state
		graceful_node_shutdown_state`
	kubeletFiles = kubeletState + ` checkpoints *_state *_checkpoint config.yaml config.yaml.* instance-config.yaml kubeadm-flags.env
		kubeadm-flags.env.* kubeconfig config.json seccomp volumeplugins volume-plugins csi-plugins ` + packagePlaceholder
	manifestFiles = `*.yaml *.yml *.json *.manifest *.yaml.* *.yml.* .keepalived.service.stopped ` + packagePlaceholder
	certFiles     = `*.crt *.key *.pub *.pem *.csr *.srl *.crt.* *.key.* *.pub.* secrets_encryption.yaml* etcd`
	configFiles   = manifestFiles + ` *.conf *.conf.* *.env *.env.* *.crt *.pem cloud_config* cloud-config* *_cloud_config*
		addons admission-controls audit-policy patches pki ssl tokens tracing users`
	etcdData       = `member *.wal [0-9].tmp`
	etcdCerts      = `ca.pem ca-key.pem ca.srl admin-* member-* node-*`
	containerdData = `io.containerd.* tmpmounts containerd.sock containerd.sock.ttrpc debug.sock runc s fifo`
	crioData       = `overlay overlay-* vfs vfs-* btrfs btrfs-* cache mounts tmp *.lock defaultNetworkBackend`
	dockerData     = `buildkit builder containerd containers engine-id image network overlay overlay2 btrfs vfs zfs
		plugins rootfs runtimes swarm tmp trust`
	// dockerVolumes leaves out the volumes that somebody has given a name.
	dockerVolumes = `metadata.db backingFsBlockDev ????????????????????????????????????????????????????????????????`
	// onlyIfEmpty matches no name.
	onlyIfEmpty = `/`

	// packagePlaceholder is the empty file by which the kubelet's package keeps a directory.
	packagePlaceholder = ".kubelet-keep"
	lostAndFound       = "lost+found"
)

// A CA's copies in the trust stores of the distributions. A link comes before what it leads to.
var (
	etcdAnchors = strings.Fields(`/etc/ssl/certs/etcd-ca.pem /usr/local/share/ca-certificates/etcd-ca.crt
		/etc/pki/ca-trust/source/anchors/etcd-ca.crt /etc/pki/trust/anchors/etcd-ca.pem`)
	kubeAnchors = strings.Fields(`/etc/ssl/certs/kube-ca.pem /usr/local/share/ca-certificates/kube-ca.crt
		/etc/pki/ca-trust/source/anchors/kube-ca.crt`)
)

type row struct {
	part  part
	stage stage
	shape shape
	// paths may start with a name in braces, which stands for the paths that places gives it.
	paths string
	// own, if set, limits the deletion to these entries of a directory.
	own string
}

// table is all that a reset deletes, besides the credentials that it finds by their contents.
// Within a stage, what shows whose a file is goes after that file.
var table = []row{
	{partNode, stageData, shapeData, `{moved_kubelet_root}`, kubeletState},
	{partNode, stageData, shapeTree, `{moved_kubelet_root}/pki`, `kubelet*`},
	{partNode, stageData, shapeTree, `{moved_kubelet_root}/checkpoints`, `checkpoint-*.tar`},
	{partNode, stageFiles, shapeData, `/var/lib/kubelet`, kubeletFiles},
	{partNode, stageFiles, shapeData, `/var/lib/dockershim`, `sandbox`},
	{partNode, stageFiles, shapeData, `/run/kubernetes`, certFiles},
	{partNode, stageFiles, shapeData, `/var/log/pods /var/log/containers`, `*_*_*`},
	{partCNIState, stageFiles, shapeData, `/var/lib/cni`, `networks results cache flannel multus`},
	{partNode, stageFiles, shapeContents, `{config}/manifests`, manifestFiles},
	{partNode, stageFiles, shapeContents, `{certs}`, certFiles},
	{partNode, stageFiles, shapeFile, `
		{config}/admin.conf {config}/super-admin.conf {config}/kubelet.conf {config}/bootstrap-kubelet.conf
		{config}/controller-manager.conf {config}/scheduler.conf {kube_ca_copies}
		/etc/cni/net.d/calico-kubeconfig /etc/cni/net.d/10-calico.conflist /etc/cni/net.d/10-canal.conflist
		/etc/cni/net.d/05-cilium.conflist /etc/cni/net.d/10-flannel.conflist /etc/cni/net.d/10-kuberouter.conflist
		/etc/cni/net.d/00-multus.conf /etc/systemd/logind.conf.d/99-kubelet.conf /etc/sysctl.d/99-zzz-override_cilium.conf`, ``},
	{partNode, stageFiles, shapeTree, `{config}/tmp`, `kubeadm-* kubeadm[0-9]*`},
	{partNode, stageFiles, shapeTree, `/etc/cni/net.d/multus.d /var/lib/calico /var/lib/kube-router /run/calico /run/flannel`, ``},

	{partEtcd, stageData, shapeData, `{etcd_data}`, etcdData},
	{partEtcdInstall, stageFiles, shapeFile, `{etcd_units}`, ``},
	{partEtcdPrograms, stageFiles, shapePlainFile, `{bin}/etcd {bin}/etcd-events {bin}/etcdctl {bin}/etcdctl.sh {bin}/etcdutl`, ``},
	{partEtcdPrograms, stageFiles, shapeTree, `{bin}/etcd-scripts`, ``},
	{partEtcd, stageFiles, shapeFile, `{etcd_settings}`, ``},

	{partEtcdCerts, stageFiles, shapeFile, `{etcd_ca_copies}`, ``},
	{partEtcdCerts, stageFiles, shapeData, `{etcd_config}`, `openssl.conf`},
	{partEtcdCerts, stageFiles, shapeData, `{etcd_certs}`, etcdCerts},
	{partKubeadmEtcdCerts, stageFiles, shapeTree, `{certs}/etcd`, certFiles},

	{partInstall, stageData, shapeTree, `{api_proxy_dir}`, ``},
	{partInstall, stageData, shapeFile, `{api_proxy_file}`, ``},
	{partInstall, stageFiles, shapeData, `{config}`, configFiles},
	{partInstall, stageFiles, shapeTree, `/root/.kube`, `cache http-cache`},
	{partInstall, stageFiles, shapeTree, `/root/kube-manifests /root/kube-manifests/kubernetes`, onlyIfEmpty},
	{partInstall, stageFiles, shapeTree, `{bin}/kubernetes-scripts /usr/libexec/kubernetes`, ``},
	{partControlPlane, stageData, shapePlainFile, `{bin}/kubectl /etc/bash_completion.d/kubectl.sh`, ``},
	{partHelm, stageData, shapePlainFile, `{bin}/helm /etc/bash_completion.d/helm.sh`, ``},
	{partCalico, stageFiles, shapeTree, `/etc/calico /var/log/calico`, ``},
	{partCalico, stageFiles, shapePlainFile, `{bin}/calicoctl /etc/NetworkManager/conf.d/calico.conf {bin}/calicoctl.sh`, ``},
	{partCilium, stageFiles, shapeTree, `/etc/cilium`, ``},
	{partFlannel, stageFiles, shapeTree, `/etc/flannel`, ``},
	{partCNI, stageFiles, shapeTree, `/etc/cni /opt/cni`, `net.d bin`},
	{partOVN, stageFiles, shapeTree, `
		/etc/openvswitch /run/openvswitch /var/log/openvswitch /var/log/ovn /var/log/kube-ovn /etc/origin/openvswitch /etc/origin/ovn`, ``},
	{partInstall, stageFiles, shapePlainFile, `{bin}/kubelet {bin}/kubeadm {bin}/crictl {bin}/k8s-certs-renew.sh {sysctl_file}`, ``},
	{partCRIDockerd, stageFiles, shapePlainFile, `
		{bin}/cri-dockerd /etc/systemd/system/cri-dockerd.service /etc/systemd/system/cri-dockerd.socket`, ``},
	{partInstall, stageFiles, shapeFile, `
		/etc/systemd/system/kubelet.service
		/etc/systemd/system/k8s-certs-renew.service /etc/systemd/system/k8s-certs-renew.timer
		/var/lib/systemd/timers/stamp-k8s-certs-renew.timer
		/etc/crictl.yaml /etc/bash_completion.d/crictl
		/etc/modules-load.d/kube_proxy-ipvs.conf /etc/modules-load.d/kubespray-br_netfilter.conf
		/etc/modules-load.d/kubespray-kata-containers.conf /etc/NetworkManager/conf.d/k8s.conf`, ``},

	{partDNS, stageFiles, shapeFile, `
		/etc/systemd/resolved.conf.d/kubespray.conf /etc/dhcp/dhclient.d/zdnsupdate.sh /etc/dhcp/dhclient-exit-hooks.d/zdnsupdate`, ``},

	{partContainerd, stageRuntime, shapeData, `{containerd_storage} /run/containerd`, containerdData},
	{partContainerd, stageFiles, shapeTree, `/etc/containerd /etc/nerdctl /etc/systemd/system/containerd.service.d`, ``},
	{partContainerd, stageFiles, shapeTree, `/opt/containerd /opt/containerd/bin /opt/containerd/lib`, onlyIfEmpty},
	{partContainerd, stageFiles, shapePlainFile, `
		{bin}/nerdctl {containerd_bin}/containerd {containerd_bin}/containerd-shim {containerd_bin}/containerd-shim-runc-v1
		{containerd_bin}/containerd-shim-runc-v2 {containerd_bin}/containerd-stress {containerd_bin}/ctr
		{containerd_bin}/ctd-decoder {containerd_bin}/crictl {containerd_bin}/critest {containerd_bin}/runc`, ``},
	{partContainerd, stageFiles, shapeFile, `/etc/bash_completion.d/nerdctl /etc/systemd/system/containerd.service`, ``},

	{partCRIO, stageRuntime, shapeData, `{crio_storage} /run/containers/storage`, crioData},
	{partCRIO, stageRuntime, shapeTree, `/var/lib/crio /run/crio`, ``},
	{partCRIO, stageFiles, shapeTree, `/etc/crio /usr/libexec/crio /etc/systemd/system/crio.service.d`, ``},
	{partCRIO, stageFiles, shapeTree, `/etc/containers`, `policy.json mounts.conf storage.conf`},
	{partCRIO, stageFiles, shapeTree, `/etc/containers/registries.conf.d`, `01-unqualified.conf 10-*.conf`},
	{partCRIO, stageFiles, shapeTree, `/etc/containers/oci /etc/containers/oci/hooks.d`, onlyIfEmpty},
	{partCRIO, stageFiles, shapePlainFile, `{bin}/crio {bin}/crio-status {bin}/pinns`, ``},
	{partCRIO, stageFiles, shapeFile, `/etc/systemd/system/crio.service`, ``},

	{partDocker, stageRuntime, shapeData, `{docker_storage}`, dockerData},
	{partDocker, stageRuntime, shapeTree, `{docker_storage}/volumes`, dockerVolumes},
	{partDocker, stageRuntime, shapeData, `{containerd_storage} /run/containerd`, containerdData},
	{partDocker, stageRuntime, shapeTree, `/var/lib/cri-dockerd /run/docker`, ``},
	{partDocker, stageFiles, shapeTree, `/etc/docker /etc/systemd/system/docker.service.d /etc/systemd/system/containerd.service.d`, ``},
	{partDocker, stageFiles, shapeFile, `
		/etc/systemd/system/docker.service /etc/systemd/system/docker.socket /etc/systemd/system/containerd.service
		/etc/yum.repos.d/docker.repo /etc/yum.repos.d/docker-ce.repo
		/etc/apt/sources.list.d/download_docker_com_linux_debian.list /etc/apt/sources.list.d/download_docker_com_linux_ubuntu.list`, ``},

	{partEtcdCerts, stageCA, shapeFile, `{etcd_certs}/ca.pem`, ``},
	{partNode, stageCA, shapeFile, `{certs}/ca.crt`, ``},
	{partFormerCA, stageCA, shapeFile, formerCA, ``},
}

// kubeadmDeletes is what kubeadm reset deletes or empties, in any release, besides certificates.
var kubeadmDeletes = strings.Fields(`
	/var/lib/kubelet /var/lib/cni /var/lib/dockershim /run/kubernetes /etc/kubernetes/manifests
	/etc/kubernetes/admin.conf /etc/kubernetes/super-admin.conf /etc/kubernetes/kubelet.conf
	/etc/kubernetes/bootstrap-kubelet.conf /etc/kubernetes/controller-manager.conf /etc/kubernetes/scheduler.conf`)

// part says what a path belongs to, and so what must be shown before it is deleted: see chooseParts.
type part string

const (
	partNode             part = "node"
	partCNIState         part = "cni state"
	partEtcd             part = "etcd"
	partEtcdCerts        part = "etcd certs"
	partKubeadmEtcdCerts part = "kubeadm etcd certs"
	partEtcdInstall      part = "etcd install"
	partEtcdPrograms     part = "etcd programs"
	partInstall          part = "install"
	partControlPlane     part = "control plane"
	partHelm             part = "helm"
	partCalico           part = "calico"
	partCilium           part = "cilium"
	partFlannel          part = "flannel"
	partCRIDockerd       part = "cri-dockerd"
	partFormerCA         part = "former ca"
	partCNI              part = "cni"
	partOVN              part = "ovn"
	partDNS              part = "dns"
	partContainerd       part = containerd
	partCRIO             part = crio
	partDocker           part = docker
)

// stage orders the deletions: credentials and data go before the settings that name them, and the CA, by which a
// half-reset host is known, goes last.
type stage int

const (
	stageCredentials stage = iota
	stageData
	stageRuntime
	stageFiles
	stageCA
)

// shape says what is expected at a path, and what becomes of it.
type shape int

const (
	shapeFile      shape = iota // deleted; of a link, only the link
	shapePlainFile              // deleted; a link is somebody else's, and stays
	shapeTree                   // a directory, deleted; a link stays
	shapeData                   // a directory, deleted; a link stays, and where it leads is emptied
	shapeContents               // a directory, emptied; a link is followed
)

// places gives the names in the table their paths, from the layout and the host's own settings.
func (p *plan) places() map[string][]string {
	l, f := p.layout, p.facts
	proxyDir, proxyFile := f.apiProxy(path.Clean(l.NginxConfigDir))
	var flatcarBin []string
	if f.flatcar() {
		flatcarBin = []string{"/opt/bin"}
	}
	etcdUnitFiles := convert(p.etcd.units, func(unit string) string { return "/etc/systemd/system/" + unit })
	var sysctlFile []string
	if p.Options.kubespray() && p.look(path.Clean(l.SysctlFile)).kind == kindFile &&
		!slices.ContainsFunc(f.packaged, func(owned packagedPath) bool { return owned.path == path.Clean(l.SysctlFile) }) {
		sysctlFile = f.ownSysctlFile()
	}
	return map[string][]string{
		"bin":                append(flatcarBin, l.BinDir),
		"containerd_bin":     append(flatcarBin, l.ContainerdBinDir),
		"sysctl_file":        sysctlFile,
		"config":             {l.KubeConfigDir, kubeadmConfigDir},
		"certs":              {l.KubeCertDir, l.KubeConfigDir + "/pki", kubeadmConfigDir + "/pki", kubeadmConfigDir + "/ssl"},
		"etcd_config":        {l.EtcdConfigDir},
		"etcd_certs":         {l.EtcdCertDir},
		"etcd_data":          p.etcd.dirs,
		"etcd_settings":      p.etcd.settings,
		"etcd_units":         etcdUnitFiles,
		"etcd_ca_copies":     f.copiesAmong(etcdAnchors),
		"kube_ca_copies":     f.copiesAmong(kubeAnchors),
		"containerd_storage": append(f.runtimeRoots(containerd), l.ContainerdStorageDir),
		"crio_storage":       append(f.runtimeRoots(crio), usualCRIODir),
		"docker_storage":     append(f.runtimeRoots(docker), usualDockerDir),
		"moved_kubelet_root": f.movedKubeletRoots(),
		"api_proxy_dir":      proxyDir,
		"api_proxy_file":     proxyFile,
	}
}

// likelyPlaces are paths that places may give, or that the host may prove to be Kubespray's. Asking about them at
// once saves a round trip, and finds the packages that own them.
func (p *plan) likelyPlaces() []string {
	likely := slices.Concat(etcdAnchors, kubeAnchors)
	if p.WipeEtcd {
		likely = append(likely, etcdEnv, etcdEventsEnv, path.Join(p.layout.KubeConfigDir, "manifests/etcd.yaml"),
			"/etc/systemd/system/etcd.service", "/etc/systemd/system/etcd-events.service")
	}
	if p.Options.kubespray() {
		likely = append(likely, path.Clean(p.layout.NginxConfigDir), path.Clean(p.layout.SysctlFile))
		for _, row := range table {
			if row.part == partControlPlane || row.part == partHelm || row.part == partCalico {
				likely = append(likely, expand(row.paths, map[string][]string{"bin": {p.layout.BinDir}})...)
			}
		}
	}
	return likely
}

// expand turns one cell of the table into paths.
func expand(cell string, places map[string][]string) []string {
	var paths []string
	for _, word := range strings.Fields(cell) {
		name, rest, named := strings.Cut(strings.TrimPrefix(word, "{"), "}")
		if !named {
			paths = append(paths, word)
			continue
		}
		for _, place := range places[name] {
			paths = append(paths, path.Clean(place+rest))
		}
	}
	return paths
}
