package topology

import (
	"fmt"
	"strings"
)

// Distribution is a way of running Kubernetes whose hosts are not laid out as kubeadm's are.
type Distribution struct {
	Name string
	// Cleanup says how its own tools clean or remove a machine.
	Cleanup string
	// OwnsEtcd means that it changes etcd's members itself, so that no check here can protect them.
	OwnsEtcd bool

	// service is the unit of a server that leaves etcd only when its Node is deleted.
	service string
	// Any one of these identifies it: a part of the kubelet's version, the start of the OS image, or a label.
	version, osImage, label string
}

const managedCleanup = "remove the machine with the provider's own tools, or scale its node pool"

var distributions = []Distribution{
	{
		Name: "k3s", version: "+k3s", OwnsEtcd: true, service: "k3s",
		Cleanup: "run k3s-uninstall.sh or k3s-agent-uninstall.sh on the host, " +
			"which also erases the volumes in /var/lib/rancher/k3s/storage",
	},
	{Name: "RKE2", version: "+rke2r", OwnsEtcd: true, service: "rke2-server", Cleanup: "run rke2-uninstall.sh on the host"},
	{
		Name: "k0s", version: "+k0s", OwnsEtcd: true,
		Cleanup: "run k0s stop and k0s reset on the host, after k0s etcd leave if it is a controller",
	},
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

// ServerAdvice says how to remove such a server by hand. No uninstall script removes an etcd member.
func (all Machines) ServerAdvice(m *Machine) string {
	switch d := m.Distribution(); {
	case d.service == "":
		return "only drain it (--drain-only), and then " + d.Cleanup
	case !all.Without(m).Any(func(other *Machine) bool { return other.IsControlPlaneOrEtcd() || other.IsDistributionServer() }):
		return "it is the only server, and holds the cluster's data, so do not uninstall it; add another server first"
	default:
		return fmt.Sprintf("for one server at a time: drain it (--drain-only); check that the other servers are healthy; "+
			"while it still runs, run kubectl delete node %s, which removes its etcd member, and wait until the Node is gone; "+
			"run systemctl disable --now %s on the host; and only then %s", m.Node.Name, d.service, d.Cleanup)
	}
}
