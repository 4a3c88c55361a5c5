package api

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// lingerTime is how long a held pool keeps mirrors that nothing uses, after the last wait has ended.
const lingerTime = 10 * time.Second

// Pool shares mirrors among the waits that run at the same time.
type Pool[V any] struct {
	sourceIn func(namespace string) Source[V]
	turns    *semaphore.Weighted

	mu      sync.Mutex
	mirrors map[string]*Mirror[V]
	expiry  *time.Timer // nil unless it is held
}

// NewPool returns an empty Pool.
func NewPool[V any](sourceIn func(namespace string) Source[V]) *Pool[V] {
	return &Pool[V]{sourceIn: sourceIn, turns: semaphore.NewWeighted(MaxNamespaces), mirrors: map[string]*Mirror[V]{}}
}

// Hold lets mirrors outlive their users for a moment, so that a wait which follows another need not
// list everything again. Its result ends the mirrors that are not in use.
func (p *Pool[V]) Hold() (release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	expiry := time.AfterFunc(lingerTime, p.endUnused)
	p.expiry = expiry
	return func() {
		p.mu.Lock()
		p.expiry = nil
		p.mu.Unlock()
		expiry.Stop()
		p.endUnused()
	}
}

// Share adds the pool's mirror of a namespace to a view.
func (p *Pool[V]) Share(ctx context.Context, v *View, namespace string) *Mirror[V] {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mirrors[namespace] == nil {
		source := p.sourceIn(namespace)
		source.turns = p.turns
		p.mirrors[namespace] = source.follow(ctx, nil)
	}
	m := p.mirrors[namespace]
	m.join(v, func() { p.leave(m, v) })
	return m
}

func (p *Pool[V]) leave(m *Mirror[V], v *View) {
	m.update(func() { delete(m.views, v) })
	p.mu.Lock()
	lingers := p.expiry != nil && m.IsCurrent()
	if lingers {
		p.expiry.Reset(lingerTime)
	}
	p.mu.Unlock()
	if !lingers {
		p.endUnused()
	}
}

func (p *Pool[V]) endUnused() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for namespace, m := range p.mirrors {
		if !m.isUsed() {
			m.stop()
			delete(p.mirrors, namespace)
		}
	}
}
