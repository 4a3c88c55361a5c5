package noderemove

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// taintIfStillOff looks again, since the taint lets volumes be torn from a machine that may be back.
func taintIfStillOff(ctx context.Context, r *run, t *target) error {
	memberAnswers := false
	for _, c := range r.survey.facts.Etcd {
		if planned, isMember := t.machine.Members[c.Name]; isMember {
			state, err := c.Status(ctx)
			if err != nil {
				return err
			}
			member, _ := state.Member(planned.ID)
			memberAnswers = memberAnswers || member.Healthy
		}
	}
	return r.editRecord(ctx, t, func(node *corev1.Node, record *topology.Record, patch *nodePatch) error {
		if !slices.ContainsFunc(node.Spec.Taints, topology.IsOutOfService) {
			taint := corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}
			record.Tainted, patch.Spec.Taints = true, append(slices.Clone(node.Spec.Taints), taint)
		}
		return checkPoweredOff(node, memberAnswers, false)
	})
}

func removeTaint(ctx context.Context, r *run, t *target) error {
	return r.editRecord(ctx, t, func(node *corev1.Node, record *topology.Record, patch *nodePatch) error {
		if record.Tainted {
			record.Tainted, patch.Spec.Taints = false, slices.DeleteFunc(slices.Clone(node.Spec.Taints), topology.IsOutOfService)
		}
		return nil
	})
}
