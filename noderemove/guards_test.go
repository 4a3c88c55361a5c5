package noderemove_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func hookAt(step noderemove.Step, do func() error) noderemove.Hook {
	return func(_ context.Context, at noderemove.HookPoint) error {
		if at.Step != step {
			return nil
		}
		return do()
	}
}

func uncordoned(n *corev1.Node) { n.Spec.Unschedulable = false }

func barePod(name, node string) *corev1.Pod {
	pod := simapi.Pod(name, node, name)
	pod.OwnerReferences = nil
	return pod
}

func TestGuardsComeBeforeTheCallersCode(t *testing.T) {
	for name, change := range map[string]func(*corev1.Node){"uncordoned": uncordoned, "replaced": func(n *corev1.Node) { n.UID = "new" }} {
		simulate(t, "a machine is not destroyed after its Node was "+name, usual, func(w *world) {
			b := w.plan("w1").ResetNodes(false).WithBeforeHook(hookAt(noderemove.StepDelete, func() error {
				w.Error("the machine was destroyed")
				return nil
			}))
			w.fails(b.WithEventHandler(func(e noderemove.Event) {
				if e.Step == noderemove.StepVolumes && e.Kind == noderemove.EventFinished {
					w.Host("w1").ChangeNode(change)
				}
			}), noderemove.ErrPlanOutdated)
		})
	}
	simulate(t, "and again after it, since it may take long", usual, func(w *world) {
		w.fails(w.plan("w1").WithBeforeHook(hookAt(noderemove.StepReset, func() error { w.Host("w1").ChangeNode(uncordoned); return nil })), noderemove.ErrPlanOutdated)
		w.whole("w1")
	})
	for _, resets := range []bool{false, true} {
		simulate(t, fmt.Sprint("a rerun finishes after a hook destroyed the machine, with reset ", resets), usual, func(w *world) {
			died := errors.New("the process died")
			w.fails(w.plan("w1").ResetNodes(resets).WithBeforeHook(hookAt(noderemove.StepDelete, func() error { w.Host("w1").PowerOff(); return died })), died)
			if w.succeeds(w.plan("w1").ResetNodes(resets)); w.Host("w1").Node() != nil {
				w.Error("the Node still exists")
			}
		})
	}
	simulate(t, "a failing hook after the deletion is blamed, and the step is not", usual, func(w *world) {
		broken := errors.New("the audit log is down")
		report := w.fails(w.plan("w1").WithAfterHook(hookAt(noderemove.StepDelete, func() error { return broken })), broken, "hook")
		w.wantSteps(report.Targets[0].Steps, "cordon=done drain=done volumes=done replacements=done reset=done delete=done")
	})
}

func TestGuardsComeJustBeforeTheAct(t *testing.T) {
	simulate(t, "the address moves to another machine in the middle of the reset", usual, func(w *world) {
		w.after("w1: stop the kubelet", func() { w.misroute("w1", "w2") })
		w.fails(w.plan("w1"), noderemove.ErrIdentity)
		w.whole("w2")
	})
	simulate(t, "a reboot in the middle of the reset is no other machine", usual, func(w *world) {
		w.after("w1: stop the kubelet", func() { w.reboot("w1") })
		w.succeeds(w.plan("w1"))
		w.gone("w1")
	})
	simulate(t, "a remaining host's address moves between reading and editing it", usual, func(w *world) {
		w.after("cp2: replace", func() { w.misroute("w1", "w2") })
		w.fails(w.plan("cp1").UpdateSurvivors(true), nil, "w1")
		w.mentions(w.State()["w2:"+nginxConf], w.api("cp1"))
	})
	simulate(t, "a machine that was said to be off comes back before the taint", usual, func(w *world) {
		w.Host("w1").ChangeNode(unreachable)
		w.after("patch nodes w1", func() {
			w.Host("w1").ChangeNode(func(n *corev1.Node) { simapi.Readiness(n).Status = corev1.ConditionTrue })
		})
		if w.fails(w.plan("w1").NodePoweredOff(true), noderemove.ErrIdentity); w.wrote(corev1.TaintNodeOutOfService) {
			w.Error("the taint was set")
		}
	})
	simulate(t, "the taint is set although an ungraceful run has marked the drain as done", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		w.Host("cp3").PowerOff()
		w.failing("remove cp3", 1000, errors.New("etcdserver: unhealthy cluster"))
		w.fails(w.plan("cp3").ResetNodes(false).AllowUngracefulRemoval(true), nil, "cp3: etcd")
		if _, _ = w.run(w.plan("cp3").NodePoweredOff(true)); !w.wrote(corev1.TaintNodeOutOfService) {
			w.Error("the taint was not set")
		}
	})
	simulate(t, "a colleague uncordons the Node, and the drain stops at once", usual, func(w *world) {
		w.pin("w1")
		time.AfterFunc(5*time.Second, func() { w.Host("w1").ChangeNode(uncordoned) })
		began := time.Now()
		w.fails(w.plan("w1"), noderemove.ErrPlanOutdated, "uncordoned")
		w.took(began, 5*time.Second, 6*time.Second)
	})
}

func TestPodWithoutAControllerArrivesAfterThePlan(t *testing.T) {
	simulate(t, "a confirmed plan is out of date", usual, func(w *world) {
		plan := w.build(w.asking("w1"))
		w.API.Add(barePod("late", "w1"))
		_, err := plan.Run(w.Context())
		w.wantError(err, noderemove.ErrPlanOutdated, "default/late")
		wantList(w, "writes", w.writes())
	})
	simulate(t, "also if it comes just before the cordon", usual, func(w *world) {
		w.after("patch nodes w1", func() { w.API.Add(barePod("late", "w1")) })
		w.fails(w.asking("w1"), noderemove.ErrPlanOutdated, "default/late")
		wantList(w, "evictions", []int{w.count("create pods/eviction default")}, 0)
	})
	simulate(t, "with no confirmation, only the pod that was named is accepted", usual, func(w *world) {
		w.API.Add(barePod("early", "w1"))
		plan := w.build(w.plan("w1").AcceptLosses("bare-pod:default/early"))
		w.API.Add(barePod("late", "w1"))
		_, err := plan.Run(w.Context())
		w.wantError(err, noderemove.ErrLossNotAccepted, "--accept bare-pod:default/late")
		w.lacks(err.Error(), "default/early")
		wantList(w, "writes", w.writes())
	})
}

// TestLostLockStaysLost has another run come and go between two renewals, as if this one was frozen.
func TestLostLockStaysLost(t *testing.T) {
	otherRun := func(w *world, holder string) {
		w.API.Add(&coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "noderemove"},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, LeaseDurationSeconds: new(int32(1)), RenewTime: new(metav1.NowMicro())},
		})
	}
	simulate(t, "although the other run has released it", usual, func(w *world) {
		w.after("eviction", func() { otherRun(w, "") })
		w.fails(w.plan("cp3"), noderemove.ErrLock, "lost the lock")
		w.wantMembers("cp1", "cp2", "cp3")
	})
	simulate(t, "and is blamed in place of a control plane that the other run took", sized(2, 1, 1), func(w *world) {
		w.after("eviction", func() {
			otherRun(w, "colleague")
			w.failing("cp2: get /readyz", always, apierrors.NewInternalError(errors.New("gone")))
		})
		_, err := w.run(w.plan("cp1"))
		w.wantError(err, noderemove.ErrLock, "colleague")
		w.lacks(err.Error(), "no other control plane")
	})
}

func TestEscalationCountsFromTheFirstRun(t *testing.T) {
	inSlices := func(w *world, b *noderemove.Builder) {
		w.pin("w1")
		for range 50 {
			ctx, cancel := context.WithTimeout(w.Context(), 30*time.Second)
			_, err := w.build(b.DrainRetries(1).DrainTimeout(time.Minute)).Run(ctx)
			if cancel(); err == nil {
				return
			}
		}
		w.Error("the removal never ends")
	}
	simulate(t, "drain_disable_eviction", usual, func(w *world) {
		began := time.Now()
		inSlices(w, w.plan("w1").DrainDisableEviction(true))
		w.took(began, 120*time.Second, 135*time.Second)
	})
	simulate(t, "allow_ungraceful_removal", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		began := time.Now()
		inSlices(w, w.plan("w1").AllowUngracefulRemoval(true))
		w.took(began, 60*time.Second, 65*time.Second)
	})
	simulate(t, "but not from a run under an earlier cordon", usual, func(w *world) {
		w.pin("w1")
		ctx, cancel := context.WithTimeout(w.Context(), 5*time.Second)
		defer cancel()
		_, _ = w.build(impatient(w.plan("w1")).DrainDisableEviction(true)).Run(ctx)
		w.Host("w1").ChangeNode(uncordoned)
		time.Sleep(time.Hour)
		began := time.Now()
		w.succeeds(impatient(w.plan("w1")).DrainDisableEviction(true))
		w.took(began, 10*time.Second, 12*time.Second)
	})
}
