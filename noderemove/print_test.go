package noderemove_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func TestThePrintedPlan(t *testing.T) {
	simulate(t, "of an ordinary worker fits in 15 lines", usual, func(w *world) {
		if page := w.build(w.plan("w1")).String(); strings.Count(page, "\n") > 15 || !strings.HasSuffix(page, "Plan: 1 host, 0 losses, 0 notices.\n") {
			w.Errorf("got:\n%s", page)
		}
	})
	simulate(t, "names the object of every notice", usual, func(w *world) {
		for i := range 6 {
			w.API.AddDeployment(fmt.Sprint("shop", i), "w2")
		}
		page := w.build(w.plan("w2").DrainSurge(false)).String()
		w.mentions(page, "shop0", "shop1", "shop2", "shop3", "shop4", "shop5")
		w.lacks(page, " more")
	})
}

func TestTheReportNamesTheCluster(t *testing.T) {
	system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, UID: "uid-of-the-cluster"}}
	simulate(t, "by the UID of kube-system", usual, func(w *world) {
		w.API.Add(system.DeepCopy())
		wantList(w, "UID", []string{string(w.succeeds(w.plan("w1")).ClusterUID)}, "uid-of-the-cluster")
	})
	simulate(t, "unless the user may not read it", usual, func(w *world) {
		w.API.Add(system.DeepCopy())
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool { return r.Resource == "namespaces" })
		wantList(w, "UID", []string{string(w.succeeds(w.plan("w1")).ClusterUID)}, "")
	})
}

func (w *world) setW1Ready(status corev1.ConditionStatus) {
	w.Host("w1").ChangeNode(func(node *corev1.Node) {
		ready := simapi.Readiness(node)
		ready.Status, ready.LastTransitionTime = status, metav1.Now()
	})
}

func TestAnUndoWaitsForAMachineThatReboots(t *testing.T) {
	drainAndPowerOff := func(w *world) {
		w.succeeds(w.plan("w1").DrainOnly(true))
		time.Sleep(time.Minute)
		w.setW1Ready(corev1.ConditionUnknown)
		time.Sleep(time.Minute)
	}
	simulate(t, "until its Node is Ready", usual, func(w *world) {
		drainAndPowerOff(w)
		time.AfterFunc(3*time.Minute, func() {
			w.wantCordoned("w1", true)
			w.setW1Ready(corev1.ConditionTrue)
		})
		began := time.Now()
		w.succeeds(w.undo("w1"))
		w.took(began, 3*time.Minute, 4*time.Minute)
		w.wantCordoned("w1", false)
	})
	simulate(t, "and leaves it cordoned if it stays off", usual, func(w *world) {
		drainAndPowerOff(w)
		w.fails(w.undo("w1"), noderemove.ErrGaveUp, "not Ready")
		w.wantCordoned("w1", true)
		w.succeeds(w.undo("w1").AllowUngracefulRemoval(true))
		w.wantCordoned("w1", false)
	})
	simulate(t, "but not for one that was dead before its removal", usual, func(w *world) {
		w.setW1Ready(corev1.ConditionUnknown)
		time.Sleep(2 * time.Minute)
		w.fails(stopAt(w.plan("w1").AllowUngracefulRemoval(true).ResetNodes(false), noderemove.StepDelete), nil)
		began := time.Now()
		w.succeeds(w.undo("w1"))
		w.took(began, 0, time.Second)
	})
	simulate(t, "nor in uncordon_on_failure", usual, func(w *world) {
		w.fails(w.plan("w1").UncordonOnFailure(true).WithBeforeHook(hookAt(noderemove.StepDrain, func() error {
			time.Sleep(time.Minute)
			w.setW1Ready(corev1.ConditionUnknown)
			time.Sleep(time.Minute)
			return noderemove.ErrPermanent
		})), noderemove.ErrPermanent)
		w.wantCordoned("w1", false)
	})
}
