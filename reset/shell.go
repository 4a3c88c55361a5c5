package reset

import (
	"context"
	"errors"

	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

const inspectAction = "inspect the host"

// Shell is the [Resetter] that works with shell scripts, sent through the request's executor. It
// has no state, and its zero value is ready for use.
type Shell struct{}

var _ Resetter = (*Shell)(nil)

// New returns a [Shell].
func New() *Shell { return &Shell{} }

// Inspect implements [Resetter]. It usually takes one round trip.
func (*Shell) Inspect(ctx context.Context, req Request) (Inspection, error) {
	p, err := (&host{req: req, readOnly: true}).inspect(ctx)
	if err != nil {
		return Inspection{}, err
	}
	inspection := Inspection{Paths: p.paths(), Warnings: p.warnings()}
	for _, a := range p.actions() {
		inspection.Actions = append(inspection.Actions, a.name)
	}
	for _, leftover := range p.leftovers {
		inspection.Leftovers = append(inspection.Leftovers, text.Line(leftover))
	}
	return inspection, nil
}

// Reset implements [Resetter]. Its error is a refusal, or else an [*ActionError].
func (*Shell) Reset(ctx context.Context, req Request) (Result, error) {
	h := &host{req: req}
	p, err := h.inspect(ctx)
	if err != nil {
		return Result{}, err
	}
	h.warnings = p.warnings()
	for _, a := range p.actions() {
		h.action = a.name
		if req.Progress != nil {
			req.Progress(a.name)
		}
		if err = ctx.Err(); err == nil {
			err = a.do(ctx, h)
		}
		if err != nil {
			return Result{Warnings: h.warnings}, &ActionError{Action: a.name, Err: err}
		}
	}
	return Result{Warnings: h.warnings}, nil
}

func (h *host) inspect(ctx context.Context) (*plan, error) {
	if err := h.req.Options.Validate(); err != nil {
		return nil, err
	}
	if h.req.Executor == nil {
		return nil, errors.New("reset: the request has no Executor")
	}
	h.action = inspectAction
	p, err := h.survey(ctx, stageCA)
	if err != nil {
		return nil, &ActionError{Action: inspectAction, Err: err}
	}
	return p, p.check()
}
