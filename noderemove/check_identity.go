package noderemove

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func checkNames(v *survey, out *verdict) {
	for _, name := range v.facts.Unknown {
		out.refuse(v.facts.WhyUnknown(name))
	}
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
	out.warn(t.facts.Machines.DescriptionWarnings(m)...)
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
