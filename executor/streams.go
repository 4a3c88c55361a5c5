package executor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/internal/shell/shellwire"
)

// streams connects a command's Input and Output to the program that carries its script.
type streams struct {
	program shellwire.Program
	// input is nil unless the command has Input. It blocks until the script has begun, and ends with ctx.
	input  io.Reader
	stdout *shellwire.Splitter

	// ctx also ends when Input or Output fails.
	ctx  context.Context
	stop context.CancelCauseFunc

	// mu lets close wait for a Write, so that none comes after Run has returned.
	mu     sync.Mutex
	output io.Writer
}

// streamError is a failure of the caller's Input or Output.
type streamError struct{ error }

func newStreams(ctx context.Context, cmd Command) *streams {
	s := &streams{program: shellwire.New(cmd.Name, cmd.Script, cmd.Stdin), output: cmd.Output}
	s.ctx, s.stop = context.WithCancelCause(ctx)
	s.stdout = &shellwire.Splitter{Mark: s.program.Mark, Began: make(chan struct{})}
	if cmd.Output != nil {
		s.stdout.To = s
	}
	if cmd.Input != nil {
		reader, writer := io.Pipe()
		s.program.Streams, s.input = true, reader
		context.AfterFunc(s.ctx, func() { _ = writer.Close() })
		go s.feed(writer, io.MultiReader(bytes.NewReader(cmd.Stdin), cmd.Input))
	}
	return s
}

func (s *streams) feed(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	select {
	case <-s.stdout.Began:
	case <-s.ctx.Done():
		return
	}
	if _, err := io.Copy(to, from); err != nil {
		s.stop(streamError{err})
	}
}

// Write passes the script's output on.
func (s *streams) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return 0, s.ctx.Err()
	}
	n, err := s.output.Write(p)
	if err != nil {
		s.stop(streamError{err})
	}
	return n, err
}

func (s *streams) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop(nil)
}

// stopped is Run's error once ctx has ended.
func (s *streams) stopped() error {
	err := s.ctx.Err()
	if failure, ok := errors.AsType[streamError](context.Cause(s.ctx)); ok {
		err = failure.error
	}
	return fmt.Errorf("%s: %w", s.program.Name, err)
}
