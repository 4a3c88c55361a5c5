package noderemove

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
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
		return isCustomStep(name) || slices.ContainsFunc(steps, func(row stepRow) bool { return row.has(wipesHost) && row.name == Step(name) })
	}
	if err := s.node.Begin(ctx, s.run.origin.User, s.run.origin.Reason, endsMachine); err != nil {
		return "", err
	}
	if err := s.writeNode(ctx, s.drainer.Cordon); err != nil {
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
		return StatusAlreadyDone, "no removal is in progress"
	}
	var actions []string
	if s.node.Record().Cordoned {
		actions = append(actions, "uncordon it")
	}
	if s.node.Record().Labelled {
		actions = append(actions, "remove the label "+corev1.LabelNodeExcludeBalancers)
	}
	return StatusPending, text.And(append(actions, "remove the removal's annotations and conditions"))
}

func (s *cordonStep) checkUndo(out *verdict) {
	if node := s.node.Node(); node.Spec.Unschedulable && !s.node.Record().Cordoned {
		out.warn(finding.New("stays-cordoned", "it remains cordoned, because nothing shows that a removal cordoned it").
			WithRemedy("if it should accept pods again, run kubectl uncordon %s", node.Name))
	}
}

// undo removes the record last, so that an undo which is killed can be repeated.
func (s *cordonStep) undo(ctx context.Context) (detail string, err error) {
	err = s.writeNode(ctx, func(ctx context.Context, node drain.Node) error {
		if !s.node.Record().Cordoned {
			return nil
		}
		detail = "uncordoned"
		return s.drainer.Uncordon(ctx, node)
	})
	if err != nil {
		return "", err
	}
	s.node.SetPhase(ctx, record.None, "")
	return detail, s.node.Forget(ctx)
}
