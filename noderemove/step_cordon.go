package noderemove

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/retry"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func decideCordon(_ *survey, t *target) (Status, string) {
	if t.machine.Node.Spec.Unschedulable {
		return StatusPending, "it is cordoned now, and stays so"
	}
	return StatusPending, ""
}

func cordon(ctx context.Context, r *run, t *target) (string, error) {
	t.cordonedHere = !t.machine.Node.Spec.Unschedulable
	// A note from just before somebody uncordoned the Node would come back to life with the cordon.
	stale := map[string]*string{}
	for _, name := range topology.CordonAnnotations {
		if t.cordonedHere && t.machine.Node.Annotations[name] != "" {
			stale[name] = nil
		}
	}
	if len(stale) > 0 {
		if err := r.parts.setMetadata(ctx, t, nil, stale); err != nil {
			return "", err
		}
	}
	if err := retry.DoWithin(ctx, retry.CallTimeout, r.parts.drainer.Cordon, t.drainNode()); err != nil {
		return "", err
	}
	node, err := r.parts.sameNode(ctx, t)
	switch {
	case err != nil:
		return "", err
	case !node.Spec.Unschedulable:
		return "", errors.New("the drainer reported success, but the Node is still schedulable")
	case r.cfg.loadBalancerDelay > 0:
		return "labelled out of load balancers", excludeFromLoadBalancers(ctx, r, t, node)
	}
	return "", nil
}

func uncordon(ctx context.Context, r *run, t *target) error {
	if !t.cordonedHere {
		return nil
	}
	if t.labelledHere {
		err := r.parts.setMetadata(ctx, t, map[string]*string{corev1.LabelNodeExcludeBalancers: nil}, map[string]*string{topology.ExcludedAnnotation: nil})
		if err != nil {
			return err
		}
	}
	if err := r.parts.drainer.Uncordon(ctx, t.drainNode()); err != nil {
		return err
	}
	if node, err := r.parts.sameNode(ctx, t); err != nil || node.Spec.Unschedulable {
		return cmp.Or(err, errors.New("the Node is still cordoned"))
	}
	r.journal.warn(t.name, StepCordon, finding("uncordoned", "it was uncordoned again (uncordon_on_failure)"))
	if r.cfg.poweredOff {
		r.journal.warn(t.name, StepCordon, finding("out-of-service", "it keeps the taint %s", corev1.TaintNodeOutOfService).
			remedy("remove the taint before the machine is started again"))
	}
	return nil
}
