package drain

import (
	"context"
	"sync"
	"time"
)

const (
	// conflictSleep is how long the API server sleeps when an eviction finds that another write has changed
	// its budget.
	conflictSleep = 500 * time.Millisecond
	// maxPerBudget bounds the evictions that sleep. When they wake, they conflict with each other again.
	maxPerBudget = 8
)

// turns sends the evictions under one budget one after another, which is faster than all at once because
// each writes to the budget's status. The budget's controller writes there too, so some still conflict,
// and the next one does not wait for those.
type turns struct {
	inFlight, writing chan struct{}

	mu      sync.Mutex
	fastest time.Duration
}

func newTurns() *turns {
	return &turns{inFlight: make(chan struct{}, maxPerBudget), writing: make(chan struct{}, 1), fastest: conflictSleep / 2}
}

// take waits for a turn. Call done when the eviction has its answer.
func (t *turns) take(ctx context.Context) (done func(), err error) {
	select {
	case t.inFlight <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case t.writing <- struct{}{}:
	case <-ctx.Done():
		<-t.inFlight
		return nil, ctx.Err()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	began, pass := time.Now(), sync.OnceFunc(func() { <-t.writing })
	// The write to the budget comes early in a request, so by then it is over or has lost.
	timer := time.AfterFunc(max(t.fastest, conflictSleep/20), pass)
	return func() {
		timer.Stop()
		t.mu.Lock()
		t.fastest = min(t.fastest, time.Since(began))
		t.mu.Unlock()
		pass()
		<-t.inFlight
	}, nil
}
