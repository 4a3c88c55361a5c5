package noderemove_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// nodeEvents returns the Kubernetes Events about a Node, oldest first.
func (w *world) nodeEvents(name string) (lines []string) {
	for _, req := range w.API.Writes() {
		var e corev1.Event
		if req.Resource == "events" && req.Decode(&e) == nil && e.InvolvedObject.Name == name {
			lines = append(lines, e.Type+" "+e.Reason+" "+e.Message)
		}
	}
	return lines
}

func (w *world) drainConditions(name string) (all []string) {
	for _, c := range w.Host(name).Node().Status.Conditions {
		if c.Type == corev1.NodeDrainInProgress || c.Type == corev1.NodeDrained {
			all = append(all, fmt.Sprintf("%s=%s", c.Type, c.Status))
		}
	}
	slices.Sort(all)
	return all
}

func TestTheClusterShowsTheRemoval(t *testing.T) {
	simulate(t, "conditions follow the drain", usual, func(w *world) {
		w.succeeds(w.plan("w1").WithAfterHook(func(_ context.Context, at noderemove.HookPoint) error {
			switch at.Step {
			case noderemove.StepDrain:
				wantList(w, "in the drain", w.drainConditions("w1"), "DrainInProgress=True", "Drained=False")
			case noderemove.StepReset:
				wantList(w, "in the reset", w.drainConditions("w1"), "DrainInProgress=False", "Drained=True")
			}
			return nil
		}))
		w.mentions(strings.Join(w.nodeEvents("w1"), "\n"), "Normal RemovalFinished Removal finished. It has left the cluster.")
	})
	simulate(t, "Events, the report and a second plan say who, why, and what it waits for", usual, func(w *world) {
		w.pin("w1")
		report := w.fails(w.plan("w1").Reason("a new rack"), nil, "w1: drain")
		events := w.nodeEvents("w1")
		w.mentions(events[0], "RemovalStarted", "by simulated (", "reason: a new rack")
		w.mentions(events[1], "RemovalWaiting", "default/pinned-w1")
		w.mentions(events[len(events)-1], "Warning RemovalStopped", "It is cordoned", "the step drain failed")
		if len(events) > 12 || report.Origin.Reason != "a new rack" || report.Origin.Started.IsZero() {
			w.Errorf("%d Events, and the origin %+v", len(events), report.Origin)
		}
		wantList(w, "conditions", w.drainConditions("w1"), "DrainInProgress=False", "Drained=False")
		second := w.build(w.plan("w1"))
		w.mentions(second.String(), "in progress", "by simulated (", "a new rack")
	})
	simulate(t, "a hostile reason stays text, and is cut", usual, func(w *world) {
		report := w.succeeds(w.plan("w1").DrainOnly(true).Reason("\x1b[2J\"}\n" + strings.Repeat("é", 1<<20)))
		for _, text := range append(w.nodeEvents("w1"), report.Origin.Reason, w.build(w.plan("w1")).Targets[0].InProgress.Reason) {
			if len(text) > 1100 || strings.ContainsAny(text, "\x1b\n") || !utf8.ValidString(text) {
				w.Errorf("%.2000q", text)
			}
		}
	})
	simulate(t, "another tool's condition stays", usual, func(w *world) {
		w.patchNode("w1", `{"status":{"conditions":[{"type":"Drained","status":"Unknown","reason":"Theirs"}]}}`)
		w.succeeds(w.plan("w1").DrainOnly(true))
		w.succeeds(w.undo("w1"))
		wantList(w, "conditions", w.drainConditions("w1"), "Drained=Unknown")
	})
	simulate(t, "a removal needs neither right", usual, func(w *world) {
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool {
			return r.Resource == "events" || r.Subresource == "status"
		})
		wantList(w, "findings", codes(w.succeeds(w.plan("w1")).Findings), "not-checked")
		w.gone("w1")
	})
}
