//go:build unix

package kubespray

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// numbered repeats a format, with the numbers i and i+1 as its arguments.
func numbered(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i, i+1)
	}
	return b.String()
}

func TestInputThatMultipliesIsRefusedByTheBudget(t *testing.T) {
	doubling := "-- group_vars/all --\nt0: x\n" + numbered(20, "t%[2]d: '{{ t%[1]d }}{{ t%[1]d }}'\n")
	for name, c := range map[string]struct{ files, sshArgs, want string }{
		"templates": {
			files: doubling + "ansible_user: '{{ [" + strings.Repeat("t20 | list, ", 300) + "] | length }}'", want: "512 MiB produced",
		},
		"a device with no end": {sshArgs: "-F /dev/zero", want: "64 MiB read"},
		"includes": {
			files:   numbered(15, "-- .ssh/c%d --\nInclude"+strings.Repeat(" c%[2]d", 6)+"\n") + "-- .ssh/c15 --\n",
			sshArgs: "-F .ssh/c0", want: "1000000 files",
		},
		"aliases": {
			files: "-- group_vars/all --\nbig: &big " + strings.Repeat("x", 1<<20) + "\nmany: [" + strings.Repeat("*big, ", 5000) + "]",
			want:  "512 MiB produced",
		},
		"continuation lines": {
			files: "-- ansible.cfg --\n[defaults]\n" + numbered(150, "key%d = %d\n"+strings.Repeat(" x\n", 20_000)), want: "512 MiB produced",
		},
	} {
		t.Run(name, func(t *testing.T) {
			ansibletest.Enter(t, cluster+c.files)
			cfg := extra("node=w1")
			cfg.SSHCommonArgs = c.sshArgs
			inv, err := Load(t.Context(), cfg)
			if err == nil {
				_, err = inv.Hosts()
				_, planErr := inv.NewPlan()
				wantInvalid(t, planErr, "input budget", c.want)
			}
			wantInvalid(t, err, "input budget", c.want)
		})
	}
}

func TestLinksThatMultiplyAreRefusedByTheBudget(t *testing.T) {
	ansibletest.Enter(t, numbered(25, "-- d%d/.keep --\n%d\n")+"-- d25/hosts --\nw1\n")
	for i := range 25 {
		for _, name := range []string{"a", "b"} {
			if err := os.Symlink(fmt.Sprintf("../d%d", i+1), fmt.Sprintf("d%d/%s", i, name)); err != nil {
				t.Fatal(err)
			}
		}
	}
	wantInvalid(t, planError(t, Config{Inventories: []string{"d0"}}), "d0: ", "input budget", "1000000 files")
}

func TestAPipeThatNobodyWritesToEndsWithTheContext(t *testing.T) {
	ansibletest.Enter(t, cluster)
	if err := syscall.Mkfifo("pipe", 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		// This returns when Load has opened the other end.
		w, err := os.OpenFile("pipe", os.O_WRONLY, 0)
		if err == nil {
			context.AfterFunc(t.Context(), func() { w.Close() })
		}
		cancel()
	}()
	if _, err := Load(ctx, extra("@pipe")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestMatchExecIsRunAsSSHRunsIt(t *testing.T) {
	ansibletest.Enter(t, cluster+`
-- .ssh/config --
Match host other exec "touch never"
  Port 1
Match exec "test %h = w2"
  Port 2222
Match exec true
  ProxyCommand /usr/bin/sss_ssh_knownhostsproxy -p %p %h
`)
	t.Setenv("SHELL", "/bin/sh")
	for host, port := range map[string]int{"w1": 0, "w2": 2222} {
		if got := mustAccess(t, extra(), host).ssh; got.Port != port || !strings.Contains(got.ProxyCommand, "knownhostsproxy") {
			t.Errorf("%s: port %d through %q", host, got.Port, got.ProxyCommand)
		}
	}
	if _, err := os.Stat("never"); err == nil {
		t.Error("a command ran though the criterion before it did not hold")
	}
	_, err := mustLoad(t, extra()).access(noderemove.Host{Name: "a;touch never"})
	ansibletest.WantError(t, err, "not allowed in a command")
}

func TestPlanningAgainAndAgainDoesNotUseUpTheBudget(t *testing.T) {
	ansibletest.Enter(t, cluster)
	inv, err := Load(input.NewContext(t.Context(), input.Limited(input.Amount{Read: 1 << 20, Produced: 1 << 17, Files: 20, Time: time.Minute})), extra("node=w1"))
	for i := 0; i < 200 && err == nil; i++ {
		_, err = inv.NewPlan()
	}
	if err != nil {
		t.Error(err)
	}
}
