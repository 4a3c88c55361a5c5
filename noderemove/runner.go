package noderemove

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// removeAll takes the targets through their steps, one batch after another.
func (r *run) removeAll(ctx context.Context, targets []*target) {
	size := r.cfg.BatchSize(len(targets))
	if !r.cfg.undo {
		r.each(targets[min(size, len(targets)):], func(t *target) {
			r.journal.changed.Store(true)
			r.stop(ctx, t, StepCheck, t.node.Queue(ctx, r.origin.User, r.origin.Reason))
		})
	}
	for batch := range slices.Chunk(targets, size) {
		// All are cordoned first, so that no pod moves to a node that is next in line.
		wait.ForEach(r.cfg.forks, batch, func(t *target) { r.takeTurn(ctx, t, true) })
		r.checkLossesAfterCordon(ctx, batch, targets)
		r.each(batch, func(t *target) { r.takeTurn(ctx, t, false) })
	}
	r.each(targets, func(t *target) { r.finish(ctx, t) })
}

// each takes workers side by side, and then the others one by one, because each of them changes
// what remains. The targets are in the order of removal, which has workers first.
func (r *run) each(targets []*target, do func(*target)) {
	workers := slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return t.machine.IsControlPlaneOrEtcd() })
	wait.ForEach(r.cfg.forks, workers, do)
	wait.ForEach(1, targets[len(workers):], do)
}

// takeTurn runs either the steps that come first on all targets, or the others.
func (r *run) takeTurn(ctx context.Context, t *target, first bool) {
	steps := slices.DeleteFunc(t.steps(), func(s step) bool { return s.base().row.has(allTargetsFirst) != first })
	if !areComplete(steps) && r.mayGoOn(ctx, t, StepCheck) {
		r.stop(ctx, t, StepCheck, r.explain(ctx, r.decideAgain(ctx, t)))
	}
	for _, s := range steps {
		r.step(ctx, s)
	}
}

// decideAgain goes by a fresh Node, since a target's turn can come an hour after the plan.
func (r *run) decideAgain(ctx context.Context, t *target) error {
	if err := t.node.Refresh(ctx); err != nil || t.node.IsGone() {
		return err
	}
	out := &verdict{refusals: &problems{}}
	for _, s := range t.steps() {
		if b, again := s.base(), decideStep(s); !b.begun && !b.is(StatusDone) && again.Status != unlisted {
			b.state = again
		}
	}
	checkSteps(t, out)
	return cmp.Or(out.refusals.first(), t.scope().CheckNotBeyond(r.plan.confirmed[t.name]))
}

// mayGoOn stops the target if the run has been halted or cancelled.
func (r *run) mayGoOn(ctx context.Context, t *target, next Step) bool {
	if !t.stopped && ctx.Err() != nil && !r.halted.Swap(true) {
		r.problems.add(t.name, next, context.Cause(ctx))
	}
	t.stopped = t.stopped || r.halted.Load()
	return !t.stopped
}

// stop ends a target's removal if there is an error.
func (r *run) stop(ctx context.Context, t *target, step Step, err error) {
	if err == nil {
		return
	}
	t.stopped = true
	if r.cfg.On(option.AnyErrorsFatal) && !r.cfg.undo || ctx.Err() != nil {
		r.halted.Store(true)
	}
	r.problems.add(t.name, step, err)
}

// step runs s between the hooks, unless its target has stopped or it has no work.
func (r *run) step(ctx context.Context, s step) {
	b := s.base()
	t, name := b.target, b.row.name
	before, after := r.cfg.before, r.cfg.after
	switch {
	case t.stopped:
		return
	case !b.isPending():
		r.journal.emit(Event{Kind: EventFinished, Node: t.name, Step: name, Status: b.state.Status, Message: b.state.Detail})
		return
	case b.row.has(undoes): // one target's failure is no reason to leave another out of service
		before, after = nil, nil
	case !r.mayGoOn(ctx, t, name):
		return
	}
	t.current = name
	state, err := r.journal.timed(t.name, name, func() (string, error) {
		detail, err := r.guardAndAct(ctx, s, before)
		return detail, r.explain(ctx, err)
	})
	b.state = state
	if err == nil && len(after) > 0 {
		// The step is done, whatever becomes of the hooks.
		err = t.node.Refresh(ctx)
		if err == nil {
			err = t.callHooks(ctx, after, "the hook after it")
		}
		err = r.explain(ctx, err)
		if err != nil {
			t.warn(finding.New("hook-failed", "the step %s is done, but its hooks did not finish: %v", name, err))
		}
	}
	r.stop(ctx, t, name, err)
}

func (r *run) guardAndAct(ctx context.Context, s step, hooks []Hook) (string, error) {
	b := s.base()
	if err := r.guard(ctx, s); err != nil {
		return "", err
	}
	if b.row.has(afterDrain) && r.cfg.removes() && !b.hasBegun(afterDrain) {
		// This comes before the hooks, which may destroy the machine.
		r.journal.changed.Store(true)
		if err := b.node.PassDrain(ctx, b.machine.Roles, !b.skips(evicts)); err != nil {
			return "", err
		}
	}
	if len(hooks) > 0 {
		if err := b.callHooks(ctx, hooks, "the hook before it"); err != nil {
			return "", err
		}
		if err := r.guard(ctx, s); err != nil { // the hooks may have taken a long time
			return "", err
		}
	}
	return r.act(ctx, s)
}

func (r *run) guard(ctx context.Context, s step) error {
	b := s.base()
	if err := s.guard(ctx); err != nil {
		return err
	}
	if b.row.has(afterDrain) && r.cfg.removes() {
		if err := b.guardService(ctx); err != nil {
			return err
		}
		if err := b.guardPointOfNoReturn(ctx); err != nil {
			return err
		}
	}
	if err := b.node.Refresh(ctx); err != nil || b.row.has(undoes) && !b.machine.IsControlPlaneOrEtcd() {
		return err
	}
	return r.held.Check(ctx)
}

func (r *run) act(ctx context.Context, s step) (string, error) {
	const gone = "the Node no longer exists"
	b := s.base()
	mayBeGone := b.row.has(onNode) && r.cfg.On(option.IgnoreMissing)
	if mayBeGone && b.node.IsGone() {
		return gone, nil
	}
	if b.row.has(onlyWaits) {
		return s.act(ctx)
	}
	r.journal.changed.Store(true)
	defer r.announceStep(ctx, b)()
	if b.row.has(recorded) {
		if err := b.node.BeginStep(ctx, string(b.row.name)); err != nil {
			return "", err
		}
	}
	b.begun = true
	detail, err := s.act(ctx)
	if err != nil && (mayBeGone || errors.Is(err, drain.ErrUncordoned)) {
		if readErr := b.node.Refresh(ctx); readErr == nil && mayBeGone && b.node.IsGone() {
			return gone, nil
		}
	}
	return detail, err
}

// explain gives the error of a step the reasons by which callers tell errors apart.
func (r *run) explain(ctx context.Context, err error) error {
	switch err := r.held.Explain(ctx, err); {
	case errors.Is(err, drain.ErrNodeReplaced):
		return reason.Mark(ErrNodeReplaced, err)
	case errors.Is(err, drain.ErrUncordoned):
		return reason.Mark(ErrUncordoned, err)
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return reason.Mark(err, ErrGaveUp)
	default:
		return err
	}
}

// announceStep shows on the Node that a step is about to act. Call the result when the step has ended.
func (r *run) announceStep(ctx context.Context, b *baseStep) (ended func()) {
	t := b.target
	if !t.isTouched() {
		t.node.AnnounceStart(ctx)
	}
	switch {
	case b.row.has(undoes | allTargetsFirst):
	case t.will(evicts):
		t.node.AnnounceDraining(ctx)
	case b.row.tag != tagPreRemove:
		t.node.AnnounceDrained(ctx)
	}
	return t.node.AnnounceWaits(ctx, string(b.row.name), func() string { return r.journal.latestOf(t.name).Message })
}

// finish runs after cancellation too.
func (r *run) finish(ctx context.Context, t *target) {
	if !t.isTouched() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), wait.GracePeriod)
		defer cancel()
		_ = t.node.Dequeue(ctx) // a record that stays does no harm, and an undo removes it
	}
	r.undoAfterFailure(ctx, t)
	switch steps := states(t.steps()); {
	case !t.isTouched():
	case areComplete(t.steps()):
		t.node.AnnounceFinish(ctx, t.summary().State)
	default:
		why := "it was interrupted, or a check or another node failed"
		if i := slices.IndexFunc(steps, func(s StepState) bool { return s.Status == StatusFailed }); i >= 0 {
			why = "the step " + string(steps[i].Step) + " failed: " + steps[i].Detail
		}
		t.node.AnnounceStop(ctx, t.summary().State, why)
	}
}
