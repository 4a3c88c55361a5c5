package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/semaphore"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// startups holds a semaphore for each jump host's address. Many executors share a jump host, and its
// sshd drops connections at random once ten are logging in (MaxStartups).
var startups sync.Map

// errClosedBeforeLogin is a connection that ended before the key exchange, as under MaxStartups.
var errClosedBeforeLogin = errors.New("the connection was closed before the login began")

// loginTimer is a timeout that stands still while a person is asked something.
type loginTimer struct {
	ctx   context.Context
	timer *time.Timer
	limit time.Duration
	// files bounds the keys and known hosts of this login. It is not that of the inventory, which
	// the reconnections of a long removal would use up.
	files *input.Budget
}

// errStuckFile is a timeout that is no fault of the host.
var errStuckFile = errors.New("check that a program writes to it, if it is a named pipe")

func (p loginTimer) timedOut() error {
	if file := p.files.Pending(p.limit / 2); file != "" {
		return fmt.Errorf("reading %s did not finish within %s: %w", text.Line(file), p.limit, errStuckFile)
	}
	return fmt.Errorf("no answer within %s", p.limit)
}

func (p loginTimer) suspend() (resume func()) {
	p.timer.Stop()
	return func() { p.timer.Reset(p.limit) }
}

// login connects to one host, through via unless that is nil.
func login(ctx context.Context, cfg *SSHConfig, via *ssh.Client, isJump bool) (*ssh.Client, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	p := loginTimer{ctx: ctx, limit: cfg.Timeout, files: input.New()}
	timedOut := p.timedOut
	p.timer = time.AfterFunc(cfg.Timeout, func() { cancel(timedOut()) })
	defer p.timer.Stop()

	if isJump {
		shared, _ := startups.LoadOrStore(cfg.address(), semaphore.NewWeighted(8))
		gate := shared.(*semaphore.Weighted)
		if gate.Acquire(ctx, 1) != nil {
			return nil, noConnection(context.Cause(ctx))
		}
		defer gate.Release(1)
	}
	for delay := 50 * time.Millisecond; ; delay *= 2 {
		client, err := handshake(p, cfg, via)
		if !errors.Is(err, errClosedBeforeLogin) || delay > time.Second || wait.Sleep(ctx, delay+rand.N(delay)) != nil {
			return client, err
		}
	}
}

func noConnection(cause error) error {
	if errors.Is(cause, errStuckFile) {
		return fmt.Errorf("%w: %w", ErrDenied, cause)
	}
	return fmt.Errorf("%w: %w: check the address, and that the host is up and runs sshd", ErrUnreachable, cause)
}

func handshake(p loginTimer, cfg *SSHConfig, via *ssh.Client) (*ssh.Client, error) {
	hostKeys, err := newHostKeyCheck(p, cfg)
	if err != nil {
		return nil, err
	}
	conn, err := dial(p.ctx, cfg, via)
	switch {
	case forwardingRefused(err):
		return nil, fmt.Errorf("%w: the jump host does not forward connections to this host: "+
			"check AllowTcpForwarding and PermitOpen there", ErrDenied)
	case p.ctx.Err() != nil && err != nil:
		return nil, noConnection(context.Cause(p.ctx))
	case err != nil && via != nil:
		// Not wrapped, or the jump host's refusal of a channel would pass for the target's.
		return nil, noConnection(errors.New(text.Line(err.Error())))
	case err != nil:
		return nil, noConnection(err)
	}
	// Only closing interrupts a handshake. A tunnel's Close needs an answer from the jump host, which
	// may be the one that is silent.
	stop := context.AfterFunc(p.ctx, func() {
		if via != nil {
			_ = via.Close()
		}
		_ = conn.Close()
	})
	keys := &keyring{loginTimer: p, cfg: cfg}
	defer keys.close()
	client, channels, requests, err := ssh.NewClientConn(conn, cfg.address(), &ssh.ClientConfig{
		User:              cfg.User,
		Auth:              keys.methods(),
		HostKeyCallback:   hostKeys.check,
		HostKeyAlgorithms: hostKeys.algorithms(),
	})
	if stop() && err == nil {
		return ssh.NewClient(client, channels, requests), nil
	}
	_ = conn.Close()

	_, broken := errors.AsType[net.Error](err)
	broken = broken || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe)
	refusal, refused := errors.AsType[*hostKeyError](err)
	switch {
	case p.ctx.Err() != nil:
		err = context.Cause(p.ctx)
	case refused:
		return nil, fmt.Errorf("%w: %w", ErrDenied, refusal)
	case hostKeys.passed() && !broken:
		return nil, fmt.Errorf("%w: %s", ErrDenied, keys.explain())
	case !hostKeys.passed() && broken:
		err = errClosedBeforeLogin
	}
	if proxy, ok := conn.(*proxyConn); ok {
		err = proxy.explain(err)
	}
	return nil, noConnection(err)
}

func dial(ctx context.Context, cfg *SSHConfig, via *ssh.Client) (net.Conn, error) {
	switch {
	case via != nil:
		return via.DialContext(ctx, "tcp", cfg.address())
	case cfg.ProxyCommand != "":
		return startProxy(cfg)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", cfg.address())
}
