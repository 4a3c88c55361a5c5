package noderemove_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func TestOrder(t *testing.T) {
	simulate(t, "the steps of a control plane", usual, func(w *world) {
		w.succeeds(w.plan("cp1"))
		w.inOrder("create leases", "patch nodes cp1", "eviction", "move the leadership", "remove cp1", "update configmaps",
			"cp1: stop the kubelet", "cp1: delete the cluster's CA", "delete nodes cp1")
		w.gone("cp1")
	})
	simulate(t, "workers first, then one at a time, the dead first and the leader last", sized(7, 2, 0), func(w *world) {
		w.Etcd[0].Stop("cp3")
		report := w.succeeds(w.plan("cp1", "cp2", "w2", "cp3", "w1"))
		var order []string
		for _, target := range report.Targets {
			order = append(order, target.Name)
		}
		wantList(w, "the report's order", order, "w2", "w1", "cp3", "cp2", "cp1")
		w.inOrder("delete nodes w1", "remove cp3", "delete nodes cp3", "remove cp2", "delete nodes cp2", "remove cp1")
		w.gone(order...)
	})
	for forks, want := range map[int]time.Duration{1: 4 * time.Minute, 2: 2 * time.Minute, 10: time.Minute} {
		simulate(t, fmt.Sprint("four workers with forks ", forks), sized(1, 4, 0), func(w *world) {
			w.on("stop the kubelet", always, func(do func() error) error { time.Sleep(time.Minute); return do() })
			began := time.Now()
			w.succeeds(w.plan("w1", "w2", "w3", "w4").Forks(forks))
			w.took(began, want, want+5*time.Second)
			w.gone("w1", "w2", "w3", "w4")
		})
	}
}

func TestAnyErrorsFatal(t *testing.T) {
	simulate(t, "by default one failure stops the others", usual, func(w *world) {
		w.pin("w1")
		report := w.fails(impatient(w.plan("w1", "w2")).Forks(1), nil, "w1: drain")
		w.wantSteps(report.Targets[1].Steps, "cordon=done drain=pending volumes=pending replacements=pending reset=pending delete=pending")
		w.whole("w1", "w2")
	})
	simulate(t, "without it the others finish, and every failure is told", sized(3, 3, 0), func(w *world) {
		w.pin("w1")
		w.failing("w2: remove the pods", always, &executor.ExitError{Name: "crictl", Status: 1})
		report, err := w.run(impatient(w.plan("w1", "w2", "w3", "cp3")).Forks(1).AnyErrorsFatal(false))
		w.wantError(err, nil, "2 problems", "w1: drain", "w2: reset")
		if _, ok := errors.AsType[*executor.ExitError](err); !ok || report.Targets[1].Complete || w.Host("w2").Node() == nil {
			w.Errorf("got %v and %+v", err, report.Targets[1])
		}
		w.gone("w3", "cp3")
		w.mentions(strings.Join(report.FollowUps, "\n"), "Leave w3 out of the next run", "Leave cp3 out")
	})
}

func TestHooks(t *testing.T) {
	simulate(t, "come around each step that has work", usual, func(w *world) {
		var seen []string
		note := func(when string) noderemove.Hook {
			return func(_ context.Context, at noderemove.HookPoint) error {
				seen = append(seen, fmt.Sprintf("%s %s %s %t", when, at.Target.Name, at.Step, w.Host("w1").Node() != nil))
				return nil
			}
		}
		w.succeeds(w.plan("w1").SkipTags("reset").AllowUngracefulRemoval(true).WithBeforeHook(note("before")).WithAfterHook(note("after")))
		w.waive(simcluster.ResetFirst, simcluster.DrainedFirst)
		wantList(w, "hooks", seen, "before w1 cordon true", "after w1 cordon true", "before w1 drain true", "after w1 drain true",
			"before w1 delete true", "after w1 delete false")
	})
	veto := errors.New("not now")
	vetoAt := func(step noderemove.Step) noderemove.Hook {
		return func(_ context.Context, at noderemove.HookPoint) error {
			if at.Step == step {
				return veto
			}
			return nil
		}
	}
	simulate(t, "an error before a step keeps it from acting", usual, func(w *world) {
		w.fails(w.plan("cp3").WithBeforeHook(vetoAt(noderemove.StepEtcd)), veto, "cp3: etcd")
		w.wantMembers("cp1", "cp2", "cp3")
		w.whole("cp3")
	})
	simulate(t, "an error after a step stops the next", usual, func(w *world) {
		report := w.fails(w.plan("w1").WithAfterHook(vetoAt(noderemove.StepVolumes)), veto)
		w.wantSteps(report.Targets[0].Steps, "cordon=done drain=done volumes=done replacements=pending reset=pending delete=pending")
		w.whole("w1")
	})
	simulate(t, "an error before the first step is no change", usual, func(w *world) {
		if w.fails(w.plan("w1").WithBeforeHook(vetoAt(noderemove.StepCordon)), veto).Changed {
			w.Error("the report says that something changed")
		}
	})
}

func TestEventsComeOneAtATimeAndInOrder(t *testing.T) {
	simulate(t, "for many workers", sized(1, 6, 0), func(w *world) {
		var inside atomic.Int32
		w.succeeds(w.plan("w1", "w2", "w3", "w4", "w5", "w6").WithEventHandler(func(noderemove.Event) {
			if inside.Add(1) > 1 {
				w.Error("two events at once")
			}
			w.Host("w1").Node() // some work, for another event to run into
			inside.Add(-1)
		}))
		var got []string
		for _, e := range w.events {
			if e.Node == "w1" && e.Kind != noderemove.EventProgress {
				got = append(got, fmt.Sprintf("%s:%s", e.Step, e.Kind))
			}
		}
		wantList(w, "w1's events", got, strings.Fields("cordon:started cordon:finished drain:started drain:finished "+
			"volumes:started volumes:finished replacements:started replacements:finished "+
			"reset:started reset:finished delete:started delete:finished")...)
		if !slices.IsSortedFunc(w.events, func(a, b noderemove.Event) int { return a.Time.Compare(b.Time) }) {
			w.Error("time runs backwards")
		}
		w.mentions(w.said(noderemove.EventProgress), "w1 volumes: 1 of 1 volume left: "+simcluster.Volume, "w1 reset: stop the kubelet")
	})
}

func TestTags(t *testing.T) {
	simulate(t, "one at a time they add up to a removal", usual, func(w *world) {
		for _, c := range [][2]string{
			{"pre-remove", "cordon=done drain=done volumes=done replacements=done api-server=skipped etcd=skipped references=skipped reset=skipped delete=skipped"},
			{"etcd", "cordon=skipped drain=skipped volumes=skipped replacements=skipped api-server=skipped etcd=done references=done reset=skipped delete=skipped"},
			{"reset", "cordon=skipped drain=skipped volumes=skipped replacements=skipped api-server=done etcd=skipped references=skipped reset=done delete=skipped"},
			{"post-remove", "cordon=skipped drain=skipped volumes=skipped replacements=skipped api-server=skipped etcd=skipped references=skipped reset=skipped delete=done"},
		} {
			w.wantSteps(w.succeeds(w.described("cp3").Tags(c[0])).Targets[0].Steps, c[1])
		}
		w.gone("cp3")
	})
	simulate(t, "no choice resets a member", usual, func(w *world) {
		w.refuses(w.plan("cp3").Tags("reset"), noderemove.ErrDependedOn, "still an etcd member")
		w.refuses(w.plan("cp3").Tags("files"), noderemove.ErrDependedOn, "still an etcd member")
		w.refuses(w.plan("cp3").SkipTags("etcd"), noderemove.ErrDependedOn, "still an etcd member")
	})
	simulate(t, "leaving out the drain is a warning", usual, func(w *world) {
		w.mentions(w.build(w.plan("w1").SkipTags("pre-remove")).String(), "not evicted first")
	})
	simulate(t, "a reset by tag does not make a later whole run drain behind the stopped kubelet", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		w.succeeds(w.described("w1").Tags("reset"))
		time.Sleep(time.Minute)
		w.refuses(w.described("w1"), noderemove.ErrNodeUnreachable)
	})
}

func TestDeletingTheNode(t *testing.T) {
	simulate(t, "a finalizer is waited for eleven tries, and named", usual, func(w *world) {
		w.Host("w2").ChangeNode(func(n *corev1.Node) { n.Finalizers = []string{"example.com/hold"} })
		began := time.Now()
		w.fails(w.plan("w2"), nil, "w2: delete", "example.com/hold")
		w.took(began, 30*time.Second, 31*time.Second)
		wantList(w, "tries", []int{w.count("delete nodes w2")}, 11)
	})
	simulate(t, "tries and delay follow the options", usual, func(w *world) {
		w.failing("delete nodes", always, errors.New("reset by peer"))
		began := time.Now()
		w.fails(w.plan("w2").DeleteNodeRetries(2).DeleteNodeDelay(time.Minute), nil, "w2: delete")
		w.took(began, 2*time.Minute, 2*time.Minute+time.Second)
	})
	simulate(t, "a Node that registers again at the last moment is left alone", usual, func(w *world) {
		w.on("delete nodes", 1, func(do func() error) error {
			w.Host("w2").ChangeNode(func(n *corev1.Node) { n.UID = "new" })
			return do()
		})
		w.fails(w.plan("w2"), noderemove.ErrPlanOutdated)
		if w.Host("w2").Node() == nil {
			w.Error("the new Node was deleted")
		}
	})
}

func TestChangesDuringTheDrain(t *testing.T) {
	afterTheDrain := func(b *noderemove.Builder, then func()) *noderemove.Builder {
		return b.WithAfterHook(func(_ context.Context, at noderemove.HookPoint) error {
			if at.Step == noderemove.StepReplacements {
				then()
			}
			return nil
		})
	}
	simulate(t, "the Node registers again, and its host is not reset", usual, func(w *world) {
		w.fails(afterTheDrain(w.plan("w1"), func() { w.Host("w1").ChangeNode(func(n *corev1.Node) { n.UID = "new" }) }), noderemove.ErrPlanOutdated)
		w.whole("w1")
	})
	simulate(t, "somebody uncordons the Node, and its new pod is not killed", usual, func(w *world) {
		w.fails(afterTheDrain(w.plan("w1"), func() {
			w.Host("w1").ChangeNode(func(n *corev1.Node) { n.Spec.Unschedulable = false })
			w.API.Add(simapi.Pod("newcomer", "w1", "new"))
		}), nil)
		w.whole("w1")
	})
	simulate(t, "the address moves to another machine, which is not reset", usual, func(w *world) {
		w.fails(afterTheDrain(w.plan("w1"), func() { w.Host("w1").Change(func(m *simcluster.Machine) { m.AnsweredBy = "w2" }) }), noderemove.ErrIdentity)
		w.whole("w1", "w2")
	})
	simulate(t, "the address moves to a clone, which is not reset", usual, func(w *world) {
		w.clone("w1", "w2")
		w.fails(afterTheDrain(w.plan("w1"), func() { w.Host("w1").Change(func(m *simcluster.Machine) { m.AnsweredBy = "w2" }) }), noderemove.ErrIdentity)
		w.whole("w1", "w2")
	})
	simulate(t, "the host reboots, and is reset", usual, func(w *world) {
		w.succeeds(afterTheDrain(w.plan("w1"), func() { w.reboot("w1") }))
		w.gone("w1")
	})
	simulate(t, "another member dies, and the target stays", usual, func(w *world) {
		w.fails(afterTheDrain(w.plan("cp3"), func() { w.Etcd[0].Stop("cp2") }), errWouldLoseQuorum)
		w.wantMembers("cp1", "cp2", "cp3")
		w.whole("cp3")
	})
	simulate(t, "the only other control plane dies, and the target stays", sized(2, 1, 3), func(w *world) {
		w.fails(afterTheDrain(w.plan("cp1"), w.Host("cp2").PowerOff), noderemove.ErrLastControlPlane)
		w.whole("cp1")
	})
}

func TestInterruptedReset(t *testing.T) {
	simulate(t, "a dropped connection is taken up again in the same run", usual, func(w *world) {
		w.failing("remove the pods", 2, executor.ErrConnectionLost)
		w.succeeds(w.plan("w1"))
		w.gone("w1")
	})
	simulate(t, "the next run finishes behind a stopped kubelet, a lost label and a reboot", simcluster.Config{Stacked: true}, func(w *world) {
		w.failing("delete the cluster's CA", 1, &executor.ExitError{Status: 1})
		w.fails(w.plan("cp3"), nil, "cp3: reset")
		w.Host("cp3").ChangeNode(func(n *corev1.Node) { n.Labels = nil })
		w.reboot("cp3")
		time.Sleep(time.Minute)
		w.wantSteps(w.succeeds(w.plan("cp3")).Targets[0].Steps,
			"cordon=done drain=already-done volumes=already-done replacements=already-done api-server=already-done etcd=already-done references=done reset=done delete=done")
		w.gone("cp3")
	})
	simulate(t, "the notes on a Node are read as the first release writes them", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		w.Host("w2").ChangeNode(func(n *corev1.Node) {
			unreachable(n)
			n.Spec.Unschedulable, n.Labels[corev1.LabelNodeExcludeBalancers] = true, ""
			n.Annotations = map[string]string{
				"kube-noderemove/drained": "1999-12-31T23:00:00Z", "kube-noderemove/roles": "control-plane,worker",
				"kube-noderemove/excluded-from-load-balancers": "1999-12-31T23:00:00.5Z",
			}
		})
		b := w.plan("w2").LoadBalancerDelay(time.Hour)
		wantList(w, "roles", w.build(b).Targets[0].Roles, noderemove.RoleControlPlane, noderemove.RoleWorker)
		began := time.Now()
		w.wantSteps(w.succeeds(b).Targets[0].Steps[:2], "cordon=done drain=already-done")
		w.took(began, 0, time.Second)
	})
	simulate(t, "a note from before somebody else's later cordon counts for nothing", usual, func(w *world) {
		w.failing("stop the kubelet", 1, &executor.ExitError{Status: 1})
		w.fails(w.plan("w1"), nil, "w1: reset")
		time.Sleep(time.Hour)
		w.Host("w1").ChangeNode(func(n *corev1.Node) {
			unreachable(n)
			n.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule, TimeAdded: new(metav1.Now())}}
		})
		w.refuses(w.plan("w1"), noderemove.ErrNodeUnreachable)
	})
	simulate(t, "a Node that was put back to work is drained again", usual, func(w *world) {
		w.failing("stop the kubelet", 1, &executor.ExitError{Status: 1})
		w.fails(w.plan("w1"), nil, "w1: reset")
		w.Host("w1").ChangeNode(func(n *corev1.Node) { n.Spec.Unschedulable = false })
		w.API.Add(simapi.Pod("newcomer", "w1", "new"))
		w.succeeds(w.plan("w1"))
		w.inOrder("eviction default/newcomer", "delete nodes w1")
	})
}
