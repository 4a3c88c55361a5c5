package noderemove

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

type cordonStep struct{ baseStep }

func (s *cordonStep) decide() (Status, string) {
	if s.node.Node().Spec.Unschedulable {
		return StatusPending, "it is already cordoned, and remains cordoned"
	}
	return StatusPending, ""
}

// check is not content with a cordon that is there already, because the step also writes the record.
func (s *cordonStep) check(out *verdict) {
	if s.is(StatusSkipped) && s.will(needsCordon) {
		out.refuse(reason.Invalid("the tags skip the step cordon, which the other selected steps need; include the tag cordon"))
	}
}

func (s *cordonStep) act(ctx context.Context) (string, error) {
	endsMachine := func(name string) bool {
		isTheReset := func(row stepRow) bool { return row.has(wipesHost) && row.name == Step(name) }
		return isCustomStep(name) || slices.ContainsFunc(steps, isTheReset)
	}
	if err := s.node.Begin(ctx, s.run.origin.User, s.run.origin.Reason, endsMachine); err != nil {
		return "", err
	}
	if err := s.node.LetWrite(ctx, s.drainer.Cordon); err != nil {
		return "", err
	}
	if err := s.node.Refresh(ctx); err != nil {
		return "", err
	}
	if !s.node.Node().Spec.Unschedulable {
		return "", errors.New("the drainer reported success, but the Node is still schedulable")
	}
	for _, later := range s.steps() {
		if err := later.prepare(ctx); err != nil {
			return "", err
		}
	}
	return "", nil
}

func (s *cordonStep) summarize(out *summary) {
	if s.node.IsGone() {
		return
	}
	cordoned := s.node.Node().Spec.Unschedulable
	out.say(cordoned, "it is cordoned")
	out.say(!cordoned && s.is(StatusFailed), "it may be cordoned")
	out.say(!cordoned && s.is(StatusDone), "somebody has uncordoned it")
	out.say(s.node.Record().Labelled, "it is excluded from load balancers by the label "+corev1.LabelNodeExcludeBalancers)
}

func (s *cordonStep) decideUndo() (Status, string) {
	if !s.node.HasRecord() && !s.node.HasConditions() {
		return StatusAlreadyDone, "no removal or drain is in progress"
	}
	var actions []string
	if s.awaitsReady() {
		actions = append(actions, "wait until the Node is Ready")
	}
	if s.node.Record().Cordoned {
		actions = append(actions, "uncordon it")
	}
	if s.node.Record().Labelled {
		actions = append(actions, "remove the label "+corev1.LabelNodeExcludeBalancers)
	}
	return StatusPending, text.And(append(actions, "remove the run's annotations and conditions"))
}

func (s *cordonStep) checkUndo(out *verdict) {
	if node := s.node.Node(); node.Spec.Unschedulable && !s.node.Record().Cordoned {
		out.warn(finding.New("stays-cordoned", "it remains cordoned, because nothing shows that a removal cordoned it").
			WithRemedy("if it should accept pods again, run: kubectl uncordon %s", node.Name))
	}
}

// awaitsReady is true for a Node that has gone down since its cordon, as in a reboot. One that was
// down before is put back as it was found.
func (s *cordonStep) awaitsReady() bool {
	ready, noted := kube.Readiness(s.node.Node()), s.node.Record()
	isGivenUp := s.cfg.On(option.AllowUngraceful) || s.cfg.On(option.PoweredOff)
	hasGoneDown := ready.Status != corev1.ConditionTrue && ready.LastTransitionTime.After(noted.Started)
	return s.cfg.undo && !isGivenUp && noted.Cordoned && hasGoneDown
}

func (s *cordonStep) waitUntilReady(ctx context.Context) error {
	const otherwise = "to uncordon it as it is, set allow_ungraceful_removal=true"
	s.progress("waiting until the Node is Ready; %s", otherwise)
	return wait.Until(ctx, s.cfg.Time(option.DrainTimeout), time.Second, func(ctx context.Context) error {
		if err := s.node.Refresh(ctx); ctx.Err() == nil && (err != nil || !s.awaitsReady()) {
			return wait.Final{Err: err}
		}
		return errors.New("the Node is not Ready, so it remains cordoned; start the machine and run again; " + otherwise)
	})
}

// undo removes the record last, so that an undo which is killed can be repeated.
func (s *cordonStep) undo(ctx context.Context) (detail string, err error) {
	if s.awaitsReady() {
		if err := s.waitUntilReady(ctx); err != nil {
			return "", err
		}
	}
	err = s.node.LetWrite(ctx, func(ctx context.Context, node drain.Node) error {
		if !s.node.Record().Cordoned {
			return nil
		}
		detail = "uncordoned"
		return s.drainer.Uncordon(ctx, node)
	})
	if err != nil {
		return "", err
	}
	return detail, s.node.Forget(ctx)
}
