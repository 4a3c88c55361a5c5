package hostpool_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/gather/hostpool"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

type counted struct{ runs, closes *atomic.Int32 }

func (c counted) Run(context.Context, executor.Command) (executor.Result, error) {
	if c.runs.Add(1) == 1 {
		return executor.Result{}, executor.ErrConnectionLost
	}
	return executor.Result{Stdout: []byte("uid\x000\x00end\x00\x00")}, nil
}

func (c counted) Close() error { c.closes.Add(1); return nil }

func TestAHostIsConnectedToAndProbedOnce(t *testing.T) {
	var connects, runs, closes atomic.Int32
	pool := hostpool.New(t.Context(), func(context.Context, topology.Machine) (executor.Executor, error) {
		connects.Add(1)
		return counted{&runs, &closes}, nil
	})
	m := &topology.Machine{Name: "w1"}
	after := func(what, want string) {
		t.Helper()
		wait.ForEach(4, make([]int, 4), func(int) {
			if _, err := pool.Facts(t.Context(), m); err != nil {
				t.Error(err)
			}
		})
		if got := fmt.Sprint(connects.Load(), runs.Load(), closes.Load()); got != want {
			t.Errorf("connections, commands and closes after %s: got %s, want %s", what, got, want)
		}
	}
	after("a probe that lost its connection once", "1 2 0")
	pool.Forget()
	after("forgetting the facts", "1 3 0")
	pool.Release(m)
	pool.Forget()
	after("releasing the host", "2 4 1")
	pool.Close()
	after("closing the pool", "2 4 2")
}
