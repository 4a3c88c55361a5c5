package noderemove

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func checkNames(v *survey, out *verdict) {
	known := text.Strings(v.facts.Machines)
	for _, member := range v.facts.Members {
		known = append(known, member.Name)
	}
	for _, name := range v.facts.Unknown {
		if i := slices.IndexFunc(v.facts.Members, func(m etcdmember.Member) bool { return m.Name == name }); i >= 0 {
			host := v.facts.Machines.Running(v.facts.Members[i])[0]
			out.refuse(reason.Invalid("%s is the etcd member on %s; to remove that host, use the host's name", name, host))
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

func checkTargetIsKnown(t *target, out *verdict) {
	m := t.machine
	if errors.Is(m.Problem, executor.ErrUnreachable) {
		out.refuse(fmt.Errorf("%w; if it is permanently gone, set reset_nodes=false and allow_ungraceful_removal=true", m.Problem))
	} else {
		out.refuse(m.Problem)
	}
	if m.Missing && t.facts.MembersErr != nil && t.cfg.expectedUIDs[m.Name] == "" {
		const message = "it has no Node, but etcd could not be asked whether a member has its name: %v"
		out.warn(finding.New(finding.NotChecked, message, t.facts.MembersErr).
			WithRemedy("if it was a control plane, run etcdctl member list"))
	}
	if m.Unreached {
		const message = "it has no Node and does not answer, so it is assumed to be gone; it may not have been reset"
		out.warn(finding.New(finding.NotChecked, message).
			WithRemedy("if the machine comes back, run the removal again"))
	}
	undescribed := t.facts.Machines.Where(func(m *topology.Machine) bool { return m.Node != nil && !m.Described })
	if m.Node == nil && m.Host == nil && len(undescribed) > 0 && (m.Has(topology.Worker) || m.IsControlPlane()) {
		out.warn(finding.New("no-node", "it has no Node %s", m.WantedNodeName()).
			WithRemedy("if it is one of %s, which match no host in the inventory, set kube_override_hostname",
				text.Some(text.Strings(undescribed), 5)))
	}
	ips := m.NodeAddresses().IPs()
	if m.Host == nil && len(m.ClusterAddresses) > 0 && len(ips) > 0 && !m.NodeAddresses().HasAny(m.ClusterAddresses...) {
		out.warn(finding.New("address-differs", "its address in the inventory is %s, but its Node is at %s", m.ClusterAddresses[0], ips[0]).
			WithRemedy("make sure that this is the Node that you mean"))
	}
	if m.Node == nil && !m.Described && !m.Missing && t.will(wipesHost) {
		out.warn(finding.New("name-will-be-lost", "its name will no longer be known after its etcd member is removed").
			WithRemedy("to finish an interrupted reset, add the host to the inventory with the address %s", m.Address))
	}
}

func checkNodeIsTheExpectedOne(t *target, out *verdict) {
	for name, uid := range t.cfg.expectedUIDs {
		if node := t.machine.Node; node != nil && t.machine.IsAmong([]string{name}) && node.UID != uid {
			out.refuse(fmt.Errorf("%w: its UID is %s, not %s", ErrNodeReplaced, node.UID, uid))
		}
	}
}

func checkSameCluster(v *survey, out *verdict) {
	if v.facts.WitnessErr != nil {
		const message = "cannot confirm that the kubeconfig and the inventory belong to the same cluster: %v"
		out.warn(finding.New(finding.NotChecked, message, v.facts.WitnessErr))
	} else if v.facts.Witness == kubeadm.Another {
		out.refuse(reason.Identity("the control planes in the inventory have a different CA than the cluster; check the kubeconfig"))
	}
}

func checkDistribution(t *target, out *verdict) { out.refuse(t.checkDistribution()) }

// checkDistribution fails if the distribution's own tools must do what the run was asked to do.
func (t *target) checkDistribution() error {
	var err error
	etcdIsGiven := len(t.cfg.memberships)+len(t.cfg.etcdConfigs) > 0
	switch d := t.machine.Distribution(); {
	case d == nil || !t.cfg.removes():
		return nil
	case t.cfg.runs(afterDrain) && t.machine.IsDistributionServer() && (d.OwnsEtcd || !etcdIsGiven):
		err = fmt.Errorf("it is a control-plane or etcd Node of %s, whose quorum cannot be checked here; %s",
			d.Name, t.facts.Machines.ServerAdvice(t.machine))
	case t.will(wipesHost) && t.cfg.resetter == nil:
		err = fmt.Errorf("it is a Node of %s, whose hosts cannot be reset here; "+
			"set reset_nodes=false to drain it and delete its Node, and then %s", d.Name, d.Cleanup)
	default:
		return nil
	}
	return reason.Mark(err, errors.ErrUnsupported)
}

// checkDoesNotRunTheCaller knows its own Node by its pod, or by the kernel's boot ID, which a
// container shares. Nodes that are containers themselves all have one boot ID, which then says nothing.
func checkDoesNotRunTheCaller(t *target, out *verdict) {
	caller := kube.FindOwnPod()
	onItsKernel := t.facts.Machines.Where(func(m *topology.Machine) bool {
		return caller.BootID != "" && m.Node != nil && m.Node.Status.NodeInfo.BootID == caller.BootID
	})
	isItsPod := func(p drain.Pod) bool {
		return p.Name == caller.Name && p.Namespace == cmp.Or(caller.Namespace, p.Namespace)
	}
	if slices.Equal(onItsKernel, topology.Machines{t.machine}) || slices.ContainsFunc(t.preview.Pods, isItsPod) {
		out.refuse(fmt.Errorf("%w: this program's own pod runs on it; run the program on another node", ErrDependedOn))
	}
}

// checkPoweredOff takes the caller's word only where nothing speaks against it.
func checkPoweredOff(node *corev1.Node, memberAnswers, apiServerAnnounced bool) error {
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
