package noderemove_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// secondActor does something to a target while a run is at work on it. It reports whether the Node is
// now back in service, so that the run must leave it there.
type secondActor func(w *world, target string) (inService bool)

var secondActors = map[string]secondActor{
	"an undo": func(w *world, target string) bool {
		report, err := w.colleague(target).Undo(true).LockTimeout(0).Start(w.Context()).Wait()
		return err == nil && report.Changed
	},
	"an uncordon": func(w *world, target string) (uncordons bool) {
		if w.Host(target).Node() == nil {
			return false
		}
		w.Host(target).ChangeNode(func(n *corev1.Node) {
			// Once a step that changes the host has begun, nothing can keep kubectl from coming too late.
			uncordons = n.Spec.Unschedulable && !strings.Contains(n.Annotations["kube-noderemove/removal"], "began")
			n.Spec.Unschedulable = n.Spec.Unschedulable && !uncordons
		})
		return uncordons
	},
	"another removal": func(w *world, target string) bool {
		_, _ = w.colleague(target).LockTimeout(0).Start(w.Context()).Wait()
		return false
	},
}

// contested are removals whose last target gets the second actor.
var contested = map[string]func(*world) *noderemove.Builder{
	"w2": func(w *world) *noderemove.Builder {
		w.waive(simcluster.CordonedFirst)
		return w.described("w1", "w2").Serial(1)
	},
	"w1":  func(w *world) *noderemove.Builder { return w.described("w1").LoadBalancerDelay(time.Second) },
	"cp3": func(w *world) *noderemove.Builder { return w.described("cp3") },
}

// TestSecondActorCampaign lets somebody else act between any two calls of a removal. A Node that is
// put back in service must stay there, and the same command must then finish the removal.
func TestSecondActorCampaign(t *testing.T) {
	t.Parallel()
	for i, target := range slices.Sorted(maps.Keys(contested)) {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(*seed, uint64(i)))
			r := removal{command: contested[target]}
			faults, want := r.undisturbed(t, random)
			moments := slices.DeleteFunc(faults, func(f fault) bool { return f.after || f.fatal || f.bare404 || alike.MatchString(f.call) })
			if t.Logf("%d moments", len(moments)); len(moments) < 60 {
				t.Error("want at least 60")
			}
			for _, name := range slices.Sorted(maps.Keys(secondActors)) {
				for _, at := range moments {
					if random.IntN(oneIn()) != 0 {
						continue
					}
					simulate(t, fmt.Sprintf("%s before %s no. %d", name, at.call, at.nth), usual, func(w *world) {
						r.contest(w, at, target, secondActors[name])
						r.rerun(w)
						w.wantState("after the rerun", want)
					})
				}
			}
		})
	}
}

func (r removal) contest(w *world, at fault, target string, act secondActor) {
	// An eviction may be on its way when the Node is uncordoned, or when the other run stops its kubelet.
	w.waive(simcluster.CordonedFirst, simcluster.LiveKubelet)
	var seen atomic.Int64
	var inService atomic.Bool
	var acting sync.WaitGroup
	w.Intercept(func(call simcluster.Call, do func() error) error {
		if kindOf(call) == at.call && seen.Add(1) == int64(at.nth) {
			acting.Add(1)
			defer acting.Done()
			inService.Store(act(w, target))
		}
		return do()
	})
	_, err := r.command(w).Start(w.Context()).Wait()
	seen.Store(always)
	synctest.Wait()
	acting.Wait()
	if inService.Load() {
		if w.whole(target); err == nil || w.Failed() {
			w.Fatalf("the Node was put back in service, and the run ended with %v", err)
		}
		w.wantCordoned(target, false)
		w.wantMembers("cp1", "cp2", "cp3")
	}
}
