package noderemove

import (
	"context"
	"maps"
	"sync"
)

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
