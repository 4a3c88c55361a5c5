package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/term"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

var (
	errNoInput        = errors.New("no answer was read from standard input")
	errNoAnswerInTime = fmt.Errorf("%w after %s", errNoInput, inputTimeout)
)

// asker puts questions on standard error, one at a time, and reads the answers from standard input.
type asker struct {
	console  *console
	fd       int
	terminal bool
	lines    *bufio.Scanner
	turn     sync.Mutex
	// abandoned is why an earlier read was left behind. It would swallow the next answer.
	abandoned error
	// echoing is the terminal's state from before a secret was asked for, while one is.
	echoing atomic.Pointer[term.State]
	// unlocked counts the answers that opened the way to a host.
	unlocked atomic.Int32
}

func newAsker(in *os.File, c *console) *asker {
	fd := int(in.Fd())
	return &asker{console: c, fd: fd, terminal: term.IsTerminal(fd), lines: bufio.NewScanner(in)}
}

func (a *asker) line(ctx context.Context, question string) (string, error) {
	return a.ask(ctx, question, a.terminal, func() (string, error) {
		if !a.lines.Scan() {
			return "", errNoInput
		}
		return strings.TrimPrefix(a.lines.Text(), "\ufeff"), nil
	})
}

func (a *asker) secret(ctx context.Context, question string) (string, error) {
	if !a.terminal {
		return a.line(ctx, question)
	}
	return a.ask(ctx, question, false, func() (string, error) {
		state, err := term.GetState(a.fd)
		if err != nil {
			return "", err
		}
		a.echoing.Store(state)
		answer, err := term.ReadPassword(a.fd)
		return string(answer), err
	})
}

func (a *asker) restoreEcho() {
	if state := a.echoing.Swap(nil); state != nil {
		_ = term.Restore(a.fd, state)
	}
}

// ask leaves the read behind if ctx ends or time runs out, and then asks nothing more.
func (a *asker) ask(ctx context.Context, question string, echoed bool, read func() (string, error)) (string, error) {
	a.turn.Lock()
	defer a.turn.Unlock()
	if err := cmp.Or(ctx.Err(), a.abandoned); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, inputTimeout, errNoAnswerInTime)
	defer cancel()
	resume := a.console.pauseFor(question)
	answer, err := wait.For(ctx, read)
	a.abandoned = context.Cause(ctx)
	a.restoreEcho()
	resume(echoed && err == nil)
	return answer, err
}
