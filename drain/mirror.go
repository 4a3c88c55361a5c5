package drain

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// watchLife is how long one watch is trusted. A proxy can hold one open and pass nothing on.
const watchLife = time.Minute

// A mirror follows a source with a watch, and lists it again whenever the watch breaks.
//
// It stands in for an informer, which starts from a cache that may be stale, hides a 403 behind
// endless retries, backs off for up to a minute, and writes some of its logs to standard error.
type mirror[V any] struct {
	source source[V]
	stop   func()
	relist signal

	mu        sync.Mutex
	listing   *listing[V]
	started   bool  // it has been listed, and a watch has been asked for
	watching  bool  // changes arrive as they happen
	err       error // why it is out of date
	listeners map[signal]bool
}

// A signal says that something has changed since it was last received.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// follow starts a mirror, from first if that is not nil. It runs until its stop is called.
func (s source[V]) follow(ctx context.Context, first *listing[V]) *mirror[V] {
	ctx, cancel := context.WithCancel(quiet(context.WithoutCancel(ctx)))
	var running sync.WaitGroup
	m := &mirror[V]{
		source: s, relist: newSignal(), listing: &listing[V]{}, listeners: map[signal]bool{},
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
			_ = wait.Sleep(ctx, backoff(failures)) // The loop's condition sees the same error.
		}
	})
	return m
}

func (m *mirror[V]) listAndWatch(ctx context.Context, current *listing[V]) (err error) {
	client := m.source.client
	if current == nil {
		if current, err = m.source.fetch(ctx, client.send); err != nil {
			return err
		}
	}
	m.update(func() { m.listing = current })

	ctx, cancel := context.WithTimeout(ctx, watchLife)
	defer cancel()
	var stream watch.Interface
	err = client.send(ctx, func(context.Context) (err error) {
		if stream, err = m.source.watch(ctx, current.version); err == nil {
			client.watches.add(stream)
		}
		return err
	})
	// Even where watches fail, listing again and again lets a drain finish.
	m.update(func() { m.started, m.watching, m.err = true, err == nil, err })
	if err != nil {
		return err
	}
	defer client.watches.stop(stream)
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

func (m *mirror[V]) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	for listener := range m.listeners {
		listener.raise()
	}
}

func (m *mirror[V]) get(namespace, name string) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.listing.items[namespace][name]
}

// in returns the items of a namespace that are wanted, in no order.
func (m *mirror[V]) in(namespace string, wanted func(V) bool) (found []V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, item := range m.listing.items[namespace] {
		if wanted(item) {
			found = append(found, item)
		}
	}
	return found
}

func (m *mirror[V]) state() (started bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.started, m.err
}

// current reports whether the mirror would know of a change by now.
func (m *mirror[V]) current() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watching
}

// A pool shares mirrors among the waits that run at the same time.
type pool[V any] struct {
	mu      sync.Mutex
	mirrors map[string]*mirror[V]
}

// view is all the mirrors that one wait depends on.
type view struct {
	changed signal
	states  []func() (started bool, err error)
	closers []func()
}

func newView() *view { return &view{changed: newSignal()} }

// attach adds a mirror that ends with the view.
func attach[V any](v *view, m *mirror[V]) *mirror[V] {
	m.update(func() { m.listeners[v.changed] = true })
	v.states, v.closers = append(v.states, m.state), append(v.closers, m.stop)
	return m
}

// share adds the pool's mirror of a scope, which ends with the last view that uses it.
func (p *pool[V]) share(ctx context.Context, v *view, scope string, s source[V]) *mirror[V] {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mirrors == nil {
		p.mirrors = map[string]*mirror[V]{}
	}
	m := p.mirrors[scope]
	if m == nil {
		m = s.follow(ctx, nil)
		p.mirrors[scope] = m
	}
	m.update(func() { m.listeners[v.changed] = true })
	v.states, v.closers = append(v.states, m.state), append(v.closers, func() {
		var last bool
		p.mu.Lock()
		m.update(func() {
			delete(m.listeners, v.changed)
			last = len(m.listeners) == 0
		})
		if last {
			delete(p.mirrors, scope)
		}
		p.mu.Unlock()
		if last {
			m.stop()
		}
	})
	return m
}

// state reports whether all mirrors can be read, and what keeps any from being up to date.
func (v *view) state() (started bool, err error) {
	started = true
	for _, state := range v.states {
		ok, fault := state()
		started = started && ok
		if err == nil || errors.Is(fault, ErrForbidden) {
			err = fault
		}
	}
	return started, err
}

func (v *view) close() {
	for _, closer := range v.closers {
		closer()
	}
}
