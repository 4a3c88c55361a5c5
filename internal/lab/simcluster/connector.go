package simcluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/sshtest"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// loginTimeout is how long it takes to learn that a frozen host does not answer.
const loginTimeout = 10 * time.Second

func (h *Host) startSSH() (err error) {
	if h.ssh, err = sshtest.Start(sshtest.Config{Executor: h, Dial: h.cluster.Dial}); err == nil {
		h.cluster.closers = append(h.cluster.closers, h.ssh.Close)
	}
	return err
}

// Connect makes the cluster a [noderemove.Connector]. It goes by the address, as SSH would.
func (c *Cluster) Connect(_ context.Context, host noderemove.Host) (executor.Executor, error) {
	h := c.at(host.Address)
	if h == nil {
		return nil, fmt.Errorf("ssh %s: %w", host.Address, executor.ErrUnreachable)
	}
	l := &login{host: h}
	if h.ssh != nil {
		var err error
		if l.ssh, err = executor.NewSSH(h.ssh.ClientConfig()); err != nil {
			return nil, err
		}
	}
	c.locked(func() { h.logins++; h.open++ })
	return l, nil
}

// login is the way to one address. It always offers a tunnel, so the plan never dials by itself.
type login struct {
	host *Host
	ssh  *executor.SSH
}

var _ interface {
	executor.Dialer
	io.Closer
} = (*login)(nil)

func (l *login) reach(ctx context.Context) (*Host, error) {
	h := l.host
	if other := h.Machine().AnsweredBy; other != "" {
		h = h.cluster.Host(other)
	}
	var off, silent bool
	if h.cluster.locked(func() { off, silent = h.off, h.silent }); silent {
		_ = wait.Sleep(ctx, loginTimeout)
	}
	if off {
		return nil, h.unreachable()
	}
	return h, nil
}

func (l *login) Run(ctx context.Context, cmd executor.Command) (executor.Result, error) {
	h, err := l.reach(ctx)
	switch {
	case err != nil:
		return executor.Result{}, err
	case l.ssh != nil && cmd.Input == nil && cmd.Output == nil: // the simulated shell does not stream
		return executor.Sudo(l.ssh, executor.SudoConfig{}).Run(ctx, cmd)
	}
	return h.Run(ctx, cmd)
}

func (l *login) DialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	switch _, err := l.reach(ctx); {
	case err != nil:
		return nil, err
	case l.ssh != nil:
		return l.ssh.DialContext(ctx, network, addr)
	}
	return l.host.cluster.Dial(ctx, network, addr)
}

func (l *login) Close() error {
	l.host.cluster.locked(func() { l.host.open-- })
	if l.ssh != nil {
		return l.ssh.Close()
	}
	return nil
}
