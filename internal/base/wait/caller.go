package wait

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
)

// GracePeriod is how long work may go on after its context has ended.
const GracePeriod = 5 * time.Second

// WithoutPanic turns a panic into a permanent error.
func WithoutPanic(code func() error) (err error) {
	defer func() {
		if panicked := recover(); panicked != nil {
			err = reason.Mark(fmt.Errorf("panic: %v", panicked), reason.ErrPermanent)
		}
	}()
	return code()
}

// ForCaller runs the caller's code under a deadline that holds even if the code ignores it. It calls
// slow once the code has run for [GracePeriod].
func ForCaller(ctx context.Context, timeout time.Duration, slow func(), code func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		err := errors.New("it exited its goroutine without returning")
		defer func() { ended <- err }()
		err = WithoutPanic(func() error { return code(ctx) })
	}()
	for done, timer := ctx.Done(), time.After(GracePeriod); ; {
		select {
		case err := <-ended:
			return err
		case <-done:
			done, timer = nil, time.After(GracePeriod)
		case <-timer:
			if done == nil {
				return fmt.Errorf("it is still running, although its context has ended: %w", context.Cause(ctx))
			}
			slow()
		}
	}
}
