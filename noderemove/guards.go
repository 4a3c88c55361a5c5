package noderemove

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/hostedit"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// guardNode stops the run if someone has replaced or uncordoned the Node, which
// may have new pods by now.
func guardNode(ctx context.Context, r *run, t *target) error {
	if t.machine.Node == nil {
		return nil
	}
	node, err := r.parts.sameNode(ctx, t)
	if t.nodeHasGone = kube.IsGone(err); t.nodeHasGone {
		return nil
	} else if err != nil {
		return err
	}
	return t.stillLeaving(node)
}

// stillLeaving also notices an undo that has left somebody else's cordon in place.
func (t *target) stillLeaving(node *corev1.Node) error {
	undone := !node.Spec.Unschedulable || t.recorded && node.Annotations[topology.RecordAnnotation] == ""
	if undone && t.is(StepCordon, StatusDone) && !t.is(StepReset, StatusDone) {
		return ErrUncordoned
	}
	return nil
}

// guardAfterDrain guards a step that takes a target out of service. A drain may have taken many
// minutes, so the facts on which the step rests are looked at once more.
func guardAfterDrain(ctx context.Context, r *run, t *target) error {
	if !r.cfg.removes() { // the caller's own step in a plan that only drains
		return guardNode(ctx, r, t)
	}
	if t.machine.IsControlPlane() {
		if err := awaitSuccessor(ctx, r); err != nil {
			return err
		}
	}
	if err := guardDependents(ctx, r, t); err != nil {
		return err
	}
	if err := guardNode(ctx, r, t); err != nil {
		return err
	}
	return markDrained(ctx, r, t)
}

// awaitSuccessor allows for another control plane's short restart, or an election in its etcd.
func awaitSuccessor(ctx context.Context, r *run) error {
	return wait.Until(ctx, gather.ElectionTimeout, wait.Pause, func(ctx context.Context) error {
		return r.parts.session.FindSuccessor(ctx, r.survey.facts)
	})
}

// guardDependents holds until the target has stopped serving. Until then, a server on which another
// node could fall back may fail.
func guardDependents(ctx context.Context, r *run, t *target) error {
	if !t.machine.IsControlPlaneOrEtcd() || !t.leavesService() || t.exit.stopped || t.is(StepEtcd, StatusDone) || t.resetBegan {
		return nil
	}
	facts := r.survey.facts
	findDependents(ctx, r, t)
	return refuseToCutOff(facts, slices.DeleteFunc(slices.Clone(facts.Dependents), func(ref topology.Reference) bool {
		return !facts.Names(ref, t.machine) || t.pending(StepRedirect) && hostedit.CanRedirect(facts, ref)
	}))
}

// findDependents reads the remaining hosts once more after a target's drain.
func findDependents(ctx context.Context, r *run, t *target) {
	if !t.refreshed {
		t.refreshed = true
		r.parts.session.Refresh(ctx, r.survey.facts)
	}
	r.parts.session.FindDependents(ctx, r.survey.facts)
}

// markDrained leaves the next run a note, before anything can silence the kubelet.
func markDrained(ctx context.Context, r *run, t *target) error {
	if t.machine.Node == nil || t.marked || !t.machine.IsControlPlaneOrEtcd() && !t.pending(StepReset) && !r.cfg.hasCallersCode() {
		return nil
	}
	r.journal.changed.Store(true)
	err := r.editRecord(ctx, t, func(_ *corev1.Node, record *topology.Record, patch *nodePatch) error {
		record.Marked, patch.Metadata.Annotations[topology.RolesAnnotation] = true, new(strings.Join(t.machine.Roles, ","))
		if r.cfg.runs(StepDrain) {
			record.Drained = *now()
			patch.Metadata.Annotations[topology.DrainedAnnotation] = new(record.Drained)
		}
		return nil
	})
	if t.marked = err == nil || kube.IsGone(err); t.marked {
		return nil
	}
	return err
}

func now() *string { return new(time.Now().UTC().Format(time.RFC3339)) }
