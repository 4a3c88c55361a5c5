package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
	"github.com/kubenoderemove/kube-noderemove/internal/wait"
)

func drainRights(v *survey) []gather.Right {
	rights := drain.Permissions()
	if v.cfg.disableEviction {
		rights = append(rights, gather.Right{Verb: "delete", Resource: "pods"})
	}
	// A swapped drainer may act by other means; the plan still looks ahead and reads back.
	return slices.DeleteFunc(rights, func(r gather.Right) bool { return v.cfg.drainer != nil && r.Verb != "get" && r.Verb != "list" })
}

func decideDrain(v *survey, t *target) (Status, string) {
	switch {
	case t.machine.WasDrained():
		return StatusAlreadyDone, "by an earlier run"
	case v.cfg.poweredOff:
		return StatusPending, "taint out-of-service, evict once, wait for no pod"
	case t.machine.IsUnreachable():
		return StatusPending, "evict once, wait for no pod"
	}
	grace, tries := "their own grace period", "1 try"
	if v.cfg.gracePeriod >= 0 {
		grace = fmt.Sprintf("grace %.0fs", v.cfg.gracePeriod.Seconds())
	}
	if v.cfg.drainTries() > 1 {
		tries = fmt.Sprintf("%d tries", v.cfg.drainTries())
	}
	return StatusPending, fmt.Sprintf("%s, %s of %gs", grace, tries, v.cfg.drainTimeout.Seconds())
}

func (c *config) drainTries() int {
	if c.allowUngraceful {
		return 1
	}
	return 1 + c.drainRetries
}

func (v *survey) drainRequest(t *target) drain.Request {
	req := drain.Request{Node: t.drainNode(), NoWait: t.machine.IsUnreachable() || v.cfg.poweredOff}
	if v.cfg.gracePeriod >= 0 {
		req.GracePeriod = new(v.cfg.gracePeriod)
	}
	if strings.TrimSpace(v.cfg.skipSelector) != "" { // an empty selector would select every pod
		req.Skip, _ = labels.Parse(v.cfg.skipSelector)
	}
	return req
}

func drainNode(ctx context.Context, r *run, t *target) (string, error) {
	if r.cfg.poweredOff {
		if err := r.parts.patchNode(ctx, t, taintOutOfService); err != nil {
			return "", fmt.Errorf("tainting it out-of-service: %w", err)
		}
	}
	req := r.survey.drainRequest(t)
	req.Progress = r.journal.waitingFor(t.name, StepDrain, "pod")
	tries, evicted := r.cfg.drainTries(), 0
	for try := 1; ; try++ {
		// One pass has no later try to save the bypass for.
		req.BypassBudgets = try > tries || req.NoWait && r.cfg.disableEviction
		result, err := drainOnce(ctx, r, t, req)
		evicted += result.Evicted
		switch {
		case err == nil:
			return text.Count(evicted, "pod") + " evicted", nil
		case ctx.Err() != nil || errors.Is(err, drain.ErrForbidden):
			return "", err
		case errors.Is(err, drain.ErrNodeReplaced):
			return "", errRegisteredAgain
		case try < tries:
			r.journal.retrying(t.name, StepDrain, fmt.Errorf("try %d of %d: %w", try, tries, err))
			if err := wait.Sleep(ctx, r.cfg.drainRetryDelay); err != nil {
				return "", err
			}
		case try == tries && r.cfg.disableEviction:
			r.journal.retrying(t.name, StepDrain, fmt.Errorf("deleting the pods that budgets hold: %w", err))
		case r.cfg.allowUngraceful:
			r.journal.warn(t.name, StepDrain, finding("pods-left", "going on after a failed drain: %v", err))
			return text.Count(evicted, "pod") + " evicted, others stay", nil
		default:
			return "", err
		}
	}
}

func taintOutOfService(node *corev1.Node, patch *nodePatch) error {
	taint := corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}
	if !slices.ContainsFunc(node.Spec.Taints, func(have corev1.Taint) bool { return have.MatchTaint(&taint) }) {
		// A merge patch replaces the whole list, so it must still be the list that was read.
		patch.Metadata.ResourceVersion, patch.Spec.Taints = node.ResourceVersion, append(slices.Clone(node.Spec.Taints), taint)
	}
	return nil
}

func drainOnce(ctx context.Context, r *run, t *target, req drain.Request) (drain.Result, error) {
	result, err := retry.Within(ctx, r.cfg.drainTimeout, r.parts.drainer.Drain, req)
	if err != nil {
		return result, err
	}
	if len(result.Left) > 0 {
		r.journal.warn(t.name, StepDrain, finding("pods-left", "%s left on it: %s", text.Count(len(result.Left), "pod"), text.Some(text.Strings(result.Left), 20)))
	}
	if len(result.Returned) > 0 {
		r.journal.warn(t.name, StepDrain, finding("pods-returned", "these pods came back in spite of the cordon: %s", text.Some(text.Strings(result.Returned), 20)))
	}
	if r.cfg.drainer == nil || req.NoWait { // the library's own drainer ends with this very listing
		return result, nil
	}
	left, err := retry.Within(ctx, retry.CallTimeout, r.parts.pods.Pods, req)
	left = slices.DeleteFunc(left, func(p drain.Pod) bool { return slices.Contains(result.Returned, p) })
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("the drainer reported success, but these are still there: %s", text.Some(text.Strings(left), 5))
	}
	return result, err
}
