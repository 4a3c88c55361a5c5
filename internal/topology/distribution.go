package topology

import "strings"

// Distribution is a way of running Kubernetes whose hosts are not laid out as kubeadm's are.
type Distribution struct {
	Name string
	// Cleanup says how its own tools clean or remove a machine.
	Cleanup string
	// OwnsEtcd means that it changes etcd's members itself, so that no check here can protect them.
	OwnsEtcd bool

	// Any one of these identifies it: a part of the kubelet's version, the start of the OS image, or a label.
	version, osImage, label string
}

const managedCleanup = "remove the machine with the provider's own tools, or scale its node pool"

var distributions = []Distribution{
	{Name: "k3s", version: "+k3s", OwnsEtcd: true, Cleanup: "run k3s-uninstall.sh or k3s-agent-uninstall.sh on the host"},
	{Name: "RKE2", version: "+rke2r", OwnsEtcd: true, Cleanup: "run rke2-uninstall.sh on the host"},
	{Name: "k0s", version: "+k0s", OwnsEtcd: true, Cleanup: "run k0s stop and k0s reset on the host, after k0s etcd leave if it is a controller"},
	{Name: "MicroK8s", label: "microk8s.io/cluster", Cleanup: "run microk8s leave on the host"},
	{Name: "Talos", osImage: "Talos", Cleanup: "run talosctl reset"},
	{Name: "Amazon EKS", version: "-eks-", Cleanup: managedCleanup},
	{Name: "Google GKE", version: "-gke.", Cleanup: managedCleanup},
	{Name: "Azure AKS", label: "kubernetes.azure.com/cluster", Cleanup: managedCleanup},
	{Name: "DigitalOcean Kubernetes", label: "doks.digitalocean.com/node-id", Cleanup: managedCleanup},
}

// Distribution returns nil unless the machine's Node shows one.
func (m *Machine) Distribution() *Distribution {
	if m.Node == nil {
		return nil
	}
	for i, d := range distributions {
		_, labelled := m.Node.Labels[d.label]
		if info := m.Node.Status.NodeInfo; labelled || d.version != "" && strings.Contains(info.KubeletVersion, d.version) ||
			d.osImage != "" && strings.HasPrefix(info.OSImage, d.osImage) {
			return &distributions[i]
		}
	}
	return nil
}

// IsDistributionServer reports whether it is a control-plane or etcd Node of such a distribution.
func (m *Machine) IsDistributionServer() bool {
	if m.Distribution() == nil {
		return false
	}
	_, etcd := m.Node.Labels["node-role.kubernetes.io/etcd"]
	return etcd || m.IsControlPlaneOrEtcd()
}
