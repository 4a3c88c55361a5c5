package noderemove

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/approval"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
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
		yes, err := wait.For(ctx, func() (bool, error) {
			var answer string
			_, err := fmt.Fscanln(in, &answer)
			return err == nil && answer == "yes", nil
		})
		if err != nil {
			return false, ctx.Err() // and not its cause, by which nobody could tell a cancellation
		}
		return yes, nil
	})
}

// Question is what a [Confirmer] should ask, such as "Remove w1, w2? Type 'yes'
// to continue: ".
func (p *Plan) Question() string {
	names := make([]string, len(p.Targets))
	for i, t := range p.Targets {
		names[i] = t.Name
	}
	question := fmt.Sprintf(operations[cmp.Or(p.Operation, OperationRemove)].question, text.Some(names, 10))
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

// newConsent is made before the targets, whose Nodes it reads only when it is asked.
func (v *survey) newConsent() approval.Consent {
	isDead := func(name string) bool {
		return slices.ContainsFunc(v.targets, func(t *target) bool {
			return (t.name == name || name == "") && kube.IsUnreachable(t.node.Node())
		})
	}
	consent := approval.Consent{Options: v.cfg.Values, HasDigest: v.cfg.expectsDigest, IsDead: isDead}
	if v.run != nil {
		consent.IsRunning, consent.Shown = true, v.run.plan.losses
	}
	return consent
}
