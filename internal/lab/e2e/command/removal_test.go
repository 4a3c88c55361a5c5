//go:build e2e

package command

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

// playbook runs the command as ansible-playbook would be run, with no kubeconfig and no tool on the
// PATH, and returns all that it printed. It has to succeed.
func playbook(t *testing.T, l *lab.Lab, stdin string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), l.Command(), append([]string{"-i", lab.Inventory(), "-b", "remove-node.yml"}, args...)...)
	cmd.Dir, cmd.Env, cmd.Stdin = t.TempDir(), []string{"HOME=" + os.Getenv("HOME")}, strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Logf("noderemove %s\n%s", strings.Join(args, " "), out)
	return string(out)
}

func wantRemoved(t *testing.T, l *lab.Lab, hosts ...string) {
	t.Helper()
	nodes := l.Do("kubectl", "get", "nodes", "-o", "name")
	for _, host := range hosts {
		if strings.Contains(nodes, "node/"+host) {
			t.Errorf("%s is still a Node", host)
		}
		if left := l.Sh(host, `
			systemctl is-active --quiet kubelet && echo kubelet
			systemctl is-active --quiet etcd && echo etcd
			ls -d /etc/kubernetes/*.conf /var/lib/kubelet/* /var/lib/etcd/* 2>/dev/null || true`); left != "" {
			t.Errorf("%s still has:\n%s", host, left)
		}
	}
}

func TestOneWorkerWithASudoPassword(t *testing.T) {
	l := lab.Use(t, "w1")
	addUser(t, l, "w1", "asked", "asked ALL=(root) /bin/sh")
	extra := filepath.Join(t.TempDir(), "user.ini")
	if err := os.WriteFile(extra, []byte("w1 ansible_user=asked\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	watch := watchProcesses(t)
	out := playbook(t, l, sudoPassword+"\nyes\n", "-i", extra, "-K", "-vv", "-e", "node=w1")
	wantRemoved(t, l, "w1")

	processes := watch()
	if !strings.Contains(processes, "sudo -H -S") {
		t.Error("no sudo with a password was seen running")
	}
	journal := l.Sh("w1", "journalctl -b -o cat -t sudo -t sshd")
	for where, text := range map[string]string{"the output": out, "a process": processes, "the journal": journal} {
		if strings.Contains(text, "c0rrect") {
			t.Errorf("the password is in %s", where)
		}
	}
}

func TestTwoWorkersThroughAJumpHost(t *testing.T) {
	l := lab.Use(t, "w1", "w2")
	// The hosts' sshd says where each login came from.
	logins := func(host, from string) int {
		return len(regexp.MustCompile(`Accepted \w+ for deploy from `+regexp.QuoteMeta(from)+` `).
			FindAllString(l.Sh(host, "journalctl -b -o cat -t sshd"), -1))
	}
	jump := lab.Address("cp3")
	before := map[string]int{"w1": logins("w1", jump), "w2": logins("w2", jump)}
	// With both workers gone, a budget's pods have nowhere to go, so it never allows the last eviction.
	playbook(t, l, "", "--ssh-common-args", "-J deploy@"+jump, "-e", "node=w1,w2", "-e", "skip_confirmation=true", "--accept", "no-room",
		"-e", "drain_timeout=15s drain_retries=0 drain_disable_eviction=true")
	wantRemoved(t, l, "w1", "w2")
	for host, n := range before {
		if logins(host, jump) == n {
			t.Errorf("%s saw no login from the jump host", host)
		}
	}
}

func TestControlPlaneHost(t *testing.T) {
	l := lab.Use(t, "cp2")
	out := playbook(t, l, "yes\n", "-e", "node=cp2")
	wantRemoved(t, l, "cp2")
	if members := l.Do("etcdctl", "member", "list"); strings.Count(members, "started") != 2 || strings.Contains(members, lab.Address("cp2")) {
		t.Errorf("etcd's members:\n%s", members)
	}
	if !strings.Contains(out, "Removed cp2") {
		t.Error("the summary does not say so")
	}
	if again := playbook(t, l, "yes\n", "-e", "node=cp2"); !strings.Contains(again, "already been removed") {
		t.Error("a second run found work to do")
	}
}

// watchProcesses gathers the command line of each process that it catches, until the
// returned function is called. The hosts' processes show in this machine's /proc.
func watchProcesses(t *testing.T) func() string {
	stop, result := make(chan struct{}), make(chan string, 1)
	go func() {
		seen := map[string]bool{}
		for {
			dirs, _ := filepath.Glob("/proc/[0-9]*")
			for _, dir := range dirs {
				args, _ := os.ReadFile(dir + "/cmdline")
				seen[strings.ReplaceAll(string(args), "\x00", " ")] = true
			}
			select {
			case <-stop:
				result <- fmt.Sprint(seen)
				return
			case <-t.Context().Done():
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return func() string { close(stop); return <-result }
}
