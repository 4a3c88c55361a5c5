package noderemove_test

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/drain/draintest"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/etcdmember/etcdmembertest"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
	"github.com/kubenoderemove/kube-noderemove/reset/resettest"
)

func nothing(context.Context, noderemove.Target) error { return nil }

func codes(findings []noderemove.Finding) (codes []string) {
	for _, f := range findings {
		codes = append(codes, f.Code)
	}
	return codes
}

func TestExpectedAndMissingNodes(t *testing.T) {
	simulate(t, "a later Node of the same name is left alone", usual, func(w *world) {
		w.refuses(w.plan("w1").ExpectNodeUID("w1", "earlier").IgnoreMissing(true), noderemove.ErrNodeReplaced)
		w.succeeds(w.plan("w1").ExpectNodeUID("w1", w.Host("w1").Node().UID))
	})
	simulate(t, "a Node that has gone is a success, beside one that is there", usual, func(w *world) {
		b := w.plan("w1").IgnoreMissing(true).WithStep(noderemove.CustomStep{Name: "destroy", Run: nothing})
		stale := w.build(b)
		w.succeeds(b)
		report, err := stale.Run(w.Context())
		if w.must(err); report.Changed || w.succeeds(b).Changed {
			w.Error("the report says that something changed")
		}
		w.succeeds(w.plan("w1", "w2").IgnoreMissing(true))
		w.gone("w2")
	})
	simulate(t, "a Node that goes during the run is a success", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		w.on("patch nodes w1", 1, func(do func() error) error { w.API.Remove(simapi.Node("w1")); return do() })
		w.succeeds(w.plan("w1").IgnoreMissing(true))
	})
	simulate(t, "a name is not taken for gone while etcd cannot be asked, unless it is known to be a Node's", sized(2, 1, 1), func(w *world) {
		w.failing("status", always, io.ErrUnexpectedEOF)
		w.refuses(w.plan("e1").IgnoreMissing(true), io.ErrUnexpectedEOF)
		w.succeeds(w.plan("w9").IgnoreMissing(true).ExpectNodeUID("w9", "uid-w9"))
	})
}

func TestCustomStep(t *testing.T) {
	simulate(t, "shows in the plan, the events and the report, and knows the Node", usual, func(w *world) {
		w.Host("w1").ChangeNode(func(n *corev1.Node) { n.Spec.ProviderID = "cloud://vm-1" })
		var got noderemove.Target
		b := w.plan("w1").WithStep(noderemove.CustomStep{
			Name: "destroy-vm", Before: noderemove.StepDelete,
			Inspect: func(_ context.Context, t noderemove.Target) (string, bool, error) {
				return "destroy " + t.ProviderID, false, nil
			},
			Run: func(_ context.Context, t noderemove.Target) error { got = t; return nil },
		}).WithStep(noderemove.CustomStep{Name: "announce", Before: noderemove.StepCordon, Run: nothing}).
			WithStep(noderemove.CustomStep{Name: "unregister", Before: "destroy-vm", Run: nothing})
		w.mentions(w.build(b).String(), "destroy-vm destroy cloud://vm-1")
		w.wantSteps(w.succeeds(b).Targets[0].Steps, "announce=done cordon=done drain=done volumes=done replacements=done reset=done unregister=done destroy-vm=done delete=done")
		w.mentions(w.said(noderemove.EventFinished), "w1 destroy-vm: done")
		wantList(w, "the target", []string{string(got.NodeUID), got.ProviderID, got.Labels[corev1.LabelHostname]}, "uid-w1", "cloud://vm-1", "w1")
	})
	simulate(t, "is not run if it says that it is done", usual, func(w *world) {
		report := w.succeeds(w.plan("w1").WithStep(noderemove.CustomStep{
			Name: "destroy-vm", Inspect: func(context.Context, noderemove.Target) (string, bool, error) { return "", true, nil },
			Run: func(context.Context, noderemove.Target) error { return errors.New("it ran") },
		}))
		w.wantSteps(report.Targets[0].Steps[5:], "destroy-vm=already-done delete=done")
	})
	simulate(t, "may destroy the machine and fail, and the rerun finishes", usual, func(w *world) {
		b := w.plan("w1").ResetNodes(false)
		died := errors.New("the process died")
		err := died
		b.WithStep(noderemove.CustomStep{Name: "destroy-vm", Run: func(context.Context, noderemove.Target) error { w.Host("w1").PowerOff(); return err }})
		w.fails(b, died, "w1: destroy-vm")
		err = nil
		w.wantSteps(w.succeeds(b).Targets[0].Steps[5:], "destroy-vm=done delete=done")
	})
	simulate(t, "that panics is that step's error, and so is a hook", usual, func(w *world) {
		w.fails(w.plan("w1").WithStep(noderemove.CustomStep{Name: "boom", Before: noderemove.StepReset, Run: func(context.Context, noderemove.Target) error { panic("oops") }}),
			noderemove.ErrPermanent, "w1: boom: panic: oops")
		w.fails(w.plan("w1").WithBeforeHook(hookAt(noderemove.StepReset, func() error { panic("oops") })), nil, "w1: reset", "hook", "panic: oops")
		w.whole("w1")
	})
	simulate(t, "that ignores its deadline is left behind, and so is a hook", usual, func(w *world) {
		hang := func() error { <-w.Context().Done(); return w.Context().Err() }
		began := time.Now()
		w.fails(w.plan("w1").WithStep(noderemove.CustomStep{Name: "hang", Before: noderemove.StepCordon, Timeout: time.Minute,
			Run: func(context.Context, noderemove.Target) error { return hang() }}), noderemove.ErrGaveUp, "w1: hang")
		w.fails(w.plan("w1").HookTimeout(time.Minute).WithBeforeHook(hookAt(noderemove.StepCordon, hang)), context.DeadlineExceeded, "hook")
		w.took(began, 130*time.Second, 131*time.Second)
		w.mentions(w.said(noderemove.EventProgress), "waiting for the step", "waiting for the hook")
	})
	for words, step := range map[string]noderemove.CustomStep{
		"number 2 has no name":         {Run: nothing},
		`"idle" has no Run`:            {Name: "idle"},
		`"first" is used twice`:        {Name: "first", Run: nothing},
		`"drain" is used twice`:        {Name: noderemove.StepDrain, Run: nothing},
		`"lost" is to run before "rm"`: {Name: "lost", Before: "rm", Run: nothing},
	} {
		simulate(t, "is bad input: "+words, usual, func(w *world) {
			w.refuses(w.plan("w1").WithStep(noderemove.CustomStep{Name: "first", Run: nothing}).WithStep(step), noderemove.ErrInvalid, words)
			wantList(w, "calls", w.Calls())
		})
	}
}

func TestCallersCheck(t *testing.T) {
	simulate(t, "runs for each target in Build, and again in Run before any change", usual, func(w *world) {
		freeze := errors.New("change freeze")
		var frozen atomic.Bool
		b := w.plan("w1", "w2").WithCheck(func(_ context.Context, t noderemove.Target) error {
			if frozen.Load() && t.Name == "w2" {
				return freeze
			}
			return nil
		})
		plan := w.build(b)
		frozen.Store(true)
		w.refuses(b, freeze, "w2")
		_, err := plan.Run(w.Context())
		w.wantError(err, freeze)
		wantList(w, "writes", w.writes())
	})
}

func TestDigest(t *testing.T) {
	simulate(t, "stays when unrelated things change, and changes with the harm", sized(3, 3, 0), func(w *world) {
		plan := func() *noderemove.Builder { return w.asking("w2", "cp2", "cp3") }
		digest := w.build(plan()).Digest
		w.API.Add(simapi.Node("w9"), simapi.Pod("another", "w2", "other"))
		w.Etcd[0].Lead("cp2")
		w.build(plan().ExpectDigest(digest).Forks(1))
		for _, other := range []*noderemove.Builder{
			plan().AllowUngracefulRemoval(true), plan().DrainDisableEviction(true), plan().ResetNodes(false), plan().ResetProfile(reset.ProfileKubespray), w.plan("w2"),
		} {
			w.refuses(other.ExpectDigest(digest), noderemove.ErrPlanOutdated, digest)
		}
		for _, careful := range []*noderemove.Builder{
			plan().Serial(1), plan().WaitForReplacements(true), plan().DrainWaitSelector("app=report"), plan().DrainHonorMarks(true),
			plan().EtcdSnapshotPath(filepath.Join(w.TempDir(), "etcd.db")), plan().ResetGracePeriod(time.Minute),
		} {
			w.refuses(plan().ExpectDigest(w.build(careful).Digest), noderemove.ErrPlanOutdated)
		}
		w.build(plan().EtcdSnapshotPath(filepath.Join(w.TempDir(), "tuesday.db")).
			ExpectDigest(w.build(plan().EtcdSnapshotPath(filepath.Join(w.TempDir(), "monday.db"))).Digest))
		w.refuses(plan().ExpectDigest(" "), noderemove.ErrInvalid, "empty")
		w.API.Add(barePod("bare", "w2"))
		w.refuses(plan().ExpectDigest(digest), noderemove.ErrPlanOutdated)
		digest = w.build(plan()).Digest
		w.Host("w2").ChangeNode(func(n *corev1.Node) { n.UID = "new" })
		w.refuses(plan().ExpectDigest(digest), noderemove.ErrPlanOutdated)
	})
}

func TestKindsOfError(t *testing.T) {
	kinds := map[string]error{"gave up": noderemove.ErrGaveUp, "replaced": noderemove.ErrNodeReplaced, "uncordoned": noderemove.ErrUncordoned}
	inDrain := func(w *world, edit func(*corev1.Node)) {
		w.pin("w1")
		time.AfterFunc(time.Second, func() { w.Host("w1").ChangeNode(edit) })
	}
	for name, c := range map[string]struct {
		spoil     func(*world)
		slice     time.Duration
		retryable bool
		kind      string
	}{
		"the drain's tries run out":    {func(w *world) { w.pin("w1") }, time.Hour, true, "gave up"},
		"the caller's deadline passes": {func(w *world) { w.pin("w1") }, 5 * time.Second, true, ""},
		"a finalizer holds the Node":   {func(w *world) { w.Host("w1").ChangeNode(func(n *corev1.Node) { n.Finalizers = []string{"a/b"} }) }, time.Hour, true, "gave up"},
		"the host is unreachable":      {func(w *world) { w.Host("w1").Freeze() }, time.Hour, true, ""},
		"the Node is replaced":         {func(w *world) { inDrain(w, func(n *corev1.Node) { n.UID = "new" }) }, time.Hour, false, "replaced"},
		"the Node is uncordoned":       {func(w *world) { inDrain(w, uncordoned) }, time.Hour, false, "uncordoned"},
		"another machine answers":      {func(w *world) { w.misroute("w1", "w2") }, time.Hour, false, ""},
		"a right is missing": {
			func(w *world) {
				w.API.Deny(func(r authorizationv1.ResourceAttributes) bool { return r.Verb == "delete" })
			}, time.Hour, false, "",
		},
	} {
		simulate(t, name, usual, func(w *world) {
			c.spoil(w)
			ctx, cancel := context.WithTimeout(w.Context(), c.slice)
			defer cancel()
			_, err := impatient(w.plan("w1")).Start(ctx).Wait()
			if err == nil || noderemove.IsRetryable(err) != c.retryable {
				w.Errorf("retryable: want %t for %v", c.retryable, err)
			}
			for kind, sentinel := range kinds {
				if errors.Is(err, sentinel) != (kind == c.kind) {
					w.Errorf("%s: want %t for %v", kind, kind == c.kind, err)
				}
			}
		})
	}
}

func TestStart(t *testing.T) {
	simulate(t, "does not block, and tells what it waits for", usual, func(w *world) {
		w.pin("w1")
		removal := w.build(w.plan("w1")).Start(w.Context())
		time.Sleep(time.Minute)
		status := removal.Status()
		if w.mentions(status.Latest["w1"].String(), "drain", "pinned-w1"); status.Done {
			w.Error("it is done")
		}
		w.API.Remove(simapi.Budget("pinned", 0))
		report, err := removal.Wait()
		if w.must(err); !removal.Status().Done || removal.Status().Report != report {
			w.Errorf("the status is %+v", removal.Status())
		}
		w.gone("w1")
	})
}

func TestWrappedPartsKeepThePlansConnection(t *testing.T) {
	simulate(t, "through a tunnel, while the control plane goes", usual, func(w *world) {
		var seen []string
		w.succeeds(w.inventoryOnly("cp1").EtcdSnapshotPath(filepath.Join(w.TempDir(), "etcd.db")).
			WrapDrainer(func(d drain.Drainer) drain.Drainer {
				return &draintest.Fake{TB: w, OnDrain: d.Drain, OnWaitForVolumes: d.WaitForVolumes, OnCordon: func(ctx context.Context, n drain.Node) error {
					seen = append(seen, "cordon")
					return d.Cordon(ctx, n)
				}}
			}).
			WrapEtcdMembership(func(e etcdmember.EtcdMembership) etcdmember.EtcdMembership {
				return &etcdmembertest.Fake{TB: w, OnStatus: e.Status, OnMoveLeader: e.MoveLeader, OnRemove: func(ctx context.Context, req etcdmember.Request) error {
					seen = append(seen, "etcd")
					return e.Remove(ctx, req)
				}}
			}).
			WrapResetter(func(r reset.Resetter) reset.Resetter {
				return &resettest.Fake{TB: w, OnInspect: r.Inspect, OnReset: func(ctx context.Context, req reset.Request) (reset.Result, error) {
					seen = append(seen, "reset")
					return r.Reset(ctx, req)
				}}
			}).
			WrapNodeDeleter(func(d noderemove.NodeDeleter) noderemove.NodeDeleter {
				return noderemove.NodeDeleterFunc(func(ctx context.Context, req noderemove.DeleteRequest) error {
					seen = append(seen, "delete")
					return d.DeleteNode(ctx, req)
				})
			}))
		wantList(w, "wrapped calls", seen, "cordon", "etcd", "reset", "delete")
		w.gone("cp1")
	})
}

func TestFindings(t *testing.T) {
	simulate(t, "an ordinary removal has none", sized(4, 2, 0), func(w *world) {
		b := w.described("w1", "cp4")
		wantList(w, "the plan's", w.build(b).Findings)
		wantList(w, "the report's", w.succeeds(b).Findings)
	})
	simulate(t, "hold every warning, those of the drain too", usual, func(w *world) {
		w.pin("cp3")
		plan := w.build(w.plan("cp3").DrainGracePeriod(0).WithWarning("mine"))
		wantList(w, "codes", codes(plan.Findings), "caller", "etcd-even-members", "no-grace-period", "budget")
	})
}

func TestResetIsToldOfVolumes(t *testing.T) {
	simulate(t, "also of one that is made during the drain, but not of another Node's", usual, func(w *world) {
		volume := func(name, node string) *corev1.PersistentVolume {
			pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
			if pv.Spec.HostPath = (&corev1.HostPathVolumeSource{Path: "/var/lib/kubelet/" + name}); node != "" {
				pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
					MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
				}}}}
			}
			return pv
		}
		w.API.Add(volume("anywhere", ""), volume("elsewhere", "w2"))
		w.after("eviction", func() { w.API.Add(volume("late", "w1")) })
		b := w.plan("w1").AcceptLosses("last-copy")
		requests := w.resetRequests(b)
		w.succeeds(b)
		wantList(w, "volumes", (*requests)[0].Volumes, reset.Volume{Name: "anywhere", Path: "/var/lib/kubelet/anywhere"}, reset.Volume{Name: "late", Path: "/var/lib/kubelet/late"})
	})
	simulate(t, "and there is no reset if they cannot be read", usual, func(w *world) {
		w.after("eviction", func() { w.failing("list persistentvolumes", always, apierrors.NewBadRequest("no")) })
		w.fails(w.plan("w2"), nil, "w2: reset")
		w.whole("w2")
	})
}
