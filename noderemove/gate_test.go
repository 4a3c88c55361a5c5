package noderemove_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// notingGate is open, and notes where it is called and what has happened to the target by then.
func (w *world) notingGate(calls *[]string) noderemove.Gate {
	return func(_ context.Context, at noderemove.GatePoint) error {
		h := w.Host(at.Target.Name)
		*calls = append(*calls, fmt.Sprintf("%s %s cordoned=%t kubelet=%t",
			h.Name, at.Step, h.Node().Spec.Unschedulable, h.Machine().Kubelet))
		return nil
	}
}

func closedAt(step noderemove.Step, err error) noderemove.Gate {
	return func(_ context.Context, at noderemove.GatePoint) error {
		if at.Step == step {
			return err
		}
		return nil
	}
}

func TestGateIsCalled(t *testing.T) {
	t.Parallel()
	before, last := "w1 gate cordoned=false kubelet=true", "w1 last-gate cordoned=true kubelet=true"
	for name, test := range map[string]struct {
		change func(*noderemove.Builder) *noderemove.Builder
		want   []string
	}{
		"before the cordon and before the point of no return": {
			func(b *noderemove.Builder) *noderemove.Builder { return b }, []string{before, last},
		},
		"once in a drain": {func(b *noderemove.Builder) *noderemove.Builder { return b.DrainOnly(true) }, []string{before}},
		"also when tags choose the steps": {
			func(b *noderemove.Builder) *noderemove.Builder { return b.Tags("pre-remove", "reset") }, []string{before, last},
		},
		"never in an undo": {func(b *noderemove.Builder) *noderemove.Builder { return b.Undo(true) }, nil},
	} {
		simulate(t, name, usual, func(w *world) {
			var calls []string
			w.succeeds(test.change(w.plan("w1").WithGate(w.notingGate(&calls))))
			wantList(w, "the calls", calls, test.want...)
		})
	}
	simulate(t, "before a step of the caller's that ends the time for an undo", usual, func(w *world) {
		var calls []string
		powerOff := func(context.Context, noderemove.Target) error {
			calls = append(calls, "power-off")
			return nil
		}
		early := noderemove.CustomStep{Name: "power-off", Before: noderemove.StepVolumes, Run: powerOff}
		w.succeeds(w.plan("w1").WithGate(w.notingGate(&calls)).WithStep(early))
		wantList(w, "the calls", calls, before, last, "power-off")
	})
	simulate(t, "not again when an earlier run has passed both points", usual, func(w *world) {
		var calls []string
		w.fails(stopAt(w.plan("w1"), noderemove.StepDelete), io.EOF)
		w.succeeds(w.plan("w1").WithGate(w.notingGate(&calls)))
		wantList(w, "the calls", calls)
	})
}

func TestGateHoldsAPoolBetweenItsNodes(t *testing.T) {
	t.Parallel()
	simulate(t, "", sized(3, 3, 0), func(w *world) {
		w.waive("all targets are cordoned before the first eviction")
		opens := time.Now().Add(20 * time.Minute)
		w.succeeds(w.plan("w1", "w2").WithGate(func(_ context.Context, at noderemove.GatePoint) error {
			if at.Target.Name == "w1" || time.Now().After(opens) {
				return nil
			}
			if w.Host("w1").Node() != nil || w.Host("w2").Node().Spec.Unschedulable {
				w.Error("the gate of w2 is closed, but w1 has not gone or w2 is cordoned")
			}
			return errors.New("12% of objects are degraded")
		}))
		saysWhy := func(e noderemove.Event) bool { return e.String() == "w2 gate: 12% of objects are degraded" }
		if time.Now().Before(opens) || !slices.ContainsFunc(w.events, saysWhy) {
			w.Errorf("it did not wait and say why: %v", w.events)
		}
	})
}

func TestGateThatStaysClosed(t *testing.T) {
	t.Parallel()
	simulate(t, "before the cordon changes nothing", usual, func(w *world) {
		start := time.Now()
		report := w.fails(w.plan("w1").WithGate(closedAt(noderemove.StepGate, errors.New("not yet"))),
			noderemove.ErrGaveUp, "30m0s", "not yet")
		if wantList(w, "writes", w.writes()); report.Changed || time.Since(start) < 30*time.Minute {
			w.Errorf("after %s: %+v", time.Since(start), report)
		}
	})
	simulate(t, "before the point of no return leaves a control plane in service, and an undo works", usual, func(w *world) {
		w.fails(w.described("cp1").WithGate(closedAt(noderemove.StepLastGate, io.EOF)).GateTimeout(time.Minute), noderemove.ErrGaveUp)
		wantList(w, "the members", w.Etcd[0].Members(), "cp1", "cp2", "cp3")
		w.succeeds(w.described("cp1").Undo(true))
	})
	simulate(t, "for good is not asked again", usual, func(w *world) {
		start := time.Now()
		w.fails(w.plan("w1").WithGate(closedAt(noderemove.StepGate, noderemove.ErrPermanent)), noderemove.ErrPermanent)
		w.fails(w.plan("w1").WithGate(func(context.Context, noderemove.GatePoint) error { panic("broken") }),
			noderemove.ErrPermanent, "broken")
		if time.Since(start) > time.Second {
			w.Error("it waited")
		}
	})
}
