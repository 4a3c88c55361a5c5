package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/drain"
)

// run is a cordon, a drain and a wait for volumes, going on beside the scenario.
type run struct {
	stage  *Stage
	cancel context.CancelFunc
	done   chan struct{}
	result drain.Result
	err    error

	mu       sync.Mutex
	progress drain.Progress
}

func (s *Stage) start(req drain.Request) *run {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	r := &run{stage: s, cancel: cancel, done: make(chan struct{})}
	req.Node = s.Node
	req.Progress = func(p drain.Progress) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.progress = p
	}
	go func() {
		defer close(r.done)
		defer cancel()
		drainer := drain.New(s.Client)
		if r.err = drainer.Cordon(ctx, req.Node); r.err != nil {
			return
		}
		if r.result, r.err = drainer.Drain(ctx, req); r.err == nil {
			r.err = drainer.WaitForVolumes(ctx, req)
		}
	}()
	s.Cleanup(func() { <-r.done })
	return r
}

// waitsFor returns once the latest progress has exactly these causes, in the order of the pods' names.
func (r *run) waitsFor(want ...drain.Cause) *run {
	r.stage.Helper()
	r.stage.Eventually(fmt.Sprint("progress shows ", want), func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.progress.Left != len(want) || !slices.Equal(causes(r.progress.Blockers), want) {
			return fmt.Errorf("it is %+v", r.progress)
		}
		return nil
	})
	return r
}

func causes(blockers []drain.Blocker) (all []drain.Cause) {
	for _, b := range blockers {
		all = append(all, b.Cause)
	}
	return all
}

// succeeds waits for the end, which must come with so many pods evicted.
func (r *run) succeeds(evicted int) drain.Result {
	r.stage.Helper()
	<-r.done
	r.stage.Must(r.err)
	if r.result.Evicted != evicted {
		r.stage.Errorf("evicted %d pods, want %d", r.result.Evicted, evicted)
	}
	return r.result
}

func (r *run) giveUp() *drain.BlockedError {
	r.stage.Helper()
	r.cancel()
	<-r.done
	blocked, ok := errors.AsType[*drain.BlockedError](r.err)
	if !ok || !errors.Is(r.err, context.Canceled) {
		r.stage.Fatalf("got %v, want a BlockedError for the cancellation", r.err)
	}
	return blocked
}
