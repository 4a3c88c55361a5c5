package executor

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// Executor runs commands on one host. Implementations are safe for concurrent use. One that
// holds a connection is also an [io.Closer].
type Executor interface {
	// Run returns when the command has ended. A status other than zero is an [*ExitError], and
	// the result is filled all the same. When ctx ends, so does the command.
	Run(ctx context.Context, cmd Command) (Result, error)
}

// Dialer is an optional ability of an [Executor]: to open connections from its host.
type Dialer interface {
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

// Command is a script for a POSIX shell.
type Command struct {
	// Name says what the script is for, in a few words. Errors and fakes use it.
	Name string
	// Script's commands show in the host's process list, so secrets belong in Stdin.
	Script string
	Stdin  []byte
}

// Result is what the script wrote. Whatever a login script prints is left out.
type Result struct {
	Stdout []byte
	Stderr []byte
}

var (
	// ErrUnreachable means that no connection was made, so the command did not start.
	ErrUnreachable = errors.New("host is unreachable")
	// ErrConnectionLost means that the command may have run, or may be running still.
	ErrConnectionLost = errors.New("connection was lost")
	// ErrDenied means that the login, the host's key or sudo was refused. Retrying does not help.
	ErrDenied = errors.New("access was denied")
	// ErrUnknownHostKey comes with ErrDenied when no key is on record for the host.
	ErrUnknownHostKey = errors.New("the host's key is not known")
	// ErrForwardingRefused means that the host's sshd opens no tunnels, or none to that address.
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
