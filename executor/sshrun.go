package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/shellwire"
)

// Run implements [Executor]. On an open connection it takes three round trips.
func (s *SSH) Run(ctx context.Context, cmd Command) (Result, error) {
	if err := s.enter(); err != nil {
		return Result{}, err
	}
	defer s.calls.Done()
	select {
	case s.sessions <- struct{}{}:
		defer func() { <-s.sessions }()
	case <-ctx.Done():
		return Result{}, fmt.Errorf("%s: %w", cmd.Name, ctx.Err())
	}
	session, err := s.openSession(ctx)
	if err != nil {
		return Result{}, err
	}
	// Closing is a write, which a dead connection can hold up.
	defer s.goroutines.Go(func() { _ = session.Close() })

	t, err := shell{session, session, session.Stderr(), session.CloseWrite, s.goroutines.Go}.run(ctx, cmd)
	switch {
	case err != nil:
		return t.result(), err
	case t.complete():
		return t.result(), t.exit(cmd.Name, t.stdout.Status)
	case !t.stdout.Began && session.exited(ctx):
		said := tail(slices.Concat(t.stdout.Text, t.stderr.Text))
		return Result{}, fmt.Errorf("ssh %s: %w: the login did not start /bin/sh and printed %q: "+
			"use an account that may run commands", s, ErrDenied, said)
	}
	return t.result(), fmt.Errorf("ssh %s: %s: %w: the command may have run, or may still be running", s, cmd.Name, ErrConnectionLost)
}

// openSession waits its turn where MaxSessions is lower than usual.
func (s *SSH) openSession(ctx context.Context) (*session, error) {
	timeLeft := s.target().Timeout
	for delay := 5 * time.Millisecond; ; delay = min(2*delay, 200*time.Millisecond) {
		session, err := openChannel(ctx, s, s.startShell)
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); !refused {
			return session, err
		}
		if s.running.Load() == 0 {
			timeLeft -= delay
		}
		if timeLeft <= 0 {
			return nil, fmt.Errorf("ssh %s: %w: sshd refused to open a session (%w): check its MaxSessions", s, ErrDenied, err)
		}
		if wait.Sleep(ctx, delay) != nil {
			return nil, s.unreachable(ctx.Err())
		}
	}
}

// session is a channel with a shell at its far end. It is no [ssh.Session], which cannot be
// waited for with a context.
type session struct {
	ssh.Channel
	closed  chan struct{}
	hasExit bool
}

func (s *SSH) startShell(client *ssh.Client) (*session, error) {
	channel, requests, err := client.OpenChannel("session", nil)
	if err != nil {
		return nil, err
	}
	opened := &session{Channel: channel, closed: make(chan struct{})}
	s.running.Add(1)
	s.goroutines.Go(func() {
		defer close(opened.closed)
		defer s.running.Add(-1)
		for request := range requests {
			opened.hasExit = opened.hasExit || request.Type == "exit-status"
			_ = request.Reply(false, nil)
		}
	})
	accepted, err := channel.SendRequest("exec", true, ssh.Marshal(struct{ Command string }{shellwire.Shell}))
	if err == nil && !accepted {
		err = fmt.Errorf("ssh %s: %w: the server does not run commands for this account: use an account that may run commands",
			s, ErrDenied)
	}
	if err != nil {
		_ = channel.Close()
		return nil, err
	}
	return opened, nil
}

// exited tells a shell that ended by itself from a connection that did.
func (s *session) exited(ctx context.Context) bool {
	select {
	case <-s.closed:
		return s.hasExit
	case <-ctx.Done():
		return false
	}
}
