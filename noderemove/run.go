package noderemove

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/lease"
	"github.com/kubenoderemove/kube-noderemove/internal/race"
	"github.com/kubenoderemove/kube-noderemove/internal/reason"
)

// leaseDuration is how long a killed run keeps the lock.
const leaseDuration = 15 * time.Second

// run is one execution of a plan.
type run struct {
	cfg      *config
	plan     *Plan
	parts    *parts
	journal  *journal
	problems problems
	// survey is the run's own, and nil until the checks have passed again.
	survey *survey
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
		r.failed(StepCheck, reason.Invalid("a plan that runs must come from Build"))
		return
	}
	if r.failed(StepConfirm, r.plan.confirm(ctx)) {
		return
	}
	r.journal.started = time.Now() // the time that a person took to answer does not count
	var err error
	if r.parts, err = r.cfg.open(ctx); r.failed(StepCheck, err) {
		return
	}
	defer r.parts.session.Close()
	if slices.ContainsFunc(slices.Collect(maps.Values(r.plan.confirmed)), func(s scope) bool { return s.locks }) {
		release, err := r.lock(ctx, abort)
		if r.failed(StepLock, err) {
			return
		}
		defer release()
	}
	if r.checkAgain(ctx) && !r.failed(StepSnapshot, saveSnapshot(ctx, r)) {
		r.remove(ctx, r.survey.targets)
		race.Each(r.cfg.forks, r.survey.targets, func(t *target) { r.undoIfAsked(ctx, t) })
	}
}

func (r *run) lock(ctx context.Context, abort context.CancelCauseFunc) (release func(), err error) {
	defer r.parts.session.Hosts.Forget()
	_, err = r.journal.timed("", StepLock, func() (_ string, err error) {
		release, err = lease.Acquire(ctx, r.parts.session.Client, lease.Config{
			Duration: leaseDuration, Timeout: r.cfg.lockTimeout,
			Waiting: func(holder string) { r.journal.progress("", StepLock, "waiting for the run of %s", holder) },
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
	return release, err
}

func (r *run) checkAgain(ctx context.Context) bool {
	_, err := r.journal.timed("", StepCheck, func() (string, error) {
		v := takeSurvey(ctx, r.cfg, r.parts, &r.problems, false)
		if r.problems.err() == nil {
			for _, t := range v.targets {
				r.problems.refuse(t.name, scopeOf(t).within(r.plan.confirmed[t.name]))
			}
		}
		if r.problems.err() == nil {
			r.survey, r.journal.findings = v, v.findings
		}
		return "", r.problems.err()
	})
	return err == nil
}
