package drain_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func (w *world) slowEvictions(delay time.Duration) {
	w.on(isEviction, always, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
		w.stall(delay)
		serve(out)
	})
}

// whileOthersQueue calls change once the first few evictions have been sent, and returns how many those were.
func (w *world) whileOthersQueue(change func()) <-chan int {
	before := make(chan int, 1)
	start := sync.OnceFunc(func() {
		time.AfterFunc(120*time.Millisecond, func() {
			before <- w.count(isEviction)
			change()
		})
	})
	w.on(isEviction, always, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
		start()
		w.stall(5 * time.Second)
		serve(out)
	})
	return before
}

// evictionsWithin lets a drain run out of time, and returns how many evictions it has asked for.
func (w *world) evictionsWithin(limit time.Duration, req drain.Request, words ...string) int {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), limit)
	defer cancel()
	_, err := w.drainer.Drain(ctx, req)
	w.blocked(err, context.DeadlineExceeded, words...)
	return w.count(isEviction)
}

func TestQueuedEvictionsAreDroppedOnceTheirBudgetIsUsedUp(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(verySlowStart)
		w.addPods(40, "w1", "web")
		w.Add(simapi.Budget("web", 10))
		w.slowEvictions(20 * time.Millisecond)
		// One more may be sent before the watch shows that the last disruption is gone.
		if sent := w.evictionsWithin(10*time.Second, w1, "[budget: "); sent < 10 || sent > 11 {
			w.Errorf("asked for %d evictions under a budget that allows 10", sent)
		}
	})
}

func TestAQueuedEvictionIsDroppedWhenItsPodGetsAMark(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addPods(12, "w1", "web")
		w.Add(simapi.Budget("web", 12))
		before := w.whileOthersQueue(func() {
			for i := range 12 {
				pod := simapi.Pod(fmt.Sprintf("web-%03d", i), "w1", "web")
				pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
				w.Add(pod)
			}
		})
		if sent, want := w.evictionsWithin(time.Minute, waitingForJobs, "[unfinished: "), <-before; sent != want || sent == 12 {
			w.Errorf("asked for %d evictions, of which %d came before the marks", sent, want)
		}
	})
}

func TestAQueuedEvictionIsDroppedWhenItsReplacementIsLost(t *testing.T) {
	const surgeLag = 2 // a surge looks again after 100 ms, which is two turns
	inWorld(t, func(w *world) {
		w.Behave(slowStart)
		var nodes []string
		for range 12 {
			nodes = append(nodes, "w1")
		}
		w.Deploy(allAtOnce("web"), nodes...)
		w.Add(simapi.Budget("web", 12))
		before := w.whileOthersQueue(func() {
			replacements, err := w.PipeClient().CoreV1().Pods("").List(w.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=w2"})
			if err != nil {
				w.Error(err)
			}
			for i := range replacements.Items {
				w.Remove(&replacements.Items[i])
			}
		})
		if sent, want := w.evictionsWithin(19*time.Second, surging), <-before; sent > want+surgeLag || sent == 12 {
			w.Errorf("asked for %d evictions, of which %d came while the replacements were ready", sent, want)
		}
	})
}
