package noderemove

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/announce"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func decideCordon(_ *survey, t *target) (Status, string) {
	if t.machine.Node.Spec.Unschedulable {
		return StatusPending, "it is already cordoned, and remains cordoned"
	}
	return StatusPending, ""
}

func cordon(ctx context.Context, r *run, t *target) (string, error) {
	t.cordonedHere = !t.machine.Node.Spec.Unschedulable
	if err := r.editRecord(ctx, t, r.beginRecord); err != nil {
		return "", err
	}
	if err := wait.DoWithin(ctx, wait.CallTimeout, r.parts.drainer.Cordon, t.drainNode()); err != nil {
		return "", err
	}
	node, err := r.parts.sameNode(ctx, t)
	switch {
	case err != nil:
		return "", err
	case !node.Spec.Unschedulable:
		return "", errors.New("the drainer reported success, but the Node is still schedulable")
	}
	t.recorded = node.Annotations[topology.RecordAnnotation] != ""
	if r.cfg.loadBalancerDelay > 0 {
		return "excluded from load balancers", excludeFromLoadBalancers(ctx, r, t)
	}
	return "", nil
}

// beginRecord keeps the record of a removal that is still under way.
func (r *run) beginRecord(node *corev1.Node, record *topology.Record, patch *nodePatch) error {
	if record.IsCurrent(node) {
		record.Reason = cmp.Or(r.origin.Reason, record.Reason)
		return nil
	}
	record.Started, record.User, record.Reason = time.Now().UTC(), r.origin.User, r.origin.Reason
	record.Cordoned, record.Inherited = !node.Spec.Unschedulable, record.Inherited && record.Labelled
	if topology.Readiness(node).Status == corev1.ConditionTrue {
		// The machine has outlived those steps, or has joined again under the same Node.
		record.Began = slices.DeleteFunc(record.Began, func(name string) bool { return name == string(StepReset) || r.cfg.isForeignStep(name) })
	}
	// A note from just before somebody uncordoned the Node would come back to life with the cordon.
	for _, name := range topology.CordonAnnotations {
		if record.Cordoned {
			patch.Metadata.Annotations[name] = nil
		}
	}
	return nil
}

func decideUncordon(_ *survey, t *target) (Status, string) {
	record, found := topology.RecordOn(t.machine.Node)
	var actions []string
	if record.Labelled {
		actions = append(actions, "remove the label "+corev1.LabelNodeExcludeBalancers)
	}
	if record.Cordoned {
		actions = append(actions, "uncordon it")
	}
	if found || announce.HasConditions(t.machine.Node) {
		return StatusPending, text.And(append(actions, "remove the removal's annotations and conditions"))
	}
	return StatusAlreadyDone, "no removal is in progress"
}

// uncordon removes the record last, so that an undo which is killed can be repeated.
func uncordon(ctx context.Context, r *run, t *target) (detail string, err error) {
	record := t.machine.Record()
	if record.Cordoned {
		if err := wait.DoWithin(ctx, wait.CallTimeout, r.parts.drainer.Uncordon, t.drainNode()); err != nil {
			return "", err
		}
		detail = "uncordoned"
	}
	t.phase = announce.None
	r.announcer.SetPhase(ctx, t.machine.Node, announce.None, "")
	err = r.parts.patchNode(ctx, t, func(node *corev1.Node, patch *nodePatch) error {
		if record.Cordoned && node.Spec.Unschedulable {
			return errors.New("the drainer reported success, but the Node is still cordoned")
		}
		t.machine.Node = node
		if why := r.survey.whyNoUndo(t); why != "" {
			return cannotUndo(why)
		}
		return forgetRemoval(node, patch)
	})
	if err == nil && !r.cfg.undo && record.Cordoned {
		r.journal.warn(t.name, StepCordon, finding.New("uncordoned", "it was uncordoned again (uncordon_on_failure)"))
	}
	return detail, err
}

// forgetRemoval keeps the record of a taint that has stayed, so that a later undo removes it.
func forgetRemoval(node *corev1.Node, patch *nodePatch) error {
	record, _ := topology.RecordOn(node)
	patch.Metadata.ResourceVersion, patch.Metadata.Annotations = node.ResourceVersion, map[string]*string{}
	for _, name := range topology.Annotations {
		patch.Metadata.Annotations[name] = nil
	}
	if record.Labelled {
		patch.Metadata.Labels = map[string]*string{corev1.LabelNodeExcludeBalancers: nil}
	}
	if !record.Tainted {
		return nil
	}
	stored, err := json.Marshal(topology.Record{Tainted: true})
	patch.Metadata.Annotations[topology.RecordAnnotation] = new(string(stored))
	return err
}
