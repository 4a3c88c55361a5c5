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
			if err := retry.Until(ctx, r.cfg.timing.election, r.cfg.timing.poll, func(ctx context.Context) error {
				_, err := r.servingControlPlane(ctx, r.survivingControlPlanes())
				return err
			}); err != nil {
				return "", err
			}
		}
		if err := r.markDrained(ctx, t); err != nil && !apierrors.IsNotFound(err) {
			return "", err
		}
		return do(ctx, t)
	}
}

// markDrained leaves the next run a note, before anything can silence the kubelet.
func (r *run) markDrained(ctx context.Context, t *target) error {
	first := !t.beyondDrain
	t.beyondDrain = true
	if t.node == nil {
		return nil
	}
	if !first || !t.holdsClusterUp() && !t.pending(StepReset) {
		_, err := r.sameNode(ctx, t)
		return err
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
