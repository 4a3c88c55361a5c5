//go:build e2e

// Package removal_test removes the lab's workers through the library.
package removal_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

var allNodes = []string{"cp1", "cp2", "cp3", "w1", "w2"}

// watchWeb follows the pods of the Deployment web, and returns how few were ever available.
func watchWeb(t *testing.T, l *lab.Lab) (fewest func() int) {
	t.Helper()
	pods, selector := l.Client("cp2").CoreV1().Pods("default"), metav1.ListOptions{LabelSelector: "app=web"}
	list, err := pods.List(t.Context(), selector)
	if err != nil {
		t.Fatal(err)
	}
	selector.ResourceVersion = list.ResourceVersion
	w, err := pods.Watch(t.Context(), selector)
	if err != nil {
		t.Fatal(err)
	}
	available := map[string]bool{}
	note := func(pod *corev1.Pod, deleted bool) {
		delete(available, pod.Name)
		for _, c := range pod.Status.Conditions {
			if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue && pod.DeletionTimestamp == nil && !deleted {
				available[pod.Name] = true
			}
		}
	}
	for _, pod := range list.Items {
		note(&pod, false)
	}
	result := make(chan int, 1)
	go func() {
		least := len(available)
		for e := range w.ResultChan() {
			if pod, ok := e.Object.(*corev1.Pod); ok {
				note(pod, e.Type == watch.Deleted)
				least = min(least, len(available))
			}
		}
		result <- least
	}()
	return func() int { w.Stop(); return <-result }
}

func TestAWorkerLeavesWithinItsBudgetAndCanJoinAgain(t *testing.T) {
	l := lab.Use(t, "w1")
	// Kubespray keeps the kubelet's flags and the API proxy in the directory that a reset empties.
	l.Sh("w1", "tar -C / -cf /root/own.tar etc/kubernetes/kubelet.env etc/kubernetes/kubeadm-config.yaml etc/kubernetes/manifests etc/cni/net.d")
	fewest := watchWeb(t, l)

	report := l.Remove(l.Plan("w1"))

	if got := fewest(); got != 3 {
		t.Errorf("at the worst moment %d of 4 web pods were available, want 3", got)
	}
	if !report.Changed || !report.Targets[0].Complete {
		t.Errorf("report: %+v", report)
	}
	l.WantNodes("cp1", "cp2", "cp3", "w2")
	l.WantClean("w1")

	l.Sh("w1", "tar -C / -xf /root/own.tar; mkdir -p /etc/kubernetes/ssl; kubeadm join --config /etc/kubernetes/kubeadm-config.yaml")
	l.WaitForJoin("w1")
	l.WantNodes(allNodes...)
}

func TestWhatIsNotConfirmedOrNotKnownChangesNothing(t *testing.T) {
	l := lab.Use(t)
	state := func() string {
		return l.Do("kubectl", "get", "pods", "-o", "jsonpath={.items[*].metadata.uid}") +
			l.Do("kubectl", "get", "leases", "-n", "kube-system", "--field-selector", "metadata.name=noderemove", "-o", "yaml") +
			l.Do("etcdctl", "member", "list") +
			l.Sh("w1", "systemctl show -p MainPID kubelet; ls /etc/kubernetes") + l.Sh("cp3", "systemctl show -p MainPID kubelet; ls /etc/kubernetes")
	}
	before := state()

	l.Refuses(l.Plan(), noderemove.ErrInvalid)
	l.Refuses(l.Plan("w1", " "), noderemove.ErrInvalid)
	_, err := l.Plan("w1", "ww2").Build(t.Context())
	if unknown, ok := errors.AsType[*noderemove.UnknownNameError](err); !ok || !strings.Contains(unknown.Error(), "did you mean w2") {
		t.Errorf("an unknown name: %v", err)
	}
	declined := l.Plan("w1", "cp3").SkipConfirmation(false).WithConfirmer(noderemove.Prompt(strings.NewReader("y\n"), io.Discard))
	if err := lab.Attempt(t.Context(), declined); !errors.Is(err, noderemove.ErrNotConfirmed) {
		t.Errorf("declined: %v", err)
	}
	plan, err := l.Plan("w1", "cp3").Build(t.Context())
	if err != nil || !strings.Contains(plan.String(), "emptyDir data: default/scratch-") {
		t.Errorf("a plan that is only built: %v\n%s", err, plan)
	}

	t.Run("a stale address leads to another Node's machine", func(*testing.T) {
		l.Refuses(l.Plan("w1").WithHosts(noderemove.Host{Name: "w1", Address: lab.Address("w2")}), noderemove.ErrIdentity)
	})
	t.Run("a name without a Node leads to another Node's machine", func(*testing.T) {
		l.Refuses(l.Plan("old").WithHosts(noderemove.Host{Name: "old", Address: "w2", ClusterAddresses: []string{"10.77.0.99"}}), noderemove.ErrIdentity)
	})
	t.Run("a caller's client is aimed at the target", func(*testing.T) {
		l.Refuses(l.Plan("cp1").WithKubeClient(l.Client("cp1")), noderemove.ErrDependedOn)
	})
	t.Run("a Ready Node is said to be off", func(*testing.T) {
		l.Refuses(l.Plan("w1").NodePoweredOff(true), noderemove.ErrIdentity)
	})

	l.WantNodes(allNodes...)
	if after := state(); after != before {
		t.Errorf("something changed:\n%s\n---\n%s", before, after)
	}
}

func TestABudgetThatNeverYields(t *testing.T) {
	l := lab.Use(t, "w1")
	l.Do("kubectl", "patch", "pdb", "web", "--type=merge", "-p", `{"spec":{"maxUnavailable":0}}`)
	l.Do("kubectl", "wait", "pdb/web", "--for=jsonpath={.status.disruptionsAllowed}=0")
	l.Sh("w1", "iptables -I INPUT -s 10.77.0.1 -p tcp --syn --dport 22")
	members, retries := l.Do("etcdctl", "member", "list"), 0
	plan := func() *noderemove.Builder {
		return l.Plan("w1").DrainTimeout(2 * time.Second).DrainRetries(2).DrainRetryDelay(100 * time.Millisecond).
			WithEventHandler(func(e noderemove.Event) {
				if e.Kind == noderemove.EventRetrying {
					retries++
				}
			})
	}

	err := lab.Attempt(t.Context(), plan())
	blocked, ok := errors.AsType[*drain.BlockedError](err)
	if !ok || blocked.Blockers[0].Cause != drain.CauseBudget || retries != 2 {
		t.Fatalf("after %d retries: %v", retries, err)
	}
	l.WantNodes("cp1", "cp2", "cp3", "w1", "true", "w2")
	l.Sh("w1", "systemctl is-active kubelet; test -f /etc/kubernetes/kubelet.conf")
	if l.Do("etcdctl", "member", "list") != members {
		t.Error("etcd has changed")
	}

	logins := func() (n int) {
		if _, err := fmt.Sscan(l.Sh("w1", "iptables -nvxL INPUT | awk '/dpt:22/ {print $1}'"), &n); err != nil {
			t.Fatal(err)
		}
		return n
	}
	before := logins()
	l.Remove(plan().AllowUngracefulRemoval(true).ResetNodes(false))
	if got := logins() - before - 1; got != 0 { // the count itself takes one
		t.Errorf("without a reset, %d connections reached the target", got)
	}
	if retries != 2 {
		t.Errorf("an ungraceful removal tried %d more times", retries-2)
	}
	l.WantNodes("cp1", "cp2", "cp3", "w2")
}

func TestAnInterruptedWorkerRemovalFinishesAfterAReboot(t *testing.T) {
	l := lab.Use(t, "w1")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	actions := 0
	err := lab.Attempt(ctx, l.Plan("w1").WithEventHandler(func(e noderemove.Event) {
		if e.Step == noderemove.StepReset && e.Kind == noderemove.EventProgress {
			if actions++; actions == 3 {
				cancel()
			}
		}
	}))
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("the first run: %v", err)
	}
	l.Sh("w1", "sync")
	l.Do("stop", "w1")
	l.Do("start", "w1")

	report := l.Remove(l.Plan("w1"))
	if drained := report.Targets[0].Steps[1]; drained.Status != noderemove.StatusAlreadyDone {
		t.Errorf("behind a stopped kubelet: %+v", drained)
	}
	l.WantClean("w1")
	l.WantNodes("cp1", "cp2", "cp3", "w2")

	again := l.Remove(l.Plan("w1").WithHosts(noderemove.Host{Name: "w1", Address: lab.Address("w1")}))
	if again.Changed {
		t.Errorf("a host that has left: %+v", again.Targets[0].Steps)
	}
}
