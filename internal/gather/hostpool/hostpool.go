// Package hostpool keeps one connection to each host, and the facts that were
// read from it.
package hostpool

import (
	"context"
	"errors"
	"fmt"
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

var errSlowConnector = fmt.Errorf("%w: the connector did not return within %s", executor.ErrUnreachable, wait.CallTimeout)

// Connect returns an executor that runs commands on a machine as root.
type Connect func(ctx context.Context, m topology.Machine) (executor.Executor, error)

// Pool is safe for concurrent use.
type Pool struct {
	// life outlasts the caller's context, so that a cancelled run can still undo its work.
	caller, life context.Context
	end          context.CancelFunc
	connect      Connect
	working      sync.WaitGroup

	mu        sync.Mutex
	executors map[string]*future[executor.Executor]
	probes    map[string]*future[*kubeadm.Host]
	tunnels   []topology.Machine
}

// New returns a pool that can connect until it is closed.
func New(ctx context.Context, connect Connect) *Pool {
	p := &Pool{caller: ctx, connect: connect}
	p.executors, p.probes = map[string]*future[executor.Executor]{}, map[string]*future[*kubeadm.Host]{}
	p.life, p.end = context.WithCancel(context.WithoutCancel(ctx))
	return p
}

// Close stops the probes, and closes every connection.
func (p *Pool) Close() {
	p.mu.Lock()
	p.end()
	p.mu.Unlock()
	p.working.Wait()
	for _, connection := range p.executors {
		closeExecutor(connection.value, connection.err)
	}
}

func closeExecutor(ex executor.Executor, err error) {
	if closer, ok := ex.(io.Closer); ok && err == nil {
		_ = closer.Close()
	}
}

// Release closes the connection to a host that nothing is using. A later use opens another.
func (p *Pool) Release(m *topology.Machine) {
	p.mu.Lock()
	connection := p.executors[m.Name]
	delete(p.executors, m.Name)
	p.mu.Unlock()
	switch {
	case connection == nil:
	case connection.isDone():
		connection.then(closeExecutor)
	default:
		p.working.Go(func() { connection.then(closeExecutor) })
	}
}

// Pinned returns an executor whose commands run only on the host that was shown to be m.
func (p *Pool) Pinned(m *topology.Machine) (executor.Executor, error) {
	ex, err := p.Executor(m)
	return pin.To(ex, m.Host.MachineID, m.Host.BootID), err
}

// Executor returns the host's executor. It is nil if there is no way to reach hosts.
func (p *Pool) Executor(m *topology.Machine) (executor.Executor, error) {
	return p.executor(p.caller, m)
}

func (p *Pool) executor(ctx context.Context, m *topology.Machine) (executor.Executor, error) {
	if p.connect == nil {
		return nil, nil
	}
	host := *m
	return start(p, p.executors, m.Name, func() (executor.Executor, error) { return p.connectInTime(host) }).await(ctx)
}

// connectInTime does not rely on the connector to heed its context, which must outlast the call: it may connect lazily.
func (p *Pool) connectInTime(m topology.Machine) (executor.Executor, error) {
	ctx, cancel := context.WithCancelCause(p.life)
	deadline := time.AfterFunc(wait.CallTimeout, func() { cancel(errSlowConnector) })
	defer deadline.Stop()
	connection := &future[executor.Executor]{done: make(chan struct{})}
	go connection.resolve(func() (executor.Executor, error) { return p.connect(ctx, m) })
	select {
	case <-connection.done:
		return connection.value, connection.err
	case <-ctx.Done():
		go connection.then(closeExecutor)
		return nil, context.Cause(ctx)
	}
}

// StartProbe reads a host in the background, once, for whoever asks next.
func (p *Pool) StartProbe(m *topology.Machine) { p.probeOf(*m) }

func (p *Pool) probeOf(m topology.Machine) *future[*kubeadm.Host] {
	return start(p, p.probes, m.Name, func() (*kubeadm.Host, error) { return p.FreshFacts(p.life, &m) })
}

// Facts returns the result of the host's one probe.
func (p *Pool) Facts(ctx context.Context, m *topology.Machine) (*kubeadm.Host, error) {
	return p.probeOf(*m).await(ctx)
}

// FreshFacts reads the host as it is now.
func (p *Pool) FreshFacts(ctx context.Context, m *topology.Machine) (*kubeadm.Host, error) {
	ex, err := p.executor(ctx, m)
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
	others := slices.DeleteFunc(slices.Clone(p.tunnels), func(t topology.Machine) bool { return t.Name == m.Name })
	p.tunnels = append([]topology.Machine{*m}, others...)
}

// Dial connects through whichever host answers, and directly where none will forward.
func (p *Pool) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	p.mu.Lock()
	tunnels := p.tunnels
	p.mu.Unlock()
	return wait.ForFirst(ctx, tunnels, HeadStart, func(ctx context.Context, m topology.Machine) (net.Conn, error) {
		ex, err := p.executor(ctx, &m)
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
