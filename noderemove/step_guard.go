package noderemove

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

// pastTheDrain guards a step that cannot be taken back. A drain may have taken many minutes, so the
// facts on which it rests are looked at once more.
func (r *run) pastTheDrain(do action) action {
	return func(ctx context.Context, t *target) (string, error) {
		if t.isControlPlane() {
			// A survivor may be in a short restart, or its etcd in an election.
			if err := retry.Until(ctx, electionTimeout, pollPause, func(ctx context.Context) error {
				survivor, err := r.servingControlPlane(ctx, r.survivingControlPlanes())
				if err == nil {
					r.successor = survivor.apiEndpoint
				}
				return err
			}); err != nil {
				return "", err
			}
		}
		err := r.checkStillCordoned(ctx, t)
		if err == nil {
			err = r.markDrained(ctx, t)
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return "", err
		}
		return do(ctx, t)
	}
}

// checkStillCordoned heeds whoever has put the Node back to work: it may have new pods by now.
func (r *run) checkStillCordoned(ctx context.Context, t *target) error {
	if t.node == nil {
		return nil
	}
	node, err := r.sameNode(ctx, t)
	if err == nil && !node.Spec.Unschedulable && t.state(StepCordon).Status == StatusDone && t.state(StepReset).Status != StatusDone {
		return outdated("somebody has uncordoned its Node")
	}
	return err
}

// markDrained leaves the next run a note, before anything can silence the kubelet.
func (r *run) markDrained(ctx context.Context, t *target) error {
	first := !t.beyondDrain
	t.beyondDrain = true
	if t.node == nil || !first || !t.holdsClusterUp() && !t.pending(StepReset) {
		return nil
	}
	return r.patchNode(ctx, t, func(_ *corev1.Node, patch *nodePatch) {
		patch.Metadata.Annotations = map[string]*string{rolesAnnotation: new(joinRoles(t.Roles, ","))}
		if r.cfg.chooses(tagPreRemove) {
			patch.Metadata.Annotations[drainedAnnotation] = new(time.Now().UTC().Format(time.RFC3339))
		}
	})
}

func joinRoles(roles []Role, separator string) string {
	names := make([]string, len(roles))
	for i, role := range roles {
		names[i] = string(role)
	}
	return strings.Join(names, separator)
}
