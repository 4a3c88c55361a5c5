package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

const (
	// inputTimeout bounds a question, or a read that the input budget does not see.
	inputTimeout = 15 * time.Minute
	// noticeAfter is how long the command waits for one file before it names the file.
	noticeAfter = time.Second
	// vagueNoticeAfter is how long it reads before it says so, if it is not waiting for one file.
	vagueNoticeAfter = 5 * time.Second
)

// readInput bounds a call that reads files, which blocks on a named pipe or a dead network mount.
// The call's context lasts beyond a call that succeeds.
func readInput[T any](ctx context.Context, c *console, what string, read func(context.Context) (T, error)) (T, error) {
	what = text.Line(what)
	ctx, stop := context.WithCancelCause(ctx)
	defer time.AfterFunc(inputTimeout, func() {
		stop(fmt.Errorf("reading %s did not finish within %s; check for a named pipe, a script or a mount that hangs", what, inputTimeout))
	}).Stop()
	// A call that respects its context gets a moment to stop the scripts that it
	// has started.
	waiting, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(250*time.Millisecond, abandon) })()
	go announceWaits(waiting, c, what)
	result, err := wait.For(waiting, func() (T, error) { return read(ctx) })
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, err
}

// announceWaits says, until ctx ends, which file holds the command up.
func announceWaits(ctx context.Context, c *console, what string) {
	budget, began, announced := input.From(ctx), time.Now(), ""
	for wait.Sleep(ctx, noticeAfter/4) == nil {
		awaited := text.Line(budget.Pending(noticeAfter))
		if awaited == "" && announced == "" && time.Since(began) >= vagueNoticeAfter {
			awaited = what
		}
		if awaited != "" && awaited != announced {
			announced = awaited
			c.print(c.err, "Waiting to read "+awaited+".")
		}
	}
}
