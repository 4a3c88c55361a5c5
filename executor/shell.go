package executor

import (
	"context"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/shell/shellwire"
)

// stopWait covers the two seconds that a script has between SIGTERM and SIGKILL.
const stopWait = 3 * time.Second

// shell is a running [shellwire.Shell], here or on another host.
type shell struct {
	stdin          io.Writer
	stdout, stderr io.Reader
	endInput       func() error
	// spawn starts a goroutine. Each one ends once the caller has closed the streams.
	spawn func(func())
}

// transcript is what came back from a shell.
type transcript struct{ stdout, stderr shellwire.Output }

// run hands the shell a command and waits for its end. It fails only when ctx ends, or a stream
// of the command fails.
func (sh shell) run(ctx context.Context, cmd Command) (transcript, error) {
	s := newStreams(ctx, cmd)
	defer s.close()
	ctx = s.ctx
	var (
		t                transcript
		reading, holding sync.WaitGroup
	)
	collect := func(r io.Reader, splitter *shellwire.Splitter, into *shellwire.Output) {
		reading.Add(1)
		holding.Add(1)
		sh.spawn(func() {
			defer holding.Done()
			*into = splitter.Consume(r)
			reading.Done()
			_, _ = io.Copy(io.Discard, r)
		})
	}
	collect(sh.stdout, s.stdout, &t.stdout)
	collect(sh.stderr, &shellwire.Splitter{Mark: s.program.Mark}, &t.stderr)
	ended, released := make(chan struct{}), make(chan struct{})
	sh.spawn(func() {
		reading.Wait()
		close(ended)
		holding.Wait()
		close(released)
	})
	sh.spawn(func() {
		_, err := sh.stdin.Write(s.program.Encode())
		if s.input != nil {
			_, _ = io.Copy(sh.stdin, s.input)
			_ = sh.endInput()
			return
		}
		select {
		case <-ended:
			return
		case <-ctx.Done():
		}
		// The line is repeated, because the shell may have read the first along with the program.
		for err == nil {
			_, err = sh.stdin.Write([]byte("\n"))
			select {
			case <-released:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	})

	select {
	case <-ended:
		if ctx.Err() == nil {
			return t, nil
		}
	case <-ctx.Done():
	}
	// The streams close when the last of the script's children has gone.
	select {
	case <-released:
		return t, s.stopped()
	case <-time.After(stopWait):
		return transcript{}, s.stopped()
	}
}

func (t transcript) complete() bool { return t.stdout.Ended && t.stderr.Ended }

func (t transcript) result() Result {
	if !t.stdout.Began || !t.stderr.Began {
		return Result{}
	}
	return Result{Stdout: t.stdout.Text, Stderr: t.stderr.Text}
}

// exit turns the script's status into Run's error.
func (t transcript) exit(name string, status int) error {
	if status == 0 {
		return nil
	}
	return &ExitError{Name: name, Status: status, Stderr: tail(t.stderr.Text)}
}

// tail keeps the end of some output, which is where the cause of a failure is.
func tail(output []byte) string {
	const most = 2000
	return strings.TrimSpace(strings.ToValidUTF8(string(output[max(0, len(output)-most):]), ""))
}
