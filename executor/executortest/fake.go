// Package executortest has a fake host for tests of code that takes an
// [executor.Executor].
//
// A [Fake] runs nothing. It answers each command by its name, and fails the
// test for a name that it has no answer for:
//
//	host := &executortest.Fake{TB: t}
//	host.Reply("read the machine ID", "4c4c4544\n").Fail("stop the kubelet", executor.ErrConnectionLost)
package executortest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/calllog"
)

// TB is the part of testing.TB that a [Fake] uses.
type TB interface {
	Errorf(format string, args ...any)
}

// ErrUnexpected is the answer to a command that a [Fake] has no answer for.
var ErrUnexpected = errors.New("executortest: unexpected command")

// Func adapts a function to an [executor.Executor].
type Func func(ctx context.Context, cmd executor.Command) (executor.Result, error)

// Run calls f.
func (f Func) Run(ctx context.Context, cmd executor.Command) (executor.Result, error) {
	return f(ctx, cmd)
}

// Fake is an [executor.Executor] that answers by [executor.Command.Name]. A later answer for a name
// replaces the earlier. It is safe for concurrent use.
type Fake struct {
	// TB, if set, is notified of each unexpected command, so that the test fails
	// even if the error is ignored.
	TB TB

	mu      sync.Mutex
	answers map[string]Func
	log     calllog.Log[executor.Command]
}

// Handle sets the function that answers the commands with this name.
func (f *Fake) Handle(name string, answer Func) *Fake {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.answers == nil {
		f.answers = map[string]Func{}
	}
	f.answers[name] = answer
	return f
}

// Reply makes the commands of that name succeed and print stdout.
func (f *Fake) Reply(name, stdout string) *Fake {
	return f.Handle(name, func(context.Context, executor.Command) (executor.Result, error) {
		return executor.Result{Stdout: []byte(stdout)}, nil
	})
}

// Fail makes the commands of that name return err.
func (f *Fake) Fail(name string, err error) *Fake {
	return f.Handle(name, func(context.Context, executor.Command) (executor.Result, error) {
		return executor.Result{}, err
	})
}

// Run implements [executor.Executor]. Like a real host, it starts nothing once ctx has ended.
func (f *Fake) Run(ctx context.Context, cmd executor.Command) (executor.Result, error) {
	if err := ctx.Err(); err != nil {
		return executor.Result{}, fmt.Errorf("%s: %w", cmd.Name, err)
	}
	cmd.Stdin = slices.Clone(cmd.Stdin)
	f.log.Add(cmd)
	f.mu.Lock()
	answer := f.answers[cmd.Name]
	f.mu.Unlock()
	if answer != nil {
		return answer(ctx, cmd)
	}
	return executor.Result{}, calllog.Unexpected(f.TB, ErrUnexpected, cmd.Name)
}

// Calls returns the commands so far, in order.
func (f *Fake) Calls() []executor.Command { return f.log.All() }
