//go:build e2e

package lab

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// Plan starts a plan as a program with a kubeconfig and SSH would. The kubeconfig names cp1, and
// the events go to the test's log.
func (l *Lab) Plan(names ...string) *noderemove.Builder {
	return noderemove.NewPlan(names...).
		WithRESTConfig(l.RESTConfig("cp1")).
		WithSSH(executor.SSHConfig{User: "deploy"}, executor.SudoConfig{}).
		WithEventHandler(func(e noderemove.Event) { l.tb.Log(e) }).
		SkipConfirmation(true)
}

// Remove builds and runs a plan that has to succeed.
func (l *Lab) Remove(b *noderemove.Builder) *noderemove.Report {
	l.tb.Helper()
	plan, err := b.Build(l.tb.Context())
	if err != nil {
		l.tb.Fatalf("Build: %v", err)
	}
	l.tb.Log("\n", plan)
	report, err := plan.Run(l.tb.Context())
	if err != nil {
		l.tb.Fatalf("Run: %v", err)
	}
	return report
}

// Attempt builds and runs a plan, and returns the first error.
func Attempt(ctx context.Context, b *noderemove.Builder) error {
	plan, err := b.Build(ctx)
	if err == nil {
		_, err = plan.Run(ctx)
	}
	return err
}

// Refuses fails the test unless Build refuses the plan for this reason.
func (l *Lab) Refuses(b *noderemove.Builder, reason error) {
	l.tb.Helper()
	_, err := b.Build(l.tb.Context())
	if !errors.Is(err, reason) {
		l.tb.Fatalf("Build: got %v, want %v", err, reason)
	}
	l.tb.Log("refused: ", err)
}

// WantNodes fails the test unless exactly these Nodes exist, and none is cordoned.
func (l *Lab) WantNodes(want ...string) {
	l.tb.Helper()
	got := strings.Fields(l.Do("kubectl", "get", "nodes", "-o", "jsonpath={range .items[*]}{.metadata.name} {.spec.unschedulable} {end}"))
	if !slices.Equal(got, want) {
		l.tb.Fatalf("Nodes (with \"true\" after a cordoned one): got %v, want %v", got, want)
	}
}

// WaitForJoin waits until a host that ran `kubeadm join` has a Ready Node. That command can return
// before the kubelet has registered, and a wait for a condition fails at once on a missing object.
func (l *Lab) WaitForJoin(node string) {
	l.tb.Helper()
	l.Do("kubectl", "wait", "--for=create", "node/"+node, "--timeout=90s")
	l.Do("kubectl", "wait", "--for=condition=Ready", "node/"+node, "--timeout=90s")
}

// WantClean fails the test unless a new login to the host finds nothing of Kubernetes or etcd.
func (l *Lab) WantClean(host string) {
	l.tb.Helper()
	left := l.Sh(host, `
		pgrep -a 'kubelet|kube-|^etcd$|nginx|httpd|containerd-shim' || true
		systemctl is-enabled --quiet kubelet 2>/dev/null && echo kubelet is enabled
		find /etc/kubernetes /var/lib/kubelet /var/lib/etcd /var/lib/etcd-events /etc/ssl/etcd /etc/cni/net.d -type f 2>/dev/null |
			grep -E 'conf$|\.crt|\.key|\.pem|/member/|/pods/|/manifests/' || true
		grep -ls kubepods /proc/[0-9]*/cgroup || true
		grep kubelet /proc/mounts || true
		{ iptables-save; ip6tables-save; } | grep KUBE- || true
		ip -o link | grep cni0 || true`)
	if left != "" {
		l.tb.Fatalf("%s still has:\n%s", host, left)
	}
}

// MarkUnreachable does for a Node whose kubelet has stopped what the node controller would do in a minute.
func (l *Lab) MarkUnreachable(node string) {
	l.tb.Helper()
	l.Do("kubectl", "patch", "node", node, "--subresource=status", "-p", `{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`)
}
