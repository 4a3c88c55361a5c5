//go:build unix

package executor_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/executor/executortest"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/sshtest"
)

const (
	otherUser    = "some one's account"
	sudoPassword = ` pa$$ 'w"o\rd `

	// Stand-ins for sudo, which change no user. The end-to-end tests have the real one.
	asksForPassword = `
		if [ "$2" = -n ]; then echo "sudo: a password is required" >&2; exit 1; fi
		until IFS= read -r given || { echo "sudo: no password was provided" >&2; exit 1; }; [ "$given" = "$RIGHT" ]; do
			echo "wrong" >>"$0.log"; echo "Sorry, try again." >&2
		done`
	asksNothing  = ":"
	knowsNotOfUs = `echo "deploy is not in the sudoers file." >&2; exit 1`
)

// installSudo returns the file in which the stand-in notes its arguments.
func installSudo(t *testing.T, policy string) (log string) {
	dir := t.TempDir()
	t.Setenv("RIGHT", sudoPassword)
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return write(t, filepath.Join(dir, "sudo"), `#!/bin/sh
		echo "$*" >>"$0.log"; echo "sudo: unable to resolve host" >&2
		`+policy+`
		until [ "$1" = -- ]; do shift; done; shift; "$@"`) + ".log"
}

// onlyTools leaves nothing else on the PATH.
func onlyTools(t *testing.T, names ...string) {
	dir := t.TempDir()
	for _, name := range names {
		path, err := exec.LookPath(name)
		if err == nil {
			err = os.Symlink(path, filepath.Join(dir, name))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
}

func TestPasswordReachesNeitherScriptNorCommandLine(t *testing.T) {
	for name, policy := range map[string]string{"sudo asks": asksForPassword, "sudo does not ask": asksNothing} {
		t.Run(name, func(t *testing.T) {
			log := installSudo(t, policy)
			t.Setenv("password", "exported before")
			root := executor.Sudo(executor.Local{}, executor.SudoConfig{User: otherUser, Password: sudoPassword})
			res, err := root.Run(t.Context(), executor.Command{Script: `cat; printf %s "$password"`, Stdin: []byte("\nown input")})
			if err != nil || string(res.Stdout) != "\nown input" || len(res.Stderr) > 0 {
				t.Errorf("got %q, %v", res, err)
			}
			if args, _ := os.ReadFile(log); strings.Contains(string(args), "pa$$") || !strings.Contains(string(args), "-u "+otherUser) {
				t.Errorf("sudo's arguments: %s", args)
			}
		})
	}
}

func TestWrongPasswordIsTriedOnce(t *testing.T) {
	log := installSudo(t, asksForPassword)
	_, err := run(t, executor.Sudo(executor.Local{}, executor.SudoConfig{User: otherUser, Password: "guess"}), "true")
	wantError(t, err, executor.ErrDenied, "Sorry", "check the sudo password")
	if noted, _ := os.ReadFile(log); strings.Count(string(noted), "wrong") != 1 || strings.Contains(err.Error(), "guess") {
		t.Errorf("sudo noted %q, and the error is %v", noted, err)
	}
}

func TestSudoRefusalGivesTheRemedy(t *testing.T) {
	for name, c := range map[string]struct{ policy, password, want string }{
		"no password":       {asksForPassword, "", "give the sudo password"},
		"no rights":         {knowsNotOfUs, "", "not in the sudoers file"},
		"line break in one": {asksNothing, "two\nlines", "line break"},
	} {
		t.Run(name, func(t *testing.T) {
			installSudo(t, c.policy)
			server := serve(t, sshtest.Config{Shell: realShell})
			_, err := run(t, executor.Sudo(connect(t, server.ClientConfig()), executor.SudoConfig{User: otherUser, Password: c.password}), "true")
			wantError(t, err, executor.ErrDenied, c.want, server.Addr())
		})
	}
}

func TestHostWithoutSudo(t *testing.T) {
	onlyTools(t, "id", "cat", "sleep")
	_, err := run(t, executor.Sudo(executor.Local{}, executor.SudoConfig{User: otherUser}), "true")
	wantError(t, err, executor.ErrDenied, "sudo is not installed")

	me, err := run(t, executor.Local{}, "id -un || echo "+strconv.Itoa(os.Getuid()))
	if err != nil {
		t.Fatal(err)
	}
	out, err := run(t, executor.Sudo(executor.Local{}, executor.SudoConfig{User: strings.TrimSpace(me), Password: "unused"}), `cat; echo "$PATH:"`)
	if err != nil || !strings.HasPrefix(out, os.Getenv("PATH")) || !strings.Contains(out, ":/usr/sbin:") || !strings.Contains(out, ":/usr/local/bin:") {
		t.Errorf("as the user who is logged in: got %q, %v", out, err)
	}
}

func TestSudoAroundAFakeKeepsItsAnswersAndAddsNoDialer(t *testing.T) {
	root := executor.Sudo((&executortest.Fake{TB: t}).Reply("test", "answer"), executor.SudoConfig{})
	if out, err := run(t, root, "true"); out != "answer" || err != nil {
		t.Errorf("got %q, %v", out, err)
	}
	if _, ok := root.(executor.Dialer); ok {
		t.Error("it claims to dial")
	}
}

func TestSimulatedHostGetsTheCommandAsItWasGiven(t *testing.T) {
	fake := (&executortest.Fake{TB: t}).Reply("read", "text").Fail("fail", &executor.ExitError{Status: 3, Stderr: "why"})
	host := connect(t, serve(t, sshtest.Config{Executor: fake}).ClientConfig())
	cmd := executor.Command{Name: "read", Script: "echo 'a' \"%b\\\"\n", Stdin: []byte{0, 255, '\n'}}
	for i, e := range []executor.Executor{host, executor.Sudo(host, executor.SudoConfig{Password: "x"})} {
		res, err := e.Run(t.Context(), cmd)
		if got := fake.Calls()[2*i]; err != nil || string(res.Stdout) != "text" || fmt.Sprint(got) != fmt.Sprint(cmd) {
			t.Errorf("the host got %q and answered %q, %v", got, res, err)
		}
		if _, err = e.Run(t.Context(), executor.Command{Name: "fail"}); fmt.Sprint(err) != "fail: exit status 3: why" {
			t.Errorf("got %v", err)
		}
	}
}

func TestPrintingShowsNoPassword(t *testing.T) {
	sudo := executor.SudoConfig{Password: "hunter2"}
	cfg := executor.SSHConfig{Host: "127.0.0.1", Password: "hunter2", Jump: []executor.SSHConfig{{Host: "::1", Password: "hunter2"}}}
	host := connect(t, cfg)
	for _, value := range []any{sudo, &sudo, cfg, &cfg, cfg.Jump, host, executor.Sudo(host, sudo), executor.Sudo(&executortest.Fake{TB: t}, sudo)} {
		encoded, _ := json.Marshal(value)
		if shown := fmt.Sprintf("%v %+[1]v %#[1]v %s", value, encoded); strings.Contains(shown, "hunter2") {
			t.Errorf("%T shows it: %s", value, shown)
		}
	}
}

func TestAScriptWhoseEndWasNotSeenHasNoResult(t *testing.T) {
	for name, c := range map[string]struct{ policy, script string }{
		"sudo swallows the output":    {"exec >/dev/null", "echo answer"},
		"the shell behind it is lost": {`until [ "$1" = -- ]; do shift; done; shift; "$@"; exit 1`, "kill -KILL $$"},
	} {
		t.Run(name, func(t *testing.T) {
			installSudo(t, c.policy)
			_, err := run(t, executor.Sudo(executor.Local{}, executor.SudoConfig{User: otherUser}), c.script)
			wantError(t, err, executor.ErrConnectionLost)
		})
	}
}
