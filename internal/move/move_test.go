package move_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/internal/move"
)

// whenMissing calls do once, when the run has deleted the volume "data".
func (w *world) whenMissing(do func()) {
	done := false
	w.Intercept(func(call simcluster.Call, effect func() error) error {
		err := effect()
		if call.What == "update persistentvolumes data" && !done && w.VolumeState()["volume data"] == "" {
			done = true
			do()
		}
		return err
	})
}

// cancelMoveWhileMissing begins to move the volume "data", and cancels that once the volume is deleted.
func (w *world) cancelMoveWhileMissing() move.Request {
	w.Helper()
	w.addApp("pg", "data")
	ctx, cancel := context.WithCancel(w.Context())
	defer cancel()
	w.whenMissing(cancel)
	request := w.request(w.wantPlan("[data]>w2").Groups[0])
	w.wantWords(move.New(w.client).Move(ctx, request), "context canceled")
	return request
}

func TestVolumesMoveWithTheirPods(t *testing.T) {
	simulate(t, "a StatefulSet with two claims", func(w *world) {
		w.addApp("pg", "data", "wal")
		start := time.Now()
		w.must(w.move("[data wal]>w2"))
		w.wantState("pod pg-0", "Running on w2")
		w.wantState("w2 /data/wal", "[rows settings]")
		w.wantState("claim data", "Boundmap[]")
		if time.Since(start) > 5*time.Second {
			w.Error("it waited for the controller to notice the volume")
		}
	})
	simulate(t, "two pods that share a claim, and one has another", func(w *world) {
		w.addApp("pg", "data")
		w.AddLocalVolume("archive", "w1")
		w.API.Add(simapi.PodWithClaims("backup", "w1", "data", "archive"))
		w.must(w.move("[archive data]>w2"))
		w.wantState("pod pg-0", "Running on w2")
		w.wantState("pod backup-0", "Running on w2")
	})
	simulate(t, "a volume that no pod uses now", func(w *world) {
		w.AddLocalVolume("data", "w1")
		w.must(w.move("[data]>w2"))
		w.API.Add(simapi.PodWithClaims("late", "w2", "data"))
		w.wantState("w2 /data/data", "[rows settings]")
	})
	simulate(t, "a volume without node affinity is pinned before its pod is evicted", func(w *world) {
		w.addWith(func(pv *corev1.PersistentVolume) { pv.Spec.NodeAffinity = nil })
		w.afterEviction = func() { w.wantState("pod pg-0", "Pending on ") }
		w.must(w.move("[data]>w2"))
		w.wantState("pod pg-0", "Running on w2")
	})
}

func TestMovedVolumeIsAsItsProvisionerExpects(t *testing.T) {
	const provisionedBy, selected = "pv.kubernetes.io/provisioned-by", "local.path.provisioner/selected-node"
	onNode := func(node string) metav1.ObjectMeta {
		return metav1.ObjectMeta{
			Annotations:     map[string]string{provisionedBy: "local-volume-provisioner-" + node + "-uid-" + node},
			Labels:          map[string]string{corev1.LabelHostname: node, "tier": "fast"},
			OwnerReferences: []metav1.OwnerReference{{Kind: "Node", Name: node, UID: simapi.Node(node).UID}},
		}
	}
	annotated := func(key, value string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Annotations: map[string]string{key: value}}
	}
	for name, metadata := range map[string][2]metav1.ObjectMeta{
		"local-path-provisioner": {annotated(selected, "w1"), annotated(selected, "w2")},
		"the static provisioner": {onNode("w1"), onNode("w2")},
		"the static provisioner with useNodeNameOnly": {
			annotated(provisionedBy, "local-volume-provisioner-w1"), annotated(provisionedBy, "local-volume-provisioner-w2"),
		},
	} {
		simulate(t, name, func(w *world) {
			before, want := metadata[0], metadata[1]
			w.addWith(func(pv *corev1.PersistentVolume) {
				pv.Annotations, pv.Labels, pv.OwnerReferences = before.Annotations, before.Labels, before.OwnerReferences
			})
			w.must(w.move("[data]>w2"))
			pv := w.volume("data")
			want.Annotations["kube-noderemove/moved-from"] = "w1"
			got := metav1.ObjectMeta{Annotations: pv.Annotations, Labels: pv.Labels, OwnerReferences: pv.OwnerReferences}
			if !reflect.DeepEqual(got, want) {
				w.Errorf("got %v, want %v", got, want)
			}
			if _, like := simapi.LocalVolume("data", "w2", "/data/data"); !reflect.DeepEqual(pv.Spec, like.Spec) {
				w.Errorf("got %v, want %v", pv.Spec, like.Spec)
			}
		})
	}
}

func TestSpareVolumeOfTheSameDiskIsReservedAndThenReplaced(t *testing.T) {
	prepare := func(w *world) {
		for _, host := range []string{"w1", "w3"} {
			w.Host(host).ChangeDisk(func(d *simcluster.Disk) {
				d.Mounts, d.Directories["/data/data"] = []string{"/data/data"}, simcluster.Directory{}
			})
		}
		w.API.Add(spare("w3", "/data/data"))
		w.addApp("pg", "data")
	}
	simulate(t, "the move succeeds", func(w *world) {
		prepare(w)
		w.afterEviction = func() { w.wantWords(w.volume("spare").Spec.ClaimRef, "noderemove-move-data") }
		w.must(w.move("[data]>w3"))
		w.wantState("volume spare", "")
	})
	simulate(t, "the move fails", func(w *world) {
		prepare(w)
		w.changeDisks(func(d *simcluster.Disk) { d.Fills = true })
		w.wantWords(w.move("[data]>w3"), "No space left")
		w.wantState("w3 /data/data", "[]")
		if ref := w.volume("spare").Spec.ClaimRef; ref != nil {
			w.Errorf("the spare volume is still reserved for %s", ref.Name)
		}
	})
	simulate(t, "a claim takes it after the plan was made", func(w *world) {
		prepare(w)
		plan := w.wantPlan("[data]>w3")
		_, taken := simapi.LocalVolume("spare", "w3", "/data/data")
		w.API.Add(taken)
		w.wantWords(move.New(w.client).Move(w.Context(), w.request(plan.Groups[0])), "is in use by PersistentVolume spare")
		w.wantState("w3 /data/data", "[]")
	})
}

func TestStaticProvisionerThatOffersTheOriginalAgainDoesNotStopTheMove(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.addApp("pg", "data")
		w.whenMissing(func() {
			offered := spare("w1", "/data/data")
			offered.Name = "data"
			w.API.Add(offered)
		})
		w.must(w.move("[data]>w2"))
		w.wantState("pod pg-0", "Running on w2")
	})
}

func TestFailedMoveLetsThePodStartAgainOnTheOldNode(t *testing.T) {
	for words, prepare := range map[string]func(*world){
		"No space left on device": func(w *world) {
			w.afterEviction = func() { w.changeDisks(func(d *simcluster.Disk) { d.Fills = true }) }
		},
		"differs from the original in its checksum": func(w *world) { w.changeDisks(func(d *simcluster.Disk) { d.Corrupts = true }) },
		"has been placed on w1 again": func(w *world) {
			w.afterEviction = func() { w.Host("w1").ChangeNode(func(node *corev1.Node) { node.Spec.Unschedulable = false }) }
		},
		"the pod default/pg-0 has been placed on w1": func(w *world) {
			w.whenMissing(func() { w.API.Add(simapi.PodWithClaims("pg", "w1", "data")) })
		},
		"changed after its pods had stopped": func(w *world) {
			w.whenMissing(func() {
				w.API.Add(simapi.PodWithClaims("brief", "w1", "data"))
				w.VolumeState()
				w.API.Behave(simapi.Behavior{NoReplacements: true})
				w.API.Remove(simapi.PodWithClaims("brief", "w1"))
			})
		},
	} {
		simulate(t, words, func(w *world) {
			w.addApp("pg", "data")
			prepare(w)
			w.wantWords(w.move("[data]>w2"), words, "the data is still on w1")
			w.wantBackOnW1()
		})
	}
}

func TestCancelledMoveGivesTheClaimItsVolumeBack(t *testing.T) {
	simulate(t, "and an undo ends it, although the new host is off", func(w *world) {
		request := w.cancelMoveWhileMissing()
		w.wantWords(w.volume("data").Spec.NodeAffinity, "w1")

		w.Host("w2").PowerOff()
		err := move.New(w.client).Undo(w.Context(), request)
		if !errors.Is(err, move.ErrCopyLeft) || !strings.Contains(err.Error(), "/data/data on w2") {
			w.Errorf("got %v", err)
		}
		w.Host("w2").ChangeDisk(func(d *simcluster.Disk) { clear(d.Directories) })
		w.wantBackOnW1()
	})
}

func TestRunThatHasLostTheLockOnlyGivesTheClaimItsVolumeBack(t *testing.T) {
	simulate(t, "", func(w *world) {
		w.addApp("pg", "data")
		var lost error
		w.whenMissing(func() { lost = errors.New("lost the lock") })
		request := w.request(w.wantPlan("[data]>w2").Groups[0])
		request.Guard = func(context.Context) error { return lost }
		w.wantWords(move.New(w.client).Move(w.Context(), request), "lost the lock")
		w.wantWords(w.volume("data").Spec.NodeAffinity, "w1")
		w.wantWords(w.Host("w2").Directory("/data/data"), "rows")
		w.wantWords(w.Host("w1").Node().Annotations, "kube-noderemove/move-")
	})
}

func TestUndoNeverPointsBackAtAStaleOriginal(t *testing.T) {
	simulate(t, "the moved volume was deleted by force", func(w *world) {
		w.addApp("pg", "data")
		w.API.Behave(simapi.Behavior{StartDelay: 2 * time.Minute})
		request := w.request(w.wantPlan("[data]>w2").Groups[0])
		w.wantWords(move.New(w.client).Move(w.Context(), request), "have moved to w2, but their pods are not ready", "default/pg-0")
		time.Sleep(2 * time.Minute)
		w.wantState("pod pg-0", "Running on w2")
		w.API.Remove(w.volume("data"))

		w.must(move.New(w.client).Undo(w.Context(), request))
		w.wantWords(w.volume("data").Spec.NodeAffinity, "w2")
	})
}

func TestUndoThatHasLostTheLockKeepsTheRecord(t *testing.T) {
	simulate(t, "", func(w *world) {
		request := w.cancelMoveWhileMissing()

		request.Guard = func(context.Context) error { return errors.New("lost the lock") }
		w.wantWords(move.New(w.client).Undo(w.Context(), request), "lost the lock")
		w.wantWords(w.Host("w1").Node().Annotations, "kube-noderemove/move-")
	})
}
