package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// Executor runs commands on one host. Implementations are safe for concurrent use. One that
// holds a connection is also an [io.Closer].
type Executor interface {
	// Run returns when the command has ended. An exit status other than zero is
	// returned as an [*ExitError], together with the result. When ctx ends, the
	// command is stopped.
	Run(ctx context.Context, cmd Command) (Result, error)
}

// Dialer is an optional interface of an [Executor] that can open connections
// from its host.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Command is a script for a POSIX shell.
type Command struct {
	// Name says what the script is for, in a few words. Errors and fakes use it.
	Name string
	// Script is visible in the host's process list, so pass secrets in Stdin.
	Script string
	Stdin  []byte

	// Input, if set, is streamed to the script after Stdin. Such a script is stopped by ending its
	// input and output, not by a signal. Run does not wait for a Read that blocks.
	Input io.Reader
	// Output, if set, gets the script's standard output as it arrives, in place of [Result.Stdout].
	// An error of Input or Output stops the script, and Run returns it.
	//
	// Only a move of volumes uses these two. It refuses an executor that ignores them.
	Output io.Writer
}

// Result is the script's output. It does not include the output of login
// scripts.
type Result struct {
	Stdout []byte
	Stderr []byte
}

var (
	// ErrUnreachable means that no connection was made, so the command did not start.
	ErrUnreachable = errors.New("host is unreachable")
	// ErrConnectionLost means that the command may have run, or may still be
	// running.
	ErrConnectionLost = errors.New("connection was lost")
	// ErrDenied means that the login, the host's key or sudo was refused. Retrying does not help.
	ErrDenied = errors.New("access was denied")
	// ErrUnknownHostKey is returned together with ErrDenied when there is no known
	// key for the host.
	ErrUnknownHostKey = errors.New("the host's key is not known")
	// ErrForwardingRefused means that the host's sshd does not allow tunnels, or
	// not to that address.
	ErrForwardingRefused = errors.New("forwarding was refused")
)

// ExitError reports a script that ran and ended with a status other than zero.
type ExitError struct {
	Name   string
	Status int
	// Stderr is the end of the script's standard error.
	Stderr string
}

func (e *ExitError) Error() string {
	return text.Line(fmt.Sprintf("%s: exit status %d: %s", e.Name, e.Status, e.Stderr))
}
