//go:build e2e

// Package wide_test removes hosts from the lab's variants, with the command. `lab test --wide` runs
// it once on each, and runs the tests named TestVolumes... on the ordinary lab.
package wide_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// cluster is a variant of the lab, and the hosts that it still has.
type cluster struct {
	variant
	nodes, members []string
}

// Each removal starts from what the one before it left, so nothing is restored.
func TestHostsLeaveOneAfterAnother(t *testing.T) {
	v, known := variants[lab.Variant()]
	if !known {
		t.Fatal("this test needs a variant of the lab: run `internal/lab/lab test --wide`")
	}
	l := lab.Use(t, "cp1")
	for host, script := range v.proof {
		l.Sh(host, script)
	}
	c := &cluster{v, []string{"cp1", "cp2", "cp3", "w1", "w2"}, []string{"cp1", "cp2", "cp3"}}
	if v.etcdOnly != "" {
		c.members = append(c.members, v.etcdOnly)
	}

	t.Run("a worker", func(t *testing.T) { c.remove(t, l.For(t), "w1") })
	if v.etcdOnly != "" {
		t.Run("a host with etcd alone", func(t *testing.T) { c.remove(t, l.For(t), v.etcdOnly) })
	}
	t.Run("the first control plane", func(t *testing.T) { c.removeFirstControlPlane(t, l.For(t)) })
	t.Run("the cluster works with that machine powered off", func(t *testing.T) { c.worksWithout(t, l.For(t), "cp1") })
}

func (c *cluster) removeFirstControlPlane(t *testing.T, l *lab.Lab) {
	// HAProxy checks each server that it knows every 2 s, so its packets show which settings it runs with.
	checksOfCP1 := func() string {
		return l.Sh("w2", fmt.Sprintf(`rule='OUTPUT -d %s -p tcp --syn --dport 6443'
			iptables -I $rule; sleep 5; iptables -nvxL OUTPUT 1 | awk '{print $1}'; iptables -D $rule`, lab.Address("cp1")))
	}
	if c.haproxyPod && checksOfCP1() == "0" {
		t.Fatal("HAProxy on w2 does not check cp1")
	}
	const haproxyMaster = "pgrep --oldest -x haproxy || true"
	master := l.Sh("w2", haproxyMaster)

	report := c.remove(t, l, "cp1")

	if c.haproxyPod {
		if n := checksOfCP1(); n != "0" {
			t.Errorf("HAProxy on w2 still tried cp1 %s times", n)
		}
		if now := l.Sh("w2", haproxyMaster); now != master {
			t.Errorf("HAProxy on w2 was restarted and not reloaded: its master was %s, and is %s", master, now)
		}
	}
	if c.plainKubeadm {
		// The load balancer is the operator's own, so it keeps running, and the report asks for the edit.
		l.Sh("cp1", "systemctl is-active haproxy; test -f /etc/haproxy/haproxy.cfg; test -f /etc/keepalived/keepalived.conf")
		if holds := l.Sh("cp1", "ip address"); strings.Contains(holds, lab.VirtualAddress) {
			t.Errorf("cp1 still holds the virtual address:\n%s", holds)
		}
		if !strings.Contains(strings.Join(report.FollowUps, "\n"), "/etc/haproxy/haproxy.cfg") {
			t.Errorf("the load balancer's settings are not left to do: %q", report.FollowUps)
		}
	}
}

// remove runs the command as an operator of this kind of cluster would, and checks the outcome
// without the library.
func (c *cluster) remove(t *testing.T, l *lab.Lab, host string) noderemove.Report {
	t.Helper()
	args := []string{"-i", lab.Inventory(), "-b", "remove-node.yml", "-e", "node=" + host}
	if c.plainKubeadm {
		args = []string{host, "--kubeconfig", os.Getenv("KUBECONFIG"), "-u", "deploy"}
	}
	isMember := slices.Contains(c.members, host)
	snapshot := filepath.Join(t.TempDir(), "etcd.db")
	if isMember {
		args = append(args, "-e", "update_survivors=true", "-e", "etcd_snapshot_path="+snapshot)
	}
	report := run(t, l, append(args, "-e", "skip_confirmation=true", "-o", "json"), func(noderemove.Event) {})
	isHost := func(name string) bool { return name == host }
	c.nodes, c.members = slices.DeleteFunc(c.nodes, isHost), slices.DeleteFunc(c.members, isHost)
	if !c.plainKubeadm {
		dropFromInventory(t, host)
	}

	if len(report.Targets) != 1 || !report.Targets[0].Complete || !report.Changed {
		t.Fatalf("the report: %+v", report)
	}
	if warnings := finding.On(report.Findings, report.Targets[0].Name); len(warnings) > 0 {
		t.Errorf("warnings on a healthy cluster: %q", warnings)
	}
	for _, followUp := range report.FollowUps {
		expected := strings.Contains(followUp, "inventory")
		if c.plainKubeadm {
			expected = isMember // the load balancer is the operator's to change
		}
		if !expected && !strings.Contains(followUp, "leaves your control") {
			t.Errorf("left to do: %s", followUp)
		}
	}
	if info, err := os.Stat(snapshot); isMember && (err != nil || info.Size() < 100_000) {
		t.Errorf("the snapshot: %v, %v", info, err)
	}
	c.wantMembers(t, l)
	c.wantNoReferences(t, l, host)
	l.WantNodes(c.nodes...)
	l.WantClean(host)
	return report
}

// run runs the command, which prints its events as it goes and then its report.
func run(t *testing.T, l *lab.Lab, args []string, onEvent func(noderemove.Event)) (report noderemove.Report) {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), l.Command(), args...)
	cmd.Dir, cmd.Env, cmd.Stderr = t.TempDir(), []string{"HOME=" + os.Getenv("HOME")}, &stderr
	stdout, err := cmd.StdoutPipe()
	if err := cmp.Or(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	var last json.RawMessage
	for lines := json.NewDecoder(stdout); lines.Decode(&last) == nil; {
		var event noderemove.Event
		if json.Unmarshal(last, &event) == nil && event.Step != "" {
			onEvent(event)
		}
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("noderemove %s: %v\n%s%s", strings.Join(args, " "), err, &stderr, last)
	}
	t.Log(string(last))
	if err := json.Unmarshal(last, &report); err != nil {
		t.Fatal(err)
	}
	return report
}

func dropFromInventory(t *testing.T, host string) {
	t.Helper()
	content, err := os.ReadFile(lab.Inventory())
	if err != nil {
		t.Fatal(err)
	}
	lines := slices.DeleteFunc(strings.Split(string(content), "\n"), func(line string) bool { return strings.HasPrefix(line, host+" ") })
	if err := os.WriteFile(lab.Inventory(), []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
}

func (c *cluster) wantMembers(t *testing.T, l *lab.Lab) {
	t.Helper()
	peerPorts := map[string][]string{"2380": {"etcdctl"}}
	if c.eventsEtcd {
		peerPorts["2382"] = []string{"etcdctl", "--events"}
	}
	for port, etcdctl := range peerPorts {
		list := l.Do(append(etcdctl, "member", "list")...)
		missing := slices.ContainsFunc(c.members, func(host string) bool {
			return !strings.Contains(list, net.JoinHostPort(lab.Address(host), port))
		})
		if missing || len(strings.Split(list, "\n")) != len(c.members) {
			t.Errorf("the members of etcd are\n%s\nwant those of %v", list, c.members)
		}
		l.Do(append(etcdctl, "endpoint", "health", "--cluster")...)
	}
}

func (c *cluster) wantNoReferences(t *testing.T, l *lab.Lab, removed string) {
	t.Helper()
	places := "/etc/kubernetes /etc/etcd*.env /etc/nginx"
	if c.haproxyPod {
		places += " /etc/haproxy"
	}
	search := fmt.Sprintf(`grep -rsFw %[1]s %[2]s || true; ps -ww -C kube-apiserver,etcd -o args= | grep -Fw %[1]s || true`, lab.Address(removed), places)
	for _, host := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.nodes, c.members)))) {
		if found := l.Sh(host, search); found != "" {
			t.Errorf("%s still points at %s:\n%s", host, removed, found)
		}
	}
	if all := l.Do("kubectl", "get", "configmaps", "-A", "-o", "yaml"); strings.Contains(all, lab.Address(removed)) {
		t.Errorf("a ConfigMap still points at %s:\n%s", removed, all)
	}
}

// worksWithout shows that the worker that is left still gets its pods, by its usual way to the API.
func (c *cluster) worksWithout(t *testing.T, l *lab.Lab, host string) {
	if slices.Contains(c.nodes, host) {
		t.Fatalf("%s was not removed", host)
	}
	l.Do("stop", host)
	if c.plainKubeadm {
		l.Eventually("the virtual address answers", func() error {
			_, err := l.Try("", "run", "kubectl", "get", "nodes", "--request-timeout=2s")
			return err
		})
	}
	l.Do("kubectl", "run", "afterwards", "--image=localhost/lab/busybox:1")
	l.Do("kubectl", "wait", "--for=condition=Ready", "pod/afterwards", "--timeout=120s")
	l.Do("kubectl", "rollout", "status", "deployment/web", "--timeout=60s")
}
