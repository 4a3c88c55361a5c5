package noderemove

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func (t *target) complete() bool {
	return !slices.ContainsFunc(t.steps, func(s StepState) bool { return s.Status == StatusPending || s.Status == StatusFailed })
}

// has reports whether a step's end state holds, by this run or an earlier one.
func (t *target) has(step Step) bool { return t.is(step, StatusDone) || t.is(step, StatusAlreadyDone) }

// canUndo reports whether an undo would find something to take back, and be allowed to.
func (r *run) canUndo(t *target) bool {
	switch _, recorded := topology.RecordOn(t.machine.Node); {
	case t.machine.Node == nil || t.nodeHasGone || t.resetBegan || t.is(StepEtcd, StatusDone) || t.is(StepDelete, StatusDone):
		return false
	case t.undone:
		return t.machine.Record().Tainted
	case slices.ContainsFunc(r.cfg.customSteps, func(s CustomStep) bool { return t.irreversible && !t.pending(s.Name) && t.state(s.Name) != nil }):
		return false
	case r.cfg.undo:
		return !t.complete()
	default:
		return (recorded || t.announced) && r.survey.whyNoUndo(t) == ""
	}
}

// stateOf says in a sentence where a run has left a target.
func (r *run) stateOf(t *target) string {
	_, recorded := topology.RecordOn(t.machine.Node)
	switch {
	case t.machine.Missing || t.complete() && t.has(StepDelete):
		return "It has left the cluster."
	case t.undone && t.machine.Record().Tainted:
		return "The changes to it have been undone, except for the taint " + corev1.TaintNodeOutOfService + "."
	case t.undone || r.cfg.undo && t.complete():
		return "The changes to it have been undone."
	case r.cfg.undo:
		return "Some changes to it have not been undone."
	case !t.announced && !recorded && t.machine.Node != nil:
		return "It has not been changed."
	}
	var parts []string
	say := func(holds bool, words string) {
		if holds {
			parts = append(parts, words)
		}
	}
	hasNode := t.machine.Node != nil && !t.nodeHasGone && !t.is(StepDelete, StatusDone)
	cordoned := hasNode && !t.uncordoned && (t.is(StepCordon, StatusDone) || t.machine.Node.Spec.Unschedulable)
	say(!hasNode, "it has no Node")
	say(cordoned, "it is cordoned")
	say(hasNode && !cordoned && t.is(StepCordon, StatusFailed), "it may be cordoned")
	say(t.uncordoned, "somebody has uncordoned it")
	say(hasNode && (!t.excludedAt.IsZero() || t.machine.Record().Labelled), "it is excluded from load balancers by the label "+corev1.LabelNodeExcludeBalancers)
	say(hasNode && t.has(StepDrain), "it is drained")
	say(hasNode && (t.pending(StepDrain) || t.is(StepDrain, StatusFailed)), "it may still be running pods")
	say(t.has(StepAPIServer), "its API server is stopped")
	say(t.exit.stopped && t.is(StepAPIServer, StatusFailed), "its API server may be stopped")
	say(t.has(StepEtcd), "it has left etcd")
	say(t.pending(StepEtcd), "it is still an etcd member")
	say(t.is(StepEtcd, StatusFailed), "it may still be an etcd member")
	say(t.has(StepReset), "its host is reset")
	say(!t.has(StepReset) && (t.resetBegan || t.machine.Record().HasBegun(string(StepReset))), "its host is partly reset")
	say(hasNode && t.has(StepReset), "its Node still exists")
	sentence := cmp.Or(text.And(parts), "its Node is still in service")
	return strings.ToUpper(sentence[:1]) + sentence[1:] + "."
}
