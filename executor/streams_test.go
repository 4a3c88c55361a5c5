//go:build unix

package executor_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestEveryStreamedByteArrives(t *testing.T) {
	data := make([]byte, 5<<20) // more than an SSH window
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	eachExecutor(t, func(t *testing.T, e executor.Executor) {
		var out bytes.Buffer
		res, err := e.Run(t.Context(), executor.Command{
			Script: "cat; printf warning >&2", Stdin: data[:10], Input: bytes.NewReader(data[10:]), Output: &out,
		})
		if err != nil || !bytes.Equal(out.Bytes(), data) || len(res.Stdout) > 0 || string(res.Stderr) != "warning" {
			t.Errorf("got %d of %d bytes, %d more in the result, stderr %q, error %v",
				out.Len(), len(data), len(res.Stdout), res.Stderr, err)
		}
	})
}

func TestOutputArrivesWhileTheInputIsStillOpen(t *testing.T) {
	eachExecutor(t, func(t *testing.T, e executor.Executor) {
		input, answers := io.Pipe()
		defer answers.Close()
		answer := writerFunc(func(p []byte) (int, error) { return answers.Write(p) })
		_, err := e.Run(t.Context(), executor.Command{Script: `echo 7; read -r status; exit "$status"`, Input: input, Output: answer})
		if exit, ok := errors.AsType[*executor.ExitError](err); !ok || exit.Status != 7 {
			t.Errorf("got %v, want status 7", err)
		}
	})
}

func TestFailedStreamStopsTheScriptAndIsTheError(t *testing.T) {
	broken := errors.New("broken")
	eachExecutor(t, func(t *testing.T, e executor.Executor) {
		input := io.MultiReader(strings.NewReader("a"), iotest.ErrReader(broken))
		_, err := e.Run(t.Context(), executor.Command{Script: "cat", Input: input})
		wantError(t, err, broken)
		_, err = e.Run(t.Context(), executor.Command{
			Script: "echo a; sleep 600", Output: writerFunc(func([]byte) (int, error) { return 0, broken }),
		})
		wantError(t, err, broken)
	})
}

func TestCancellingEndsTheInputOfAScript(t *testing.T) {
	eachExecutor(t, func(t *testing.T, e executor.Executor) {
		ctx, cancel := context.WithCancel(t.Context())
		input, silent := io.Pipe()
		defer silent.Close()
		_, err := e.Run(ctx, executor.Command{Script: "echo a; cat", Input: input, Output: writerFunc(func(p []byte) (int, error) {
			cancel()
			return len(p), nil
		})})
		wantError(t, err, context.Canceled)
	})
}

func TestWrongSudoPasswordIsDeniedBeforeAnyInputIsRead(t *testing.T) {
	installSudo(t, asksForPassword)
	input := strings.NewReader("data")
	root := executor.Sudo(executor.Local{}, executor.SudoConfig{User: otherUser, Password: "wrong"})
	_, err := root.Run(t.Context(), executor.Command{Script: "cat", Input: input})
	wantError(t, err, executor.ErrDenied)
	if input.Len() == 0 {
		t.Error("the input was sent")
	}
}
