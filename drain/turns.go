package drain

import (
	"context"
	"sync"
	"time"
)

// turnLength is about how long the API server needs to write to a budget. A request that takes longer
// has usually met a conflict there, after which the server sleeps for half a second.
const turnLength = 50 * time.Millisecond

// turns sends the evictions under one budget one after another, which is faster than all at once because
// each writes to the budget's status. The budget's controller writes there too, so some still conflict,
// and the next one does not wait for those.
type turns chan struct{}

func newTurns() turns { return make(turns, 1) }

// take waits for a turn. Call done when the eviction has its answer.
func (t turns) take(ctx context.Context) (done func(), err error) {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	pass := sync.OnceFunc(func() { <-t })
	timer := time.AfterFunc(turnLength, pass)
	return func() { timer.Stop(); pass() }, nil
}
