// Package wait has the waits, deadlines and parallel calls that end on cancellation.
package wait

import (
	"context"
	"time"
)

// Sleep waits for d, or until ctx ends. It returns the cause if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return context.Cause(ctx)
}

// For returns the result of a call that cannot be cancelled, such as reading a named pipe. If ctx
// ends first, it returns the cause and leaves the call running.
func For[T any](ctx context.Context, call func() (T, error)) (T, error) {
	type outcome struct {
		result T
		err    error
	}
	done := make(chan outcome, 1)
	go func() {
		result, err := call()
		done <- outcome{result, err}
	}()
	select {
	case o := <-done:
		return o.result, o.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}
