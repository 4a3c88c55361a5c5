package noderemove

import (
	"context"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// guardAfterDrain guards a step that cannot be taken back. A drain may have taken many minutes, so
// the facts on which the step rests are looked at once more.
func guardAfterDrain(ctx context.Context, r *run, t *target) error {
	if t.machine.IsControlPlane() {
		// Another control plane may be in a short restart, or its etcd in an election.
		if err := retry.Until(ctx, gather.ElectionTimeout, retry.Pause, func(ctx context.Context) error {
			return r.parts.session.FindSuccessor(ctx, r.survey.facts)
		}); err != nil {
			return err
		}
	}
	err := guardCordon(ctx, r, t)
	if err == nil {
		err = markDrained(ctx, r, t)
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// guardCordon heeds whoever has put the Node back to work: it may have new pods by now.
func guardCordon(ctx context.Context, r *run, t *target) error {
	if t.machine.Node == nil {
		return nil
	}
	node, err := r.parts.sameNode(ctx, t)
	if err == nil && !node.Spec.Unschedulable && t.is(StepCordon, StatusDone) && !t.is(StepReset, StatusDone) {
		return outdated("somebody has uncordoned its Node")
	}
	return err
}

// markDrained leaves the next run a note, before anything can silence the kubelet.
func markDrained(ctx context.Context, r *run, t *target) error {
	first := !t.beyondDrain
	t.beyondDrain = true
	if t.machine.Node == nil || !first || !t.machine.IsControlPlaneOrEtcd() && !t.pending(StepReset) {
		return nil
	}
	marks := map[string]*string{topology.RolesAnnotation: new(strings.Join(t.machine.Roles, ","))}
	if r.cfg.chooses(tagPreRemove) {
		marks[topology.DrainedAnnotation] = new(time.Now().UTC().Format(time.RFC3339))
	}
	return r.parts.setMetadata(ctx, t, nil, marks)
}
