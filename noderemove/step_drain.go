package noderemove

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/draining"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

type drainStep struct {
	baseStep
	evictions draining.Evictions
}

func drainRights(v *survey) []kube.Right {
	rights := draining.Rights(v.cfg.Values)
	reads := []string{"get", "list", "watch"}
	// The caller's drainer has its own connection. The plan still looks ahead and reads back.
	return slices.DeleteFunc(rights, func(r kube.Right) bool { return v.cfg.drainer != nil && !slices.Contains(reads, r.Verb) })
}

func restorePodsRights(*survey) []kube.Right { return []kube.Right{{Verb: "list", Resource: "pods"}} }

func (s *drainStep) decide() (Status, string) {
	switch {
	case s.cfg.On(option.PoweredOff): // an earlier run may have gone on without the taint
		return StatusPending, "add the out-of-service taint, evict once, do not wait for pods"
	case s.now().WasDrained():
		return StatusAlreadyDone, "by an earlier run"
	case s.now().IsUnreachable():
		return StatusPending, "evict once, do not wait for pods"
	}
	return StatusPending, s.draining().DescribeLimits()
}

func (s *drainStep) check(out *verdict) {
	m, ungraceful, poweredOff := s.now(), s.cfg.On(option.AllowUngraceful), s.cfg.On(option.PoweredOff)
	if poweredOff {
		out.refuse(topology.CheckPoweredOff(m.Node, m.HasHealthyMember(), s.isAnnounced()))
	}
	switch {
	case s.isPending():
		if m.IsUnreachable() && !ungraceful && !poweredOff {
			out.refuse(fmt.Errorf("%w, so its pods cannot be stopped and may still be running; restore its kubelet, or set "+
				"allow_ungraceful_removal=true, or node_powered_off=true if the machine is powered off", ErrNodeUnreachable))
		}
		out.warn(s.draining().NoticesOfOptions()...)
	case !s.will(logsIn | deletesNode):
	case m.Node != nil && s.is(StatusSkipped) && !m.WasMarked():
		out.warn(finding.New("not-drained", "the tags skip the drain: its pods are not evicted first").
			WithRemedy("include the tag pre-remove"))
	case m.Node == nil && m.Host != nil && m.Host.KubeletActive:
		out.warn(finding.New("not-drained", "it has no Node to drain, but its kubelet runs: its pods are stopped without eviction"))
	}
}

// guard looks for losses again if the target has had to wait since its cordon.
func (s *drainStep) guard(ctx context.Context) error {
	if time.Since(s.previewed) < previewLifetime {
		return nil
	}
	return s.guardLosses(ctx)
}

// prepare comes before any target's first eviction.
func (s *drainStep) prepare(ctx context.Context) error {
	if !s.isPending() {
		return nil
	}
	return s.draining().NotePods(ctx)
}

func (s *drainStep) act(ctx context.Context) (string, error) {
	if s.cfg.On(option.PoweredOff) {
		if err := s.taintIfStillOff(ctx); err != nil {
			return "", err
		}
	}
	// Whether a pod is waited for by default changes by the minute, so that is no step of the plan.
	if len(s.preview.Awaited) > 0 && !s.draining().ChoosesPodsToAwait() {
		s.progress("waiting up to %gs for unfinished work; to evict it at once, run again with --accept %s",
			s.cfg.Time(option.DrainWaitTimeout).Seconds(), finding.JobLosesWork)
		if _, err := s.draining().AwaitPods(ctx); err != nil {
			return "", err
		}
		if err := s.guard(ctx); err != nil {
			return "", err
		}
	}
	return s.evictions.Drain(ctx, s.draining(), s.run.plan.previews[s.name])
}

// taintIfStillOff looks again, since the taint lets volumes be torn from a machine that may be back.
func (s *drainStep) taintIfStillOff(ctx context.Context) error {
	memberAnswers, err := s.handover().MemberAnswers(ctx)
	if err != nil {
		return err
	}
	return s.node.Taint(ctx, func(node *corev1.Node) error { return topology.CheckPoweredOff(node, memberAnswers, false) })
}

func (s *drainStep) summarize(out *summary) {
	out.Evicted = append(out.Evicted, s.evictions.Stopped...)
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
	if err := wait.DoWithin(ctx, wait.CallTimeout, s.pods.UndoSurge, s.draining().Request().Node); err != nil || !s.removesTaint() {
		return "", err
	}
	return "removed the taint", s.node.Untaint(ctx)
}
