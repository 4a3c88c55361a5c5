package noderemove

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/race"
)

// undoTimeout bounds what is still done after cancellation.
const undoTimeout = 15 * time.Second

// remove takes the targets through the table of steps: workers side by side, then the others one by one.
func (r *run) remove(ctx context.Context, targets []*target) {
	first := slices.IndexFunc(r.cfg.steps, func(s step) bool { return !s.allTargetsFirst })
	through := func(steps []step) func(*target) {
		return func(t *target) {
			for _, s := range steps {
				r.step(ctx, t, s)
			}
		}
	}
	// All are cordoned first, so that no pod moves to a node that is next in line.
	race.Each(r.cfg.forks, targets, through(r.cfg.steps[:first]))
	workers := slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return t.machine.IsControlPlaneOrEtcd() })
	race.Each(r.cfg.forks, workers, through(r.cfg.steps[first:]))
	race.Each(1, targets[len(workers):], through(r.cfg.steps[first:]))
}

// step runs s between the hooks, unless the target has stopped or the step has no work.
func (r *run) step(ctx context.Context, t *target, s step) {
	state := t.state(s.name)
	switch {
	case state == nil || t.stopped:
		return
	case state.Status != StatusPending:
		r.journal.emit(Event{Kind: EventFinished, Node: t.name, Step: s.name, Status: state.Status, Message: state.Detail})
		return
	case r.halted.Load() || ctx.Err() != nil:
		if t.stopped = true; ctx.Err() != nil && !r.halted.Swap(true) {
			r.problems.add(t.name, s.name, context.Cause(ctx))
		}
		return
	}
	result, err := r.journal.timed(t.name, s.name, func() (detail string, err error) {
		if err := r.callHooks(ctx, r.cfg.before, t, s.name); err != nil {
			return "", err
		}
		r.journal.changed.Store(true)
		if s.guard != nil {
			if err := s.guard(ctx, r, t); err != nil {
				return "", err
			}
		}
		if detail, err = s.act(ctx, r, t); err != nil {
			return "", err
		}
		return detail, r.callHooks(ctx, r.cfg.after, t, s.name)
	})
	if *state = result; err != nil {
		t.stopped = true
		if r.cfg.anyErrorsFatal || ctx.Err() != nil {
			r.halted.Store(true)
		}
		r.problems.add(t.name, s.name, err)
	}
}

func (r *run) callHooks(ctx context.Context, hooks []Hook, t *target, step Step) error {
	for _, hook := range hooks {
		if err := hook(ctx, HookPoint{Target: t.public(r.journal.found()), Step: step}); err != nil {
			return fmt.Errorf("hook: %w", err)
		}
	}
	return nil
}

// undoIfAsked goes backwards through the steps that have started. It runs after cancellation too.
func (r *run) undoIfAsked(ctx context.Context, t *target) {
	if !r.cfg.uncordonOnFailure || !t.stopped || t.beyondDrain {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	for _, s := range slices.Backward(r.cfg.steps) {
		if s.undo != nil && (t.is(s.name, StatusDone) || t.is(s.name, StatusFailed)) {
			if err := s.undo(ctx, r, t); err != nil {
				r.problems.add(t.name, s.name, fmt.Errorf("undoing it: %w", err))
			}
		}
	}
}
