// Package topology joins inventory hosts, Nodes and etcd members into machines. It only reasons
// about facts: it reads nothing and changes nothing.
package topology

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// The roles, as the Node's annotation stores them.
const (
	ControlPlane = "control-plane"
	Etcd         = "etcd"
	Worker       = "worker"
)

// Roles are all the roles, in the order in which they are shown.
var Roles = []string{ControlPlane, Etcd, Worker}

// Machine is all that is known of one host: from its description, the cluster and the host itself.
// Nothing changes it once the facts are gathered: a host that is read again gives a new Machine.
type Machine struct {
	Name, NodeName, Address               string
	Roles, ClusterAddresses, EtcdPeerURLs []string
	Layout                                reset.Layout
	Described, IsTarget                   bool

	Node *corev1.Node
	// Host is nil unless the host has answered and has been shown to be this machine.
	Host *kubeadm.Host
	// Problem says why a host that was asked could not be read or identified.
	Problem error

	// Own are the addresses and names that no other machine claims. shared are the rest.
	Own, shared           address.Set
	APIServerPod, EtcdPod kubeadm.Flags
	APIEndpoint           string

	// Members are a target's etcd members, by the name of their cluster.
	Members map[string]etcdmember.Member
	// OwnsEtcd means that etcd's files on the host are shown to be this cluster's.
	OwnsEtcd bool
	// Clean means that the host holds nothing of this cluster.
	Clean bool
	// Missing means that a target's name matches nothing any more.
	Missing bool
	// Unreached means that a target has no Node, and its host is assumed to be gone
	// because it does not answer.
	Unreached bool
	// Unreported are a target's further addresses, which leave with it because nothing hands them over.
	Unreported address.Set
}

// Machines is a list of machines.
type Machines []*Machine

// Where returns the machines for which keep is true.
func (all Machines) Where(keep func(*Machine) bool) Machines {
	return slices.DeleteFunc(slices.Clone(all), func(m *Machine) bool { return !keep(m) })
}

// Any reports whether is holds for one of the machines.
func (all Machines) Any(is func(*Machine) bool) bool { return slices.ContainsFunc(all, is) }

// Remaining are the machines that are not targets.
func (all Machines) Remaining() Machines {
	return all.Where(func(m *Machine) bool { return !m.IsTarget })
}

// RemainingControlHosts are the control-plane and etcd hosts that are not targets.
func (all Machines) RemainingControlHosts() Machines {
	return all.Remaining().Where((*Machine).IsControlPlaneOrEtcd)
}

// RemainingControlPlanes leaves out those that another run has half removed, or removed without a
// reset: their API servers may still answer, but not for long.
func (all Machines) RemainingControlPlanes() Machines {
	return all.Remaining().Where(func(m *Machine) bool { return m.IsControlPlane() && m.Node != nil && !m.WasMarked() })
}

// Without returns the other machines.
func (all Machines) Without(m *Machine) Machines {
	return all.Where(func(other *Machine) bool { return !m.Is(other) })
}

// Is reports whether both describe one machine, perhaps at different moments.
func (m *Machine) Is(other *Machine) bool { return m.Name == other.Name && m.Node == other.Node }

// Own returns the addresses and names of all the machines.
func (all Machines) Own() (own address.Set) {
	for _, m := range all {
		own = own.With(m.Own...)
	}
	return own
}

func (m *Machine) String() string { return m.Name }

// WantedNodeName is the name that its Node has, or would have.
func (m *Machine) WantedNodeName() string { return strings.ToLower(cmp.Or(m.NodeName, m.Name)) }

// IsAmong reports whether one of the names is that of the machine or of its Node.
func (m *Machine) IsAmong(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return name == m.Name || strings.ToLower(name) == m.WantedNodeName() })
}

// Has reports whether the machine has a role.
func (m *Machine) Has(role string) bool { return slices.Contains(m.Roles, role) }

// IsControlPlane reports whether it runs an API server.
func (m *Machine) IsControlPlane() bool { return m.Has(ControlPlane) }

// IsControlPlaneOrEtcd reports whether the rest of the cluster may depend on it.
func (m *Machine) IsControlPlaneOrEtcd() bool { return m.Has(ControlPlane) || m.Has(Etcd) }

// DescribedAddresses falls back on the login address, which may be a gateway's.
func (m *Machine) DescribedAddresses() address.Set {
	if len(m.ClusterAddresses) > 0 {
		return address.Set{}.With(m.ClusterAddresses...)
	}
	return address.Set{}.With(m.Address)
}

// NodeAddresses are those in the Node's status.
func (m *Machine) NodeAddresses() (set address.Set) {
	if m.Node != nil {
		for _, a := range m.Node.Status.Addresses {
			set = set.With(a.Address)
		}
	}
	return set
}

// IsReady reports whether its Node is Ready.
func (m *Machine) IsReady() bool { return kube.IsReady(m.Node) }

// IsUnreachable is the node controller's verdict. Ready=False comes from a kubelet that still reports.
func (m *Machine) IsUnreachable() bool {
	return kube.IsUnreachable(m.Node)
}

// IsCordoned reports whether its Node is.
func (m *Machine) IsCordoned() bool { return m.Node != nil && m.Node.Spec.Unschedulable }

// HasLiveKubelet goes by the Node, and by the host if there is none.
func (m *Machine) HasLiveKubelet() bool {
	if m.Node != nil {
		return !m.IsUnreachable() && !m.WasDrained()
	}
	return m.Host != nil && m.Host.KubeletActive
}

// WasMarked means that a run went past the drain here, and nobody has uncordoned the Node since.
func (m *Machine) WasMarked() bool {
	_, marked := record.PastDrain.On(m.Node)
	return marked
}

// WasDrained is WasMarked for a Node that no longer has a kubelet. With a
// kubelet, draining again costs nothing.
func (m *Machine) WasDrained() bool {
	return m.WasMarked() && (!m.IsReady() || m.Host != nil && !m.Host.KubeletActive)
}
