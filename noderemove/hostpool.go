package noderemove

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/hostfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/race"
)

// hostPool keeps one executor for each host, and what each host said of itself.
type hostPool struct {
	life      context.Context
	connector Connector
	probing   sync.WaitGroup

	mu        sync.Mutex
	executors map[string]func() (executor.Executor, error)
	probes    map[string]*probe
	tunnels   []Host
}

type probe struct {
	done  chan struct{}
	facts *hostfacts.Facts
	err   error
}

func newHostPool(life context.Context, connector Connector) *hostPool {
	return &hostPool{life: life, connector: connector,
		executors: map[string]func() (executor.Executor, error){}, probes: map[string]*probe{}}
}

// close follows the end of the pool's life, which ends the probes.
func (p *hostPool) close() {
	p.probing.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, get := range p.executors {
		ex, err := get()
		if closer, ok := ex.(io.Closer); ok && err == nil {
			_ = closer.Close()
		}
	}
}

func (p *hostPool) executor(h Host) (executor.Executor, error) {
	p.mu.Lock()
	get, known := p.executors[h.Name]
	if !known && p.life.Err() == nil {
		h.Address = cmp.Or(h.Address, h.Name)
		get = sync.OnceValues(func() (executor.Executor, error) { return p.connector.Connect(p.life, h) })
		p.executors[h.Name] = get
	}
	p.mu.Unlock()
	if get == nil {
		return nil, p.life.Err()
	}
	return get()
}

// startProbe probes a host once. A probe that nobody waits for goes on, for the next to ask.
func (p *hostPool) startProbe(h Host) *probe {
	p.mu.Lock()
	defer p.mu.Unlock()
	pr, started := p.probes[h.Name]
	if !started {
		pr = &probe{done: make(chan struct{})}
		p.probes[h.Name] = pr
		p.probing.Go(func() {
			defer close(pr.done)
			pr.facts, pr.err = p.freshFacts(p.life, h)
		})
	}
	return pr
}

func (p *hostPool) facts(ctx context.Context, h Host) (*hostfacts.Facts, error) {
	pr := p.startProbe(h)
	select {
	case <-pr.done:
		return pr.facts, pr.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *hostPool) freshFacts(ctx context.Context, h Host) (*hostfacts.Facts, error) {
	ex, err := p.executor(h)
	if err != nil {
		return nil, err
	}
	return within(ctx, callTimeout, func(ctx context.Context) (*hostfacts.Facts, error) {
		facts, err := hostfacts.Read(ctx, ex, h.Layout)
		if errors.Is(err, executor.ErrConnectionLost) {
			return hostfacts.Read(ctx, ex, h.Layout)
		}
		return facts, err
	})
}

// forget drops the facts, which another run may have outdated while this one waited.
func (p *hostPool) forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.probes)
}

func (p *hostPool) tunnelThrough(hosts []Host) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range hosts {
		if !slices.ContainsFunc(p.tunnels, h.sameName) {
			p.tunnels = append(slices.Clip(p.tunnels), h)
		}
	}
}

func (p *hostPool) prefer(h Host) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tunnels = append([]Host{h}, slices.DeleteFunc(slices.Clone(p.tunnels), h.sameName)...)
}

// dial connects through whichever survivor answers, and directly where none will forward.
func (p *hostPool) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	p.mu.Lock()
	tunnels := p.tunnels
	p.mu.Unlock()
	return race.First(ctx, tunnels, headStart, func(ctx context.Context, h Host) (net.Conn, error) {
		ex, err := p.executor(h)
		if err != nil {
			return nil, err
		}
		if tunnel, ok := ex.(executor.Dialer); ok {
			conn, err := tunnel.DialContext(ctx, network, addr)
			if err == nil {
				p.prefer(h)
			}
			if !errors.Is(err, executor.ErrForwardingRefused) {
				return conn, err
			}
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}, func(conn net.Conn) { _ = conn.Close() })
}
