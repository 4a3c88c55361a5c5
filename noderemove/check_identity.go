package noderemove

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm/hostfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func checkNames(v *survey, out *verdict) {
	known := text.Strings(v.facts.Machines)
	for _, member := range v.facts.Members {
		known = append(known, member.Name)
	}
	for _, name := range v.facts.Unknown {
		if i := slices.IndexFunc(v.facts.Members, func(m etcdmember.Member) bool { return m.Name == name }); i >= 0 {
			out.refuse(reason.Invalid("%s is the etcd member on %s; to remove that host, use the host's name", name, v.facts.Machines.Running(v.facts.Members[i])[0]))
		} else {
			out.refuse(unknownName(name, known, v.facts.MembersErr))
		}
	}
}

func unknownName(name string, known []string, membersErr error) error {
	var unknown error = &UnknownNameError{Name: name, Near: text.Near(name, known)}
	if membersErr == nil {
		return unknown
	}
	// The name may be that of a member, so it is not yet known to be bad input. But many users have
	// no login on the etcd hosts, and for them no later try would know more.
	if !errors.Is(membersErr, executor.ErrDenied) {
		unknown = errors.New(unknown.Error())
	}
	return fmt.Errorf("%w (etcd could not be asked for its members: %w)", unknown, membersErr)
}

func checkTargetIsKnown(v *survey, t *target, out *verdict) {
	m := t.machine
	if errors.Is(m.Problem, executor.ErrUnreachable) {
		out.refuse(fmt.Errorf("%w; if it is permanently gone, set reset_nodes=false and allow_ungraceful_removal=true", m.Problem))
	} else {
		out.refuse(cmp.Or(m.Problem, t.previewErr, t.inspectionErr))
	}
	if m.Missing && v.facts.MembersErr != nil && v.cfg.expectedUIDs[m.Name] == "" {
		out.warn(finding.New("not-checked", "it has no Node, but etcd could not be asked whether a member has its name: %v", v.facts.MembersErr).
			WithRemedy("if it was a control plane, run etcdctl member list"))
	}
	if m.Unreached {
		out.warn(finding.New("not-checked", "it has no Node and does not answer, so it is assumed to be gone; it may not have been reset").
			WithRemedy("if the machine comes back, run the removal again"))
	}
	undescribed := v.facts.Machines.Where(func(m *topology.Machine) bool { return m.Node != nil && !m.Described })
	if m.Node == nil && m.Host == nil && len(undescribed) > 0 && (m.Has(topology.Worker) || m.IsControlPlane()) {
		out.warn(finding.New("no-node", "it has no Node %s", m.WantedNodeName()).
			WithRemedy("if it is one of %s, which match no host in the inventory, set kube_override_hostname", text.Some(text.Strings(undescribed), 5)))
	}
	if ips := m.NodeAddresses().IPs(); m.Host == nil && len(m.ClusterAddresses) > 0 && len(ips) > 0 && !m.NodeAddresses().HasAny(m.ClusterAddresses...) {
		out.warn(finding.New("address-differs", "its address in the inventory is %s, but its Node is at %s", m.ClusterAddresses[0], ips[0]).
			WithRemedy("make sure that this is the Node that you mean"))
	}
	if m.Node == nil && !m.Described && !m.Missing && t.pending(StepReset) {
		out.warn(finding.New("name-will-be-lost", "its name will no longer be known after its etcd member is removed").
			WithRemedy("to finish an interrupted reset, add the host to the inventory with the address %s", m.Address))
	}
}

func checkNodeIsTheExpectedOne(v *survey, t *target, out *verdict) {
	for name, uid := range v.cfg.expectedUIDs {
		if node := t.machine.Node; node != nil && t.machine.IsAmong([]string{name}) && node.UID != uid {
			out.refuse(fmt.Errorf("%w: its UID is %s, not %s", ErrNodeReplaced, node.UID, uid))
		}
	}
}

func checkSameCluster(v *survey, out *verdict) {
	if v.facts.WitnessErr != nil {
		out.warn(finding.New("not-checked", "cannot confirm that the kubeconfig and the inventory belong to the same cluster: %v", v.facts.WitnessErr))
	} else if v.facts.Witness == hostfacts.Another {
		out.refuse(reason.Identity("the control planes in the inventory have a different CA than the cluster; check the kubeconfig"))
	}
}
