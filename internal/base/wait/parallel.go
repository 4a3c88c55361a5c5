package wait

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// ForFirst returns the first success of try among the candidates. Each starts when the one before has
// failed or has had its head start. All have ended when ForFirst returns; discard, if not nil, gets
// the other successes.
func ForFirst[C, R any](ctx context.Context, candidates []C, headStart time.Duration,
	try func(context.Context, C) (R, error), discard func(R),
) (R, error) {
	type outcome struct {
		result R
		err    error
	}
	ctx, cancel := context.WithCancel(ctx)
	outcomes, running := make(chan outcome), 0
	defer func() {
		cancel()
		for range running {
			if late := <-outcomes; late.err == nil && discard != nil {
				discard(late.result)
			}
		}
	}()

	var errs []error
	for len(candidates) > 0 || running > 0 {
		var next <-chan time.Time
		if len(candidates) > 0 {
			go func(c C) {
				result, err := try(ctx, c)
				outcomes <- outcome{result, err}
			}(candidates[0])
			candidates, next = candidates[1:], time.After(headStart)
			running++
		}
		select {
		case <-next:
		case o := <-outcomes:
			running--
			if o.err == nil {
				return o.result, nil
			}
			errs = append(errs, o.err)
		}
	}
	var none R
	if len(errs) == 0 {
		return none, errors.New("there is no host to ask")
	}
	return none, errors.Join(errs...)
}

// ForEach calls do for each item, at most limit at a time.
func ForEach[T any](limit int, items []T, do func(T)) {
	var group errgroup.Group
	group.SetLimit(limit)
	for _, item := range items {
		group.Go(func() error { do(item); return nil })
	}
	_ = group.Wait()
}

// InBackground runs do until its result is called.
func InBackground(ctx context.Context, do func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { do(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
