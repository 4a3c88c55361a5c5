package noderemove_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// addPostgres puts the pod pg-0 on w1, with two claims.
func addPostgres(w *world) {
	w.AddLocalVolume("data", "w1")
	w.AddLocalVolume("wal", "w1")
	w.API.Add(simapi.PodWithClaims("pg", "w1", "data", "wal"))
}

func (w *world) wantPodOn(pod, node string) {
	w.Helper()
	if got := w.VolumeState()["pod "+pod]; got != "Running on "+node {
		w.Errorf("%s is %s, want it on %s", pod, got, node)
	}
}

// killAt kills a move just after a call.
func (w *world) killAt(call string, nth int) {
	w.Helper()
	if injected, _, _ := (fault{call: call, nth: nth, after: true, fatal: true}).inject(w, w.plan("w1").MoveVolumes(true)); !injected {
		w.Fatalf("there was no call %q", call)
	}
}

type moverFunc struct {
	noderemove.VolumeMover
	move func(context.Context, noderemove.MoveRequest) error
}

func (m moverFunc) Move(ctx context.Context, req noderemove.MoveRequest) error {
	return m.move(ctx, req)
}

type notingResetter struct {
	reset.Resetter
	kept *[]string
}

func (r notingResetter) Reset(ctx context.Context, req reset.Request) (reset.Result, error) {
	for _, v := range req.Volumes {
		*r.kept = append(*r.kept, v.Path)
	}
	return r.Resetter.Reset(ctx, req)
}

func TestLocalDataMoves(t *testing.T) {
	t.Parallel()
	simulate(t, "after a refusal that names the option first", usual, func(w *world) {
		addPostgres(w)
		w.refuses(w.plan("w1"), noderemove.ErrLossNotAccepted, "last-copy", "--move-volumes")
		plan := w.build(w.plan("w1").MoveVolumes(true))
		w.mentions(plan.String(), "move default/data (8.0 KiB) to w2:/data/data; default/wal")
		report, err := plan.Run(w.Context())
		w.must(err)
		w.wantPodOn("pg-0", "w2")
		w.inOrder("create leases", "unpack /data/data", "eviction default/pg-0", "create persistentvolumes",
			"eviction default/web-w1", "delete nodes")
		w.mentions(strings.Join(report.FollowUps, "\n"), "Its original is still in /data/wal on w1")
		all := plan.String() + strings.Join(report.FollowUps, "\n")
		if len(report.Targets[0].MovedVolumes) != 2 || strings.Contains(all, "Pending") {
			w.Errorf("moved %v, after:\n%s", report.Targets[0].MovedVolumes, all)
		}
	})
	simulate(t, "to neither of two targets, also one at a time", sized(3, 3, 0), func(w *world) {
		w.waive(simcluster.CordonedFirst)
		addPostgres(w)
		w.AddLocalVolume("queue", "w2")
		w.API.Add(simapi.PodWithClaims("queue", "w2", "queue"))
		w.succeeds(w.plan("w1", "w2").MoveVolumes(true).Serial(1))
		w.wantPodOn("pg-0", "w3")
		w.wantPodOn("queue-0", "w3")
	})
	simulate(t, "in a drain, under the lock", usual, func(w *world) {
		addPostgres(w)
		w.succeeds(w.plan("w1").MoveVolumes(true).DrainOnly(true))
		w.wantPodOn("pg-0", "w2")
		w.inOrder("create leases", "claim /data/data")
	})
	simulate(t, "although the Node owns the volume", usual, func(w *world) {
		w.AddLocalVolume("data", "w1", func(pv *corev1.PersistentVolume) {
			pv.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: "w1", UID: "uid-w1"}}
		})
		w.refuses(w.plan("w1"), noderemove.ErrLossNotAccepted, "deleted-with-node", "--move-volumes")
		w.succeeds(w.plan("w1").MoveVolumes(true))
	})
	simulate(t, "and a later run's reset keeps the original, and its report names it", usual, func(w *world) {
		addPostgres(w)
		w.fails(stopAt(w.plan("w1").MoveVolumes(true), noderemove.StepDrain), io.EOF)
		var kept []string
		noting := func(r reset.Resetter) reset.Resetter { return notingResetter{r, &kept} }
		report := w.succeeds(w.plan("w1").MoveVolumes(true).WrapResetter(noting))
		wantList(w, "what the reset keeps", kept, "/data/data", "/data/wal")
		w.mentions(strings.Join(report.FollowUps, "\n"), "has moved to w2. Its original is still in /data/data on w1")
	})
}

func TestMoveIsRefusedInThePlan(t *testing.T) {
	t.Parallel()
	moveToW2 := func(w *world) *noderemove.Builder {
		addPostgres(w)
		return w.plan("w1").MoveVolumes(true).MoveVolumesTo("kubernetes.io/hostname=w2")
	}
	simulate(t, "too little room", usual, func(w *world) {
		w.Host("w2").ChangeDisk(func(d *simcluster.Disk) { d.FreeBytes = 10_000 })
		w.refuses(moveToW2(w), noderemove.ErrCannotMove, "16.0 KiB is needed, and 9.8 KiB is free")
	})
	simulate(t, "a host that cannot be reached", usual, func(w *world) {
		w.Host("w2").Freeze()
		w.refuses(moveToW2(w), noderemove.ErrCannotMove, "on w2", executor.ErrUnreachable.Error())
	})
	simulate(t, "another machine at the new host's address", usual, func(w *world) {
		w.Host("w2").Change(func(m *simcluster.Machine) { m.AnsweredBy = "cp2" })
		w.refuses(moveToW2(w), noderemove.ErrCannotMove, "is the machine of Node cp2")
	})
	simulate(t, "a missing permission", usual, func(w *world) {
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool {
			return r.Verb == "create" && r.Resource == "persistentvolumes"
		})
		w.refuses(moveToW2(w), noderemove.ErrPermission, "create persistentvolumes")
	})
	simulate(t, "a bad selector", usual, func(w *world) {
		w.refuses(moveToW2(w).MoveVolumesTo("a in"), noderemove.ErrInvalid, "move_volumes_to")
	})
	simulate(t, "no way to reach hosts", usual, func(w *world) {
		w.refuses(moveToW2(w).WithConnector(nil).ResetNodes(false), noderemove.ErrInvalid, "move_volumes needs")
	})
	simulate(t, "a block volume stays a loss, with the reason", usual, func(w *world) {
		w.AddLocalVolume("raw", "w1", func(pv *corev1.PersistentVolume) { pv.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) })
		err := w.refusal(moveToW2(w), noderemove.ErrLossNotAccepted, "raw is a block volume", "--accept last-copy:default/raw")
		if strings.Contains(err.Error(), "--move-volumes") {
			w.Errorf("it advises what was given: %v", err)
		}
	})
	simulate(t, "a removal without the option, while a volume exists only in the record", usual, func(w *world) {
		addPostgres(w)
		w.killAt("api server: update persistentvolumes data", 3)
		if state := w.VolumeState(); state["volume data"] != "" {
			w.Fatalf("the volume exists: %v", state)
		}
		w.refuses(w.plan("w1").AcceptLosses("all"), noderemove.ErrCannotMove, "has not finished moving default/data")
		w.refuses(w.plan("w1").MoveVolumes(true).AcceptLosses("all").SkipTags("move"), noderemove.ErrCannotMove)
	})
}

func TestMoveStops(t *testing.T) {
	t.Parallel()
	simulate(t, "at a PodDisruptionBudget, with the pod still running", usual, func(w *world) {
		addPostgres(w)
		w.API.Add(simapi.Budget("pg", 0))
		w.fails(w.plan("w1").MoveVolumes(true).DrainTimeout(time.Minute), nil, "PodDisruptionBudget")
		w.wantPodOn("pg-0", "w1")
	})
	simulate(t, "when another machine answers for the new host", usual, func(w *world) {
		addPostgres(w)
		swap := func(context.Context, noderemove.HookPoint) error {
			w.Host("w2").Change(func(m *simcluster.Machine) { m.AnsweredBy = "cp2" })
			return nil
		}
		w.fails(w.plan("w1").MoveVolumes(true).WithBeforeHook(swap), nil, "another machine answers")
		if dir := w.Host("cp2").Directory("/data/data"); dir != nil {
			w.Errorf("cp2 has %v", dir)
		}
	})
	simulate(t, "when the volume would now go to a node that the plan did not show", sized(3, 3, 0), func(w *world) {
		addPostgres(w)
		plan := w.build(w.plan("w1").MoveVolumes(true))
		w.Host("w2").ChangeDisk(func(d *simcluster.Disk) { d.FreeBytes = 1 })
		_, err := plan.Run(w.Context())
		w.wantError(err, noderemove.ErrPlanOutdated, "to w3")
		w.refuses(w.plan("w1").MoveVolumes(true).ExpectDigest(plan.Digest), noderemove.ErrPlanOutdated)
	})
	simulate(t, "when the caller's mover reports a move that it has not made", usual, func(w *world) {
		addPostgres(w)
		idle := moverFunc{move: func(context.Context, noderemove.MoveRequest) error { return nil }}
		w.fails(w.plan("w1").MoveVolumes(true).WithVolumeMover(idle).AllowUngracefulRemoval(true), nil, "the mover reported success")
		w.wantPodOn("pg-0", "w1")
	})
	simulate(t, "on a full disk, and uncordon_on_failure starts the pod again", usual, func(w *world) {
		addPostgres(w)
		fill := func(inner noderemove.VolumeMover) noderemove.VolumeMover {
			return moverFunc{inner, func(ctx context.Context, req noderemove.MoveRequest) error {
				evict := req.Evict
				req.Evict = func(ctx context.Context, pods []*corev1.Pod) error {
					w.Host("w2").ChangeDisk(func(d *simcluster.Disk) { d.Fills = true })
					return evict(ctx, pods)
				}
				return inner.Move(ctx, req)
			}}
		}
		report := w.fails(w.plan("w1").MoveVolumes(true).WrapVolumeMover(fill).UncordonOnFailure(true), nil, "No space left on device")
		w.wantPodOn("pg-0", "w1")
		wantList(w, "left to do", report.FollowUps)
	})
}
