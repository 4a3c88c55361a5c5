package noderemove

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// Confirmer is asked once, for all targets, before anything changes. Its yes accepts the plan's losses.
type Confirmer interface {
	Confirm(ctx context.Context, plan *Plan) (bool, error)
}

// ConfirmerFunc adapts a function to a [Confirmer].
type ConfirmerFunc func(ctx context.Context, plan *Plan) (bool, error)

// Confirm calls f.
func (f ConfirmerFunc) Confirm(ctx context.Context, plan *Plan) (bool, error) { return f(ctx, plan) }

// Prompt returns a confirmer that writes the plan to out, reads one line from
// in, and accepts only "yes". If the context ends first, the read continues in
// the background until in yields a line or is closed.
func Prompt(in io.Reader, out io.Writer) Confirmer {
	return ConfirmerFunc(func(ctx context.Context, plan *Plan) (bool, error) {
		if _, err := fmt.Fprintf(out, "%s\n%s", plan, plan.Question()); err != nil {
			return false, err
		}
		yes := make(chan bool, 1)
		go func() {
			var answer string
			_, err := fmt.Fscanln(in, &answer)
			yes <- err == nil && answer == "yes"
		}()
		select {
		case ok := <-yes:
			return ok, nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	})
}

var questions = map[Operation]string{OperationRemove: "Remove %s", OperationDrain: "Drain %s", OperationUndo: "Put %s back in service"}

// Question is what a [Confirmer] should ask, such as "Remove w1, w2? Type 'yes'
// to continue: ".
func (p *Plan) Question() string {
	names := make([]string, len(p.Targets))
	for i, t := range p.Targets {
		names[i] = t.Name
	}
	question := fmt.Sprintf(questions[cmp.Or(p.Operation, OperationRemove)], text.Some(names, 10))
	var losses []string
	for _, group := range finding.ByCode(finding.Where(p.Findings, Finding.IsLoss)) {
		losses = append(losses, fmt.Sprintf("%d %s", len(group), group[0].Code))
	}
	if len(losses) > 0 {
		question += ", and accept the losses above (" + strings.Join(losses, ", ") + ")"
	}
	return text.Line(question) + "? Type 'yes' to continue: "
}

func (p *Plan) confirm(ctx context.Context) error {
	switch {
	case p.cfg.On(option.SkipConfirmation):
		return nil
	case p.cfg.confirmer == nil:
		return fmt.Errorf("%w: call WithConfirmer, or SkipConfirmation(true)", ErrNotConfirmed)
	}
	switch yes, err := p.cfg.confirmer.Confirm(ctx, p); {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrNotConfirmed, err)
	case !yes:
		return fmt.Errorf("%w, so nothing was changed", ErrNotConfirmed)
	}
	return nil
}

// isApproved means that a person agrees to what the plan shows, and to no more than that.
func (c *config) isApproved() bool { return !c.On(option.SkipConfirmation) || c.expectsDigest }

const byDigest = "digest"

// acceptedBy names what has accepted a loss, or returns "". In Build, nobody has been asked yet.
func (v *survey) acceptedBy(loss Finding) string {
	isDead := slices.ContainsFunc(v.targets, func(t *target) bool {
		return (t.name == loss.Node || loss.Node == "") && kube.Readiness(t.node.Node()).Status == corev1.ConditionUnknown
	})
	hasHappened := isDead && finding.KindOf(loss.Code).Has(finding.CausedByDeath)
	// With serial, a pod may have moved here from an earlier target, under which the plan shows its loss.
	wasShown := v.run == nil || slices.ContainsFunc(v.run.plan.losses, func(shown Finding) bool {
		return shown.Code == loss.Code && shown.Object == loss.Object
	})
	switch {
	case loss.IsAmong(v.cfg.List(option.AcceptLosses)):
		return option.AcceptLosses.Name
	case hasHappened && v.cfg.On(option.PoweredOff):
		return option.PoweredOff.Name
	case hasHappened && v.cfg.On(option.AllowUngraceful):
		return option.AllowUngraceful.Name
	case wasShown && v.cfg.expectsDigest:
		return byDigest
	case wasShown && v.run != nil && v.cfg.isApproved():
		return "confirmation"
	}
	return ""
}

// judge notes in each loss how it was accepted, and fails if any was not.
func (v *survey) judge(findings []Finding) error {
	for i, f := range findings {
		if f.IsLoss() {
			findings[i].AcceptedBy = v.acceptedBy(f)
		}
	}
	refused := finding.Where(findings, func(f Finding) bool { return f.IsLoss() && f.AcceptedBy == "" })
	if len(refused) == 0 || v.run == nil && v.cfg.isApproved() {
		return nil
	}
	var err error = &LossError{Losses: refused}
	if slices.ContainsFunc(refused, func(f Finding) bool { return !finding.KindOf(f.Code).Has(finding.Passes) }) {
		err = reason.Mark(err, ErrPermanent)
	}
	if v.cfg.isApproved() {
		err = fmt.Errorf("%w: %w", ErrPlanOutdated, err)
	}
	return err
}

// accepts leaves out the digest in Build, where it would accept a loss that the approved plan avoids by waiting.
func (t *target) accepts(loss Finding) bool {
	by := t.acceptedBy(loss)
	return by != "" && (t.run != nil || by != byDigest)
}
