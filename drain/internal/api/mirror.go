package api

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// watchLife is how long one watch is trusted. A proxy can hold one open and pass nothing on.
const watchLife = time.Minute

// Mirror follows a source with a watch, and lists it again whenever the watch breaks.
//
// It stands in for an informer, which starts from a cache that may be stale, hides a 403 behind
// endless retries, backs off for up to a minute, and writes some of its logs to standard error.
type Mirror[V any] struct {
	source Source[V]
	stop   func()
	relist Signal

	mu       sync.Mutex
	listing  *Listing[V]
	started  bool  // it has been listed, and a watch has been asked for
	stale    bool  // the latest list has failed
	watching bool  // changes arrive as they happen
	err      error // why it is out of date
	views    map[*View]bool
}

// Signal says that something has changed since it was last received.
type Signal chan struct{}

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// follow starts a mirror, from first if that is not nil. It runs until its stop is called.
func (s Source[V]) follow(ctx context.Context, first *Listing[V]) *Mirror[V] {
	ctx, cancel := context.WithCancel(quiet(context.WithoutCancel(ctx)))
	var running sync.WaitGroup
	m := &Mirror[V]{
		source: s, relist: make(Signal, 1), listing: &Listing[V]{}, views: map[*View]bool{},
		stop: func() { cancel(); running.Wait() },
	}
	running.Go(func() {
		for failures := 1; ctx.Err() == nil; failures++ {
			began := time.Now()
			err := m.listAndWatch(ctx, first)
			m.update(func() { m.watching, m.err = false, err })
			if first = nil; err == nil && time.Since(began) > time.Second {
				failures = 0
			}
			_ = wait.Sleep(ctx, Backoff(failures)) // The loop's condition sees the same error.
		}
	})
	return m
}

func (m *Mirror[V]) listAndWatch(ctx context.Context, current *Listing[V]) (err error) {
	client := m.source.client
	if current == nil {
		if current, err = m.source.Read(ctx); err != nil {
			m.update(func() { m.stale = true })
			return err
		}
	}
	m.update(func() { m.listing, m.stale = current, false })
	if client.fake {
		// A fake's watch panics when it has a hundred unread events, so a fake is only listed.
		m.update(func() { m.started = true })
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, watchLife)
	defer cancel()
	var stream watch.Interface
	err = client.Send(ctx, func(context.Context) (err error) {
		options := m.source.filter
		options.ResourceVersion = current.version
		stream, err = m.source.watch(ctx, options)
		return err
	})
	// Even where watches fail, listing again and again lets a drain finish.
	m.update(func() { m.started, m.watching, m.err = true, err == nil, err })
	if err != nil {
		return err
	}
	defer stream.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			return nil
		case <-m.relist:
			return nil
		case event, open := <-stream.ResultChan():
			switch {
			case !open:
				return nil
			case event.Type == watch.Error:
				return apierrors.FromObject(event.Object)
			case event.Type != watch.Bookmark:
				m.update(func() { err = m.source.apply(current, event.Object, event.Type == watch.Deleted) })
			}
		}
	}
	return err
}

func (m *Mirror[V]) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	for v := range m.views {
		v.Changed.Raise()
	}
}

// join adds the mirror to a view, unless it is there. Closing the view calls leave.
func (m *Mirror[V]) join(v *View, leave func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.views[v] {
		m.views[v] = true
		v.states, v.closers = append(v.states, m.State), append(v.closers, leave)
	}
}

func (m *Mirror[V]) isUsed() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.views) > 0
}

// Get returns the zero value for an object that is not there.
func (m *Mirror[V]) Get(namespace, name string) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.listing.items[namespace][name]
}

// In returns the items of a namespace, or of a group of [Source.GroupedBy], in no order.
func (m *Mirror[V]) In(group string) []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.listing.items[group]))
}

// State reports whether the mirror can be read, and what keeps it from being up to date.
func (m *Mirror[V]) State() (started bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.started, m.err
}

// IsCurrent reports whether the mirror would know of a change by now.
func (m *Mirror[V]) IsCurrent() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watching
}

// IsFresh reports whether the mirror's latest list has succeeded.
func (m *Mirror[V]) IsFresh() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !m.stale
}

// View is all the mirrors that one wait depends on.
type View struct {
	Changed Signal
	states  []func() (started bool, err error)
	closers []func()
}

// NewView returns a view of nothing.
func NewView() *View { return &View{Changed: make(Signal, 1)} }

// State reports whether all mirrors can be read, and what keeps any from being up to date.
func (v *View) State() (started bool, err error) {
	started = true
	for _, state := range v.states {
		ok, fault := state()
		started = started && ok
		if err == nil || IsFinal(fault) {
			err = fault
		}
	}
	return started, err
}

// Close ends the mirrors that no other view uses.
func (v *View) Close() {
	for _, closer := range v.closers {
		closer()
	}
}

// Watch adds a mirror to the view, which starts from first if that is not nil.
func (s Source[V]) Watch(ctx context.Context, v *View, first *Listing[V]) *Mirror[V] {
	m := s.follow(ctx, first)
	m.join(v, m.stop)
	return m
}

// Relist makes the mirror list its source again, because it has been shown to be out of date.
func (m *Mirror[V]) Relist() { m.relist.Raise() }
