package noderemove_test

import (
	"flag"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

var wholeMove = flag.Bool("whole-move", false, "inject every fault of the campaign of a move, which takes a minute")

// ofTheMove matches the calls that the other campaigns do not make.
var ofTheMove = regexp.MustCompile(`persistentvolume|/data/|pg-0|patch nodes w1|list pods default|host w2`)

// addVolumesToMove gives pg-0 a volume without node affinity, and a disk whose like on w2 is a spare
// volume. Someone else's files are in the way on cp1.
func addVolumesToMove(w *world) {
	w.Host("cp1").ChangeDisk(func(d *simcluster.Disk) { d.Directories["/data/data"] = simcluster.Directory{"rows": "theirs"} })
	w.Host("w2").ChangeDisk(func(d *simcluster.Disk) { d.Directories["/data/wal"] = simcluster.Directory{} })
	_, spare := simapi.LocalVolume("spare", "w2", "/data/wal")
	spare.Spec.ClaimRef, spare.Status.Phase = nil, corev1.VolumeAvailable
	w.AddLocalVolume("data", "w1", func(pv *corev1.PersistentVolume) { pv.Spec.NodeAffinity = nil })
	w.AddLocalVolume("wal", "w1")
	w.API.Add(spare, simapi.PodWithClaims("pg", "w1", "data", "wal"))
}

func (w *world) volumesAndRecords() map[string]string {
	state := w.VolumeState()
	if node := w.Host("w1").Node(); node != nil {
		for name := range node.Annotations {
			if strings.HasPrefix(name, "kube-noderemove/move") {
				state[name] = "is left"
			}
		}
	}
	return state
}

// TestMoveCampaign fails each call of a move, and kills the run at each write. The monitors watch the
// data throughout. Then another run finishes the move, or undoes it. After an undo, the volumes are
// either all on w1 or all moved, and the pod runs.
func TestMoveCampaign(t *testing.T) {
	t.Parallel()
	const leastFaults = 400
	cluster, random := sized(1, 2, 0), rand.New(rand.NewPCG(*seed, 0))
	command := func(w *world) *noderemove.Builder {
		return w.plan("w1").MoveVolumes(true).MoveVolumesTo("kubernetes.io/hostname=w2").DrainOnly(true)
	}
	var faults []fault
	var untouched, pinned, moved map[string]string
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, cluster)
		addVolumesToMove(w)
		untouched = w.volumesAndRecords()
		w.succeeds(command(w))
		w.wantPodOn("pg-0", "w2")
		moved = w.volumesAndRecords()
		faults = slices.DeleteFunc(faultsAt(w.Calls(), random), func(f fault) bool { return !ofTheMove.MatchString(f.call) })
	})
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, cluster)
		addVolumesToMove(w)
		_, pv := simapi.LocalVolume("data", "w1", "/data/data")
		w.API.Add(pv)
		pinned = w.volumesAndRecords()
	})
	if t.Logf("%d faults, each followed by a rerun and by an undo", len(faults)); len(faults) < leastFaults {
		t.Errorf("want at least %d", leastFaults)
	}
	for _, f := range faults {
		for _, undo := range []bool{false, true} {
			if !*wholeMove && random.IntN(max(oneIn(), 30)) != 0 {
				continue
			}
			simulate(t, f.String()+map[bool]string{false: ", rerun", true: ", undo"}[undo], cluster, func(w *world) {
				addVolumesToMove(w)
				if _, _, err := f.inject(w, command(w)); err == nil && !maps.Equal(w.volumesAndRecords(), moved) {
					w.Fatalf("the run reported success, and left %q", w.volumesAndRecords())
				}
				time.Sleep(f.pause())
				w.succeeds(command(w).DrainOnly(!undo).Undo(undo))
				got := w.volumesAndRecords()
				if !maps.Equal(got, moved) && (!undo || !maps.Equal(got, untouched) && !maps.Equal(got, pinned)) {
					w.Errorf("got\n%q\nwant\n%q\nor, after an undo,\n%q", got, moved, pinned)
				}
			})
		}
	}
}
