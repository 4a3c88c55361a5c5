package reset

import (
	"path"
	"strings"
)

const (
	kubeadmConfigDir = "/etc/kubernetes"
	kubeletDir       = "/var/lib/kubelet"
	rootKubeconfig   = "/root/.kube/config"
)

// table is all that a reset deletes. A name in braces stands for the paths that places gives it.
var table = []struct {
	part  part
	stage stage
	shape shape
	paths string
}{
	{partNode, stageData, shapeData, `{moved_kubelet_root}`},
	{partNode, stageData, shapeFile, `{admin_conf_copy}`},
	{partNode, stageFiles, shapeData, `/var/lib/kubelet /var/lib/cni /var/lib/dockershim /run/kubernetes /var/log/pods /var/log/containers`},
	{partNode, stageFiles, shapeContents, `{config}/manifests {certs}`},
	{partNode, stageFiles, shapeFile, `
		{config}/admin.conf {config}/super-admin.conf {config}/kubelet.conf {config}/bootstrap-kubelet.conf
		{config}/controller-manager.conf {config}/scheduler.conf
		/etc/cni/net.d/calico-kubeconfig /etc/cni/net.d/10-calico.conflist /etc/cni/net.d/10-canal.conflist
		/etc/cni/net.d/05-cilium.conflist /etc/cni/net.d/10-flannel.conflist /etc/cni/net.d/10-kuberouter.conflist
		/etc/cni/net.d/00-multus.conf`},
	{partNode, stageFiles, shapeTree, `{config}/tmp /etc/cni/net.d/multus.d /var/lib/calico /var/lib/kube-router /run/calico /run/flannel`},

	{partEtcd, stageData, shapeData, `{etcd_data}`},
	{partEtcd, stageFiles, shapeData, `{etcd_config} {etcd_certs}`},
	{partEtcd, stageFiles, shapeTree, `{certs}/etcd`},
	{partEtcd, stageFiles, shapeFile, `/etc/etcd.env /etc/etcd-events.env {config}/manifests/etcd.yaml`},

	{partEtcdInstall, stageFiles, shapeTree, `{bin}/etcd-scripts`},
	{partEtcdInstall, stageFiles, shapeFile, `
		/etc/systemd/system/etcd.service /etc/systemd/system/etcd-events.service
		{bin}/etcd {bin}/etcd-events {bin}/etcdctl {bin}/etcdctl.sh {bin}/etcdutl
		/etc/ssl/certs/etcd-ca.pem /usr/local/share/ca-certificates/etcd-ca.crt /etc/pki/ca-trust/source/anchors/etcd-ca.crt`},

	{partInstall, stageData, shapeTree, `{api_proxy_dir}`},
	{partInstall, stageData, shapeFile, `{api_proxy_file}`},
	{partInstall, stageFiles, shapeData, `{config}`},
	{partInstall, stageFiles, shapeTree, `
		/root/.kube /root/.helm /root/.config/helm /root/.cache/helm /root/.local/share/helm
		{bin}/kubernetes-scripts /usr/libexec/kubernetes /etc/cni /opt/cni
		/etc/calico /var/log/calico /etc/cilium /etc/flannel
		/etc/openvswitch /run/openvswitch /var/log/openvswitch /var/log/ovn /var/log/kube-ovn /etc/origin/openvswitch /etc/origin/ovn`},
	{partInstall, stageFiles, shapeFile, `
		/etc/systemd/system/kubelet.service /etc/systemd/system/calico-node.service
		/etc/systemd/system/cri-dockerd.service /etc/systemd/system/cri-dockerd.socket
		/etc/systemd/system/k8s-certs-renew.service /etc/systemd/system/k8s-certs-renew.timer
		{bin}/kubelet {bin}/kubeadm {bin}/kubectl {bin}/helm {bin}/crictl {bin}/cri-dockerd {bin}/netctl
		{bin}/calicoctl {bin}/calicoctl.sh {bin}/calico-upgrade {bin}/k8s-certs-renew.sh
		/etc/crictl.yaml /etc/bash_completion.d/kubectl.sh /etc/bash_completion.d/crictl {sysctl_file}
		/etc/modules-load.d/kube_proxy-ipvs.conf /etc/modules-load.d/kubespray-br_netfilter.conf
		/etc/modules-load.d/kubespray-kata-containers.conf
		/etc/NetworkManager/conf.d/calico.conf /etc/NetworkManager/conf.d/k8s.conf
		/etc/ssl/certs/kube-ca.pem /usr/local/share/ca-certificates/kube-ca.crt /etc/pki/ca-trust/source/anchors/kube-ca.crt`},

	{partDNS, stageFiles, shapeFile, `
		/etc/systemd/resolved.conf.d/kubespray.conf /etc/NetworkManager/conf.d/dns.conf
		/etc/dhcp/dhclient.d/zdnsupdate.sh /etc/dhcp/dhclient-exit-hooks.d/zdnsupdate`},

	{partContainerd, stageRuntime, shapeData, `{containerd_storage} /run/containerd`},
	{partContainerd, stageFiles, shapeTree, `/etc/containerd /etc/nerdctl /etc/systemd/system/containerd.service.d`},
	{partContainerd, stageFiles, shapeFile, `
		/etc/systemd/system/containerd.service {bin}/nerdctl /etc/bash_completion.d/nerdctl
		{containerd_bin}/containerd {containerd_bin}/containerd-shim {containerd_bin}/containerd-shim-runc-v1
		{containerd_bin}/containerd-shim-runc-v2 {containerd_bin}/containerd-stress {containerd_bin}/ctr
		{containerd_bin}/ctd-decoder {containerd_bin}/crictl {containerd_bin}/critest {containerd_bin}/runc`},

	{partCRIO, stageRuntime, shapeData, `{crio_storage} /var/lib/crio /run/containers/storage /run/crio`},
	{partCRIO, stageFiles, shapeTree, `/etc/crio /etc/containers /usr/libexec/crio /etc/systemd/system/crio.service.d`},
	{partCRIO, stageFiles, shapeFile, `/etc/systemd/system/crio.service {bin}/crio {bin}/crio-status {bin}/pinns`},

	{partDocker, stageRuntime, shapeData, `{docker_storage} {containerd_storage} /var/lib/cri-dockerd /run/docker /run/containerd`},
	{partDocker, stageFiles, shapeTree, `/etc/docker /etc/systemd/system/docker.service.d /etc/systemd/system/containerd.service.d`},
	{partDocker, stageFiles, shapeFile, `
		/etc/systemd/system/docker.service /etc/systemd/system/docker.socket /etc/systemd/system/containerd.service
		/etc/yum.repos.d/docker.repo /etc/yum.repos.d/docker-ce.repo
		/etc/apt/sources.list.d/download_docker_com_linux_debian.list /etc/apt/sources.list.d/download_docker_com_linux_ubuntu.list`},

	{partEtcd, stageCA, shapeFile, `{etcd_certs}/ca.pem`},
	{partNode, stageCA, shapeFile, `{certs}/ca.crt`},
}

// kubeadmDeletes is what kubeadm reset deletes or empties, in any release, besides certificates.
var kubeadmDeletes = strings.Fields(`
	/var/lib/kubelet /var/lib/cni /var/lib/dockershim /run/kubernetes /etc/kubernetes/manifests
	/etc/kubernetes/admin.conf /etc/kubernetes/super-admin.conf /etc/kubernetes/kubelet.conf
	/etc/kubernetes/bootstrap-kubelet.conf /etc/kubernetes/controller-manager.conf /etc/kubernetes/scheduler.conf`)

// part says what a path belongs to, and so which requests take it away.
type part string

const (
	partNode        part = "node"         // both profiles
	partEtcd        part = "etcd"         // both profiles, with WipeEtcd
	partEtcdInstall part = "etcd install" // the kubespray profile, with WipeEtcd
	partInstall     part = "install"      // the kubespray profile
	partDNS         part = "dns"          // the kubespray profile
	partContainerd  part = containerd     // the kubespray profile, unless the runtime is kept
	partCRIO        part = crio
	partDocker      part = docker
)

// stage orders the deletions: data goes before the settings that name it, and the CA, by which a
// half-reset host is known, goes last.
type stage int

const (
	stageData stage = iota
	stageRuntime
	stageFiles
	stageCA
)

// shape says what is expected at a path, and what becomes of it.
type shape int

const (
	shapeFile     shape = iota // deleted; of a link, only the link
	shapeTree                  // a directory, deleted; of a link, only the link
	shapeData                  // a directory, deleted; a link stays, and where it leads is emptied
	shapeContents              // a directory, emptied; a link is followed
)

// places gives the names in the table their paths, from the layout and the host's own settings.
func places(l Layout, f *facts) map[string][]string {
	proxyDir, proxyFile := f.apiProxy(path.Clean(l.NginxConfigDir))
	var flatcarBin []string
	if f.flatcar() {
		flatcarBin = []string{"/opt/bin"}
	}
	return map[string][]string{
		"bin":                append(flatcarBin, l.BinDir),
		"containerd_bin":     append(flatcarBin, l.ContainerdBinDir),
		"sysctl_file":        {l.SysctlFile},
		"config":             {l.KubeConfigDir, kubeadmConfigDir},
		"certs":              {l.KubeCertDir, l.KubeConfigDir + "/pki", kubeadmConfigDir + "/pki", kubeadmConfigDir + "/ssl"},
		"etcd_config":        {l.EtcdConfigDir},
		"etcd_certs":         {l.EtcdCertDir},
		"etcd_data":          append(f.etcdDataDirs(), l.EtcdDataDir, l.EtcdEventsDataDir),
		"containerd_storage": append(f.containerdRoots(), l.ContainerdStorageDir),
		"crio_storage":       append(f.crioRoots(), "/var/lib/containers/storage"),
		"docker_storage":     append(f.dockerRoots(), "/var/lib/docker"),
		"moved_kubelet_root": f.movedKubeletRoots(),
		"admin_conf_copy":    f.copies,
		"api_proxy_dir":      proxyDir,
		"api_proxy_file":     proxyFile,
	}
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
