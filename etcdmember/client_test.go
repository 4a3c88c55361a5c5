package etcdmember_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest/realetcd"
)

// embedded is a real cluster of the voters a, b and c, which a leads, and of any more members.
type embedded struct {
	*testing.T
	*realetcd.Cluster
	client *etcdmember.Client
}

func start(t *testing.T, more ...etcdtest.Member) *embedded {
	members := append([]etcdtest.Member{{Name: "a"}, {Name: "b"}, {Name: "c"}}, more...)
	for i := range members {
		members[i].IP = fmt.Sprint("127.0.1.", i+1)
	}
	cluster, err := realetcd.Start(etcdtest.Config{Members: members})
	e := &embedded{T: t, Cluster: cluster}
	e.must(err)
	t.Cleanup(cluster.Close)
	e.must(cluster.Lead("a"))
	e.client, err = etcdmember.New(cluster.ClientConfig())
	e.must(err)
	return e
}

func (e *embedded) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

// eventually allows for an election on a loaded machine.
func (e *embedded) eventually(try func(context.Context) error) {
	e.Helper()
	e.must(wait.Until(e.Context(), time.Minute, 50*time.Millisecond, try))
}

func (e *embedded) awaitHealthy(want ...string) (state etcdmember.Cluster) {
	e.Helper()
	e.eventually(func(ctx context.Context) (err error) {
		var healthy []string
		state, err = e.client.Status(ctx, etcdmember.Request{})
		for _, m := range state.Members {
			if m.Healthy {
				healthy = append(healthy, m.Name)
			}
		}
		if err != nil || !slices.Equal(healthy, want) {
			return errors.Join(err, fmt.Errorf("healthy are %v, want %v", healthy, want))
		}
		return nil
	})
	return state
}

func (e *embedded) remove(name string) error {
	return e.client.Remove(e.Context(), etcdmember.Request{Member: e.ID(name)})
}

func TestTheLeaderHandsOverAndIsRemovedThroughSurvivors(t *testing.T) {
	e := start(t)
	req := etcdmember.Request{Leaving: []etcdmember.Host{{Addresses: []string{"127.0.1.1"}}}, Member: e.ID("a"), Successor: e.ID("c")}
	e.eventually(func(ctx context.Context) error { return e.client.MoveLeader(ctx, req) })
	if leader, err := e.Leader(); leader != "c" {
		t.Fatalf("%q leads: %v", leader, err)
	}
	e.eventually(func(ctx context.Context) error { return e.client.Remove(ctx, req) })
	for _, call := range e.Calls() {
		if call.Member == "a" && call.Method != "Status" && call.Method != "MoveLeader" {
			t.Errorf("the leaving member was asked for %s", call.Method)
		}
	}
	if state := e.awaitHealthy("b", "c"); len(state.Members) != 2 {
		t.Errorf("the members are %v", state.Members)
	}
	e.must(e.client.Remove(t.Context(), req)) // absent means done
}

func TestTheClientAloneNeverCostsTheQuorum(t *testing.T) {
	e := start(t, etcdtest.Member{Name: "learner", Learner: true})
	e.Stop("c")
	e.awaitHealthy("a", "b", "learner")
	if err := e.remove("b"); !errors.Is(err, etcdmember.ErrWouldLoseQuorum) {
		t.Errorf("removing a healthy member: %v", err)
	}
	for _, unfit := range []string{"c", "learner"} {
		err := e.client.MoveLeader(t.Context(), etcdmember.Request{Member: e.ID("a"), Successor: e.ID(unfit)})
		if err == nil || !strings.Contains(err.Error(), "not a healthy voting member") {
			t.Errorf("handing over to %s: %v", unfit, err)
		}
	}
	for _, name := range []string{"c", "learner", "b"} {
		e.eventually(func(context.Context) error { return e.remove(name) })
	}
	if err := e.remove("a"); !errors.Is(err, etcdmember.ErrLastVoter) {
		t.Errorf("removing the last member: %v", err)
	}
	e.must(e.Put("still", "writable"))
}

func TestALostQuorumHasItsOwnError(t *testing.T) {
	e := start(t)
	e.Stop("b")
	e.Stop("c")
	if state := e.awaitHealthy(); state.HasQuorum || len(state.Members) != 3 {
		t.Errorf("got %+v", state)
	}
	if err := e.remove("c"); !errors.Is(err, etcdmember.ErrQuorumLost) {
		t.Errorf("got %v", err)
	}
	if err := e.client.MoveLeader(t.Context(), etcdmember.Request{Member: e.ID("b"), Successor: e.ID("a")}); !errors.Is(err, etcdmember.ErrQuorumLost) {
		t.Errorf("handing over: %v", err)
	}
}

func TestASlowLinkIsNoLostQuorum(t *testing.T) {
	e := start(t)
	cfg := e.ClientConfig()
	cfg.Timeout = time.Second
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if err := wait.Sleep(ctx, cfg.Timeout); err != nil {
			return nil, err
		}
		return e.Dial(ctx, network, address)
	}
	var err error
	e.client, err = etcdmember.New(cfg)
	e.must(err)
	if !e.awaitHealthy("a", "b", "c").HasQuorum {
		t.Error("no quorum")
	}
}

func TestAnAlarmOrNoStartMakesAMemberUnhealthy(t *testing.T) {
	e := start(t, etcdtest.Member{Name: "new", Unstarted: true})
	if state := e.awaitHealthy("a", "b", "c"); state.Tolerates() != 0 {
		t.Errorf("3 of 4 voters tolerate %d failures", state.Tolerates())
	}
	e.must(e.RaiseAlarm("b"))
	if state := e.awaitHealthy("a", "c"); !slices.Equal(state.Alarms, []string{"NOSPACE on b"}) {
		t.Errorf("the alarms are %q", state.Alarms)
	}
}

func TestAnotherAuthorityIsRefusedWithItsCause(t *testing.T) {
	e := start(t)
	cfg := e.ClientConfig()
	cfg.TLS = etcdtest.NewAuthority("other").Issue("client").TLS()
	client, err := etcdmember.New(cfg)
	e.must(err)
	if _, err := client.Status(t.Context(), etcdmember.Request{}); err == nil || !strings.Contains(err.Error(), "unknown authority") {
		t.Errorf("got %v", err)
	}
}

// cutOff makes a member unreachable from here only, and counts the attempts to reach it.
func (e *embedded) cutOff(name string) *atomic.Int32 {
	var dials atomic.Int32
	cfg := e.ClientConfig()
	cfg.Endpoints = slices.DeleteFunc(cfg.Endpoints, func(endpoint string) bool { return endpoint == e.Endpoint(name) })
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if strings.HasSuffix(e.Endpoint(name), address) {
			dials.Add(1)
			return nil, errors.New("no route to host")
		}
		return e.Dial(ctx, network, address)
	}
	var err error
	e.client, err = etcdmember.New(cfg)
	e.must(err)
	return &dials
}

func TestALeaderThatIsNotAskedOrDoesNotAnswer(t *testing.T) {
	e := start(t)
	dials := e.cutOff("a")
	req := etcdmember.Request{Member: e.ID("a"), Successor: e.ID("b"), Unasked: []etcdmember.ID{e.ID("a")}}
	e.eventually(func(ctx context.Context) error {
		e.must(e.Lead("a"))
		state, err := e.client.Status(ctx, req)
		a, _ := state.Member(e.ID("a"))
		if _, healthy := state.Voters(); err != nil || !a.Leader || a.Healthy || healthy != 2 {
			return errors.Join(err, fmt.Errorf("got %+v", state))
		}
		return nil
	})
	if dials.Load() > 0 {
		t.Errorf("the member was asked %d times", dials.Load())
	}
	if err := e.client.MoveLeader(t.Context(), req); err == nil || !strings.Contains(err.Error(), "no route to host") {
		t.Errorf("a handover that did not happen: %v", err)
	}
	if err := e.client.Remove(t.Context(), etcdmember.Request{}); err == nil {
		t.Error("a removal that names no member succeeded")
	}
}
