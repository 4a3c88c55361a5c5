package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func drainRights(v *survey) []kube.Right {
	rights := drain.Permissions()
	if v.cfg.disableEviction {
		rights = append(rights, kube.Right{Verb: "delete", Resource: "pods"})
	}
	if v.cfg.surge {
		rights = append(rights, drain.SurgePermissions()...)
	}
	// A swapped drainer may act by other means; the plan still looks ahead and reads back.
	return slices.DeleteFunc(rights, func(r kube.Right) bool { return v.cfg.drainer != nil && r.Verb != "get" && r.Verb != "list" })
}

func decideDrain(v *survey, t *target) (Status, string) {
	switch {
	case v.cfg.poweredOff: // an earlier run may have gone on without the taint
		return StatusPending, "add the out-of-service taint, evict once, do not wait for pods"
	case t.machine.WasDrained():
		return StatusAlreadyDone, "by an earlier run"
	case t.machine.IsUnreachable():
		return StatusPending, "evict once, do not wait for pods"
	}
	grace, tries := "their own grace period", "1 attempt"
	if v.cfg.gracePeriod >= 0 {
		grace = fmt.Sprintf("grace %.0fs", v.cfg.gracePeriod.Seconds())
	}
	if v.cfg.drainTries() > 1 {
		tries = fmt.Sprintf("%d attempts", v.cfg.drainTries())
	}
	detail := fmt.Sprintf("%s, %s of %gs", grace, tries, v.cfg.drainTimeout.Seconds())
	if began, marked := t.machine.MarkedAt(topology.DrainStartedAnnotation); marked && (v.cfg.disableEviction || v.cfg.allowUngraceful) {
		used := time.Since(began).Round(time.Second).String()
		if time.Since(began) >= time.Duration(v.cfg.drainTries())*(v.cfg.drainTimeout+v.cfg.drainRetryDelay)-v.cfg.drainRetryDelay {
			used = "all"
		}
		detail += "; earlier runs have used up " + used + " of that time (uncordon the Node to start again)"
	}
	return StatusPending, detail
}

func (c *config) drainTries() int {
	if c.allowUngraceful {
		return 1
	}
	return 1 + c.drainRetries
}

func (v *survey) drainRequest(t *target) drain.Request {
	req := drain.Request{Node: t.drainNode(), RequireCordon: true, NoWait: t.machine.IsUnreachable() || v.cfg.poweredOff}
	if v.cfg.gracePeriod >= 0 {
		req.GracePeriod = new(v.cfg.gracePeriod)
	}
	req.Skip, req.Surge = selector(v.cfg.skipSelector), v.cfg.surge
	if !t.waitedOut {
		req.WaitFor, req.HonorMarks = selector(v.cfg.waitSelector), v.cfg.honorMarks
	}
	return req
}

// selector returns nil for a blank one, which would otherwise select every pod.
func selector(validated string) (s labels.Selector) {
	if strings.TrimSpace(validated) != "" {
		s, _ = labels.Parse(validated)
	}
	return s
}

func decideUndoDrain(_ *survey, t *target) (Status, string) {
	const stay = "evicted pods do not move back"
	switch record, found := topology.RecordOn(t.machine.Node); {
	case record.Tainted:
		return StatusPending, "remove the taint " + corev1.TaintNodeOutOfService + "; " + stay
	case found:
		return StatusPending, "give any pods that a surge has detached back to their Deployments; " + stay
	}
	return StatusAlreadyDone, "no removal is in progress"
}

func undoDrainRights(*survey) []kube.Right { return []kube.Right{{Verb: "list", Resource: "pods"}} }

// undoDrain removes the taint only when a person asks: its volumes may not be detached yet.
func undoDrain(ctx context.Context, r *run, t *target) (string, error) {
	if err := wait.DoWithin(ctx, wait.CallTimeout, r.parts.pods.UndoSurge, t.drainNode()); err != nil || !t.machine.Record().Tainted {
		return "", err
	}
	if !r.cfg.undo {
		r.journal.warn(t.name, StepDrain, keepsTaint(t.machine.Node))
		return "", nil
	}
	return "removed the taint", removeTaint(ctx, r, t)
}

// guardDrain comes after the cordon, so it sees every pod that has arrived since the plan was approved.
func guardDrain(ctx context.Context, r *run, t *target) error {
	if err := guardNode(ctx, r, t); err != nil || !r.cfg.isApproved() {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	previews, err := r.parts.pods.PreviewLosses(ctx, r.survey.drainRequest(t))
	if err != nil {
		return err
	}
	// With serial, a pod may have moved here from an earlier target, under which the plan shows its loss.
	var confirmed []string
	for _, s := range r.plan.confirmed {
		confirmed = append(confirmed, s.losses...)
	}
	return noFurtherLoss(losses(previews[0]), confirmed)
}

func drainNode(ctx context.Context, r *run, t *target) (string, error) {
	if r.cfg.waitForReplacements {
		if err := recordWorkloads(ctx, r, t); err != nil {
			return "", err
		}
	}
	if r.cfg.poweredOff {
		if err := taintIfStillOff(ctx, r, t); err != nil {
			return "", err
		}
	}
	req := r.survey.drainRequest(t)
	req.Progress = r.journal.waitingFor(t.name, StepDrain, "pod")
	spent, err := timeSpent(ctx, r, t, topology.DrainStartedAnnotation, !req.NoWait && (r.cfg.disableEviction || r.cfg.allowUngraceful))
	if err != nil {
		return "", err
	}
	tries, period, evicted := r.cfg.drainTries(), r.cfg.drainTimeout+r.cfg.drainRetryDelay, 0
	// Earlier runs have used up some of the tries, and a part of the next one.
	try := min(1+int((spent+r.cfg.drainRetryDelay)/period), tries+1)
	timeout := min(r.cfg.drainTimeout, time.Duration(try)*period-r.cfg.drainRetryDelay-spent)
	for ; ; try, timeout = try+1, r.cfg.drainTimeout {
		if timeout <= 0 || try > tries && !r.cfg.disableEviction {
			timeout, req.NoWait = r.cfg.drainTimeout, r.cfg.allowUngraceful
		}
		// One pass has no later try to save the bypass for.
		req.BypassBudgets = r.cfg.disableEviction && (try > tries || req.NoWait)
		result, err := drainOnce(ctx, r, t, req, timeout)
		evicted += result.Evicted
		switch {
		case err == nil:
			return text.Count(evicted, "pod") + " evicted", nil
		case ctx.Err() != nil || errors.Is(err, drain.ErrForbidden) || errors.Is(err, drain.ErrNodeReplaced) || errors.Is(err, drain.ErrUncordoned):
			return "", err
		case try < tries:
			r.journal.retrying(t.name, StepDrain, fmt.Errorf("attempt %d of %d: %w", try, tries, err))
			if err := wait.Sleep(ctx, r.cfg.drainRetryDelay); err != nil {
				return "", err
			}
		case try == tries && r.cfg.disableEviction:
			r.journal.retrying(t.name, StepDrain, fmt.Errorf("deleting the pods that PodDisruptionBudgets block: %w", err))
		case r.cfg.allowUngraceful:
			r.journal.warn(t.name, StepDrain, finding.New("pods-left", "continuing after a failed drain: %v", err))
			return text.Count(evicted, "pod") + " evicted, others remain", nil
		default:
			return "", reason.Mark(err, ErrGaveUp)
		}
		if err := guardNode(ctx, r, t); err != nil { // a swapped drainer may not watch the cordon
			return "", err
		}
	}
}

// timeSpent returns how long ago the first run began a wait that ends in an escalation, and notes
// the time if this is the first. A caller who runs in short slices would otherwise never get there.
func timeSpent(ctx context.Context, r *run, t *target, annotation string, escalates bool) (time.Duration, error) {
	if !escalates {
		return 0, nil
	}
	if began, marked := t.machine.MarkedAt(annotation); marked {
		return max(0, time.Since(began)), nil
	}
	return 0, r.parts.setMetadata(ctx, t, nil, map[string]*string{annotation: new(time.Now().UTC().Format(time.RFC3339Nano))})
}

func drainOnce(ctx context.Context, r *run, t *target, req drain.Request, timeout time.Duration) (drain.Result, error) {
	result, err := wait.Within(ctx, timeout, r.parts.drainer.Drain, req)
	planned := r.plan.confirmed[t.name].preview
	for _, pod := range result.Unmanaged {
		if !slices.Contains(planned.Unmanaged, pod) {
			r.journal.warn(t.name, StepDrain, finding.New("unplanned-loss", "%s arrived after the plan was made, and was evicted; it has no controller, so it will not be recreated", pod).
				About("Pod "+pod.String()).WithRemedy("create it again if it is needed"))
		}
	}
	for _, pod := range result.EmptyDir {
		if !slices.Contains(planned.EmptyDir, pod) {
			r.journal.warn(t.name, StepDrain, finding.New("unplanned-loss", "%s arrived after the plan was made, and lost its emptyDir data", pod).About("Pod "+pod.String()))
		}
	}
	if err != nil {
		return result, err
	}
	if len(result.Left) > 0 {
		r.journal.warn(t.name, StepDrain, finding.New("pods-left", "%s left on it: %s", text.Count(len(result.Left), "pod"), text.Some(text.Strings(result.Left), 20)))
	}
	if len(result.Returned) > 0 {
		r.journal.warn(t.name, StepDrain, finding.New("pods-returned", "these pods came back despite the cordon: %s", text.Some(text.Strings(result.Returned), 20)))
	}
	if r.parts.drainer == drain.Drainer(r.parts.pods) || req.NoWait { // the library's own drainer ends with this very listing
		return result, nil
	}
	left, err := wait.Within(ctx, wait.CallTimeout, r.parts.pods.Pods, req)
	left = slices.DeleteFunc(left, func(p drain.Pod) bool { return slices.Contains(result.Returned, p) })
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("the drainer reported success, but these pods remain: %s", text.Some(text.Strings(left), 5))
	}
	return result, err
}
