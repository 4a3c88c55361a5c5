package noderemove

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// Confirmer is asked once, for all targets, before anything changes.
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

var questions = map[Operation]string{OperationRemove: "Remove", OperationDrain: "Drain", OperationUndo: "Undo the removal of"}

// Question is what a [Confirmer] should ask, such as "Remove w1, w2? Type 'yes'
// to continue: ".
func (p *Plan) Question() string {
	names := make([]string, len(p.Targets))
	for i, t := range p.Targets {
		names[i] = t.Name
	}
	return questions[cmp.Or(p.Operation, OperationRemove)] + " " + text.Line(text.Some(names, 10)) + "? Type 'yes' to continue: "
}

func (p *Plan) confirm(ctx context.Context) error {
	switch {
	case p.cfg.skipConfirmation:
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
