package drain_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// addUnreplaced adds pods of the controller "db", which starts no others.
func (w *world) addUnreplaced(apiVersion, kind string, nodes ...string) {
	w.Behave(simapi.Behavior{NoReplacements: true})
	for i, node := range nodes {
		w.Add(edited(simapi.Pod(fmt.Sprint("db-", i), node, "db"), ownedBy(apiVersion, kind)))
	}
}

func statefulSet(replicas int32) *appsv1.StatefulSet {
	return &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "db"}, Spec: appsv1.StatefulSetSpec{Replicas: &replicas},
	}
}

// noticesOfTheWait returns what a wait for replacements that succeeds has to say.
func (w *world) noticesOfTheWait(workloads []drain.Workload) (notices []drain.Finding) {
	w.Helper()
	req := w1
	req.Warn = func(findings ...drain.Finding) { notices = append(notices, findings...) }
	w.must(w.drainer.WaitForReplacements(w.ctx(), req, workloads))
	return notices
}

func TestAScaleDownThatIsOnlyAssumedIsReportedAsNotChecked(t *testing.T) {
	for why, c := range map[string]struct {
		apiVersion, kind string
		arrange          func(*world)
	}{
		"permission denied": {"apps/v1", "StatefulSet", func(w *world) { w.allowOnly(drain.Permissions()...) }},
		"etcd is away": {"apps/v1", "StatefulSet", func(w *world) {
			w.refuse(is("get", "statefulsets"), always, errors.New("etcd is away"))
		}},
		"CloneSet default/db": {"apps.kruise.io/v1alpha1", "CloneSet", func(*world) {}},
		// The StatefulSet of that name in the group apps is another workload.
		"cannot read its kind": {"apps.kruise.io/v1beta1", "StatefulSet", func(w *world) { w.Add(statefulSet(1)) }},
	} {
		simulate(t, why, func(w *world) {
			w.addUnreplaced(c.apiVersion, c.kind, "w1", "w2")
			c.arrange(w)
			got := w.noticesOfTheWait(w.countsAndDrains(1))
			if len(got) != 1 || got[0].Code != finding.NotChecked || got[0].Object != c.kind+" default/db" ||
				!strings.Contains(got[0].Message, "1 of 2 pods") || !strings.Contains(got[0].Message, why) || time.Since(w.began) < time.Minute {
				w.Errorf("got %#v after %v", got, time.Since(w.began))
			}
		})
	}
}

func TestAScaleDownThatWasReadNeedsNoNotice(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addUnreplaced("apps/v1", "StatefulSet", "w1", "w2")
		w.Add(statefulSet(1))
		if got := w.noticesOfTheWait(w.countsAndDrains(1)); len(got) > 0 || time.Since(w.began) >= time.Minute {
			w.Errorf("got %#v after %v", got, time.Since(w.began))
		}
	})
}

func TestAWorkloadThatIsDeletedNeedsNoReplacements(t *testing.T) {
	set := statefulSet(1)
	for kind, controller := range map[string]runtime.Object{"StatefulSet": set, "ReplicaSet": &appsv1.ReplicaSet{ObjectMeta: set.ObjectMeta}} {
		simulate(t, kind, func(w *world) {
			w.addUnreplaced("apps/v1", kind, "w1")
			w.Add(controller)
			time.AfterFunc(25*time.Second, func() { w.Remove(controller) })
			got := w.noticesOfTheWait(w.countsAndDrains(1))
			if took := time.Since(w.began); len(got) > 0 || took < 25*time.Second || took > 35*time.Second {
				w.Errorf("got %#v after %v", got, took)
			}
		})
	}
	simulate(t, "while a finalizer keeps it", func(w *world) {
		w.addUnreplaced("apps/v1", "StatefulSet", "w1")
		ending := statefulSet(1)
		ending.DeletionTimestamp, ending.Finalizers = new(metav1.Now()), []string{metav1.FinalizerDeleteDependents}
		w.Add(ending)
		w.must(w.drainer.WaitForReplacements(w.ctx(), w1, w.countsAndDrains(1)))
	})
}

func TestAStatefulSetThatMayBeOfAnotherAPIGroupIsNotTakenAsDeleted(t *testing.T) {
	simulate(t, "as its pod says", func(w *world) {
		w.addUnreplaced("apps.kruise.io/v1beta1", "StatefulSet", "w1")
		w.blocked(w.drainer.WaitForReplacements(w.ctx(), w1, w.countsAndDrains(1)), context.DeadlineExceeded, "0 of 1 pods")
	})
	simulate(t, "because version 1.1 stored no group", func(w *world) {
		stored := []drain.Workload{{Kind: "StatefulSet", Namespace: "default", Name: "db", Ready: 1}}
		w.blocked(w.drainer.WaitForReplacements(w.ctx(), w1, stored), context.DeadlineExceeded, "0 of 1 pods")
	})
}

func TestAPodThatChangesItsControllerNoLongerCountsForTheFirst(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addUnreplaced("apps/v1", "StatefulSet", "w1", "w2")
		w.Add(statefulSet(2))
		time.AfterFunc(time.Second, func() { w.Add(simapi.Pod("db-1", "w2", "other")) })
		ctx, cancel := context.WithTimeout(w.Context(), 5*time.Second) // It ends before the pods are listed again.
		defer cancel()
		w.blocked(w.drainer.WaitForReplacements(ctx, w1, w.countsAndDrains(1)), context.DeadlineExceeded, "0 of 2 pods")
	})
}
