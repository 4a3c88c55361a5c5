// Package hostpool keeps one connection to each host, and the facts that were
// read from it.
package hostpool

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/pin"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// HeadStart is how long one host is asked alone before the next is asked too.
const HeadStart = 500 * time.Millisecond

// Connect returns an executor that runs commands on a machine as root.
type Connect func(ctx context.Context, m topology.Machine) (executor.Executor, error)

// Pool is safe for concurrent use.
type Pool struct {
	life    context.Context
	connect Connect
	probing sync.WaitGroup

	mu        sync.Mutex
	executors map[string]func() (executor.Executor, error)
	probes    map[string]*probe
	tunnels   []topology.Machine
}

type probe struct {
	done  chan struct{}
	facts *kubeadm.Host
	err   error
}

// New returns a pool that can connect until the context life ends.
func New(life context.Context, connect Connect) *Pool {
	return &Pool{life: life, connect: connect, executors: map[string]func() (executor.Executor, error){}, probes: map[string]*probe{}}
}

// Close must be called after the pool's context has ended, which stops the
// probes.
func (p *Pool) Close() {
	p.probing.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, get := range p.executors {
		closeExecutor(get)
	}
}

func closeExecutor(get func() (executor.Executor, error)) {
	ex, err := get()
	if closer, ok := ex.(io.Closer); ok && err == nil {
		_ = closer.Close()
	}
}

// Release closes the connection to a host that nothing is using. A later use opens another.
func (p *Pool) Release(m *topology.Machine) {
	p.mu.Lock()
	get := p.executors[m.Name]
	delete(p.executors, m.Name)
	p.mu.Unlock()
	if get != nil {
		closeExecutor(get)
	}
}

// Pinned returns an executor whose commands run only on the host that was shown to be m.
func (p *Pool) Pinned(m *topology.Machine) (executor.Executor, error) {
	ex, err := p.Executor(m)
	return pin.To(ex, m.Host.MachineID, m.Host.BootID), err
}

// Executor returns the host's executor. It is nil if there is no way to reach hosts.
func (p *Pool) Executor(m *topology.Machine) (executor.Executor, error) {
	if p.connect == nil {
		return nil, nil
	}
	p.mu.Lock()
	get, known := p.executors[m.Name]
	if !known && p.life.Err() == nil {
		host := *m
		get = sync.OnceValues(func() (executor.Executor, error) { return p.connect(p.life, host) })
		p.executors[m.Name] = get
	}
	p.mu.Unlock()
	if get == nil {
		return nil, p.life.Err()
	}
	return get()
}

// StartProbe reads a host in the background, once, for whoever asks next.
func (p *Pool) StartProbe(m *topology.Machine) { p.probeOf(*m) }

func (p *Pool) probeOf(m topology.Machine) *probe {
	p.mu.Lock()
	defer p.mu.Unlock()
	pr, started := p.probes[m.Name]
	if !started {
		pr = &probe{done: make(chan struct{})}
		p.probes[m.Name] = pr
		p.probing.Go(func() {
			defer close(pr.done)
			pr.facts, pr.err = p.FreshFacts(p.life, &m)
		})
	}
	return pr
}

// Facts returns the result of the host's one probe.
func (p *Pool) Facts(ctx context.Context, m *topology.Machine) (*kubeadm.Host, error) {
	pr := p.probeOf(*m)
	select {
	case <-pr.done:
		return pr.facts, pr.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// FreshFacts reads the host as it is now.
func (p *Pool) FreshFacts(ctx context.Context, m *topology.Machine) (*kubeadm.Host, error) {
	ex, err := p.Executor(m)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	facts, err := kubeadm.ReadHost(ctx, ex, m.Layout)
	if errors.Is(err, executor.ErrConnectionLost) {
		return kubeadm.ReadHost(ctx, ex, m.Layout)
	}
	return facts, err
}

// Forget drops the facts, which another run may have outdated while this one waited.
func (p *Pool) Forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.probes)
}

// TunnelThrough adds hosts through which Dial may go.
func (p *Pool) TunnelThrough(hosts topology.Machines) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range hosts {
		if !slices.ContainsFunc(p.tunnels, func(t topology.Machine) bool { return t.Name == m.Name }) {
			p.tunnels = append(slices.Clip(p.tunnels), *m)
		}
	}
}

// Prefer makes Dial try this host first.
func (p *Pool) Prefer(m *topology.Machine) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tunnels = append([]topology.Machine{*m}, slices.DeleteFunc(slices.Clone(p.tunnels), func(t topology.Machine) bool { return t.Name == m.Name })...)
}

// Dial connects through whichever host answers, and directly where none will forward.
func (p *Pool) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	p.mu.Lock()
	tunnels := p.tunnels
	p.mu.Unlock()
	return wait.ForFirst(ctx, tunnels, HeadStart, func(ctx context.Context, m topology.Machine) (net.Conn, error) {
		ex, err := p.Executor(&m)
		if err != nil {
			return nil, err
		}
		if tunnel, ok := ex.(executor.Dialer); ok {
			conn, err := tunnel.DialContext(ctx, network, addr)
			if err == nil {
				p.Prefer(&m)
			}
			if !errors.Is(err, executor.ErrForwardingRefused) {
				return conn, err
			}
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}, func(conn net.Conn) { _ = conn.Close() })
}
