package noderemove

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func delaysForLoadBalancers(v *survey, _ *target) bool { return v.cfg.loadBalancerDelay > 0 }

func decideLoadBalancers(v *survey, _ *target) (Status, string) {
	return StatusPending, fmt.Sprintf("wait until %s after the cordon", v.cfg.loadBalancerDelay)
}

// excludeFromLoadBalancers comes with the cordon, so that the delay passes during the drain.
func excludeFromLoadBalancers(ctx context.Context, r *run, t *target) error {
	return r.editRecord(ctx, t, func(node *corev1.Node, record *topology.Record, patch *nodePatch) (err error) {
		_, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
		if t.excludedAt, err = time.Parse(time.RFC3339, node.Annotations[topology.ExcludedAnnotation]); err != nil || !labelled {
			t.excludedAt = time.Now()
			patch.Metadata.Annotations[topology.ExcludedAnnotation] = new(t.excludedAt.UTC().Format(time.RFC3339Nano))
		}
		if !labelled {
			record.Labelled, patch.Metadata.Labels = true, map[string]*string{corev1.LabelNodeExcludeBalancers: new("")}
		}
		return nil
	})
}

func waitForLoadBalancers(ctx context.Context, r *run, t *target) (string, error) {
	left := min(time.Until(t.excludedAt.Add(r.cfg.loadBalancerDelay)), r.cfg.loadBalancerDelay)
	if left > 0 {
		r.journal.progress(t.name, StepLoadBalancers, "waiting %s for load balancers to drop it", left.Round(time.Second))
	}
	return "", wait.Sleep(ctx, left)
}
