// Package retry repeats calls, with deadlines that hold and pauses that end on cancellation.
package retry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/internal/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/wait"
)

const (
	apiCallTimeout = 20 * time.Second
	apiFirstPause  = 100 * time.Millisecond
	// apiTries spans six seconds of pauses, enough to move to another API server.
	apiTries = 7
)

type final struct{ error }

// Final marks an error that retrying cannot fix.
func Final(err error) error { return final{err} }

// Until calls try until it succeeds or fails with [Final]. When time runs out,
// it returns the last error that was not caused by the deadline.
func Until(ctx context.Context, timeout, pause time.Duration, try func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last error
	for {
		err := try(limited)
		if stop, ok := errors.AsType[final](err); ok {
			return stop.error
		}
		if err == nil {
			return nil
		}
		if last == nil || limited.Err() == nil {
			last = err
		}
		if wait.Sleep(limited, pause) == nil {
			continue
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%w (%w)", context.Cause(ctx), last)
		}
		return reason.Mark(fmt.Errorf("gave up after %s: %w", timeout, last), reason.ErrGaveUp)
	}
}

// API makes a repeatable call to the Kubernetes API, and retries it after a
// temporary error.
func API(ctx context.Context, call func(context.Context) error) error {
	silences := 0
	for try, pause := 1, apiFirstPause; ; try, pause = try+1, 2*pause {
		limited, cancel := context.WithTimeout(ctx, apiCallTimeout)
		err := call(limited)
		if limited.Err() != nil {
			silences++
		}
		cancel()
		if stop, ok := errors.AsType[final](err); ok {
			return stop.error
		}
		if err == nil || !isTemporary(err) || try == apiTries || silences == 2 {
			return err
		}
		if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
			pause = max(pause, min(time.Duration(seconds)*time.Second, apiCallTimeout))
		}
		if err := wait.Sleep(ctx, min(pause, apiCallTimeout)); err != nil {
			return err
		}
	}
}

// Get is API for a call with a result.
func Get[T any](ctx context.Context, call func(context.Context) (T, error)) (result T, err error) {
	err = API(ctx, func(ctx context.Context) (err error) {
		result, err = call(ctx)
		return err
	})
	return result, err
}

func isTemporary(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		return true
	}
	code := status.Status().Code
	return code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusConflict
}
