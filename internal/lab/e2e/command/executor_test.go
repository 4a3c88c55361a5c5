//go:build e2e

package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

const sudoPassword = `c0rrect 'horse" $taple`

// addUser makes an account with deploy's key, a login script that prints and one sudoers rule, until
// the test ends.
func addUser(t *testing.T, l *lab.Lab, host, name, rule string) {
	t.Cleanup(func() { _, _ = l.TrySh(host, fmt.Sprintf("rm -f /etc/sudoers.d/%[1]s; userdel -rf %[1]s", name)) })
	l.Sh(host, fmt.Sprintf(`
		useradd -m -s /bin/bash %[1]s
		echo %[1]s:%[2]s | chpasswd
		install -D -m 644 /etc/ssh/authorized_keys/deploy ~%[1]s/.ssh/authorized_keys
		chown -R %[1]s ~%[1]s
		sed -i '1i printf Welcome; echo motd >&2' ~%[1]s/.bashrc
		echo '%[3]s' >/etc/sudoers.d/%[1]s`, name, shellescape.Quote(sudoPassword), rule))
}

func connect(t *testing.T, cfg executor.SSHConfig) *executor.SSH {
	t.Helper()
	conn, err := executor.NewSSH(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestExecutorAgainstOpenSSHAndSudo(t *testing.T) {
	l := lab.Use(t)
	addUser(t, l, "w2", "asked", "asked ALL=(ALL) /bin/sh")
	addUser(t, l, "w2", "plain", "")
	login := func(user string) *executor.SSH {
		return connect(t, executor.SSHConfig{Host: lab.Address("w2"), User: user})
	}

	for name, c := range map[string]struct {
		host executor.Executor
		user string
	}{
		"no sudo":           {login("plain"), "plain"},
		"no password":       {executor.Sudo(login("deploy"), executor.SudoConfig{}), "root"},
		"needless password": {executor.Sudo(login("deploy"), executor.SudoConfig{Password: sudoPassword}), "root"},
		"password":          {executor.Sudo(login("asked"), executor.SudoConfig{Password: sudoPassword}), "root"},
		"another user":      {executor.Sudo(login("asked"), executor.SudoConfig{User: "plain", Password: sudoPassword}), "plain"},
	} {
		t.Run(name, func(t *testing.T) {
			res, err := c.host.Run(t.Context(), executor.Command{Script: "id -un; cat", Stdin: []byte("input")})
			if err != nil || string(res.Stdout) != c.user+"\ninput" || len(res.Stderr) > 0 {
				t.Fatalf("got %q, %v", res, err)
			}
			cancellationLeavesNoProcess(t, l, c.host)
		})
	}

	t.Run("refusals", func(t *testing.T) {
		for want, host := range map[string]executor.Executor{
			"give the sudo password":  executor.Sudo(login("asked"), executor.SudoConfig{}),
			"check the sudo password": executor.Sudo(login("asked"), executor.SudoConfig{Password: "guess"}),
			"sudoers":                 executor.Sudo(login("plain"), executor.SudoConfig{Password: sudoPassword}),
			"check the user name":     login("nobody"),
		} {
			if _, err := host.Run(t.Context(), executor.Command{}); !errors.Is(err, executor.ErrDenied) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	})

	t.Run("beyond MaxSessions and MaxStartups", func(t *testing.T) {
		shared := login("deploy")
		var calls sync.WaitGroup
		for range 16 {
			jump := []executor.SSHConfig{{Host: lab.Address("cp3"), User: "deploy"}}
			for _, host := range []*executor.SSH{shared, connect(t, executor.SSHConfig{Host: lab.Address("w2"), User: "deploy", Jump: jump})} {
				calls.Go(func() {
					if _, err := host.Run(t.Context(), executor.Command{Script: "sleep 0.3"}); err != nil {
						t.Error(err)
					}
				})
			}
		}
		calls.Wait()
	})

	t.Run("tunnel", func(t *testing.T) {
		tunnel, err := login("deploy").DialContext(t.Context(), "tcp", "localhost:22")
		if err != nil {
			t.Fatal(err)
		}
		defer tunnel.Close()
		if banner, _ := io.ReadAll(io.LimitReader(tunnel, 4)); string(banner) != "SSH-" {
			t.Errorf("got %q", banner)
		}
		l.Sh("w2", "sed -i 's/^/no-port-forwarding /' ~plain/.ssh/authorized_keys")
		if _, err := login("plain").DialContext(t.Context(), "tcp", "localhost:22"); !errors.Is(err, executor.ErrForwardingRefused) {
			t.Errorf("got %v", err)
		}
	})
}

func cancellationLeavesNoProcess(t *testing.T, l *lab.Lab, host executor.Executor) {
	processes := func() string { return l.Sh("w2", `cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' '`) }
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failed := make(chan error, 1)
	go func() {
		_, err := host.Run(ctx, executor.Command{Script: `n=9876; sleep ${n}1 & (trap '' TERM; sleep ${n}2) & timeout 1h sleep ${n}3; sleep ${n}4`})
		failed <- err
	}()
	l.Eventually("the script runs", func() error {
		list := processes()
		if strings.Contains(list, "c0rrect") {
			t.Errorf("the password is in the process list: %s", list)
		}
		if strings.Count(list, "sleep 9876") != 4 {
			return errors.New(list)
		}
		return nil
	})
	cancel()
	if err := <-failed; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	l.Eventually("the script has gone", func() error {
		if list := processes(); strings.Contains(list, "sleep 9876") || strings.Contains(list, "sleep 2147483647") {
			return errors.New(list)
		}
		return nil
	})
}
