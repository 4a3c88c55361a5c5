package hostpool

import (
	"cmp"
	"context"
)

// future is the result of work that several callers share, and that outlasts each of them.
type future[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// start returns the work that is under way for a host, or else starts it.
func start[T any](p *Pool, all map[string]*future[T], host string, work func() (T, error)) *future[T] {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := cmp.Or(all[host], &future[T]{done: make(chan struct{})})
	switch {
	case all[host] != nil:
	case p.life.Err() != nil:
		f.err = p.life.Err()
		close(f.done)
	default:
		all[host] = f
		p.working.Go(func() { f.resolve(work) })
	}
	return f
}

func (f *future[T]) resolve(work func() (T, error)) {
	defer close(f.done)
	f.value, f.err = work()
}

// then waits for the result, however long that takes.
func (f *future[T]) then(use func(T, error)) {
	<-f.done
	use(f.value, f.err)
}

// await returns a result that is there even if ctx has ended.
func (f *future[T]) await(ctx context.Context) (value T, err error) {
	select {
	case <-f.done:
	case <-ctx.Done():
	}
	if !f.isDone() {
		return value, ctx.Err()
	}
	return f.value, f.err
}

func (f *future[T]) isDone() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}
