package wait

import (
	"context"
	"errors"
	"fmt"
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
