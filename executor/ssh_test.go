//go:build unix

package executor_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/executor/executortest"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/sshtest"
)

// parrot is a host that prints the script that it is given.
var parrot = executortest.Func(func(_ context.Context, cmd executor.Command) (executor.Result, error) {
	return executor.Result{Stdout: []byte(cmd.Script)}, nil
})

func mustAnswer(t *testing.T, host executor.Executor) {
	t.Helper()
	if out, err := run(t, host, "hello"); err != nil || out != "hello" {
		t.Errorf("got %q, %v", out, err)
	}
}

func failure(t *testing.T, cfg executor.SSHConfig) error {
	t.Helper()
	_, err := run(t, connect(t, cfg), "hello")
	return err
}

func TestManyCommandsShareOneConnectionWithinMaxSessions(t *testing.T) {
	for _, most := range []int{10, 1} {
		server := serve(t, sshtest.Config{Executor: parrot, MaxSessions: most})
		host := connect(t, server.ClientConfig())
		if server.Connections() != 0 {
			t.Error("it connected before the first call")
		}
		var calls sync.WaitGroup
		for range 30 {
			calls.Go(func() { mustAnswer(t, host) })
		}
		calls.Wait()
		if n := server.Connections(); n != 1 {
			t.Errorf("MaxSessions %d: %d connections", most, n)
		}
	}
}

func TestDroppedConnectionIsReopened(t *testing.T) {
	server := serve(t, sshtest.Config{Executor: parrot})
	host := connect(t, server.ClientConfig())
	for range 5 {
		mustAnswer(t, host)
		server.Drop()
	}
	if n := server.Connections(); n != 5 {
		t.Errorf("%d connections", n)
	}
}

func TestConnectionLostMidCommandIsNotRepeatedAndDoesNotStopIt(t *testing.T) {
	server := serve(t, sshtest.Config{Shell: realShell})
	host, dir := connect(t, server.ClientConfig()), t.TempDir()
	holds := func(file, want string) func() bool {
		return func() bool { got, _ := os.ReadFile(filepath.Join(dir, file)); return string(got) == want }
	}
	failed := make(chan error)
	go func() {
		_, err := run(t, host, "cd "+shellescape.Quote(dir)+"; echo began >>log; until [ -e go ]; do sleep 0.05; done; echo ended >>log")
		failed <- err
	}()
	eventually(t, "the script runs", holds("log", "began\n"))
	server.Drop()
	wantError(t, <-failed, executor.ErrConnectionLost, server.Addr())
	write(t, filepath.Join(dir, "go"), "")
	eventually(t, "the script has finished", holds("log", "began\nended\n"))
}

// relay passes connections on to address until silent is set, and from then on swallows their data.
func relay(t *testing.T, address string, silent *atomic.Bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	pass := func(to, from net.Conn) {
		defer to.Close()
		for chunk := make([]byte, 4096); ; {
			n, err := from.Read(chunk)
			if err != nil {
				return
			}
			if !silent.Load() {
				_, _ = to.Write(chunk[:n])
			}
		}
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("tcp", address); err == nil {
				go pass(near, far)
				go pass(far, near)
			}
		}
	}()
	return listener.Addr().String()
}

func TestHostThatFallsSilentIsNoticedByKeepalives(t *testing.T) {
	var silent atomic.Bool
	fake := (&executortest.Fake{TB: t}).Handle("test", func(context.Context, executor.Command) (executor.Result, error) {
		silent.Store(true)
		return executor.Result{}, nil
	})
	server := serve(t, sshtest.Config{Executor: fake})
	cfg := server.ClientConfig()
	cfg.Host, cfg.KeepAlive = relay(t, server.Addr(), &silent), 200*time.Millisecond
	wantError(t, failure(t, cfg), executor.ErrConnectionLost)
}

func TestSilentServerEndsAtTheTimeoutTheContextOrClose(t *testing.T) {
	var silent atomic.Bool
	silent.Store(true)
	server := serve(t, sshtest.Config{})
	cfg := server.ClientConfig()
	cfg.Host, cfg.Timeout = relay(t, server.Addr(), &silent), 50*time.Millisecond
	wantError(t, failure(t, cfg), executor.ErrUnreachable, cfg.Host, "no answer within 50ms")

	cfg.Timeout = time.Hour
	host := connect(t, cfg)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := host.Run(ctx, executor.Command{})
	wantError(t, err, context.DeadlineExceeded)

	defer time.AfterFunc(50*time.Millisecond, func() { _ = host.Close() }).Stop()
	for range 2 {
		_, err = run(t, host, "")
		wantError(t, err, net.ErrClosed, "unreachable")
	}
}

func TestClosedPortIsUnreachable(t *testing.T) {
	server := serve(t, sshtest.Config{})
	server.Close()
	wantError(t, failure(t, server.ClientConfig()), executor.ErrUnreachable, server.Addr(), "runs sshd")
}

func TestConnectionTurnedAwayByMaxStartupsIsTriedAgain(t *testing.T) {
	mustAnswer(t, connect(t, serve(t, sshtest.Config{Executor: parrot, TurnAway: 2}).ClientConfig()))
}

func TestAccountThatMayRunNothingIsDenied(t *testing.T) {
	nologin := serve(t, sshtest.Config{Shell: []string{"/bin/sh", "-c", "echo Please login as ubuntu; exit 142"}})
	wantError(t, failure(t, nologin.ClientConfig()), executor.ErrDenied, "Please login as ubuntu")
	wantError(t, failure(t, serve(t, sshtest.Config{}).ClientConfig()), executor.ErrDenied, "does not run commands")
}

func TestJumpHostsAreCrossedInOrder(t *testing.T) {
	var route sync.Map
	jump := func(name string) *sshtest.Server {
		return serve(t, sshtest.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			route.Store(name, address)
			return executor.Local{}.DialContext(ctx, network, address)
		}})
	}
	near, far, target := jump("near"), jump("far"), serve(t, sshtest.Config{Executor: parrot})
	cfg := target.ClientConfig()
	cfg.Jump = []executor.SSHConfig{near.ClientConfig(), far.ClientConfig()}
	host := connect(t, cfg)
	mustAnswer(t, host)
	first, _ := route.Load("near")
	second, _ := route.Load("far")
	if first != far.Addr() || second != target.Addr() {
		t.Errorf("the jump hosts dialled %v and %v", first, second)
	}
	near.Drop()
	mustAnswer(t, host)

	far.Close()
	wantError(t, failure(t, cfg), executor.ErrUnreachable, "jump host deploy@"+far.Addr())
	cfg.Jump = []executor.SSHConfig{target.ClientConfig()}
	wantError(t, failure(t, cfg), executor.ErrDenied, "AllowTcpForwarding")
}

func TestRefusedForwardingDiffersFromAClosedPort(t *testing.T) {
	_, err := connect(t, serve(t, sshtest.Config{}).ClientConfig()).DialContext(t.Context(), "tcp", "127.0.0.1:2379")
	wantError(t, err, executor.ErrForwardingRefused, "127.0.0.1:2379")

	server := serve(t, sshtest.Config{Executor: parrot, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("nothing listens")
	}})
	host := connect(t, server.ClientConfig())
	for _, address := range []string{"127.0.0.1:2379", "no port"} {
		if _, err = host.DialContext(t.Context(), "tcp", address); err == nil || errors.Is(err, executor.ErrForwardingRefused) {
			t.Errorf("%s: got %v", address, err)
		}
	}
	if mustAnswer(t, host); server.Connections() != 1 {
		t.Errorf("%d connections", server.Connections())
	}
}

// The test binary is its own netcat.
func init() {
	if len(os.Args) != 3 || os.Args[1] != "netcat" {
		return
	}
	conn, err := net.Dial("tcp", os.Args[2])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		_ = conn.Close()
	}()
	_, _ = io.Copy(os.Stdout, conn)
	os.Exit(0)
}

func TestProxyCommandIsTheConnection(t *testing.T) {
	cfg := serve(t, sshtest.Config{Executor: parrot}).ClientConfig()
	cfg.ProxyCommand = shellescape.Quote(os.Args[0]) + " netcat %h:%p"
	mustAnswer(t, connect(t, cfg))

	cfg.ProxyCommand = "echo %r is 100%% refused >&2"
	wantError(t, failure(t, cfg), executor.ErrUnreachable, "deploy is 100% refused")
}

func TestHostAndPortAreParsed(t *testing.T) {
	for host, want := range map[string]string{
		"node-1.example":   "u@node-1.example:2200",
		"192.0.2.1:2222":   "u@192.0.2.1:2222",
		"2001:db8::1":      "u@[2001:db8::1]:2200",
		"[2001:db8::1]":    "u@[2001:db8::1]:2200",
		"[2001:db8::1]:23": "u@[2001:db8::1]:23",
		"fe80::1%eth0":     "u@[fe80::1%eth0]:2200",
	} {
		if got := connect(t, executor.SSHConfig{Host: host, Port: 2200, User: "u"}).String(); got != want {
			t.Errorf("%s: got %s, want %s", host, got, want)
		}
	}
}

func TestBadConfigurationIsRefusedAtOnce(t *testing.T) {
	for _, cfg := range []executor.SSHConfig{
		{}, {Host: "a b"}, {Host: "$(id)"}, {Host: "-oProxyCommand=id"}, {Host: "me@a"},
		{Host: "a:ssh"}, {Host: "a:0"}, {Host: "a", Port: 65536}, {Host: "a", Timeout: -1},
		{Host: "a", Jump: []executor.SSHConfig{{}}},
		{Host: "a", Jump: []executor.SSHConfig{{Host: "b"}}, ProxyCommand: "nc"},
		{Host: "a", User: "`id`", ProxyCommand: "nc %r"},
	} {
		if _, err := executor.NewSSH(cfg); err == nil {
			t.Errorf("%v was accepted", cfg)
		}
	}
}
