package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/hostfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/race"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// maxProbes lets every unreachable target time out at once, whatever the number of forks.
const maxProbes = 64

// identifyTargets ties each target's description, Node and host together.
func (v *survey) identifyTargets(ctx context.Context) {
	probed := v.cfg.resets() && v.cfg.connector != nil
	// Started now, a silent survivor times out beside a silent target and not after it.
	for _, m := range v.survivorsToProbe() {
		v.hosts.startProbe(m.Host)
	}
	if probed {
		sideBySide(maxProbes, v.targets, func(t *target) { _, _ = v.hosts.facts(ctx, t.Host) })
	}
	for i, t := range v.targets {
		err := checkDescription(t.machine, v.machines)
		if err == nil && probed {
			err = v.identifyHost(ctx, t, v.targets[:i])
		}
		v.refuse(t.Name, err)
	}
}

func (v *survey) identifyHost(ctx context.Context, t *target, earlier []*target) error {
	facts, err := v.hosts.facts(ctx, t.Host)
	if errors.Is(err, executor.ErrUnreachable) {
		return fmt.Errorf("%w; if it is gone for good, set reset_nodes=false and allow_ungraceful_removal=true", err)
	}
	if err != nil {
		return err
	}
	for _, other := range earlier {
		if sameBoot(other.facts, facts) {
			return doubt("%s and %s lead to one machine; correct their addresses", other.Name, t.Name)
		}
	}
	owner := facts.ClusterOwner(v.cluster.CA)
	if err := checkHost(t.machine, facts, owner, v.machines); err != nil {
		return err
	}
	t.learnFromHost(facts)
	t.clean = t.node == nil && owner == hostfacts.Nobody
	return nil
}

func doubt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrIdentity, fmt.Sprintf(format, args...))
}

func sameBoot(a, b *hostfacts.Facts) bool {
	return a != nil && b != nil && a.MachineID == b.MachineID && a.BootID == b.BootID
}

// checkDescription catches, without touching the host, a description that fits another Node.
func checkDescription(m *machine, all []*machine) error {
	const remedy = "set kube_override_hostname to the Node's name, or correct the address"
	for _, other := range all {
		switch {
		case other == m || other.node == nil || !m.described:
		case other.node == m.node:
			return doubt("%s and %s are both described as Node %s", m.Name, other.Name, m.node.Name)
		case m.node == nil && !other.described && text.DifferByDomain(m.nodeName(), other.node.Name):
			return doubt("there is no Node %s, but there is %s; %s", m.nodeName(), other.node.Name, remedy)
		case m.node == nil && other.nodeAddresses().HasAny(m.ownAddresses()...):
			return doubt("there is no Node %s, and its address is that of Node %s; %s", m.nodeName(), other.node.Name, remedy)
		case other.nodeAddresses().HasAny(m.ClusterAddresses...) && !m.nodeAddresses().HasAny(m.ClusterAddresses...):
			return doubt("its address is that of Node %s; %s", other.node.Name, remedy)
		}
	}
	return nil
}

// checkHost decides whether the host that answered is the machine m.
func checkHost(m *machine, host *hostfacts.Facts, ca hostfacts.Owner, all []*machine) error {
	var clones []string
	for _, other := range all {
		if other.node == nil || other.node == m.node || !other.hasMachineID(host) {
			continue
		}
		// A Node that reports another boot from another address is running elsewhere.
		elsewhere := other.isReady() && !host.Addresses.HasAny(other.nodeAddresses()...)
		if other.hasBootID(host) || !m.hasMachineID(host) && !elsewhere {
			return doubt("the host at %s is the machine of Node %s; correct the address, or set reset_nodes=false", m.Address, other.node.Name)
		}
		clones = append(clones, other.node.Name)
	}
	atItsAddress := host.Addresses.HasAny(m.own...)
	switch {
	case m.node != nil && !m.hasMachineID(host):
		return doubt("the host at %s has machine ID %q, but Node %s has %q; correct the address, or set reset_nodes=false",
			m.Address, host.MachineID, m.node.Name, m.node.Status.NodeInfo.MachineID)
	// A kubelet that reports from this very boot outweighs the CA, which may be in rotation.
	case ca == hostfacts.Another && (!m.isReady() || !m.hasBootID(host)):
		return doubt("the host at %s holds a CA that is not this cluster's; check the address and the kubeconfig", m.Address)
	case m.hasBootID(host):
		return nil
	case m.node == nil:
		for _, other := range all {
			if other != m && !atItsAddress && host.Addresses.HasAny(other.own...) {
				return doubt("the host at %s has the address of %s", m.Address, other.Name)
			}
		}
	// From here on the host has rebooted since its Node last heard from it, or is a clone.
	case len(clones) > 0 && (!atItsAddress || !m.wasMarked()):
		return doubt("its machine ID is also that of %s, and the host's boot ID is not the Node's; start its kubelet, or set reset_nodes=false",
			strings.Join(clones, ", "))
	case ca == hostfacts.Nobody && !atItsAddress:
		return doubt("the host at %s has the Node's machine ID, but neither its boot ID, its address nor the cluster's CA: it may be a clone", m.Address)
	}
	return nil
}

func (m *machine) hasMachineID(host *hostfacts.Facts) bool {
	return m.node != nil && strings.EqualFold(m.node.Status.NodeInfo.MachineID, host.MachineID)
}

func (m *machine) hasBootID(host *hostfacts.Facts) bool {
	return m.node != nil && host.BootID != "" && m.node.Status.NodeInfo.BootID == host.BootID
}

func (m *machine) nodeAddresses() (set address.Set) {
	if m.node != nil {
		for _, a := range m.node.Status.Addresses {
			set = set.With(a.Address)
		}
	}
	return set
}

// survivorsToProbe are the other control-plane and etcd hosts, if such a host is to go.
func (v *survey) survivorsToProbe() []*machine {
	if v.cfg.connector == nil || !slices.ContainsFunc(v.targets, (*target).mayHoldClusterUp) {
		return nil
	}
	return slices.DeleteFunc(v.pillars(), (*machine).isUnreachable)
}

// probeSurvivors stops for none that does not answer: the checks of quorum and of the API see what
// that means.
func (v *survey) probeSurvivors(ctx context.Context) {
	pillars := v.survivorsToProbe()
	sideBySide(maxProbes, pillars, func(m *machine) { _, _ = v.hosts.facts(ctx, m.Host) })
	for _, m := range pillars {
		facts, err := v.hosts.facts(ctx, m.Host)
		if err == nil {
			err = v.checkSurvivor(m, facts)
		}
		if err != nil {
			v.warn("the settings of %s were not checked: %v", m.Name, err)
			continue
		}
		m.learnFromHost(facts)
	}
}

func (t *target) mayHoldClusterUp() bool {
	return t.holdsClusterUp() || t.facts != nil && t.facts.HasEtcd()
}

func (v *survey) checkSurvivor(m *machine, facts *hostfacts.Facts) error {
	for _, t := range v.targets {
		// Without a Node, nothing says which of the two names the machine has.
		if sameBoot(t.facts, facts) && t.node != nil {
			return doubt("its address leads to %s", t.Name)
		}
	}
	return checkHost(m, facts, facts.ClusterOwner(v.cluster.CA), v.machines)
}

// checkSameCluster catches another cluster's kubeconfig beside an inventory, when no target has
// been asked: Nodes called node1 are in many clusters.
func (v *survey) checkSameCluster(ctx context.Context) {
	witnesses := v.cfg.describedSurvivors(RoleControlPlane)
	proven := !slices.ContainsFunc(v.targets, func(t *target) bool { return t.node != nil && t.facts == nil })
	if proven || v.tunnelled || v.cfg.connector == nil || v.cluster.CA == nil || len(witnesses) == 0 {
		return
	}
	owner, err := race.First(ctx, witnesses, headStart, func(ctx context.Context, h Host) (hostfacts.Owner, error) {
		facts, err := v.hosts.facts(ctx, h)
		if err != nil {
			return hostfacts.Nobody, err
		}
		return facts.ClusterOwner(v.cluster.CA), nil
	}, nil)
	if err != nil {
		v.warn("no described control plane answered, so nothing shows that the kubeconfig is this cluster's")
	} else if owner == hostfacts.Another {
		v.refuse("", doubt("the described control planes hold another CA than the cluster at %s; check the kubeconfig", v.server()))
	}
}
