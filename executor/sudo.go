package executor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/shellwire"
)

// SudoConfig sets the user that [Sudo] runs scripts as. Printing a SudoConfig
// does not show the password.
type SudoConfig struct {
	// User is root if empty.
	User string
	// Password is given to sudo on its standard input. If it is empty, sudo must
	// work without a password.
	Password string `json:"-"`

	_ [0]func() // not comparable, so that it may gain a list
}

// String returns the user.
func (c SudoConfig) String() string { return cmp.Or(c.User, "root") }

// GoString keeps the password out of %#v.
func (c SudoConfig) GoString() string { return fmt.Sprintf("executor.SudoConfig{User:%q}", c.User) }

// Sudo returns an executor that runs inner's scripts as another user, with the sbin directories and
// /usr/local/bin on their PATH. The login user needs the right to run /bin/sh through sudo, unless it
// is that user already. A refusal is [ErrDenied].
//
// The result is an [io.Closer] that closes inner, and a [Dialer] if inner is one.
func Sudo(inner Executor, cfg SudoConfig) Executor {
	s := &sudo{inner, &cfg}
	if dialer, ok := inner.(Dialer); ok {
		return struct {
			*sudo
			Dialer
		}{s, dialer}
	}
	return s
}

type sudo struct {
	inner Executor
	cfg   *SudoConfig // a pointer, which fmt does not follow to the password
}

func (s *sudo) Run(ctx context.Context, cmd Command) (Result, error) {
	if strings.ContainsAny(s.cfg.Password, "\r\n\x00") {
		return Result{}, s.denied("the sudo password contains a line break or a NUL, which sudo cannot read")
	}
	streams := newStreams(ctx, cmd)
	defer streams.close()
	cmd.Script, cmd.Stdin = streams.program.Sudo(s.cfg.String(), s.cfg.Password)
	cmd.Input = streams.input
	if cmd.Input != nil || cmd.Output != nil {
		cmd.Output = streams.stdout
	}
	res, err := s.inner.Run(streams.ctx, cmd)
	if streams.ctx.Err() != nil && ctx.Err() == nil {
		return Result{}, streams.stopped()
	}
	_, stderr, wrapped := bytes.Cut(res.Stderr, []byte(shellwire.SudoBanner))
	if !wrapped {
		// No shell was reached, or a fake answered.
		return res, err
	}
	t := transcript{streams.stdout.Consume(bytes.NewReader(res.Stdout)), streams.program.Mark.Cut(stderr)}
	exit, exited := errors.AsType[*ExitError](err)
	switch {
	case err != nil && !exited:
		return t.result(), err
	case !t.stderr.Began:
		return Result{}, s.denied(s.explain(exit, tail(stderr)))
	case !t.complete():
		return t.result(), fmt.Errorf("sudo: %s: %w: "+
			"the end of the script's output did not arrive, so the command may have run, or may still be running",
			cmd.Name, ErrConnectionLost)
	case exited:
		return t.result(), t.exit(cmd.Name, exit.Status)
	}
	return t.result(), nil
}

// explain quotes sudo, and picks the remedy without reading its words, which depend on the locale.
func (s *sudo) explain(exit *ExitError, said string) string {
	switch {
	case exit != nil && exit.Status == shellwire.SudoMissing && said == "":
		return fmt.Sprintf("sudo is not installed: install it, or log in as %s", s.cfg)
	case s.cfg.Password == "":
		return fmt.Sprintf("%q: give the sudo password, "+
			"or let the login user run /bin/sh as %s with NOPASSWD and without requiretty", said, s.cfg)
	}
	return fmt.Sprintf("%q: check the sudo password, and that the login user may run /bin/sh as %s without requiretty", said, s.cfg)
}

func (s *sudo) denied(why string) error {
	where := ""
	if host, ok := s.inner.(*SSH); ok {
		where = " on " + host.String()
	}
	return fmt.Errorf("sudo%s: %w: %s", where, ErrDenied, text.Line(why))
}

func (s *sudo) Close() error {
	if closer, ok := s.inner.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
