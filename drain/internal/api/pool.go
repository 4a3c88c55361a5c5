package api

import (
	"context"
	"sync"
	"time"
)

// lingerTime is how long a held pool keeps a mirror that nothing uses.
const lingerTime = 10 * time.Second

// Pool shares mirrors among the waits that run at the same time.
type Pool[V any] struct {
	mu      sync.Mutex
	mirrors map[string]*pooled[V]
	held    bool
}

type pooled[V any] struct {
	*Mirror[V]
	users  int
	expiry *time.Timer
}

// Hold lets mirrors outlive their users for a moment, so that a wait which follows another need not
// list everything again. Its result ends the mirrors that are not in use.
func (p *Pool[V]) Hold() (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = true
	return func() {
		p.mu.Lock()
		p.held = false
		p.mu.Unlock()
		p.endUnused()
	}
}

// Share adds the pool's mirror of each namespace to a view.
func (p *Pool[V]) Share(ctx context.Context, v *View, sourceIn func(string) Source[V], namespaces ...string) map[string]*Mirror[V] {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mirrors == nil {
		p.mirrors = map[string]*pooled[V]{}
	}
	shared := map[string]*Mirror[V]{}
	for _, namespace := range namespaces {
		if p.mirrors[namespace] == nil {
			p.mirrors[namespace] = &pooled[V]{Mirror: sourceIn(namespace).follow(ctx, nil)}
		}
		m := p.mirrors[namespace]
		m.users++
		m.update(func() { m.listeners[v.Changed] = true })
		v.states, v.closers = append(v.states, m.State), append(v.closers, func() { p.leave(m, v) })
		shared[namespace] = m.Mirror
	}
	return shared
}

func (p *Pool[V]) leave(m *pooled[V], v *View) {
	m.update(func() { delete(m.listeners, v.Changed) })
	p.mu.Lock()
	m.users--
	lingers := p.held && m.IsCurrent()
	if lingers && m.expiry == nil {
		m.expiry = time.AfterFunc(lingerTime, p.endUnused)
	} else if lingers {
		m.expiry.Reset(lingerTime)
	}
	p.mu.Unlock()
	if !lingers {
		p.endUnused()
	}
}

func (p *Pool[V]) endUnused() {
	var unused []*pooled[V]
	p.mu.Lock()
	for namespace, m := range p.mirrors {
		if m.users == 0 {
			unused = append(unused, m)
			delete(p.mirrors, namespace)
		}
	}
	p.mu.Unlock()
	for _, m := range unused {
		if m.expiry != nil {
			m.expiry.Stop()
		}
		m.stop()
	}
}
