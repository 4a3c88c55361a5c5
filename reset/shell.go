package reset

import (
	"context"
	"errors"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/pin"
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
	h := &host{req: req, facts: newFacts(), readOnly: true}
	err := h.inspect(ctx)
	inspection := Inspection{FormerMember: len(h.facts.settings[topicCA]) == 0 && holdsCA(req.ClusterCA, h.facts.clusterCA())}
	if err != nil {
		return inspection, err
	}
	p := h.plan
	inspection.Paths, inspection.HostPaths, inspection.Findings = p.paths(), p.hostPaths(), h.findings
	inspection.Actions = convert(p.actions(), func(a action) string { return a.name })
	inspection.Leftovers = convert(p.leftovers, text.Line)
	return inspection, nil
}

// Reset implements [Resetter]. Its error is a refusal, or else an
// [*ActionError]. It ends by inspecting the whole host again.
func (*Shell) Reset(ctx context.Context, req Request) (Result, error) {
	h := &host{req: req, facts: newFacts()}
	if err := h.inspect(ctx); err != nil {
		return Result{}, err
	}
	result := Result{FollowUps: h.plan.followUps}
	err := h.act(ctx)
	result.Findings, result.Deleted = h.findings, outermost(h.deleted)
	return result, err
}

func (h *host) act(ctx context.Context) error {
	for _, a := range h.plan.actions() {
		h.action = a.name
		if h.req.Progress != nil {
			h.req.Progress(a.name)
		}
		err := ctx.Err()
		if err == nil {
			err = a.do(ctx, h)
		}
		if err != nil {
			return &ActionError{Action: a.name, Err: err}
		}
	}
	return nil
}

func (h *host) inspect(ctx context.Context) error {
	if err := h.req.Options.Validate(); err != nil {
		return err
	}
	if h.req.Executor == nil {
		return errors.New("reset: the request has no Executor")
	}
	h.req.Executor = pin.To(h.req.Executor, h.req.MachineID, h.req.BootID)
	h.action, h.plan = inspectAction, newPlan(h.req, h.facts, stageCA)
	if err := h.survey(ctx, script{}, append(h.plan.settledQueries(), h.plan.stateQueries()...), stageCA); err != nil {
		return &ActionError{Action: inspectAction, Err: err}
	}
	h.report(h.plan.findings...)
	if at := h.plan.unconfirmed(h.req.ConfirmedPaths); at != "" && len(h.req.ConfirmedPaths) > 0 {
		return refuse(at, "the host has changed, and %s would now be deleted too, which the plan did not show: "+
			"run the same command again", at)
	}
	return h.plan.check()
}
