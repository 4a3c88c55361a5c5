package noderemove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/announce"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/kube/lease"
)

// leaseDuration is how long a killed run keeps the lock.
const leaseDuration = 15 * time.Second

// run is one execution of a plan.
type run struct {
	cfg       *config
	plan      *Plan
	parts     *parts
	journal   *journal
	problems  problems
	origin    Origin
	announcer *announce.Announcer
	// held is the lock, if the run needs it.
	held *lease.Lock
	// survey is the run's own, and nil until the checks have passed again.
	survey *survey
	// halted keeps any further step from starting.
	halted atomic.Bool
}

// Run executes the plan, and closes the connections that it opens. It checks
// everything again first, acts only on the Nodes and members that the plan
// names, and does no more than the plan shows. The report is never nil. Cancel
// ctx to stop. To continue after that, or after a failure, build and run the
// plan again.
func (p *Plan) Run(ctx context.Context) (*Report, error) { return p.run(ctx) }

func (p *Plan) run(ctx context.Context, handlers ...func(Event)) (*Report, error) {
	cfg := p.cfg
	cfg.handlers = slices.Concat(handlers, cfg.handlers)
	ctx, abort := context.WithCancelCause(cfg.withLogger(ctx))
	defer abort(nil)
	r := &run{cfg: &cfg, plan: p, journal: newJournal(&cfg)}
	r.execute(ctx, abort)
	return r.report(), interrupted(ctx, r.problems.err())
}

// failed notes an error of the run as a whole, if there is one.
func (r *run) failed(step Step, err error) bool {
	r.problems.add("", step, err)
	return err != nil
}

func (r *run) execute(ctx context.Context, abort context.CancelCauseFunc) {
	if r.plan.confirmed == nil {
		r.failed(StepCheck, reason.Invalid("only a plan that Build returned can be run"))
		return
	}
	if len(r.plan.confirmed) == 0 || r.failed(StepConfirm, r.plan.confirm(ctx)) {
		return
	}
	r.journal.started = time.Now() // the time that a person took to answer does not count
	var err error
	if r.parts, err = r.cfg.open(ctx); r.failed(StepCheck, err) {
		return
	}
	defer r.parts.session.Close()
	r.origin = Origin{User: r.parts.session.WhoAmI(ctx), Reason: r.cfg.reason, Started: r.journal.started}
	r.announcer = &announce.Announcer{Client: r.parts.session.Client, Log: r.cfg.log}
	if !r.cfg.drainOnly && slices.ContainsFunc(slices.Collect(maps.Values(r.plan.confirmed)), func(s scope) bool { return s.locks }) {
		if r.failed(StepLock, r.lock(ctx, abort)) {
			return
		}
		defer r.held.Release()
	}
	if r.checkAgain(ctx) && !r.failed(StepSnapshot, saveSnapshot(ctx, r)) {
		for batch := range slices.Chunk(r.survey.targets, cmp.Or(r.cfg.serial, len(r.survey.targets))) {
			r.remove(ctx, batch)
		}
		r.workersFirst(r.survey.targets, func(t *target) {
			r.undoIfAsked(ctx, t)
			r.announceEnd(ctx, t)
		})
	}
}

func (r *run) lock(ctx context.Context, abort context.CancelCauseFunc) error {
	defer r.parts.session.Hosts.Forget()
	_, err := r.journal.timed("", StepLock, func() (_ string, err error) {
		r.held, err = lease.Hold(ctx, r.parts.session.Client, lease.Config{
			Duration: leaseDuration, Timeout: r.cfg.lockTimeout,
			Waiting: func(holder string) { r.journal.progress("", StepLock, "waiting for the run of %s", holder) },
			Lost:    func(err error) { abort(lostLock(err)) },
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
	return err
}

func lostLock(err error) error {
	return reason.Mark(fmt.Errorf("%w; the cluster may have changed, so run the command again to make a new plan", err), ErrLock)
}

// checkLock proves that no other run has held the lock since this one took it.
func (r *run) checkLock(ctx context.Context) error {
	if r.held == nil {
		return nil
	}
	err := r.held.Check(ctx)
	if errors.Is(err, lease.ErrLost) {
		return lostLock(err)
	}
	return err
}

// orLostLock prefers the loss of the lock to an error that may only be the other run's doing.
func (r *run) orLostLock(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, ErrLock) {
		return err
	}
	switch lockErr := r.checkLock(ctx); {
	case !errors.Is(lockErr, ErrLock):
		return err
	case errors.Is(lockErr, lease.ErrNoAPI) && !errors.Is(err, context.Canceled): // both may have one cause
		return fmt.Errorf("%w; meanwhile, %w", err, lockErr)
	default:
		return lockErr
	}
}

func (r *run) checkAgain(ctx context.Context) bool {
	_, err := r.journal.timed("", StepCheck, func() (string, error) {
		var refusals problems
		v := takeSurvey(ctx, r.cfg, r.parts, &refusals, false)
		if refusals.err() == nil {
			for _, t := range v.targets {
				refusals.refuse(t.name, cmp.Or(scopeOf(t).checkNotBeyond(r.plan.confirmed[t.name]), v.leavesNoMemberBehind(t, r.plan.confirmed[t.name])))
			}
		}
		switch err := r.orLostLock(ctx, refusals.err()); {
		case errors.Is(err, ErrLock):
			r.failed(StepLock, err)
		case err != nil:
			r.problems.all = refusals.all
		default:
			r.survey = v
			for _, f := range v.findings {
				r.journal.note(f)
			}
		}
		return "", r.problems.err()
	})
	return err == nil
}
