package topology

import (
	"crypto/x509"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/pin"
)

// SameBoot reports whether two answers came from one machine, with no reboot in between.
func SameBoot(a, b *kubeadm.Host) bool {
	return a != nil && b != nil && a.MachineID == b.MachineID && a.BootID == b.BootID
}

// DescriptionWarnings names what speaks against an inventory entry, and is too weak for a refusal.
func (all Machines) DescriptionWarnings(m *Machine) (warnings []finding.Finding) {
	undescribed := all.Where(func(m *Machine) bool { return m.Node != nil && !m.Described })
	if m.Node == nil && m.Host == nil && len(undescribed) > 0 && (m.Has(Worker) || m.IsControlPlane()) {
		warnings = append(warnings, finding.New("no-node", "it has no Node %s", m.WantedNodeName()).
			WithRemedy("if it is one of %s, which match no host in the inventory, set kube_override_hostname",
				text.Some(text.Strings(undescribed), 5)))
	}
	ips := m.NodeAddresses().IPs()
	if m.Host == nil && len(m.ClusterAddresses) > 0 && len(ips) > 0 && !m.NodeAddresses().HasAny(m.ClusterAddresses...) {
		const message = "its address in the inventory is %s, but its Node is at %s"
		warnings = append(warnings, finding.New("address-differs", message, m.ClusterAddresses[0], ips[0]).
			WithRemedy("make sure that this is the Node that you mean"))
	}
	return warnings
}

// CheckDescription catches, without touching the host, an inventory entry that
// matches another Node.
func (all Machines) CheckDescription(m *Machine) error {
	const remedy = "set kube_override_hostname to the Node's name, or correct the address"
	for _, other := range all {
		switch {
		case other == m || other.Node == nil || !m.Described:
		case other.Node == m.Node:
			return reason.Identity("%s and %s both refer to Node %s", m, other, m.Node.Name)
		case m.Node == nil && !other.Described && text.DifferByDomain(m.WantedNodeName(), other.Node.Name):
			return reason.Identity("there is no Node %s, but there is %s; %s", m.WantedNodeName(), other.Node.Name, remedy)
		case m.Node == nil && other.NodeAddresses().HasAny(m.DescribedAddresses()...):
			return reason.Identity("there is no Node %s, and its address is that of Node %s; %s",
				m.WantedNodeName(), other.Node.Name, remedy)
		case other.NodeAddresses().HasAny(m.ClusterAddresses...) && !m.NodeAddresses().HasAny(m.ClusterAddresses...):
			return reason.Identity("its address is that of Node %s; %s", other.Node.Name, remedy)
		}
	}
	return nil
}

// CheckHost decides whether the host that answered is the machine m, in the cluster with this CA.
func (all Machines) CheckHost(m *Machine, host *kubeadm.Host, clusterCA *x509.CertPool) error {
	for _, other := range all {
		// Without a Node, nothing says whether the machine is the target or the one that remains.
		if !m.Is(other) && other.IsTarget && SameBoot(other.Host, host) && (m.IsTarget || other.Node != nil) {
			return reason.Identity("%s and %s are the same machine; correct their addresses", other, m)
		}
	}
	var clones []string
	for _, other := range all {
		if other.Node == m.Node || !other.hasMachineID(host) {
			continue
		}
		// A Node that reports another boot from another address is running elsewhere.
		elsewhere := other.IsReady() && !host.Addresses.HasAny(other.NodeAddresses()...)
		if other.hasBootID(host) || !m.hasMachineID(host) && !elsewhere {
			return reason.Identity("the host at %s is the machine of Node %s; correct the address, or set reset_nodes=false",
				m.Address, other.Node.Name)
		}
		clones = append(clones, other.Node.Name)
	}
	switch ca, atItsAddress := host.ClusterOwner(clusterCA), host.Addresses.HasAny(m.Own...); {
	case m.Node != nil && !m.hasMachineID(host):
		return reason.Identity("the host at %s has machine ID %q, but Node %s has %q; if the address is wrong, correct it; "+
			"if the host's machine ID was regenerated, run systemctl restart kubelet there, so that the Node reports the new one; "+
			"if the machine was reinstalled or replaced, set reset_nodes=false",
			m.Address, host.MachineID, m.Node.Name, m.Node.Status.NodeInfo.MachineID)
	// A kubelet that reports from this very boot outweighs the CA, which may be in rotation.
	case ca == kubeadm.Another && (!m.IsReady() || !m.hasBootID(host)):
		return reason.Identity("the host at %s has a CA that is not this cluster's; check the address and the kubeconfig; if the CA is "+
			"being rotated, start the host's kubelet; if the machine has joined another cluster, set reset_nodes=false", m.Address)
	case m.hasBootID(host):
	case m.Node == nil:
		for _, other := range all {
			if !m.Is(other) && !atItsAddress && host.Addresses.HasAny(other.Own...) {
				return reason.Identity("the host at %s has the address of %s", m.Address, other)
			}
		}
	// From here on the host has rebooted since its Node last heard from it, or is a clone.
	case len(clones) > 0 && (!atItsAddress || !m.WasMarked()):
		return reason.Identity("its machine ID is also that of %s, and the host's boot ID is not the Node's; "+
			"start its kubelet, or set reset_nodes=false", strings.Join(clones, ", "))
	case ca == kubeadm.Nobody && !atItsAddress:
		return reason.Identity("the host at %s has the Node's machine ID, but neither its boot ID, its address nor the cluster's CA: "+
			"it may be a clone; correct the address, or set reset_nodes=false if the host has been cleaned already", m.Address)
	}
	return nil
}

// CheckStillTheSameHost decides whether the host that answers now is the one that m was shown to be.
func (all Machines) CheckStillTheSameHost(m *Machine, now *kubeadm.Host) error {
	if SameBoot(now, m.Host) {
		return nil
	}
	if now.MachineID != m.Host.MachineID || !now.Addresses.HasAny(m.Host.Addresses...) {
		return reason.Identity("another machine now answers at %s", m.Address)
	}
	// It has rebooted, or it is a clone, which shares a bridge's address at most.
	for _, other := range all.Without(m) {
		if other.hasBootID(now) || now.Addresses.HasAny(other.Own...) && !m.Host.Addresses.HasAny(other.Own...) {
			return reason.Identity("the machine of %s now answers at %s", other, m.Address)
		}
	}
	return nil
}

func (m *Machine) hasMachineID(host *kubeadm.Host) bool {
	return m.Node != nil && strings.EqualFold(m.Node.Status.NodeInfo.MachineID, host.MachineID)
}

func (m *Machine) hasBootID(host *kubeadm.Host) bool {
	return m.Node != nil && host.BootID != "" && m.Node.Status.NodeInfo.BootID == host.BootID
}

// CheckPoweredOff takes the caller's word only where nothing speaks against it.
func CheckPoweredOff(node *corev1.Node, memberAnswers, apiServerAnnounced bool) error {
	switch ready := kube.Readiness(node).Status; {
	case ready == corev1.ConditionTrue:
		return reason.Identity("node_powered_off is set, but its Node is Ready")
	case ready == corev1.ConditionFalse:
		return reason.Identity("node_powered_off is set, but its kubelet still reports; if it was just powered off, try again in a minute")
	case memberAnswers:
		return reason.Identity("node_powered_off is set, but its etcd member answers")
	case apiServerAnnounced:
		return reason.Identity("node_powered_off is set, but its API server is still an endpoint of the Service kubernetes")
	}
	return nil
}

// IsThisMachine reports whether this program runs on m.
func (m *Machine) IsThisMachine() bool {
	if m.Host != nil {
		return pin.IsThisMachine(m.Host.MachineID, m.Host.BootID)
	}
	return m.Node != nil && pin.IsThisMachine(m.Node.Status.NodeInfo.MachineID, m.Node.Status.NodeInfo.BootID)
}

// IsAt reports whether a login to a host, or a host:port, leads to m.
func (m *Machine) IsAt(login string) bool {
	names := address.Set(m.EtcdHost().Addresses).With(m.Name)
	// The port counts, since one gateway may forward a port to each host.
	return names.Has(login) || !address.IsLocal(login) && address.Endpoint(login) == address.Endpoint(m.Address)
}
