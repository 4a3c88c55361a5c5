package noderemove_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// undo has no more than the names: what to take back must come from the cluster.
func (w *world) undo(names ...string) *noderemove.Builder { return w.plan(names...).Undo(true) }

func (w *world) patchNode(name, patch string) {
	w.Helper()
	_, err := w.Admin.CoreV1().Nodes().Patch(w.Context(), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
	w.must(err)
}

// stopAt makes a removal end just before a step.
func stopAt(b *noderemove.Builder, step noderemove.Step) *noderemove.Builder {
	return b.WithBeforeHook(hookAt(step, func() error { return io.EOF }))
}

func TestUndo(t *testing.T) {
	simulate(t, "takes back the cordon and the label of a blocked removal, with no login", usual, func(w *world) {
		w.pin("w1")
		before := endState(w)
		target := w.fails(impatient(w.plan("w1")).LoadBalancerDelay(time.Minute), nil, "w1: drain").Targets[0]
		if w.mentions(target.State, "It is cordoned", corev1.LabelNodeExcludeBalancers, "may still be running pods"); !target.CanUndo {
			w.Error("the report offers no undo")
		}
		logins, _ := w.Host("w1").Logins()
		w.mentions(w.build(w.undo("w1")).String(), "Put 1 host back in service", "uncordon it", "evicted pods do not move back")
		w.succeeds(w.undo("w1"))
		w.wantState("after the undo", before)
		if now, _ := w.Host("w1").Logins(); now != logins || w.succeeds(w.undo("w1")).Changed {
			w.Errorf("%d logins were made, or a second undo changed something", now-logins)
		}
	})
	simulate(t, "leaves a cordon, a label and a taint that were there before", usual, func(w *world) {
		w.Host("w1").PowerOff()
		time.Sleep(time.Minute)
		w.patchNode("w1", `{"metadata":{"labels":{"`+corev1.LabelNodeExcludeBalancers+`":""}},
			"spec":{"unschedulable":true,"taints":[{"key":"`+corev1.TaintNodeOutOfService+`","effect":"NoExecute"}]}}`)
		before := endState(w)
		w.fails(stopAt(w.plan("w1").NodePoweredOff(true).LoadBalancerDelay(time.Second), noderemove.StepDelete), io.EOF)
		w.mentions(fmt.Sprint(codes(w.succeeds(w.undo("w1")).Findings)), "stays-cordoned", "out-of-service")
		w.wantState("after the undo", before)
	})
	simulate(t, "removes the label after somebody has uncordoned the Node by hand", usual, func(w *world) {
		before := endState(w)
		w.fails(stopAt(w.plan("w1").LoadBalancerDelay(time.Second), noderemove.StepReset), io.EOF)
		w.patchNode("w1", `{"spec":{"unschedulable":false}}`)
		w.succeeds(w.undo("w1"))
		w.wantState("after the undo", before)
	})
	simulate(t, "leaves a cordon that somebody has set since", usual, func(w *world) {
		w.fails(stopAt(w.plan("w1"), noderemove.StepDrain), io.EOF)
		time.Sleep(time.Hour)
		w.patchNode("w1", fmt.Sprintf(`{"spec":{"taints":[{"key":%q,"effect":"NoSchedule","timeAdded":%q}]}}`, corev1.TaintNodeUnschedulable, time.Now().Format(time.RFC3339)))
		w.succeeds(w.undo("w1"))
		w.wantCordoned("w1", true)
	})
	simulate(t, "starts a control plane's API server again after etcd has refused, under the lock", usual, func(w *world) {
		before := endState(w)
		w.failing("remove cp3", always, errors.New("etcdserver: unhealthy cluster"))
		w.mentions(w.fails(w.plan("cp3"), nil, "cp3: etcd").Targets[0].State, "its API server is stopped")
		w.events = nil
		w.succeeds(w.undo("cp3"))
		w.mentions(w.said(noderemove.EventFinished), "lock: done", "it is ready again")
		w.wantState("after the undo", before)
	})
	simulate(t, "stops a removal that is still running under somebody else's cordon", usual, func(w *world) {
		w.patchNode("w1", `{"spec":{"unschedulable":true}}`)
		undo := w.NewPlan("w1").WithRESTConfig(w.RESTConfig("cp1")).SkipConfirmation(true).Undo(true)
		w.fails(w.plan("w1").WithBeforeHook(hookAt(noderemove.StepVolumes, func() error {
			_, err := undo.Start(w.Context()).Wait()
			return err
		})), noderemove.ErrUncordoned)
		w.whole("w1")
	})
	simulate(t, "calls none of the caller's code", usual, func(w *world) {
		w.fails(stopAt(w.plan("w1"), noderemove.StepDrain), io.EOF)
		refuse := func(context.Context, noderemove.Target) error { return io.EOF }
		w.succeeds(stopAt(w.undo("w1"), noderemove.StepCordon).WithCheck(refuse).WithStep(noderemove.CustomStep{Name: "destroy", Run: refuse}))
		w.wantCordoned("w1", false)
	})
	simulate(t, "uncordon_on_failure also undoes what an earlier run did", usual, func(w *world) {
		w.pin("w1")
		before := endState(w)
		w.fails(impatient(w.plan("w1")).LoadBalancerDelay(time.Minute), nil, "w1: drain")
		if w.fails(impatient(w.plan("w1")).UncordonOnFailure(true), nil, "w1: drain").Targets[0].CanUndo {
			w.Error("the report offers an undo that is done")
		}
		w.wantState("after the second run", before)
	})
	simulate(t, "uncordon_on_failure leaves a control plane to the run that has taken the lock", usual, func(w *world) {
		w.pin("cp3")
		w.after("eviction", func() { w.holdLock(time.Hour) })
		_, err := w.run(w.plan("cp3").UncordonOnFailure(true))
		wantList(w, "the code", []string{noderemove.ErrorCode(err)}, "lock")
		w.wantCordoned("cp3", true)
	})
	simulate(t, "uncordon_on_failure says that it keeps the taint, and offers an undo", usual, func(w *world) {
		w.Host("w1").PowerOff()
		time.Sleep(time.Minute)
		before := endState(w)
		target := w.fails(stopAt(w.plan("w1").NodePoweredOff(true).UncordonOnFailure(true), noderemove.StepVolumes), io.EOF).Targets[0]
		if w.mentions(target.State, corev1.TaintNodeOutOfService); !target.CanUndo {
			w.Error("the report offers no undo")
		}
		w.succeeds(w.undo("w1"))
		w.wantState("after the undo", before)
	})
	simulate(t, "does not take a run without the step cordon for one of version 1.0", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		w.patchNode("cp3", `{"spec":{"unschedulable":true}}`)
		before := endState(w)
		w.succeeds(w.plan("cp3").Tags("api-server"))
		wantList(w, "findings", codes(w.succeeds(w.undo("cp3")).Findings), "stays-cordoned")
		w.wantState("after the undo", before)
	})
}

func TestUndoIsRefusedPastThePointOfNoReturn(t *testing.T) {
	destroy := noderemove.CustomStep{Name: "destroy", Run: func(context.Context, noderemove.Target) error { return io.EOF }}
	for why, removal := range map[string]func(*world) *noderemove.Builder{
		"it has left etcd":                func(w *world) *noderemove.Builder { return stopAt(w.described("cp3"), noderemove.StepReferences) },
		"the reset of its host has begun": func(w *world) *noderemove.Builder { return stopAt(w.described("cp3"), noderemove.StepDelete) },
		"it has no Node cp3":              func(w *world) *noderemove.Builder { return w.described("cp3") },
		"the step destroy has begun": func(w *world) *noderemove.Builder {
			return w.described("cp3").SkipTags("etcd", "reset").WithStep(destroy)
		},
	} {
		simulate(t, why, usual, func(w *world) {
			if report, _ := w.run(removal(w)); report.Targets[0].CanUndo {
				w.Error("the report offers an undo")
			}
			err := w.refusal(w.described("cp3").Undo(true), noderemove.ErrCannotUndo, why, "to finish the removal")
			wantList(w, "the code", []string{noderemove.ErrorCode(err)}, "cannot-undo")
		})
	}
	simulate(t, "etcd cannot say whether it has left", usual, func(w *world) {
		w.failing("remove cp3", always, errors.New("etcdserver: unhealthy cluster"))
		w.fails(w.plan("cp3"), nil, "cp3: etcd")
		w.failing(": status", always, io.EOF)
		w.refuses(w.undo("cp3"), noderemove.ErrCannotUndo, "may have left etcd")
	})
	simulate(t, "a reset begins between the plan and the run", usual, func(w *world) {
		w.fails(stopAt(w.plan("w1"), noderemove.StepReset), io.EOF)
		undo := w.build(w.undo("w1"))
		w.fails(stopAt(w.plan("w1"), noderemove.StepDelete), io.EOF)
		_, err := undo.Run(w.Context())
		w.wantError(err, noderemove.ErrCannotUndo)
		w.wantCordoned("w1", true)
	})
}

func TestUndoOfARemovalThatVersionOneLeft(t *testing.T) {
	left := func(w *world, annotations string) {
		w.patchNode("w1", `{"metadata":{"labels":{"`+corev1.LabelNodeExcludeBalancers+`":""},"annotations":{`+annotations+`}},"spec":{"unschedulable":true}}`)
	}
	const excluded = `"kube-noderemove/excluded-from-load-balancers":"2000-01-01T00:00:00Z"`
	const drained = excluded + `,"kube-noderemove/drained":"2000-01-01T00:00:00Z","kube-noderemove/roles":"worker"`
	for name, annotations := range map[string]string{"with no annotation": "", "in the drain": excluded} {
		simulate(t, name+", the cordon stays", usual, func(w *world) {
			left(w, annotations)
			wantList(w, "findings", codes(w.succeeds(w.undo("w1")).Findings), "stays-cordoned")
			wantList(w, "writes", w.writes())
		})
	}
	simulate(t, "after the drain, it is refused, and the removal can be finished", usual, func(w *world) {
		left(w, drained)
		w.refuses(w.undo("w1"), noderemove.ErrCannotUndo, "version 1.0")
		w.fails(stopAt(w.plan("w1"), noderemove.StepReset), io.EOF)
		w.refuses(w.undo("w1"), noderemove.ErrCannotUndo, "version 1.0")
		w.succeeds(w.plan("w1"))
		w.gone("w1")
	})
	simulate(t, "a Node that was put back in service by hand can be drained and undone", usual, func(w *world) {
		left(w, drained)
		w.patchNode("w1", `{"spec":{"unschedulable":false}}`)
		w.succeeds(w.plan("w1").DrainOnly(true))
		w.succeeds(w.undo("w1"))
		w.wantCordoned("w1", false)
	})
}

func TestARemovalThatVersionOneOneLeft(t *testing.T) {
	left := func(w *world, began string) {
		w.Host("w2").ChangeNode(func(n *corev1.Node) {
			n.Spec.Unschedulable, n.Labels[corev1.LabelNodeExcludeBalancers] = true, ""
			n.Annotations = map[string]string{
				"kube-noderemove/removal": `{"started":"1999-12-31T23:00:00.123Z","user":"admin","reason":"a new rack","cordoned":true,` +
					`"labelled":true,"marked":true,"drained":"1999-12-31T23:01:00Z","began":[` + began + `]}`,
				"kube-noderemove/drained": "1999-12-31T23:01:00Z", "kube-noderemove/roles": "worker",
				"kube-noderemove/excluded-from-load-balancers": "1999-12-31T23:00:00.5Z",
				"kube-noderemove/drain-started":                "1999-12-31T23:00:01.5Z",
				"kube-noderemove/workloads":                    `[{"kind":"ReplicaSet","namespace":"default","name":"web","ready":4}]`,
			}
		})
	}
	simulate(t, "is undone", usual, func(w *world) {
		before := endState(w)
		left(w, "")
		w.mentions(w.build(w.plan("w2")).String(), "by admin", "a new rack")
		w.succeeds(w.undo("w2"))
		w.wantState("after the undo", before)
	})
	simulate(t, "is finished, and not undone, once its reset has begun", usual, func(w *world) {
		left(w, `"reset"`)
		w.refuses(w.undo("w2"), noderemove.ErrCannotUndo, "reset")
		w.succeeds(w.plan("w2"))
		w.gone("w2")
	})
}

func TestUndoIsRefusedIfVersionOneWentOnUnderOurRecord(t *testing.T) {
	for why, end := range map[string]struct {
		target string
		step   noderemove.Step
	}{"it has left etcd": {"cp3", noderemove.StepReferences}, "its host is reset": {"w1", noderemove.StepDelete}} {
		simulate(t, why, usual, func(w *world) {
			const key = "kube-noderemove/removal"
			w.succeeds(w.plan(end.target).DrainOnly(true))
			record := w.Host(end.target).Node().Annotations[key]
			// Version 1.0 writes the same marks, but never touches the record.
			w.fails(stopAt(w.plan(end.target), end.step), io.EOF)
			w.patchNode(end.target, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, record))
			w.refuses(w.undo(end.target), noderemove.ErrCannotUndo, "version 1.0")
		})
	}
}
