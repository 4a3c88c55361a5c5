package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/text"
	"github.com/kubenoderemove/kube-noderemove/internal/wait"
)

const (
	// inputTimeout bounds a question or the reading of a file. A person may be behind either.
	inputTimeout = 15 * time.Minute
	// noticeAfter is how long the command waits before it says what for.
	noticeAfter = 5 * time.Second
)

// readInput bounds a call that reads files, which blocks on a named pipe or a dead network mount.
// The call's context lasts beyond a call that succeeds.
func readInput[T any](ctx context.Context, c *console, what string, read func(context.Context) (T, error)) (T, error) {
	what = text.Line(what)
	defer time.AfterFunc(noticeAfter, func() { c.print(c.err, "Waiting to read "+what+".") }).Stop()
	ctx, stop := context.WithCancelCause(ctx)
	defer time.AfterFunc(inputTimeout, func() {
		stop(fmt.Errorf("reading %s did not finish within %s; check for a named pipe, a script or a mount that hangs", what, inputTimeout))
	}).Stop()
	// A call that heeds its context gets a moment to stop the scripts that it has started.
	waiting, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(250*time.Millisecond, abandon) })()
	result, err := wait.For(waiting, func() (T, error) { return read(ctx) })
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, err
}
