package executor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// SSH runs scripts on another host over one shared connection. The first call
// opens the connection. If it is lost, the next call opens a new one.
type SSH struct {
	route []*SSHConfig
	// sessions has a slot for each call of Run, and running counts those that sshd has let in.
	sessions chan struct{}
	running  atomic.Int32
	// life ends at Close, and every connection with it.
	life context.Context
	end  context.CancelCauseFunc

	mu         sync.Mutex
	link       *link
	calls      sync.WaitGroup
	goroutines sync.WaitGroup
}

// link is one connection, or the attempt at it, which all callers share.
type link struct {
	ready  chan struct{} // closed once client or err is set
	client *ssh.Client
	err    error
	life   context.Context
	end    context.CancelCauseFunc
}

// drop gives a cause of its own, so that no caller reads context.Canceled as its own doing.
func (l *link) drop() { l.end(errors.New("the connection ended")) }

// NewSSH validates cfg. It does not connect. The caller must call [SSH.Close].
func NewSSH(cfg SSHConfig) (*SSH, error) {
	route, err := cfg.route()
	if err != nil {
		return nil, err
	}
	// sshd's MaxSessions is 10 unless changed, and it counts a session for a moment after its end.
	s := &SSH{route: route, sessions: make(chan struct{}, 8)}
	s.life, s.end = context.WithCancelCause(context.Background())
	return s, nil
}

// String returns user@host:port.
func (s *SSH) String() string { return s.target().String() }

func (s *SSH) target() *SSHConfig { return s.route[len(s.route)-1] }

// Close ends the connection and its tunnels. Calls in progress fail, and so do later ones.
func (s *SSH) Close() error {
	s.mu.Lock()
	s.end(net.ErrClosed)
	s.mu.Unlock()
	s.calls.Wait()
	s.goroutines.Wait()
	return nil
}

// enter counts a call, so that Close can wait for it and for the goroutines that it starts.
func (s *SSH) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return s.unreachable(net.ErrClosed)
	}
	s.calls.Add(1)
	return nil
}

func (s *SSH) unreachable(cause error) error {
	return fmt.Errorf("ssh %s: %w: %w", s, ErrUnreachable, cause)
}

// connect returns the live connection, or waits for a new one.
func (s *SSH) connect(ctx context.Context) (*link, error) {
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("ssh %s: %w", s, err)
	}
	s.mu.Lock()
	if s.link == nil || s.link.life.Err() != nil {
		l := &link{ready: make(chan struct{})}
		l.life, l.end = context.WithCancelCause(s.life)
		s.link = l
		s.goroutines.Go(func() { s.maintain(l) })
	}
	l := s.link
	s.mu.Unlock()
	select {
	case <-l.ready:
		return l, l.err
	case <-ctx.Done():
		return nil, s.unreachable(ctx.Err())
	}
}

// maintain makes a connection, and keeps it until it is dropped or falls silent.
func (s *SSH) maintain(l *link) {
	for i, hop := range s.route {
		client, err := login(l.life, hop, l.client, i < len(s.route)-1)
		if err != nil {
			if l.err = fmt.Errorf("ssh %s: %w", s, err); hop != s.target() {
				l.err = fmt.Errorf("ssh %s: jump host %s: %w", s, hop, err)
			}
			l.drop()
			close(l.ready)
			return
		}
		l.client = client
		s.goroutines.Go(func() {
			_ = client.Wait()
			l.drop()
		})
		s.goroutines.Go(func() {
			<-l.life.Done()
			_ = client.Close()
		})
	}
	close(l.ready)
	l.keepAlive(s.target().KeepAlive)
}

func (l *link) keepAlive(interval time.Duration) {
	defer l.drop()
	for wait.Sleep(l.life, interval) == nil {
		silence := time.AfterFunc(4*interval, l.drop)
		_, _, err := l.client.SendRequest("keepalive@openssh.com", true, nil)
		silence.Stop()
		if err != nil {
			return
		}
	}
}

// openChannel calls open, which cannot be interrupted, on a live connection. Nothing has run yet when a
// connection turns out to be dead, so it is replaced, once. The host's refusal comes back as it is.
func openChannel[T interface{ Close() error }](ctx context.Context, s *SSH, open func(*ssh.Client) (T, error)) (T, error) {
	type outcome struct {
		channel T
		err     error
	}
	var none T
	for replaced := false; ; replaced = true {
		l, err := s.connect(ctx)
		if err != nil {
			return none, err
		}
		opened := make(chan outcome)
		s.goroutines.Go(func() {
			channel, err := open(l.client)
			select {
			case opened <- outcome{channel, err}:
			case <-ctx.Done():
				if err == nil {
					_ = channel.Close()
				}
			}
		})
		select {
		case <-ctx.Done():
			return none, s.unreachable(ctx.Err())
		case o := <-opened:
			if _, refused := errors.AsType[*ssh.OpenChannelError](o.err); o.err == nil || refused || errors.Is(o.err, ErrDenied) {
				return o.channel, o.err
			}
			if l.drop(); replaced {
				return none, s.unreachable(o.err)
			}
		}
	}
}
