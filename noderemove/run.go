package noderemove

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/internal/approval"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/kube/lease"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// leaseDuration is how long a killed run keeps the lock.
const leaseDuration = 15 * time.Second

// run is one execution of a plan.
type run struct {
	cfg        *config
	plan       *Plan
	journal    *journal
	problems   problems
	origin     Origin
	clusterUID types.UID
	// held is the lock, and nil if the run does not need it.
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
	ctx, abort := context.WithCancelCause(cfg.withLogger(ctx))
	defer abort(nil)
	r := &run{cfg: &cfg, plan: p}
	r.journal = newJournal(cfg.log, slices.Concat(handlers, cfg.handlers), func(e Event, err error) {
		r.halted.Store(true)
		r.problems.add(e.Node, e.Step, err)
	})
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
	parts, err := r.cfg.open(ctx, r.plan.hints)
	if r.failed(StepCheck, err) {
		return
	}
	defer parts.session.Close()
	defer parts.pods.KeepWatches()()
	r.origin = Origin{User: parts.session.WhoAmI(ctx), Reason: r.cfg.Text(option.Reason), Started: r.journal.started}
	r.clusterUID = parts.session.ClusterUID(ctx)
	needsLock := func(s approval.Scope) bool { return s.NeedsLock(r.cfg.drainOnly) }
	if slices.ContainsFunc(slices.Collect(maps.Values(r.plan.confirmed)), needsLock) {
		if r.failed(StepLock, r.lock(ctx, parts.session, abort)) {
			return
		}
		defer r.held.Release()
	}
	if r.checkAgain(ctx, parts) && !r.failed(StepSnapshot, r.saveSnapshot(ctx)) {
		r.removeAll(ctx, r.survey.targets)
	}
}

func (r *run) lock(ctx context.Context, session *gather.Session, abort context.CancelCauseFunc) error {
	defer session.Hosts.Forget()
	_, err := r.journal.timed("", StepLock, func() (_ string, err error) {
		r.held, err = lease.Hold(ctx, session.Client, lease.Config{
			Duration: leaseDuration, Timeout: r.cfg.Time(option.LockTimeout),
			Waiting: func(holder string) { r.journal.progress("", StepLock, "waiting for the run of %s", holder) },
			Lost:    abort,
		})
		return "", err
	})
	return err
}

func (r *run) checkAgain(ctx context.Context, parts *parts) bool {
	_, err := r.journal.timed("", StepCheck, func() (string, error) {
		var refusals problems
		v := takeSurvey(ctx, r.cfg, parts, r, &refusals)
		if refusals.err() == nil {
			for _, t := range v.targets {
				confirmed := r.plan.confirmed[t.name]
				refusals.refuse(t.name, cmp.Or(t.scope().CheckNotBeyond(confirmed), confirmed.CheckNoMemberIsLeft(t.machine, v.facts)))
			}
		}
		switch err := r.held.Explain(ctx, refusals.err()); {
		case errors.Is(err, ErrLock):
			r.failed(StepLock, err)
		case err != nil:
			r.problems.all = refusals.all
		default:
			r.survey = v
			r.journal.keep(v.findings)
		}
		return "", r.problems.err()
	})
	return err == nil
}

// Removal is a run that continues in the background. Its methods are safe for
// concurrent use.
type Removal struct {
	done chan struct{}

	mu     sync.Mutex
	status RemovalStatus
}

// RemovalStatus is the state of a [Removal] at one moment.
type RemovalStatus struct {
	// Latest has the most recent event of each target, by its name. The key "" has
	// the most recent event of the run as a whole.
	Latest map[string]Event
	// Done means that the removal has ended. Report and Err are then what [Removal.Wait] returns.
	Done   bool
	Report *Report
	Err    error
}

// Start is [Plan.Run] in the background. It does not block. Cancel ctx to stop the removal.
func (p *Plan) Start(ctx context.Context) *Removal {
	return start(ctx, func() (*Plan, error) { return p, nil })
}

// Start is [Builder.Build] and then [Plan.Run], both in the background, for a
// caller that must not wait for the cluster at all. Later calls on the builder
// do not affect the removal.
func (b *Builder) Start(ctx context.Context) *Removal {
	builder := *b
	return start(ctx, func() (*Plan, error) { return builder.Build(ctx) })
}

func start(ctx context.Context, build func() (*Plan, error)) *Removal {
	r := &Removal{done: make(chan struct{}), status: RemovalStatus{Latest: map[string]Event{}}}
	go func() {
		defer close(r.done)
		report := &Report{}
		plan, err := build()
		if err == nil {
			report, err = plan.run(ctx, func(e Event) {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.status.Latest[e.Node] = e
			})
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.status.Done, r.status.Report, r.status.Err = true, report, err
	}()
	return r
}

// Status returns the current state without blocking.
func (r *Removal) Status() RemovalStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.status
	status.Latest = maps.Clone(status.Latest)
	return status
}

// Done is closed when the removal has ended.
func (r *Removal) Done() <-chan struct{} { return r.done }

// Wait blocks until the removal has ended. The report is never nil.
func (r *Removal) Wait() (*Report, error) {
	<-r.done
	status := r.Status()
	return status.Report, status.Err
}
