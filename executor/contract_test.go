//go:build unix

package executor_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"al.essio.dev/pkg/shellescape"
	"go.uber.org/goleak"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/sshtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var realShell = []string{"/bin/sh", "-c"}

func serve(t *testing.T, cfg sshtest.Config) *sshtest.Server {
	t.Helper()
	server, err := sshtest.Start(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server
}

func connect(t *testing.T, cfg executor.SSHConfig) *executor.SSH {
	t.Helper()
	host, err := executor.NewSSH(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = host.Close() })
	return host
}

func run(t *testing.T, e executor.Executor, script string) (string, error) {
	res, err := e.Run(t.Context(), executor.Command{Name: "test", Script: script})
	return string(res.Stdout), err
}

func wantError(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) || errors.Is(err, executor.ErrDenied) && errors.Is(err, executor.ErrUnreachable) {
		t.Fatalf("got error %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error does not say %q: %v", word, err)
		}
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o700)); err != nil {
		t.Fatal(err)
	}
	return path
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// eachExecutor runs a test on each real executor. They all run their scripts on this machine.
func eachExecutor(t *testing.T, test func(*testing.T, executor.Executor)) {
	installSudo(t, asksForPassword)
	asOther := executor.SudoConfig{User: otherUser, Password: sudoPassword}
	chatty := []string{"/bin/sh", "-c", `printf 'Welcome!'; printf 'You have mail.' >&2; /bin/sh -c "$0"; echo Bye; echo Bye >&2`}
	overSSH := func(shell []string) executor.Executor {
		return connect(t, serve(t, sshtest.Config{Shell: shell, Dial: executor.Local{}.DialContext}).ClientConfig())
	}
	for name, e := range map[string]executor.Executor{
		"local":               executor.Local{},
		"ssh":                 overSSH(realShell),
		"login script prints": overSSH(chatty),
		"local sudo":          executor.Sudo(executor.Local{}, asOther),
		"ssh sudo":            executor.Sudo(overSSH(realShell), asOther),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, e)
		})
	}
}

func TestEveryByteOfInputAndOutputArrives(t *testing.T) {
	input := []byte("-n")
	for i := range 1 << 16 {
		input = append(input, byte(i*7), '1')
	}
	eachExecutor(t, func(t *testing.T, e executor.Executor) {
		res, err := e.Run(t.Context(), executor.Command{Name: "it's\n$(odd)", Script: "cat; printf warning >&2", Stdin: input})
		if err != nil || !bytes.Equal(res.Stdout, input) || string(res.Stderr) != "warning" {
			t.Errorf("got %d of %d bytes, stderr %q, error %v", len(res.Stdout), len(input), res.Stderr, err)
		}
	})
}

func TestScriptLargerThanACommandLineRunsAsWritten(t *testing.T) {
	const line = `'single' "double" \n $HOME !bang %s ` + "`tick` 節點 } # end\n"
	body := strings.Repeat(line, 3000)
	eachExecutor(t, func(t *testing.T, e executor.Executor) {
		if out, err := run(t, e, "cat\ncat <<'EOF'\n"+body+"EOF"); err != nil || out != body {
			t.Errorf("got %d of %d bytes, error %v", len(out), len(body), err)
		}
	})
}

func TestFailureCarriesStatusAndOutput(t *testing.T) {
	eachExecutor(t, func(t *testing.T, e executor.Executor) {
		for _, status := range []int{1, 127, 255} {
			out, err := run(t, e, fmt.Sprintf("set -e; trap 'echo trapped' EXIT; echo why >&2; (exit %d); echo unreached", status))
			exit, ok := errors.AsType[*executor.ExitError](err)
			if !ok || *exit != (executor.ExitError{Name: "test", Status: status, Stderr: "why"}) || out != "trapped\n" {
				t.Errorf("got %q and %#v, want status %d", out, err, status)
			}
		}
	})
}

func TestBackgroundChildDoesNotHoldRunUp(t *testing.T) {
	eachExecutor(t, func(t *testing.T, e executor.Executor) {
		out, err := run(t, e, "sleep 600 & echo $!")
		pid, _ := strconv.Atoi(strings.TrimSpace(out))
		if err != nil || pid < 2 {
			t.Fatalf("got %q, %v", out, err)
		}
		if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
			t.Errorf("the child should have been left running: %v", err)
		}
	})
}

func TestEndedContextStartsNothing(t *testing.T) {
	eachExecutor(t, func(t *testing.T, e executor.Executor) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		ran := filepath.Join(t.TempDir(), "ran")
		_, err := e.Run(ctx, executor.Command{Script: ": >" + shellescape.Quote(ran)})
		wantError(t, err, context.Canceled)
		if _, err := os.Stat(ran); err == nil {
			t.Error("the script ran")
		}
	})
}

func echoServer(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestDialedConnectionCarriesDataAndHasDeadlines(t *testing.T) {
	eachExecutor(t, func(t *testing.T, e executor.Executor) {
		conn, err := e.(executor.Dialer).DialContext(t.Context(), "tcp", echoServer(t))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		got := make([]byte, 4)
		_, _ = conn.Write([]byte("ping"))
		if _, err := io.ReadFull(conn, got); err != nil || string(got) != "ping" {
			t.Fatalf("got %q, %v", got, err)
		}
		_ = conn.SetReadDeadline(time.Now())
		_, err = conn.Read(got)
		wantError(t, err, os.ErrDeadlineExceeded)
	})
}
