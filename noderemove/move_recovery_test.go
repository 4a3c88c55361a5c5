package noderemove_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// addOneVolume puts the pod pg-0 on w1, and returns its volume as Git would hold it.
func addOneVolume(w *world) *corev1.PersistentVolume {
	w.AddLocalVolume("data", "w1")
	w.API.Add(simapi.PodWithClaims("pg", "w1", "data"))
	_, pv := simapi.LocalVolume("data", "w1", "/data/data")
	return pv
}

func TestMoveNeverStartsAPodOnAStaleCopy(t *testing.T) {
	t.Parallel()
	const switching = "api server: create persistentvolumes"
	killBeforeSwitch := func(w *world) {
		_, _, _ = fault{call: switching, nth: 1, fatal: true}.inject(w, w.plan("w1").MoveVolumes(true))
	}
	for name, next := range map[string]func(*world) *noderemove.Builder{
		"a rerun": func(w *world) *noderemove.Builder { return w.plan("w1").MoveVolumes(true).UncordonOnFailure(true) },
		"an undo": func(w *world) *noderemove.Builder { return w.plan("w1").Undo(true) },
	} {
		// useAndDelete lets the pod write on w2, and then deletes its volume by force.
		useAndDelete := func(w *world) *corev1.PersistentVolume {
			pv := addOneVolume(w)
			w.killAt(switching, 1)
			time.Sleep(time.Minute)
			w.wantPodOn("pg-0", "w2")
			w.API.Remove(pv)
			return pv
		}
		stopPod := func(w *world) {
			w.must(w.Admin.CoreV1().Pods("default").Delete(w.Context(), "pg-0", metav1.DeleteOptions{}))
			time.Sleep(time.Minute)
		}
		wantRefusal := func(w *world, cause string) {
			w.Helper()
			before := w.VolumeState()["volume data"]
			w.fails(next(w), nil, "/data/data on w1", "/data/data on w2", "kube-noderemove/move-", cause)
			w.wantCordoned("w1", true)
			if after := w.VolumeState()["volume data"]; after != before {
				w.Errorf("the volume has become %s", after)
			}
		}
		simulate(t, name+" refuses while the pod runs on the copy", usual, func(w *world) {
			useAndDelete(w)
			wantRefusal(w, "default/pg-0")
		})
		simulate(t, name+" refuses after the pod has written to the copy", usual, func(w *world) {
			useAndDelete(w)
			stopPod(w)
			wantRefusal(w, "./rows")
		})
		simulate(t, name+" refuses a volume that somebody has pointed back", usual, func(w *world) {
			pv := useAndDelete(w)
			stopPod(w)
			w.API.Add(pv)
			wantRefusal(w, "./rows")
		})
		simulate(t, name+" goes on if nothing has used the copy", usual, func(w *world) {
			addOneVolume(w)
			killBeforeSwitch(w)
			w.succeeds(next(w))
			w.wantPodOn("pg-0", map[string]string{"a rerun": "w2", "an undo": "w1"}[name])
		})
	}
	simulate(t, "an undo refuses if it cannot read the copy", usual, func(w *world) {
		addOneVolume(w)
		killBeforeSwitch(w)
		w.Host("w2").PowerOff()
		w.fails(w.plan("w1").Undo(true), nil, "/data/data on w1", "/data/data on w2", "unreachable")
		w.wantCordoned("w1", true)
	})
	simulate(t, "an undo says why it needs the new host once one of two volumes has moved", usual, func(w *world) {
		addPostgres(w)
		w.killAt(switching, 1)
		w.Host("w2").PowerOff()
		w.fails(w.plan("w1").Undo(true), nil, "has moved to w2", "must finish the move", "no longer Ready")
	})
}

func TestAMoveDoesNotDeleteAVolumeThatItMayNotCreate(t *testing.T) {
	t.Parallel()
	denied := apierrors.NewInvalid(schema.GroupKind{Kind: "PersistentVolume"}, "data", field.ErrorList{
		field.Forbidden(field.NewPath("spec"), "only the provisioner creates volumes"),
	})
	deny := func(w *world) {
		w.failing("create persistentvolumes", always, denied)
		w.failing("dry-run persistentvolumes", always, denied)
	}
	for when, arrange := range map[string]func(*world){
		"before the move": deny,
		"during the copy": func(w *world) { w.after("update persistentvolumes data", func() { deny(w) }) },
		"after a killed run": func(w *world) {
			w.killAt("api server: update persistentvolumes data", 1)
			deny(w)
		},
	} {
		simulate(t, "a policy that comes "+when, usual, func(w *world) {
			addOneVolume(w)
			arrange(w)
			w.fails(w.plan("w1").MoveVolumes(true), noderemove.ErrCannotMove, "only the provisioner creates volumes")
			if n := w.count("delete persistentvolumes") + w.count("eviction"); n > 0 {
				w.Errorf("it deleted or evicted %d times", n)
			}
			w.succeeds(w.plan("w1").Undo(true))
			w.wantPodOn("pg-0", "w1")
		})
	}
}

func TestASwitchThatFailsGivesTheClaimItsVolumeBackAtOnce(t *testing.T) {
	t.Parallel()
	denied := apierrors.NewForbidden(corev1.Resource("persistentvolumes"), "data", errors.New("a policy allows no volumes on w2"))
	for name, fail := range map[string]func(cancel func()) error{
		"a policy refuses the new volume": func(func()) error { return denied },
		"the run is interrupted":          func(cancel func()) error { cancel(); return context.Canceled },
	} {
		simulate(t, name, usual, func(w *world) {
			addOneVolume(w)
			ctx, cancel := context.WithCancel(w.Context())
			defer cancel()
			w.on("create persistentvolumes", 1, func(func() error) error {
				w.failing("checksum", 100, errors.New("the volume is too large to be read again in time"))
				return fail(cancel)
			})
			plan, err := w.plan("w1").MoveVolumes(true).Build(ctx)
			w.must(err)
			if _, err = plan.Run(ctx); err == nil || strings.Contains(err.Error(), "may be Lost") {
				w.Fatalf("got %v, want a failure that leaves the claim its volume", err)
			}
			w.succeeds(w.plan("w1").Undo(true))
			w.wantPodOn("pg-0", "w1")
		})
	}
}

func TestARunThatIsInterruptedInAMoveSaysThatPodsMayBeDown(t *testing.T) {
	t.Parallel()
	const down = "The move of default/data is unfinished"
	for _, call := range []string{"eviction default/pg-0", "delete persistentvolumes", "create persistentvolumes"} {
		simulate(t, call, usual, func(w *world) {
			addOneVolume(w)
			ctx, cancel := context.WithCancel(w.Context())
			defer cancel()
			w.on(call, 1, func(effect func() error) error {
				defer cancel()
				return effect()
			})
			report, err := w.build(w.plan("w1").MoveVolumes(true)).Run(ctx)
			w.wantError(err, context.Canceled)
			w.mentions(strings.Join(report.FollowUps, "\n"), down)
			stop := func(context.Context, noderemove.HookPoint) error { return errors.New("not now") }
			w.mentions(strings.Join(w.fails(w.plan("w1").MoveVolumes(true).WithBeforeHook(stop), nil, "not now").FollowUps, "\n"), down)
			for _, next := range []*noderemove.Builder{w.plan("w1").Undo(true), w.plan("w1").MoveVolumes(true)} {
				if left := strings.Join(w.succeeds(next).FollowUps, "\n"); strings.Contains(left, down) {
					w.Errorf("after the move has ended, this is left to do: %s", left)
				}
			}
		})
	}
}

func TestUndoOfAMoveDoesNotNeedTheNewHost(t *testing.T) {
	t.Parallel()
	wantUndone := func(w *world, report *noderemove.Report) {
		w.Helper()
		w.wantPodOn("pg-0", "w1")
		w.mentions(fmt.Sprint(report.Findings), "/data/data on w2", "/data/wal on w2")
		if annotations := w.Host("w1").Node().Annotations; len(annotations) > 0 {
			w.Errorf("the Node still has %v", annotations)
		}
	}
	for how, fail := range map[string]func(*world){
		"is off":     func(w *world) { w.Host("w2").PowerOff() },
		"is cut off": func(w *world) { w.Host("w2").Freeze() },
		"is replaced": func(w *world) {
			w.Host("w2").Change(func(m *simcluster.Machine) { m.AnsweredBy = "cp2" })
		},
	} {
		for _, at := range []fault{
			{call: "host w2: unpack /data/data", nth: 1},
			{call: "api server: update persistentvolumes data", nth: 3},
		} {
			simulate(t, "it "+how+" after a kill at "+at.call, usual, func(w *world) {
				addPostgres(w)
				w.killAt(at.call, at.nth)
				fail(w)
				time.Sleep(time.Minute)
				wantUndone(w, w.succeeds(w.described("w1").Undo(true)))
			})
		}
		for _, call := range []string{"unpack /data/wal", "eviction default/pg-0", "delete persistentvolumes data"} {
			simulate(t, "it "+how+" after "+call+", with uncordon_on_failure", usual, func(w *world) {
				addPostgres(w)
				w.after(call, func() { fail(w) })
				wantUndone(w, w.fails(w.plan("w1").MoveVolumes(true).UncordonOnFailure(true), nil))
			})
		}
	}
}
