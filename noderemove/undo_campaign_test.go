package noderemove_test

import (
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// undoable is a removal, and the step at which it would pass the point of no return.
type undoable struct {
	removal
	target string
	end    noderemove.Step
}

var undoables = []undoable{
	{target: "w2", end: noderemove.StepReset, removal: removal{name: "a worker whose single replica surges", leastFaults: 110, prepare: addShop,
		command: func(w *world) *noderemove.Builder {
			return w.described("w2").DrainSurge(true).WaitForReplacements(true).LoadBalancerDelay(5 * time.Second)
		}}},
	{target: "cp1", end: noderemove.StepEtcd, removal: removal{name: "the leader", leastFaults: 180,
		command: func(w *world) *noderemove.Builder { return w.described("cp1") }}},
	{target: "cp3", end: noderemove.StepEtcd, removal: removal{name: "a stacked control plane over SSH alone", leastFaults: 180, cluster: simcluster.Config{Stacked: true},
		command: func(w *world) *noderemove.Builder { return w.inventoryOnly("cp3") }}},
	{target: "w1", end: noderemove.StepDelete, removal: removal{name: "a worker that is off", leastFaults: 100,
		prepare: func(w *world) { w.Host("w1").PowerOff(); time.Sleep(time.Minute) },
		command: func(w *world) *noderemove.Builder { return w.described("w1").NodePoweredOff(true) }}},
}

// TestUndoCampaign kills a removal before and after each of its writes up to the point of no return,
// and undoes it. Then it fails and kills the undo at each of its own calls, and repeats it. Each time
// the Node, the workloads and the host must be as they were.
func TestUndoCampaign(t *testing.T) {
	t.Parallel()
	for i, u := range undoables {
		t.Run(u.name, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(*seed, uint64(i)))
			var deaths, undoFaults []fault
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, u.cluster)
				u.start(w)
				w.fails(stopAt(u.command(w), u.end), io.EOF)
				removalCalls := w.Calls()
				deaths = slices.DeleteFunc(faultsAt(removalCalls, random), func(f fault) bool { return !f.fatal })
				w.succeeds(u.command(w).Undo(true))
				undoFaults = faultsAt(w.Calls()[len(removalCalls):], random)
			})
			if t.Logf("%d deaths of the removal and %d faults of the undo", len(deaths), len(undoFaults)); len(deaths)+len(undoFaults) < u.leastFaults {
				t.Errorf("want at least %d", u.leastFaults)
			}
			for n, f := range slices.Concat(deaths, undoFaults) {
				if random.IntN(oneIn()) != 0 {
					continue
				}
				if n < len(deaths) {
					simulate(t, "removal: "+f.String(), u.cluster, func(w *world) { u.killRemoval(w, f) })
				} else {
					simulate(t, "undo: "+f.String(), u.cluster, func(w *world) { u.disturbUndo(w, f) })
				}
			}
		})
	}
}

// start returns the state to come back to.
func (u undoable) start(w *world) map[string]string {
	if u.prepare != nil {
		u.prepare(w)
	}
	return endState(w)
}

func (u undoable) killRemoval(w *world, f fault) {
	before := u.start(w)
	_, _, _ = f.inject(w, stopAt(u.command(w), u.end))
	u.wantUndone(w, f, before)
}

func (u undoable) disturbUndo(w *world, f fault) {
	before := u.start(w)
	w.fails(stopAt(u.command(w), u.end), io.EOF)
	if _, _, err := f.inject(w, u.command(w).Undo(true)); err == nil {
		now := endState(w)
		now[u.target+" conditions"] = before[u.target+" conditions"] // failing to write one fails no run
		if !maps.Equal(now, before) {
			w.wantState("after an undo that reported success", before)
		}
	}
	u.wantUndone(w, f, before)
}

func (u undoable) wantUndone(w *world, f fault, before map[string]string) {
	time.Sleep(f.pause())
	w.succeeds(u.command(w).Undo(true))
	time.Sleep(time.Minute) // the ReplicaSet drops its extra pod
	w.wantState("after the undo", before)
}
