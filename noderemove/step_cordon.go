package noderemove

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

func (r *run) cordon(ctx context.Context, t *target) (string, error) {
	t.cordonedHere = !t.node.Spec.Unschedulable
	// A note from just before somebody uncordoned the Node would come back to life with the cordon.
	if t.cordonedHere && t.node.Annotations[drainedAnnotation] != "" {
		if err := r.patchNode(ctx, t, func(_ *corev1.Node, patch *nodePatch) {
			patch.Metadata.Annotations = map[string]*string{drainedAnnotation: nil}
		}); err != nil {
			return "", err
		}
	}
	err := withinDo(ctx, callTimeout, func(ctx context.Context) error { return r.drainer.Cordon(ctx, t.drainNode()) })
	if errors.Is(err, drain.ErrNodeReplaced) {
		return "", errRegisteredAgain
	} else if err != nil {
		return "", err
	}
	node, err := r.sameNode(ctx, t)
	switch {
	case err != nil:
		return "", err
	case !node.Spec.Unschedulable:
		return "", errors.New("the drainer reported success, but the Node is still schedulable")
	case r.cfg.loadBalancerDelay > 0:
		return "labelled out of load balancers", r.excludeFromLoadBalancers(ctx, t, node)
	}
	return "", nil
}

func (r *run) excludeFromLoadBalancers(ctx context.Context, t *target, node *corev1.Node) error {
	_, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	if since, err := time.Parse(time.RFC3339, node.Annotations[excludedAnnotation]); err == nil && labelled {
		t.excludedAt = since
		return nil
	}
	t.labelledHere = !labelled
	err := r.patchNode(ctx, t, func(_ *corev1.Node, patch *nodePatch) {
		patch.Metadata.Annotations = map[string]*string{excludedAnnotation: new(time.Now().UTC().Format(time.RFC3339Nano))}
		if !labelled {
			patch.Metadata.Labels = map[string]*string{corev1.LabelNodeExcludeBalancers: new("")}
		}
	})
	t.excludedAt = time.Now()
	return err
}

// uncordonIfAsked runs after cancellation too.
func (r *run) uncordonIfAsked(ctx context.Context, t *target) {
	if !r.cfg.uncordonOnFailure || !t.stopped || !t.cordonedHere || t.beyondDrain {
		return
	}
	err := withinDo(context.WithoutCancel(ctx), cleanupTimeout, func(ctx context.Context) error {
		if t.labelledHere {
			if err := r.patchNode(ctx, t, func(_ *corev1.Node, patch *nodePatch) {
				patch.Metadata.Labels = map[string]*string{corev1.LabelNodeExcludeBalancers: nil}
				patch.Metadata.Annotations = map[string]*string{excludedAnnotation: nil}
			}); err != nil {
				return err
			}
		}
		if err := r.drainer.Uncordon(ctx, t.drainNode()); err != nil {
			return err
		}
		node, err := r.sameNode(ctx, t)
		if err == nil && node.Spec.Unschedulable {
			return errors.New("the Node is still cordoned")
		}
		return err
	})
	if err != nil {
		r.add(t.Name, StepCordon, fmt.Errorf("uncordoning: %w", err))
		return
	}
	r.warnAbout(t, StepCordon, "it was uncordoned again (uncordon_on_failure)")
	if r.cfg.poweredOff {
		r.warnAbout(t, StepCordon, "before it is started again, take the taint %s off", corev1.TaintNodeOutOfService)
	}
}

func (r *run) waitForLoadBalancers(ctx context.Context, t *target) (string, error) {
	wait := min(time.Until(t.excludedAt.Add(r.cfg.loadBalancerDelay)), r.cfg.loadBalancerDelay)
	if wait > 0 {
		r.progress(t.Name, StepLoadBalancers, "waiting %s for load balancers to drop it", wait.Round(time.Second))
	}
	return "", retry.Sleep(ctx, wait)
}
