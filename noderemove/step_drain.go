package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

func (v *survey) drainRequest(t *target) drain.Request {
	req := drain.Request{Node: t.drainNode(), NoWait: t.isUnreachable() || v.cfg.poweredOff}
	if v.cfg.gracePeriod >= 0 {
		req.GracePeriod = new(v.cfg.gracePeriod)
	}
	if strings.TrimSpace(v.cfg.skipSelector) != "" { // an empty selector would select every pod
		req.Skip, _ = labels.Parse(v.cfg.skipSelector)
	}
	return req
}

func (r *run) drain(ctx context.Context, t *target) (string, error) {
	if r.cfg.poweredOff {
		if err := r.taintOutOfService(ctx, t); err != nil {
			return "", err
		}
	}
	req := r.drainRequest(t)
	req.Progress = r.waitingFor(t, StepDrain, "pod")
	tries := 1 + r.cfg.drainRetries
	if r.cfg.allowUngraceful {
		tries = 1
	}
	evicted := 0
	for try := 1; ; try++ {
		req.BypassBudgets = try > tries
		result, err := r.drainOnce(ctx, t, req)
		evicted += result.Evicted
		switch {
		case err == nil:
			return text.Count(evicted, "pod") + " evicted", nil
		case ctx.Err() != nil || errors.Is(err, drain.ErrForbidden):
			return "", err
		case errors.Is(err, drain.ErrNodeReplaced):
			return "", errRegisteredAgain
		case try < tries:
			r.retrying(t, StepDrain, fmt.Errorf("try %d of %d: %w", try, tries, err))
			if err := retry.Sleep(ctx, r.cfg.drainRetryDelay); err != nil {
				return "", err
			}
		case try == tries && r.cfg.disableEviction:
			r.retrying(t, StepDrain, fmt.Errorf("deleting the pods that budgets hold: %w", err))
		case r.cfg.allowUngraceful:
			r.warnAbout(t, StepDrain, "going on after a failed drain: %v", err)
			return text.Count(evicted, "pod") + " evicted, others stay", nil
		default:
			return "", err
		}
	}
}

func (r *run) drainOnce(ctx context.Context, t *target, req drain.Request) (drain.Result, error) {
	// One pass has no later try to save the bypass for.
	req.BypassBudgets = req.BypassBudgets || req.NoWait && r.cfg.disableEviction
	result, err := within(ctx, r.cfg.drainTimeout, func(ctx context.Context) (drain.Result, error) { return r.drainer.Drain(ctx, req) })
	if err != nil {
		return result, err
	}
	if len(result.Left) > 0 {
		r.warnAbout(t, StepDrain, "%s left on it: %s", text.Count(len(result.Left), "pod"), text.Some(strs(result.Left), 20))
	}
	if len(result.Returned) > 0 {
		r.warnAbout(t, StepDrain, "came back in spite of the cordon: %s", text.Some(strs(result.Returned), 20))
	}
	if r.cfg.drainer == nil || req.NoWait { // the library's own drainer ends with this very listing
		return result, nil
	}
	left, err := within(ctx, callTimeout, func(ctx context.Context) ([]drain.Pod, error) { return r.pods.Pods(ctx, req) })
	left = slices.DeleteFunc(left, func(p drain.Pod) bool { return slices.Contains(result.Returned, p) })
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("the drainer reported success, but these are still there: %s", text.Some(strs(left), 5))
	}
	return result, err
}

func (r *run) waitForVolumes(ctx context.Context, t *target) (string, error) {
	req := r.drainRequest(t)
	req.NoWait, req.Progress = false, r.waitingFor(t, StepVolumes, "volume")
	err := withinDo(ctx, r.cfg.volumeTimeout, func(ctx context.Context) error { return r.drainer.WaitForVolumes(ctx, req) })
	if err != nil || r.cfg.drainer == nil {
		return "", err
	}
	left, err := within(ctx, callTimeout, func(ctx context.Context) ([]string, error) { return r.pods.Volumes(ctx, req) })
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("the drainer reported success, but these are still attached: %s", text.Some(left, 5))
	}
	return "", err
}

func (r *run) waitingFor(t *target, step Step, noun string) func(drain.Progress) {
	return func(p drain.Progress) {
		message := fmt.Sprintf("%d of %s left", p.Left, text.Count(p.Total, noun))
		// What holds the drain up matters more than what is merely slow.
		blockers := slices.DeleteFunc(slices.Clone(p.Blockers), func(b drain.Blocker) bool {
			return b.Cause == drain.CauseTerminating || b.Cause == drain.CauseCritical
		})
		if len(blockers) == 0 {
			blockers = p.Blockers
		}
		if len(blockers) > 0 {
			message += ": " + blockers[0].String()
		}
		if len(p.Blockers) > 1 {
			message += fmt.Sprintf(", and %d more", len(p.Blockers)-1)
		}
		r.emit(Event{Kind: EventProgress, Node: t.Name, Step: step, Message: message, Progress: &p})
	}
}

func strs[T fmt.Stringer](items []T) []string {
	out := make([]string, len(items))
	for i, item := range items {
		out[i] = item.String()
	}
	return out
}
