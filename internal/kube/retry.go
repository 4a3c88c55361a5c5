// Package kube has what every user of the Kubernetes client needs: one retry policy, one test for
// "gone", one pager, the review of permissions, and the API server's clock.
package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

const (
	requestTimeout = 20 * time.Second
	firstPause     = 100 * time.Millisecond
	// attempts spans six seconds of pauses, enough to move to another API server.
	attempts = 7
)

// IsGone reports whether the API server itself said that an object does not exist. A gateway that
// has lost its route answers 404 too, but does not name the object.
func IsGone(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || status.ErrStatus.Code != http.StatusNotFound || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	return status.ErrStatus.Details != nil && status.ErrStatus.Details.Name != ""
}

// Retry makes a repeatable call to the API, and repeats it after a temporary error. A [wait.Final]
// ends it at once.
func Retry(ctx context.Context, call func(context.Context) error) error {
	silences := 0
	var earlier error
	for try, pause := 1, firstPause; ; try, pause = try+1, 2*pause {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		err := call(limited)
		if limited.Err() != nil {
			silences++
		}
		cancel()
		if stop, ok := errors.AsType[wait.Final](err); ok {
			return stop.Err
		}
		if err != nil && ctx.Err() != nil && earlier != nil {
			return Ended(ctx, earlier)
		}
		if err == nil || !isTemporary(err) || try == attempts || silences == 2 {
			return err
		}
		if seconds, asked := apierrors.SuggestsClientDelay(err); asked {
			pause = max(pause, min(time.Duration(seconds)*time.Second, requestTimeout))
		}
		if wait.Sleep(ctx, min(pause, requestTimeout)) != nil {
			return Ended(ctx, err)
		}
		earlier = err
	}
}

// Ended is the error of a context that has ended, with the fault that was being retried, if any.
func Ended(ctx context.Context, fault error) error {
	cause := context.Cause(ctx)
	switch {
	case fault == nil:
		return cause
	case errors.Is(fault, cause):
		return fault
	}
	return fmt.Errorf("%w; last error: %w", cause, fault)
}

// Get is Retry for a call with a result.
func Get[T any](ctx context.Context, call func(context.Context) (T, error)) (result T, err error) {
	err = Retry(ctx, func(ctx context.Context) (err error) {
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
	switch code := status.Status().Code; code {
	case http.StatusTooManyRequests, http.StatusConflict:
		return true
	case http.StatusNotFound:
		return !IsGone(err)
	default:
		return code >= http.StatusInternalServerError
	}
}
