package drain_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// world is a simulated cluster of w1 and w2, with a clock of its own.
type world struct {
	*testing.T
	*simapi.Server
	drainer *drain.Client
	began   time.Time
}

var w1 = drain.Request{Node: drain.Node{Name: "w1", UID: "uid-w1"}}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		cordoned := simapi.Node("w1")
		cordoned.Spec.Unschedulable = true
		server := simapi.New(cordoned, simapi.Node("w2"))
		t.Cleanup(server.Close)
		test(&world{t, server, drain.New(server.PipeClient()), time.Now()})
	})
}

func simulate(t *testing.T, name string, test func(*world)) {
	t.Run(name, func(t *testing.T) { inWorld(t, test) })
}

func (w *world) addPods(n int, node, app string) {
	for i := range n {
		w.Add(simapi.Pod(fmt.Sprintf("%s-%03d", app, i), node, app))
	}
}

const deadline = 6 * time.Minute

func (w *world) ctx() context.Context {
	ctx, cancel := context.WithTimeout(w.Context(), deadline)
	w.Cleanup(cancel)
	return ctx
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// drains checks that a drain evicts so many pods, and is over in time.
func (w *world) drains(req drain.Request, evicted int, within time.Duration) drain.Result {
	w.Helper()
	result, err := w.drainer.Drain(w.ctx(), req)
	w.must(err)
	if took := time.Since(w.began); result.Evicted != evicted || took > within {
		w.Errorf("evicted %d pods in %v, want %d within %v", result.Evicted, took, evicted, within)
	}
	return result
}

// blocked checks that err is a BlockedError for target, with the words in its message, and returns its blockers.
func (w *world) blocked(err, target error, words ...string) []drain.Blocker {
	w.Helper()
	blocked, ok := errors.AsType[*drain.BlockedError](err)
	if !ok || !errors.Is(err, target) {
		w.Fatalf("got %v, want a BlockedError for %v", err, target)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			w.Errorf("%q is missing from: %v", word, err)
		}
	}
	return blocked.Blockers
}

func (w *world) timesOut(req drain.Request, words ...string) []drain.Blocker {
	w.Helper()
	_, err := w.drainer.Drain(w.ctx(), req)
	if took := time.Since(w.began); took != deadline {
		w.Errorf("ended after %v, want %v", took, deadline)
	}
	return w.blocked(err, context.DeadlineExceeded, words...)
}

func isEviction(req simapi.Request) bool { return req.Subresource == "eviction" }

func is(verb, resource string) func(simapi.Request) bool {
	return func(req simapi.Request) bool { return req.Verb == verb && req.Resource == resource }
}

func (w *world) count(match func(simapi.Request) bool) int {
	return len(slices.DeleteFunc(w.Requests(), func(req simapi.Request) bool { return !match(req) }))
}

func (w *world) evictions() (all []policyv1.Eviction) {
	for _, req := range w.Requests() {
		if isEviction(req) {
			all = append(all, policyv1.Eviction{})
			w.must(req.Decode(&all[len(all)-1]))
		}
	}
	return all
}

const always = math.MaxInt32

// on runs a hook for the first so many requests that match.
func (w *world) on(match func(simapi.Request) bool, times int32, hook func(out http.ResponseWriter, serve func(http.ResponseWriter))) {
	var seen atomic.Int32
	w.Intercept(func(out http.ResponseWriter, req simapi.Request, serve func(http.ResponseWriter)) {
		if match(req) && seen.Add(1) <= times {
			hook(out, serve)
			return
		}
		serve(out)
	})
}

func (w *world) refuse(match func(simapi.Request) bool, times int32, err error) {
	w.on(match, times, func(out http.ResponseWriter, _ func(http.ResponseWriter)) { simapi.Fail(out, err) })
}

// stall holds a request up, but not past the end of the test.
func (w *world) stall(d time.Duration) {
	select {
	case <-time.After(d):
	case <-w.Context().Done():
	}
}
