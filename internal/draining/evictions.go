package draining

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/cause"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

// Evictions is what the attempts on one target have done. Its zero value has done nothing.
type Evictions struct {
	// Stopped are the evicted pods that were running.
	Stopped []drain.Pod
	count   int
	planned drain.Preview
}

// Drain makes attempts until the pods have left, and says in a few words what came of them. It tells of
// what was not in the planned preview.
func (e *Evictions) Drain(ctx context.Context, t Target, planned drain.Preview) (_ string, err error) {
	e.planned = planned
	req := t.Request()
	req.Progress = t.waitingFor("pod")
	if req.Workloads, err = t.Node.Workloads(); err != nil {
		return "", err
	}
	if t.evictsUnfinishedPods() { // they have had their time
		req.WaitFor, req.HonorMarks = nil, false
		req.Accepts = func(loss finding.Finding) bool {
			return t.Consent.Accepts(loss) || loss.Code == finding.JobLosesWork ||
				loss.Code == finding.DoNotDisrupt && t.Options.On(option.DrainHonorMarks)
		}
	}
	var spent time.Duration
	if !req.NoWait && t.escalates() { // a caller who runs in short slices would otherwise never get there
		if spent, err = t.Node.Since(ctx, record.DrainStarted); err != nil {
			return "", err
		}
	}
	return e.withRetries(ctx, t, req, spent)
}

func (e *Evictions) withRetries(ctx context.Context, t Target, req drain.Request, spent time.Duration) (string, error) {
	tries, whole, delay := t.tries(), t.attemptTimeout(), t.Options.Time(option.DrainRetryDelay)
	bypasses, ungraceful := t.Options.On(option.DisableEviction), t.Options.On(option.AllowUngraceful)
	// Earlier runs have used up some of the tries, and a part of the next one.
	try := min(1+int((spent+delay)/(whole+delay)), tries+1)
	timeout := min(whole, time.Duration(try)*(whole+delay)-delay-spent)
	for ; ; try, timeout = try+1, whole {
		if timeout <= 0 || try > tries && !bypasses {
			timeout, req.NoWait = whole, ungraceful
		}
		// One pass has no later try to save the bypass for.
		req.BypassBudgets = bypasses && (try > tries || req.NoWait)
		result, err := t.attempt(ctx, req, timeout)
		e.note(t, result)
		refused, isLoss := errors.AsType[*finding.LossError](err)
		switch {
		case err == nil:
			return text.Count(e.count, "pod") + " evicted", nil
		case isLoss:
			return "", cmp.Or(t.Consent.Judge(refused.Losses), err)
		case ctx.Err() != nil || cause.Is(drain.ErrForbidden, drain.ErrNodeReplaced, drain.ErrUncordoned, reason.ErrUncordoned)(err):
			return "", err
		case t.givesUpSurges(&req, result, err):
			try-- // a surge that nobody asked for does not cost an attempt
		case try < tries:
			t.Retrying(fmt.Errorf("attempt %d of %d: %w", try, tries, err))
			if err := wait.Sleep(ctx, delay); err != nil {
				return "", err
			}
		case try == tries && bypasses:
			t.Retrying(fmt.Errorf("deleting the pods that PodDisruptionBudgets block: %w", err))
		case ungraceful && !cause.IsBlockedBy(err, drain.CauseUnfinished):
			t.Warn(finding.New("pods-left", "continuing after a failed drain: %v", err))
			return text.Count(e.count, "pod") + " evicted, others remain", nil
		default:
			return "", reason.Mark(err, reason.ErrGaveUp)
		}
		if err := t.Node.Refresh(ctx); err != nil { // a swapped drainer may not watch the cordon
			return "", err
		}
	}
}

// givesUpSurges reports whether it has changed the request, so that the pods of a failed default surge are
// evicted plainly. An old pod whose replacement cannot start at all is kept, unless the removal goes on anyway.
func (t Target) givesUpSurges(req *drain.Request, failed drain.Result, err error) bool {
	if !req.SafeSurge {
		return false
	}
	if t.Options.On(option.AllowUngraceful) && cause.IsBlockedBy(err, drain.CauseSurge) {
		t.Warn(finding.New(finding.CannotSurge, "pods are evicted without a replacement first, after this: %v", err))
		req.SafeSurge = false
		return true
	}
	before := len(req.Stranded)
	for _, workload := range failed.Unready {
		if !slices.Contains(req.Stranded, workload) {
			t.Warn(finding.New(finding.CannotSurge, "the replacement in %s runs and is not ready. It may be waiting for the old pod, "+
				"which is therefore evicted", workload).About(workload))
			req.Stranded = append(req.Stranded, workload)
		}
	}
	return len(req.Stranded) > before
}

func (t Target) attempt(ctx context.Context, req drain.Request, timeout time.Duration) (drain.Result, error) {
	result, err := wait.Within(ctx, timeout, t.Drainer.Drain, req)
	if err != nil || req.NoWait {
		return result, err
	}
	left, err := wait.Within(ctx, wait.CallTimeout, t.Client.Pods, req)
	left = slices.DeleteFunc(left, func(p drain.Pod) bool { return slices.Contains(result.Returned, p) })
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("the drainer reported success, but these pods remain: %s", text.Some(text.Strings(left), 5))
	}
	return result, err
}

// note keeps for the report what an attempt has done, and what the plan has not said.
func (e *Evictions) note(t Target, result drain.Result) {
	e.count += result.Evicted
	for _, pod := range result.Pods {
		if !slices.Contains(e.Stopped, pod) {
			e.Stopped = append(e.Stopped, pod)
		}
	}
	for _, f := range result.Findings {
		if f.IsLoss() {
			f.AcceptedBy = cmp.Or(t.Consent.AcceptedBy(f), option.AllowUngraceful.Name)
		}
		if !slices.ContainsFunc(t.Preview.Findings, f.HasSubjectOf) {
			t.Warn(f)
		}
	}
	for _, pod := range result.EmptyDir {
		if !slices.Contains(e.planned.EmptyDir, pod) && !slices.Contains(e.planned.Awaited, pod) {
			t.Warn(finding.New("unplanned-loss", "%s arrived after the plan was made, and lost its emptyDir data", pod).
				About("Pod " + pod.String()))
		}
	}
	if len(result.Left) > 0 {
		t.Warn(finding.New("pods-left", "%s left on it: %s", text.Count(len(result.Left), "pod"), text.Some(text.Strings(result.Left), 20)))
	}
	if len(result.Returned) > 0 {
		t.Warn(finding.New("pods-returned", "these pods came back despite the cordon: %s", text.Some(text.Strings(result.Returned), 20)))
	}
}

// Evict takes only these pods away, in the time of all the drain's attempts. It does not use the
// drainer, since one of the caller's might evict every pod.
func (e *Evictions) Evict(ctx context.Context, t Target, pods []*corev1.Pod) error {
	req := t.Request()
	req.NoWait, req.Progress = false, t.waitingFor("pod")
	req.Surge, req.SafeSurge = false, false // no replacement can start before the volume has moved
	for _, pod := range pods {
		req.Only = append(req.Only, drain.Pod{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID})
	}
	timeout := t.attemptTimeout() * time.Duration(1+t.Options.Number(option.DrainRetries))
	result, err := wait.Within(ctx, timeout, t.Client.Drain, req)
	e.Stopped = append(e.Stopped, result.Pods...)
	return err
}
