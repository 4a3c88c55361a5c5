package noderemove

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/hostfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func checkNames(v *survey, out *verdict) {
	known := text.Strings(v.facts.Machines)
	for _, member := range v.facts.Members {
		known = append(known, member.Name)
	}
	for _, name := range v.facts.Unknown {
		if i := slices.IndexFunc(v.facts.Members, func(m etcdmember.Member) bool { return m.Name == name }); i >= 0 {
			out.refuse(reason.Invalid("%s is the etcd member on %s; to remove that host, name it", name, v.facts.Machines.Running(v.facts.Members[i])[0]))
		} else {
			out.refuse(&UnknownNameError{Name: name, Near: text.Near(name, known)})
		}
	}
}

func checkTargetIsKnown(v *survey, t *target, out *verdict) {
	m := t.machine
	if errors.Is(m.Problem, executor.ErrUnreachable) {
		out.refuse(fmt.Errorf("%w; if it is gone for good, set reset_nodes=false and allow_ungraceful_removal=true", m.Problem))
	} else {
		out.refuse(cmp.Or(m.Problem, t.previewErr, t.inspectionErr))
	}
	undescribed := v.facts.Machines.Where(func(m *topology.Machine) bool { return m.Node != nil && !m.Described })
	if m.Node == nil && m.Host == nil && len(undescribed) > 0 && (m.Has(topology.Worker) || m.IsControlPlane()) {
		out.warn(finding("no-node", "it has no Node %s", m.WantedNodeName()).
			remedy("if it is one of %s, which no host describes, set kube_override_hostname", text.Some(text.Strings(undescribed), 5)))
	}
	if ips := m.NodeAddresses().IPs(); m.Host == nil && len(m.ClusterAddresses) > 0 && len(ips) > 0 && !m.NodeAddresses().HasAny(m.ClusterAddresses...) {
		out.warn(finding("address-differs", "it is described as %s, but its Node is at %s", m.ClusterAddresses[0], ips[0]).
			remedy("make sure that this is the Node that you mean"))
	}
	if m.Node == nil && !m.Described && t.pending(StepReset) {
		out.warn(finding("name-will-be-lost", "its name goes with its etcd member").
			remedy("to finish an interrupted reset, describe the host, as in an inventory, with the address %s", m.Address))
	}
}

// checkRemainingHostsWereRead refuses nothing: the checks of etcd and the API see what silence means.
func checkRemainingHostsWereRead(v *survey, out *verdict) {
	for _, m := range v.facts.Machines.Remaining() {
		if m.Problem != nil {
			out.warn(finding("not-checked", "the settings of %s were not checked: %v", m, m.Problem).about(m.Name))
		}
	}
}

func checkSameCluster(v *survey, out *verdict) {
	if v.facts.WitnessErr != nil {
		out.warn(finding("not-checked", "no described control plane answered, so nothing shows that the kubeconfig is this cluster's"))
	} else if v.facts.Witness == hostfacts.Another {
		out.refuse(reason.Identity("the described control planes hold another CA than the cluster; check the kubeconfig"))
	}
}
