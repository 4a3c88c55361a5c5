package noderemove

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
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

type drainStep struct {
	baseStep
	evicted int
	stopped []drain.Pod // the evicted pods that were running
}

func drainRights(v *survey) []kube.Right {
	rights := drain.Permissions()
	if v.cfg.On(option.DisableEviction) {
		rights = append(rights, kube.Right{Verb: "delete", Resource: "pods"})
	}
	if v.cfg.On(option.DrainSurge) {
		rights = append(rights, drain.SurgePermissions()...)
	}
	reads := []string{"get", "list", "watch"}
	// The caller's drainer has its own connection. The plan still looks ahead and reads back.
	return slices.DeleteFunc(rights, func(r kube.Right) bool { return v.cfg.drainer != nil && !slices.Contains(reads, r.Verb) })
}

func restorePodsRights(*survey) []kube.Right { return []kube.Right{{Verb: "list", Resource: "pods"}} }

// stopMargin is how much longer than a grace period an attempt lasts, as in Kubespray's defaults.
const stopMargin = time.Minute

func (t *target) drainTimeout() time.Duration {
	if t.cfg.IsSet(option.DrainTimeout) {
		return t.cfg.Time(option.DrainTimeout)
	}
	return max(t.cfg.Time(option.DrainTimeout), t.preview.LongestGracePeriod+stopMargin)
}

func (s *drainStep) tries() int {
	if s.cfg.On(option.AllowUngraceful) {
		return 1
	}
	return 1 + s.cfg.Number(option.DrainRetries)
}

// escalates means that force is used once the attempts are used up.
func (s *drainStep) escalates() bool {
	return s.cfg.On(option.DisableEviction) || s.cfg.On(option.AllowUngraceful)
}

func (s *drainStep) decide() (Status, string) {
	switch {
	case s.cfg.On(option.PoweredOff): // an earlier run may have gone on without the taint
		return StatusPending, "add the out-of-service taint, evict once, do not wait for pods"
	case s.now().WasDrained():
		return StatusAlreadyDone, "by an earlier run"
	case s.now().IsUnreachable():
		return StatusPending, "evict once, do not wait for pods"
	}
	grace, timeout, delay := "their own grace period", s.drainTimeout(), s.cfg.Time(option.DrainRetryDelay)
	if period := s.cfg.Time(option.DrainGracePeriod); period >= 0 {
		grace = fmt.Sprintf("grace %.0fs", period.Seconds())
	}
	if !s.cfg.IsSet(option.DrainGracePeriod) && s.preview.LongestGracePeriod > s.cfg.Time(option.DrainGracePeriod) {
		grace += fmt.Sprintf(" to %.0fs", s.preview.LongestGracePeriod.Seconds())
	}
	detail := fmt.Sprintf("%s, %s of %gs", grace, text.Count(s.tries(), "attempt"), timeout.Seconds())
	if began, marked := record.DrainStarted.On(s.node.Node()); marked && s.escalates() {
		spent := s.node.Clock.Since(began)
		used := spent.Round(time.Second).String()
		if spent >= time.Duration(s.tries())*(timeout+delay)-delay {
			used = "all"
		}
		detail += "; earlier runs have used up " + used + " of that time (uncordon the Node to start again)"
	}
	return StatusPending, detail
}

func (s *drainStep) check(out *verdict) {
	m, ungraceful, poweredOff := s.now(), s.cfg.On(option.AllowUngraceful), s.cfg.On(option.PoweredOff)
	if poweredOff {
		out.refuse(checkPoweredOff(m.Node, m.HasHealthyMember(), s.isAnnounced()))
	}
	switch {
	case s.isPending():
		if m.IsUnreachable() && !ungraceful && !poweredOff {
			out.refuse(fmt.Errorf("%w, so its pods cannot be stopped and may still be running; restore its kubelet, or set "+
				"allow_ungraceful_removal=true, or node_powered_off=true if the machine is powered off", ErrNodeUnreachable))
		}
		s.warnOfOptions(out)
	case !s.will(logsIn | deletesNode):
	case m.Node != nil && s.is(StatusSkipped) && !m.WasMarked():
		out.warn(finding.New("not-drained", "the tags skip the drain: its pods are not evicted first").
			WithRemedy("include the tag pre-remove"))
	case m.Node == nil && m.Host != nil && m.Host.KubeletActive:
		out.warn(finding.New("not-drained", "it has no Node to drain, but its kubelet runs: its pods are stopped without eviction"))
	}
}

func (s *drainStep) warnOfOptions(out *verdict) {
	live, ungraceful, poweredOff := !s.now().IsUnreachable(), s.cfg.On(option.AllowUngraceful), s.cfg.On(option.PoweredOff)
	warnIf := func(applies bool, code, message string) {
		if applies {
			out.warn(finding.New(code, "%s", message))
		}
	}
	warnIf(live && s.cfg.Time(option.DrainGracePeriod) == 0, "no-grace-period", "drain_grace_period is 0: its pods are killed immediately")
	warnIf(live && ungraceful, "ungraceful", "allow_ungraceful_removal: it is removed even if pods remain")
	warnIf(live && s.cfg.On(option.DisableEviction), "budgets-bypassed",
		"drain_disable_eviction: pods that PodDisruptionBudgets still block after the last attempt are deleted")
	warnIf(!live && !poweredOff, "unreachable", "it is unreachable: its pods may still be running, even after their replacements start")
	warnIf(poweredOff && ungraceful, "ungraceful",
		"allow_ungraceful_removal does not wait for volumes, so the Node may be deleted, with its taint, before they are detached")
}

// guard looks for losses again if the target has had to wait since its cordon.
func (s *drainStep) guard(ctx context.Context) error {
	if time.Since(s.previewed) < previewLifetime {
		return nil
	}
	return s.guardLosses(ctx)
}

// prepare stores the workloads on the Node before any target's first eviction. A later run finds the pods
// gone, and would otherwise have nothing to wait for.
func (s *drainStep) prepare(ctx context.Context) error {
	if err := s.recordHostPaths(ctx); err != nil {
		return err
	}
	req := s.drainRequest()
	if !s.isPending() || req.NoWait {
		return nil
	}
	stored, err := record.Workloads[drain.Workload](s.node)
	if err != nil {
		return err
	}
	present, err := wait.Within(ctx, wait.CallTimeout, s.pods.Workloads, req)
	if err != nil {
		return err
	}
	// The first count holds: a later one lacks the pods that have been evicted since.
	workloads := slices.DeleteFunc(slices.Clone(stored), func(w drain.Workload) bool { return slices.Contains(req.Stranded, w.String()) })
	known := text.Strings(stored)
	for _, w := range present {
		if !slices.Contains(known, w.String()) {
			workloads = append(workloads, w)
		}
	}
	if slices.Equal(workloads, stored) {
		return nil
	}
	return record.SetWorkloads(ctx, s.node, workloads)
}

func (s *drainStep) act(ctx context.Context) (_ string, err error) {
	if s.cfg.On(option.PoweredOff) {
		if err := s.taintIfStillOff(ctx); err != nil {
			return "", err
		}
	}
	// Whether a pod is waited for by default changes by the minute, so that is no step of the plan.
	if len(s.preview.Awaited) > 0 && !s.choosesPodsToAwait() {
		s.progress("waiting up to %gs for unfinished work; to evict it at once, run again with --accept %s",
			s.cfg.Time(option.DrainWaitTimeout).Seconds(), finding.JobLosesWork)
		if _, err := s.awaitPods(ctx); err != nil {
			return "", err
		}
		if err := s.guard(ctx); err != nil {
			return "", err
		}
	}
	req := s.drainRequest()
	req.Progress = s.waitingFor("pod")
	if req.Workloads, err = record.Workloads[drain.Workload](s.node); err != nil {
		return "", err
	}
	if s.evictsUnfinishedPods() { // they have had their time
		req.WaitFor, req.HonorMarks = nil, false
		req.Accepts = func(loss Finding) bool {
			return s.consent.Accepts(loss) || loss.Code == finding.JobLosesWork ||
				loss.Code == finding.DoNotDisrupt && s.cfg.On(option.DrainHonorMarks)
		}
	}
	var spent time.Duration
	if !req.NoWait && s.escalates() { // a caller who runs in short slices would otherwise never get there
		if spent, err = s.node.Since(ctx, record.DrainStarted); err != nil {
			return "", err
		}
	}
	return s.drainWithRetries(ctx, req, spent)
}

func (s *drainStep) drainWithRetries(ctx context.Context, req drain.Request, spent time.Duration) (string, error) {
	tries, whole, delay := s.tries(), s.drainTimeout(), s.cfg.Time(option.DrainRetryDelay)
	bypasses, ungraceful := s.cfg.On(option.DisableEviction), s.cfg.On(option.AllowUngraceful)
	// Earlier runs have used up some of the tries, and a part of the next one.
	try := min(1+int((spent+delay)/(whole+delay)), tries+1)
	timeout := min(whole, time.Duration(try)*(whole+delay)-delay-spent)
	for ; ; try, timeout = try+1, whole {
		if timeout <= 0 || try > tries && !bypasses {
			timeout, req.NoWait = whole, ungraceful
		}
		// One pass has no later try to save the bypass for.
		req.BypassBudgets = bypasses && (try > tries || req.NoWait)
		result, err := s.drainOnce(ctx, req, timeout)
		refused, isLoss := errors.AsType[*LossError](err)
		switch {
		case err == nil:
			return text.Count(s.evicted, "pod") + " evicted", nil
		case isLoss:
			return "", cmp.Or(s.consent.Judge(refused.Losses), err)
		case ctx.Err() != nil || cause.Is(drain.ErrForbidden, drain.ErrNodeReplaced, drain.ErrUncordoned, reason.ErrUncordoned)(err):
			return "", err
		case s.givesUpSurges(&req, result, err):
			try-- // a surge that nobody asked for does not cost an attempt
		case try < tries:
			s.retrying(fmt.Errorf("attempt %d of %d: %w", try, tries, err))
			if err := wait.Sleep(ctx, delay); err != nil {
				return "", err
			}
		case try == tries && bypasses:
			s.retrying(fmt.Errorf("deleting the pods that PodDisruptionBudgets block: %w", err))
		case ungraceful && !cause.IsBlockedBy(err, drain.CauseUnfinished):
			s.warn(finding.New("pods-left", "continuing after a failed drain: %v", err))
			return text.Count(s.evicted, "pod") + " evicted, others remain", nil
		default:
			return "", reason.Mark(err, ErrGaveUp)
		}
		if err := s.node.Refresh(ctx); err != nil { // a swapped drainer may not watch the cordon
			return "", err
		}
	}
}

// givesUpSurges reports whether it has changed the request, so that the pods of a failed default surge are
// evicted plainly. An old pod whose replacement cannot start at all is kept, unless the removal goes on anyway.
func (s *drainStep) givesUpSurges(req *drain.Request, failed drain.Result, err error) bool {
	if !req.SafeSurge {
		return false
	}
	if s.cfg.On(option.AllowUngraceful) && cause.IsBlockedBy(err, drain.CauseSurge) {
		s.warn(finding.New(finding.CannotSurge, "pods are evicted without a replacement first, after this: %v", err))
		req.SafeSurge = false
		return true
	}
	before := len(req.Stranded)
	for _, workload := range failed.Unready {
		if !slices.Contains(req.Stranded, workload) {
			s.warn(finding.New(finding.CannotSurge, "the replacement in %s runs and is not ready. It may be waiting for the old pod, "+
				"which is therefore evicted", workload).About(workload))
			req.Stranded = append(req.Stranded, workload)
		}
	}
	return len(req.Stranded) > before
}

func (s *drainStep) drainOnce(ctx context.Context, req drain.Request, timeout time.Duration) (drain.Result, error) {
	result, err := wait.Within(ctx, timeout, s.drainer.Drain, req)
	s.note(result)
	if err != nil || req.NoWait {
		return result, err
	}
	left, err := wait.Within(ctx, wait.CallTimeout, s.pods.Pods, req)
	left = slices.DeleteFunc(left, func(p drain.Pod) bool { return slices.Contains(result.Returned, p) })
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("the drainer reported success, but these pods remain: %s", text.Some(text.Strings(left), 5))
	}
	return result, err
}

// note keeps for the report what an attempt has done, and what the plan has not said.
func (s *drainStep) note(result drain.Result) {
	s.evicted += result.Evicted
	for _, pod := range result.Pods {
		if !slices.Contains(s.stopped, pod) {
			s.stopped = append(s.stopped, pod)
		}
	}
	for _, f := range result.Findings {
		if f.IsLoss() {
			f.AcceptedBy = cmp.Or(s.consent.AcceptedBy(f), option.AllowUngraceful.Name)
		}
		if !slices.ContainsFunc(s.preview.Findings, func(known Finding) bool { return known.Code == f.Code && known.Object == f.Object }) {
			s.warn(f)
		}
	}
	planned := s.run.plan.previews[s.name]
	for _, pod := range result.EmptyDir {
		if !slices.Contains(planned.EmptyDir, pod) && !slices.Contains(planned.Awaited, pod) {
			s.warn(finding.New("unplanned-loss", "%s arrived after the plan was made, and lost its emptyDir data", pod).
				About("Pod " + pod.String()))
		}
	}
	if len(result.Left) > 0 {
		s.warn(finding.New("pods-left", "%s left on it: %s", text.Count(len(result.Left), "pod"), text.Some(text.Strings(result.Left), 20)))
	}
	if len(result.Returned) > 0 {
		s.warn(finding.New("pods-returned", "these pods came back despite the cordon: %s", text.Some(text.Strings(result.Returned), 20)))
	}
}

// taintIfStillOff looks again, since the taint lets volumes be torn from a machine that may be back.
func (s *drainStep) taintIfStillOff(ctx context.Context) error {
	memberAnswers := false
	for _, c := range s.facts.Etcd {
		if planned, isMember := s.machine.Members[c.Name]; isMember {
			state, err := c.Status(ctx)
			if err != nil {
				return err
			}
			member, _ := state.Member(planned.ID)
			memberAnswers = memberAnswers || member.Healthy
		}
	}
	return s.node.Taint(ctx, func(node *corev1.Node) error { return checkPoweredOff(node, memberAnswers, false) })
}

func (s *drainStep) summarize(out *summary) {
	out.Evicted = append(out.Evicted, s.stopped...)
	out.say(!s.node.IsGone() && s.holds(), "it is drained")
	out.say(!s.node.IsGone() && s.is(StatusPending, StatusFailed), "it may still be running pods")
	if s.did(wipesHost | deletesNode) {
		out.leftToDo = append(out.leftToDo, s.run.plan.previews[s.name].LeftToDo...)
	}
}

// removesTaint is true only if a person asks for the undo, since the volumes may not be detached yet.
func (s *drainStep) removesTaint() bool { return s.cfg.undo && s.node.Record().Tainted }

func (s *drainStep) decideUndo() (Status, string) {
	const stay = "evicted pods do not move back"
	switch {
	case s.removesTaint():
		return StatusPending, "remove the taint " + corev1.TaintNodeOutOfService + "; " + stay
	case s.node.HasRecord():
		return StatusPending, "give any pods that a surge has detached back to their Deployments; " + stay
	}
	return StatusAlreadyDone, "no removal is in progress"
}

func (s *drainStep) checkUndo(out *verdict) {
	if node := s.node.Node(); record.IsOutOfService(node) && !s.removesTaint() {
		out.warn(finding.New("out-of-service", "it keeps the taint %s", corev1.TaintNodeOutOfService).
			WithRemedy("before the machine is started again, run: kubectl taint node %s %s-", node.Name, corev1.TaintNodeOutOfService))
	}
}

func (s *drainStep) undo(ctx context.Context) (string, error) {
	if err := wait.DoWithin(ctx, wait.CallTimeout, s.pods.UndoSurge, s.drainNode()); err != nil || !s.removesTaint() {
		return "", err
	}
	return "removed the taint", s.node.Untaint(ctx)
}
