package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
)

// A rank is a pod's place in the order of evictions. Pods that others depend on go later.
type rank int

const (
	ordinaryPod rank = iota
	criticalPod
	volumeServer // its clients would hang in unmount without it
	webhookPod   // evictions, or the creation of replacements, fail without it
)

// ranking is who depends on which pod.
type ranking struct {
	hooks  []pods.Webhook
	mounts pods.Mounts
}

func (r ranking) of(pod pods.Pod) rank {
	switch {
	case slices.ContainsFunc(r.hooks, func(h pods.Webhook) bool { return h.IsServedBy(pod) }):
		return webhookPod
	case r.mounts.Servers.Has(pod.ID()):
		return volumeServer
	case pod.IsCritical():
		return criticalPod
	}
	return ordinaryPod
}

// order tells which ranks have to wait for other pods.
type order [webhookPod + 1]bool

func (e *eviction) order() (waits order) {
	for _, d := range e.waiting {
		if !e.outstanding(d) {
			continue
		}
		// A budget may be waiting for a later pod to leave, as a storage operator's does for its users.
		held := !e.eager() && d.onlyHeldByBudget()
		if d.rank < criticalPod && !held {
			waits[criticalPod] = true
		}
		if d.rank < volumeServer && (!held || d.mounts) {
			waits[volumeServer] = true
		}
		// A held pod needs the webhook when its turn comes, which is soon if its budget is recovering.
		if d.rank < webhookPod && (!held || len(d.budgets) == 1 && d.budgets[0].IsRecovering()) {
			waits[webhookPod] = true
		}
	}
	return waits
}

func (d *departure) onlyHeldByBudget() bool {
	return !d.asking && !d.accepted() && d.DeletionTimestamp == nil && d.Fate == pods.Evicted && d.surgeWait == "" &&
		d.answer != api.RefusedByAdmission && d.answer != api.WebhookDown && d.isHeld()
}

// lastOut is the pod of a StatefulSet that one of the Client's drains has last offered for eviction.
type lastOut struct {
	pod Pod
	at  time.Time
	// ready is how many ready pods the StatefulSet had then. Another node's drain may have counted later.
	ready int
}

// takingTurns returns the StatefulSets whose pods leave one at a time, unless they have a budget.
func (e *eviction) takingTurns() []Workload {
	return slices.DeleteFunc(e.req.expected(e.req.Workloads), func(w Workload) bool {
		return e.eager() || w.Kind != pods.StatefulSet ||
			!slices.ContainsFunc(e.found.Leaving, func(p pods.Pod) bool { return p.Owner == w.controller() })
	})
}

// takeTurn returns nothing if the pod may go now, and otherwise what its StatefulSet lacks.
func (e *eviction) takeTurn(ctx context.Context, d *departure) string {
	w := recoveryOf(e.turns, d.Owner)
	if w == nil || len(d.budgets) > 0 || !pods.IsServing(d.Pod.Pod) {
		return ""
	}
	c := e.client
	c.mu.Lock()
	last := c.lastOut[d.Owner]
	c.mu.Unlock()
	if last.pod == d.ID() {
		return ""
	}
	w.Ready = max(w.Ready, last.ready)
	// The watch may not show yet that the last pod is leaving.
	lacks := w.lacks(ctx, func(r *pods.Replica) bool { return r.Name != last.pod || time.Since(last.at) > 2*time.Minute })
	c.mu.Lock()
	defer c.mu.Unlock()
	if lacks != "" || c.lastOut[d.Owner] != last {
		return fmt.Sprintf("the pods of %s leave one at a time: %s", w, cmp.Or(lacks, "another is leaving"))
	}
	c.lastOut[d.Owner] = lastOut{d.ID(), time.Now(), w.Ready}
	return ""
}
