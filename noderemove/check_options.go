package noderemove

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

func checkCallersWarnings(v *survey, out *verdict) {
	for _, warning := range v.cfg.warnings {
		out.warn(finding.New("caller", "%s", warning))
	}
}

func checkDrainCanSucceed(v *survey, t *target, out *verdict) {
	// A cordon that is there already is not enough: the step also writes the record and sets the label.
	if !t.pending(StepCordon) && (t.pending(StepWait) || t.pending(StepDrain) || t.pending(StepLoadBalancers)) {
		out.refuse(reason.Invalid("the tags skip the step cordon, which the other selected steps need; include the tag cordon"))
	}
	if t.pending(StepDrain) && t.machine.IsUnreachable() && !v.cfg.allowUngraceful && !v.cfg.poweredOff {
		out.refuse(fmt.Errorf("%w, so its pods cannot be stopped and may still be running; restore its kubelet, or set "+
			"allow_ungraceful_removal=true, or node_powered_off=true if the machine is powered off", ErrNodeUnreachable))
	}
}

// checkIsReallyOff takes the caller's word only where nothing speaks against it.
func checkIsReallyOff(v *survey, t *target, out *verdict) {
	if v.cfg.poweredOff {
		out.refuse(checkPoweredOff(t.machine.Node, t.machine.HasHealthyMember(), v.isAnnounced(t.machine)))
	}
}

func checkPoweredOff(node *corev1.Node, memberAnswers, apiServerAnnounced bool) error {
	switch ready := topology.Readiness(node).Status; {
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

func checkHarmfulOptions(v *survey, t *target, out *verdict) {
	c, live := v.cfg, !t.machine.IsUnreachable()
	for _, harm := range []struct {
		applies       bool
		code, message string
	}{
		{live && c.gracePeriod == 0, "no-grace-period", "drain_grace_period is 0: its pods are killed immediately"},
		{live && c.allowUngraceful, "ungraceful", "allow_ungraceful_removal: it is removed even if pods remain"},
		{live && c.disableEviction, "budgets-bypassed", "drain_disable_eviction: pods that PodDisruptionBudgets still block after the last attempt are deleted"},
		{!live && !c.poweredOff, "unreachable", "it is unreachable: its pods may still be running, even after their replacements start"},
		{c.poweredOff && c.allowUngraceful, "ungraceful", "allow_ungraceful_removal does not wait for volumes, so the Node may be deleted, with its taint, before they are detached"},
	} {
		if harm.applies && t.pending(StepDrain) {
			out.warn(finding.New(harm.code, "%s", harm.message))
		}
	}
	switch m := t.machine; {
	case !t.pending(StepAPIServer) && !t.pending(StepReset) && !t.pending(StepDelete):
	case m.Node != nil && t.is(StepDrain, StatusSkipped) && !m.WasMarked():
		out.warn(finding.New("not-drained", "the tags skip the drain: its pods are not evicted first").WithRemedy("include the tag pre-remove"))
	case t.pending(StepDrain) && !c.runs(StepVolumes):
		out.warn(finding.New("not-drained", "the tags skip the wait for volumes: they may still be attached when it is removed").WithRemedy("include the tag volumes"))
	case m.Node == nil && m.Host != nil && m.Host.KubeletActive:
		out.warn(finding.New("not-drained", "it has no Node to drain, but its kubelet runs: its pods are stopped without eviction"))
	}
}

func checkWhatIsLeftBehind(v *survey, t *target, out *verdict) {
	m := t.machine
	if t.pending(StepDelete) && t.is(StepReset, StatusSkipped) {
		when, what, how := "so", "its kubelet can register again", "systemctl disable --now kubelet"
		if m.IsUnreachable() {
			when = "so if it comes back"
		}
		if m.IsControlPlane() {
			what, how = what+" and its API server is still running", how+" && crictl rmp --all --force"
		}
		if how = "run on the host: " + how; m.Distribution() != nil {
			how = m.Distribution().Cleanup
		}
		out.warn(finding.New("not-reset", "it is not reset, %s %s", when, what).WithRemedy("to prevent that, %s", how))
	}
	if t.pending(StepDelete) && v.facts.Cluster.Values[clusterfacts.Calico] != "" {
		out.warn(finding.New("calico-record", "Calico keeps a record of it in etcd").WithRemedy("afterwards, run calicoctl delete node %s", m.Node.Name))
	}
}
