package drain_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// A fate is what happens to one request.
type fate string

const (
	served       fate = ""
	killedBefore fate = "a kill before"
	killedAfter  fate = "a kill after"
	failed       fate = "a failure of"
	answerLost   fate = "a lost answer to"
)

// mortalClient returns a client whose requests meet their fate. After a kill, none reaches the server.
func (w *world) mortalClient(effectOnJob func(simapi.Request) fate, onKill func()) *drain.Client {
	const host = "mortal.invalid"
	var mu sync.Mutex
	dead := false
	w.Intercept(func(out http.ResponseWriter, req simapi.Request, serve func(http.ResponseWriter)) {
		if req.Host != host {
			serve(out)
			return
		}
		mu.Lock()
		f := killedBefore
		if !dead {
			f = effectOnJob(req)
		}
		dead = f == killedBefore || f == killedAfter
		mu.Unlock()
		switch {
		case f == served:
			serve(out)
			return
		case f == failed:
			simapi.Fail(out, errors.New("etcdserver: leader changed"))
			return
		case f != killedBefore && req.IsWrite():
			serve(httptest.NewRecorder())
		}
		if f != answerLost {
			onKill()
			// A lasting answer, so that the dead client does not spend the test's time on retries.
			http.Error(out, "killed", http.StatusGone)
			return
		}
		simapi.Drop()
	})
	cfg := w.PipeConfig()
	cfg.Host = "http://" + host
	return drain.New(kubernetes.NewForConfigOrDie(cfg))
}

// A call is the nth request of its kind, which is the same in every run however requests interleave.
type call struct {
	request string
	nth     int
	write   bool
}

// disturbedSurge surges two Deployments, with one call meeting a fate, and returns the calls that it made.
// With giveUp, the drain's time runs out first, so the calls include those that put the pods back.
func (w *world) disturbedSurge(giveUp bool, at call, f fate) (calls []call, err error) {
	w.Behave(simapi.Behavior{StartDelay: 700 * time.Millisecond, StopDelay: 250 * time.Millisecond, ControllerDelay: 30 * time.Millisecond, EndpointDelay: 170 * time.Millisecond})
	w.AddDeployment("single", "w1")
	w.Deploy(allAtOnce("pair"), "w1", "w1")
	w.Add(simapi.Budget("single", 0))
	limit := time.Minute
	if giveUp {
		limit = 450 * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(w.Context(), limit)
	defer cancel()
	var mu sync.Mutex
	var made []call
	seen := map[string]int{}
	_, err = w.mortalClient(func(req simapi.Request) fate {
		mu.Lock()
		defer mu.Unlock()
		kind := req.String() + " " + req.Query.Get("labelSelector")
		seen[kind]++
		if made = append(made, call{kind, seen[kind], req.IsWrite()}); made[len(made)-1] == at {
			return f
		}
		return served
	}, cancel).Drain(ctx, surging)
	mu.Lock()
	defer mu.Unlock()
	return slices.Clone(made), err
}

// wantSettled checks that no pod is released, and that each Deployment has its ready pods and no more.
// With gapless, they must never have had fewer.
func (w *world) wantSettled(gapless bool) {
	w.Helper()
	for app, pods := range map[string]int{"single": 1, "pair": 2} {
		if got := w.Replicas("default", app); got.Orphans > 0 || gapless && got.FewestReady < pods {
			w.Errorf("%s has %+v", app, got)
		}
	}
	time.Sleep(2 * time.Second)
	for app, pods := range map[string]int{"single": 1, "pair": 2} {
		if got := w.Replicas("default", app); got.Ready != pods || got.Unready+got.Orphans > 0 || gapless && got.FewestReady < pods {
			w.Errorf("%s ends with %+v", app, got)
		}
	}
}

func (w *world) wantEmptied() {
	w.Helper()
	left, err := w.PipeClient().CoreV1().Pods("").List(w.ctx(), metav1.ListOptions{FieldSelector: "spec.nodeName=w1"})
	if w.must(err); len(left.Items) > 0 {
		w.Errorf("%d pods are left on w1", len(left.Items))
	}
}

var recoveries = map[string]func(*world){
	"a rerun": func(w *world) {
		_, err := w.drainer.Drain(w.ctx(), surging)
		w.must(err)
		w.wantEmptied()
		w.wantSettled(true)
	},
	"a rerun without surge or its permissions": func(w *world) {
		// It finishes the surges that were begun. The other pods get a plain eviction, which a budget would refuse.
		time.Sleep(time.Second)
		begun := w.Replicas("default", "single").Orphans == 1 && w.Replicas("default", "pair").Orphans == 2
		w.Remove(simapi.Budget("single", 0))
		w.allowOnly(drain.Permissions()...)
		_, err := w.drainer.Drain(w.ctx(), w1)
		w.must(err)
		w.wantEmptied()
		w.wantSettled(begun)
	},
	"an undo": func(w *world) {
		for range 2 {
			w.must(w.drainer.UndoSurge(w.ctx(), w1.Node))
		}
		w.wantSettled(true)
	},
}

func TestNoFaultAtAnyCallOfASurgeStrandsAPodOrCostsAReadyOne(t *testing.T) {
	faults := 0
	for _, giveUp := range []bool{false, true} {
		var calls []call
		inWorld(t, func(w *world) { calls, _ = w.disturbedSurge(giveUp, call{}, served) })
		for i, at := range calls {
			if testing.Short() && !at.write {
				continue
			}
			// To the cluster, it makes no difference whether a read was served.
			kills, passing := []fate{killedBefore}, []fate{failed}
			if at.write {
				kills, passing = append(kills, killedAfter), append(passing, answerLost)
			}
			disturb := func(f fate, name string, check func(*world, error)) {
				simulate(t, fmt.Sprintf("giving up %t, %s %s %d, %s", giveUp, f, at.request, at.nth, name), func(w *world) {
					made, err := w.disturbedSurge(giveUp, at, f)
					if slices.Contains(made, at) {
						faults++
					}
					check(w, err)
				})
			}
			for _, f := range kills {
				for n, name := range slices.Sorted(maps.Keys(recoveries)) {
					// Kills at neighbouring reads leave much the same state, so they take the recoveries in turn.
					if at.write || n == i%len(recoveries) {
						disturb(f, "then "+name, func(w *world, _ error) { recoveries[name](w) })
					}
				}
			}
			for _, f := range passing {
				disturb(f, "survived", func(w *world, err error) {
					if !giveUp {
						w.must(err)
						w.wantEmptied()
					}
					w.wantSettled(true)
				})
			}
		}
	}
	least := 300
	if testing.Short() {
		least = 100
	}
	if t.Logf("%d faults were injected", faults); faults < least {
		t.Errorf("only %d faults were injected, want %d", faults, least)
	}
}
