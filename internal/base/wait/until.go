package wait

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
)

// Final is an error that retrying cannot fix. A function that retries returns the error inside it.
type Final struct{ Err error }

func (f Final) Error() string { return f.Err.Error() }

// Until calls try until it succeeds or fails with [Final]. When time runs out,
// it returns the last error that was not caused by the deadline.
func Until(ctx context.Context, timeout, pause time.Duration, try func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	for {
		err := try(limited)
		if stop, ok := errors.AsType[Final](err); ok {
			return stop.Err
		}
		if err == nil {
			return nil
		}
		if last == nil || limited.Err() == nil {
			last = err
		}
		if Sleep(limited, pause) == nil {
			continue
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%w (%w)", context.Cause(ctx), last)
		}
		return reason.Mark(fmt.Errorf("gave up after %s: %w", timeout, last), reason.ErrGaveUp)
	}
}

// UntilTelling is [Until] for a wait that says what it waits for: each error of try, and what try itself
// says. It leaves out repetitions, and what comes after its end from a call that ignored its deadline.
func UntilTelling(ctx context.Context, timeout, pause time.Duration, tell func(format string, args ...any),
	try func(ctx context.Context, say func(string)) error,
) error {
	var mu sync.Mutex
	said, ended := "", false
	say := func(message string) {
		mu.Lock()
		defer mu.Unlock()
		if message != said && !ended {
			said = message
			tell("%s", message)
		}
	}
	defer func() {
		mu.Lock()
		defer mu.Unlock()
		ended = true
	}()
	return Until(ctx, timeout, pause, func(ctx context.Context) error {
		err := try(ctx, say)
		if err != nil && !errors.As(err, new(Final)) && ctx.Err() == nil {
			say(err.Error())
		}
		return err
	})
}
