package noderemove

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/kubenoderemove/kube-noderemove/internal/lease"
)

// run is one execution of a plan, on a survey of its own.
type run struct {
	*survey
	*journal
	plan *Plan
	// halted keeps any further step from starting.
	halted atomic.Bool
}

// Run carries the plan out, and closes what it opens. It checks everything again first, acts only
// on the Nodes and members that the plan names, and does no more than the plan shows. The report is
// never nil. Cancel ctx to stop; to go on after that or a failure, build and run the plan again.
func (p *Plan) Run(ctx context.Context) (*Report, error) {
	cfg := p.cfg
	ctx, abort := context.WithCancelCause(cfg.withLogger(ctx))
	defer abort(nil)
	r := &run{survey: &survey{session: newSession(ctx, cfg)}, journal: newJournal(cfg), plan: p}
	defer r.close()
	if p.confirmed == nil {
		r.refuse("", invalidf("a plan that runs must come from Build"))
	} else {
		r.execute(ctx, abort)
	}
	return r.report(), interrupted(ctx, r.err())
}

// execute is the order of a removal.
func (r *run) execute(ctx context.Context, abort context.CancelCauseFunc) {
	if r.add("", StepConfirm, r.plan.confirm(ctx)); r.err() != nil {
		return
	}
	r.startClock()
	if r.refuse("", r.open(ctx)); r.err() != nil {
		return
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(r.plan.confirmed)), func(s scope) bool { return s.locks }) {
		release, held := r.lock(ctx, abort)
		if !held {
			return
		}
		defer release()
	}
	if !r.checkAgain(ctx) || !r.saveSnapshot(ctx) {
		return
	}

	// All are cordoned first, so that no pod moves to a node that is next in line.
	sideBySide(r.cfg.forks, r.targets, func(t *target) { r.step(ctx, t, StepCordon, r.cordon) })
	workers := slices.DeleteFunc(slices.Clone(r.targets), func(t *target) bool { return t.holdsClusterUp() })
	sideBySide(r.cfg.forks, workers, func(t *target) { r.remove(ctx, t) })
	for _, t := range r.targets[len(workers):] {
		r.remove(ctx, t)
	}
	sideBySide(r.cfg.forks, r.targets, func(t *target) { r.uncordonIfAsked(ctx, t) })
}

// remove is the order of the steps on one target.
func (r *run) remove(ctx context.Context, t *target) {
	r.step(ctx, t, StepDrain, r.drain)
	r.step(ctx, t, StepVolumes, r.waitForVolumes)
	r.step(ctx, t, StepLoadBalancers, r.waitForLoadBalancers)
	r.step(ctx, t, StepEtcd, r.pastTheDrain(r.leaveEtcd))
	r.step(ctx, t, StepReferences, r.pastTheDrain(r.correctReferences))
	r.step(ctx, t, StepReset, r.pastTheDrain(r.resetHost))
	r.step(ctx, t, StepDelete, r.pastTheDrain(r.deleteNode))
}

// action does a step's work, and says in a few words what came of it.
type action func(ctx context.Context, t *target) (detail string, err error)

// step runs do between the hooks, unless the target has stopped or the step has no work.
func (r *run) step(ctx context.Context, t *target, step Step, do action) {
	state := t.state(step)
	switch {
	case state == nil || t.stopped:
		return
	case state.Status != StatusPending:
		r.emit(Event{Kind: EventFinished, Node: t.Name, Step: step, Status: state.Status, Message: state.Detail})
		return
	case r.halted.Load() || ctx.Err() != nil:
		if t.stopped = true; ctx.Err() != nil && !r.halted.Swap(true) {
			r.add(t.Name, step, context.Cause(ctx))
		}
		return
	}
	result, err := r.timed(t.Name, step, func() (detail string, err error) {
		if err := callHooks(ctx, r.cfg.before, t, step); err != nil {
			return "", err
		}
		r.changed.Store(true)
		if detail, err = do(ctx, t); err != nil {
			return "", err
		}
		return detail, callHooks(ctx, r.cfg.after, t, step)
	})
	if *state = result; err != nil {
		t.stopped = true
		if r.cfg.anyErrorsFatal || ctx.Err() != nil {
			r.halted.Store(true)
		}
		r.add(t.Name, step, err)
	}
}

func callHooks(ctx context.Context, hooks []Hook, t *target, step Step) error {
	for _, hook := range hooks {
		if err := hook(ctx, HookPoint{Target: t.public(), Step: step}); err != nil {
			return fmt.Errorf("hook: %w", err)
		}
	}
	return nil
}

func (r *run) lock(ctx context.Context, abort context.CancelCauseFunc) (release func(), held bool) {
	_, err := r.timed("", StepLock, func() (_ string, err error) {
		release, err = lease.Acquire(ctx, r.client, lease.Config{
			Duration: leaseDuration, Timeout: r.cfg.lockTimeout,
			Waiting: func(holder string) { r.progress("", StepLock, "waiting for the run of %s", holder) },
			Lost:    func(err error) { abort(fmt.Errorf("%w any more: %w", ErrLock, err)) },
		})
		switch {
		case errors.Is(err, lease.ErrNoAPI):
			// The other run has removed every control plane that this one meant to keep.
			return "", fmt.Errorf("%w: %w", ErrLastControlPlane, err)
		case err != nil && ctx.Err() == nil:
			return "", fmt.Errorf("%w: %w", ErrLock, err)
		}
		return "", err
	})
	r.add("", StepLock, err)
	r.hosts.forget()
	return release, err == nil
}

func (r *run) checkAgain(ctx context.Context) bool {
	_, err := r.timed("", StepCheck, func() (string, error) {
		if r.take(ctx); r.err() != nil {
			return "", r.err()
		}
		for _, t := range r.targets {
			if confirmed, known := r.plan.confirmed[t.Name]; known {
				r.refuse(t.Name, scopeOf(t).within(confirmed))
			} else {
				r.refuse(t.Name, outdated("it was not among the targets"))
			}
		}
		return "", r.err()
	})
	r.checked = err == nil
	return r.checked
}
