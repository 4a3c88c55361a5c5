package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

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
	wait.ForEach(r.cfg.forks, targets, through(r.cfg.steps[:first]))
	workers := workersAmong(targets)
	wait.ForEach(r.cfg.forks, workers, through(r.cfg.steps[first:]))
	for _, t := range workers {
		// A worker whose removal has failed stays, and must not be cut off either.
		t.machine.IsTarget = !t.stopped || t.resetBegan
	}
	wait.ForEach(1, targets[len(workers):], through(r.cfg.steps[first:]))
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
	result, err := r.journal.timed(t.name, s.name, func() (string, error) {
		detail, err := r.guardAndAct(ctx, t, s)
		return detail, r.explain(ctx, err)
	})
	if *state = result; err == nil && len(r.cfg.after) > 0 {
		// The step is done, whatever becomes of the hooks.
		if err = guardNode(ctx, r, t); err == nil {
			err = r.callHooks(ctx, r.cfg.after, "the hook after it", t, s.name)
		}
		if err = r.explain(ctx, err); err != nil {
			r.journal.warn(t.name, s.name, finding.New("hook-failed", "the step %s is done, but its hooks did not finish: %v", s.name, err))
		}
	}
	if err != nil {
		t.stopped, t.uncordoned = true, errors.Is(err, ErrUncordoned)
		if r.cfg.anyErrorsFatal || ctx.Err() != nil {
			r.halted.Store(true)
		}
		r.problems.add(t.name, s.name, err)
	}
}

func (r *run) guardAndAct(ctx context.Context, t *target, s step) (string, error) {
	guard := func() error {
		if err := s.guard(ctx, r, t); err != nil {
			return err
		}
		return r.checkLock(ctx)
	}
	err := guard()
	if err == nil && len(r.cfg.before) > 0 {
		if err = r.callHooks(ctx, r.cfg.before, "the hook before it", t, s.name); err == nil {
			err = guard() // the hooks may have taken a long time
		}
	}
	if err != nil {
		return "", err
	}
	mayGo := s.onNode && r.cfg.ignoreMissing
	if mayGo && t.nodeHasGone {
		return "the Node no longer exists", nil
	}
	r.journal.changed.Store(true)
	defer r.announceStep(ctx, t, s)()
	if s.recorded {
		if err := r.recordStep(ctx, t, s.name); err != nil {
			return "", err
		}
	}
	t.irreversible = t.irreversible || s.irreversible
	detail, err := s.act(ctx, r, t)
	if err != nil && mayGo && guardNode(ctx, r, t) == nil && t.nodeHasGone {
		return "the Node no longer exists", nil
	}
	return detail, err
}

// explain gives the error of a step the reasons by which callers tell errors apart.
func (r *run) explain(ctx context.Context, err error) error {
	switch err = r.orLostLock(ctx, err); {
	case errors.Is(err, drain.ErrNodeReplaced):
		return reason.Mark(ErrNodeReplaced, err)
	case errors.Is(err, drain.ErrUncordoned):
		return reason.Mark(ErrUncordoned, err)
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
		return reason.Mark(err, ErrGaveUp)
	}
	return err
}

func (r *run) callHooks(ctx context.Context, hooks []Hook, what string, t *target, step Step) error {
	for _, hook := range hooks {
		at := HookPoint{Target: t.public(), Step: step}
		slow := func() { r.journal.progress(t.name, step, "waiting for %s", what) }
		if err := callCaller(ctx, r.cfg.hookTimeout, slow, func(ctx context.Context) error { return hook(ctx, at) }); err != nil {
			return fmt.Errorf("%s failed: %w", what, err)
		}
	}
	return nil
}

// workersFirst takes the other targets one by one, because what is done to them reads every machine.
func (r *run) workersFirst(targets []*target, do func(*target)) {
	workers := workersAmong(targets)
	wait.ForEach(r.cfg.forks, workers, do)
	wait.ForEach(1, targets[len(workers):], do)
}

// workersAmong returns the beginning of targets, which are in the order of removal.
func workersAmong(targets []*target) []*target {
	return slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return t.machine.IsControlPlaneOrEtcd() })
}
