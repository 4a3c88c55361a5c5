package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func TestTheSchedulersWholeMessageNeedsVerbose(t *testing.T) {
	const cause, more = "0/5 nodes are available: 4 Insufficient cpu", ". preemption: 0/5 nodes are available"
	err := &drain.BlockedError{Node: "w1", Err: context.DeadlineExceeded, Blockers: []drain.Blocker{{Workload: "shop", Detail: cause + more}}}
	p := new(app).problemsOf(err)[0]
	if short := p.describe(false); !strings.Contains(short, cause) || strings.Contains(short, more) || strings.Contains(short, "deadline") {
		t.Errorf("got %s", short)
	}
	if long := p.describe(true); !strings.Contains(long, cause+more) {
		t.Errorf("with -v, got %s", long)
	}
}

func TestTheSummarySaysHowAResetHostJoinsAgain(t *testing.T) {
	for status, want := range map[noderemove.Status]bool{noderemove.StatusDone: true, noderemove.StatusSkipped: false} {
		w1 := noderemove.TargetReport{Name: "w1", Complete: true, Steps: []noderemove.StepState{{Step: noderemove.StepReset, Status: status}}}
		report := &noderemove.Report{Changed: true, Operation: noderemove.OperationRemove, Targets: []noderemove.TargetReport{w1}}
		a := &app{console: newScreen(80, 24, false).console, report: report}
		if got := a.summary(); strings.Contains(got, "systemctl enable kubelet") != want {
			t.Errorf("with a reset that is %s, got %s", status, got)
		}
	}
}

func TestEveryKubectlCommandNamesTheClusterOnce(t *testing.T) {
	c := cluster{file: "/my files/admin.conf", context: "prod$1"}
	const flags = "--kubeconfig '/my files/admin.conf' --context 'prod$1' "
	got := c.nameIn(c.nameIn("run: kubectl delete pv a && kubectl rook-ceph -n rook ceph status; keep /bin/kubectl there"))
	if got != "run: kubectl "+flags+"delete pv a && kubectl rook-ceph "+flags+"-n rook ceph status; keep /bin/kubectl there" {
		t.Errorf("got %s", got)
	}
	var overSSH cluster
	overSSH.follow(&noderemove.Plan{Server: "https://cp2:6443"})
	if got := overSSH.nameIn("kubectl uncordon w1"); got != "kubectl --server https://cp2:6443 uncordon w1" {
		t.Errorf("without a kubeconfig, got %s", got)
	}
}

func TestAKubectlCommandInAnErrorNamesTheCluster(t *testing.T) {
	a := &app{cluster: cluster{context: "prod"}}
	got := a.problemsOf(errors.New("run kubectl delete node cp1, or correct it with kubectl -n kube-system edit configmap c"))[0].Message
	if got != "run kubectl --context prod delete node cp1, or correct it with kubectl --context prod -n kube-system edit configmap c" {
		t.Errorf("got %s", got)
	}
}

func TestNoFlagComesBeforeAPluginsNameOrIntoASentence(t *testing.T) {
	c := cluster{context: "prod"}
	for _, advice := range []string{"run: kubectl mayastor get volume-replica-topologies", "the gate says: kubectl is missing"} {
		if got := c.nameIn(advice); got != advice {
			t.Errorf("got %s", got)
		}
	}
}

func TestAKubeconfigThatNamesARemovedServerIsLeftToDo(t *testing.T) {
	const cp1, cp2 = "https://cp1:6443", "https://cp2:6443"
	const correction = "kubectl --context prod --server " + cp2 + " config set-cluster kubernetes"
	for name, tc := range map[string]struct{ flag, used, target, want string }{
		"the run uses the kubeconfig's server":    {"", cp1, "w1", ""},
		"the run has switched to another":         {"", cp2, "cp1", correction},
		"--server leads past the target":          {cp2, cp2, "cp1", correction},
		"--server leads past a server that stays": {cp2, cp2, "w1", ""},
	} {
		c := cluster{config: &rest.Config{Host: cmp.Or(tc.flag, cp1)}, context: "prod", entry: "kubernetes", saved: cp1, server: tc.flag}
		c.follow(&noderemove.Plan{Server: tc.used, Targets: []noderemove.Target{{Name: tc.target}}})
		report := &noderemove.Report{Changed: true, Operation: noderemove.OperationRemove}
		c.nameInReport(report)
		if _, got, _ := strings.Cut(strings.Join(report.FollowUps, ""), "run: "); got != tc.want {
			t.Errorf("%s: got %q", name, report.FollowUps)
		}
	}
}
