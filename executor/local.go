package executor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"sync"
)

// Local runs scripts on this machine, as the current user.
type Local struct{}

// Run implements [Executor]. The script has no terminal, so a Ctrl-C reaches it only through ctx.
func (Local) Run(ctx context.Context, cmd Command) (Result, error) {
	if err := ctx.Err(); err != nil {
		return Result{}, fmt.Errorf("%s: %w", cmd.Name, err)
	}
	process := exec.Command("/bin/sh", "-s")
	detach(process)
	stdin, errIn := process.StdinPipe()
	stdout, errOut := process.StdoutPipe()
	stderr, errErr := process.StderrPipe()
	if err := errors.Join(errIn, errOut, errErr, process.Start()); err != nil {
		return Result{}, fmt.Errorf("%s: %w: %w", cmd.Name, ErrUnreachable, err)
	}
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	t, err := shell{stdin, stdout, stderr, stdin.Close, goroutines.Go}.run(ctx, cmd)
	if err != nil {
		killGroup(process)
	}
	_ = stdin.Close()
	waitErr := process.Wait()
	switch {
	case err != nil:
		return t.result(), err
	case !t.complete():
		return t.result(), fmt.Errorf("%s: %w: the shell ended before the script: %w", cmd.Name, ErrConnectionLost, waitErr)
	}
	return t.result(), t.exit(cmd.Name, t.stdout.Status)
}

// DialContext implements [Dialer].
func (Local) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, address)
}
