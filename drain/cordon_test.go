package drain_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func TestAnUncordonStopsTheDrainAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*world)
		within  time.Duration
	}{
		"with watches": {func(*world) {}, 15 * time.Second},
		"when Nodes can no longer be listed or watched": {func(w *world) {
			time.AfterFunc(time.Second, func() {
				w.refuse(is("list", "nodes"), always, errors.New("etcd is away"))
				w.BreakWatches()
			})
		}, 20 * time.Second},
	} {
		simulate(t, name, func(w *world) {
			w.Behave(simapi.Behavior{StartDelay: 10 * time.Second})
			w.addPods(5, "w1", "web")
			w.Add(simapi.Budget("web", 1))
			c.arrange(w)
			time.AfterFunc(15*time.Second, func() { w.Add(simapi.Node("w1")) })
			result, err := w.drainer.Drain(w.ctx(), drain.Request{Node: w1.Node, RequireCordon: true})
			w.blocked(err, drain.ErrUncordoned, "default/web-004")
			if took := time.Since(w.began); took > c.within || result.Evicted != 2 || w.count(isEviction) != 2 {
				w.Errorf("ended after %v and %d evictions, with %+v", took, w.count(isEviction), result)
			}
		})
	}
}

func TestAnUncordonStopsEvictionsThatAreWaitingTheirTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addPods(100, "w1", "web")
		w.on(isEviction, always, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
			serve(out)
			w.stall(time.Second)
		})
		time.AfterFunc(time.Millisecond, func() { w.Add(simapi.Node("w1")) })
		_, err := w.drainer.Drain(w.ctx(), drain.Request{Node: w1.Node, RequireCordon: true})
		if w.blocked(err, drain.ErrUncordoned); w.count(isEviction) != 32 {
			w.Errorf("%d evictions, want only those that were in flight", w.count(isEviction))
		}
	})
}

func TestANodeThatIsNotCordonedIsDrainedOnlyIfThatIsNotRequired(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(simapi.Behavior{NoReplacements: true})
		w.addPods(1, "w2", "web")
		_, err := w.drainer.Drain(w.ctx(), drain.Request{Node: drain.Node{Name: "w2"}, RequireCordon: true})
		w.blocked(err, drain.ErrUncordoned)
		w.drains(drain.Request{Node: drain.Node{Name: "w2"}}, 1, 0)
	})
}

func TestAFailedDrainNamesWhatItLostAndNothingElse(t *testing.T) {
	inWorld(t, func(w *world) {
		bare, held, done := simapi.Pod("bare", "w1", "web"), simapi.Pod("held", "w1", "db"), simapi.Pod("done", "w1", "web")
		bare.OwnerReferences, held.OwnerReferences, done.OwnerReferences = nil, nil, nil
		done.Status.Phase = corev1.PodSucceeded
		scratch := simapi.Pod("scratch", "w1", "web")
		scratch.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
		scratch.Finalizers = []string{"example.com/never"}
		w.Add(bare, held, done, scratch, simapi.Budget("db", 0))
		result, err := w.drainer.Drain(w.ctx(), w1)
		w.blocked(err, context.DeadlineExceeded)
		if got := fmt.Sprint(result.Unmanaged, result.EmptyDir); got != "[default/bare] [default/scratch]" {
			w.Errorf("got %s", got)
		}
	})
}
