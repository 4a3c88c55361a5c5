package wait

import (
	"context"
	"time"
)

// CallTimeout limits one call to a component. Components have shorter deadlines
// of their own, but a custom one may have none, and a login may wait for a
// person to accept a host key.
const CallTimeout = 2 * time.Minute

// Pause is the interval for polling something that is about to change.
const Pause = 250 * time.Millisecond

// Within makes a call under a deadline.
func Within[A, R any](ctx context.Context, timeout time.Duration, call func(context.Context, A) (R, error), arg A) (R, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return call(ctx, arg)
}

// DoWithin is Within for a call that has no result.
func DoWithin[A any](ctx context.Context, timeout time.Duration, call func(context.Context, A) error, arg A) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return call(ctx, arg)
}
