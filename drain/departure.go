package drain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// askAnyway is how often a pod is offered for eviction though its budget is known to hold it.
	askAnyway = 30 * time.Second
	// overdue is how long past its grace period a kubelet may take to confirm that a pod has stopped.
	overdue = 5 * time.Second
	// noWaitTries bounds the requests for one pod in a pass that waits for nothing.
	noWaitTries = 3

	noAnswerYet = "its eviction request has not been answered yet"
)

// A departure is the state of one pod that has to leave.
type departure struct {
	pod     *corev1.Pod // as last seen
	budgets budgets     // as last seen
	rank    rank
	awaited bool // it is left to finish by itself

	surge     *surge // nil unless it gets its replacement first
	surgeWait string // what the surge was last waiting for
	cleared   bool   // no surge needs it now

	asking   bool
	claimed  *budget
	tries    int
	askedAt  time.Time // when the last answer came
	askedFor budgets   // as they were at the last request
	answer   answer
	err      error
}

func (d *departure) accepted() bool { return d.tries > 0 && d.answer == accepted }

func (d *departure) refusedByBudget() bool {
	return d.answer == heldByBudget || d.answer == heldBySeveralBudgets
}

// stopping reports whether there is nothing more to ask for. Evicting a pod that is already
// terminating is of use only to shorten its grace period.
func (d *departure) stopping(grace *int64) bool {
	has := d.pod.DeletionGracePeriodSeconds
	return d.accepted() || d.pod.DeletionTimestamp != nil && (grace == nil || has == nil || *has <= *grace)
}

// answered reports whether a pass that waits for nothing is done with the pod.
func (d *departure) answered() bool {
	return d.tries >= noWaitTries || d.tries > 0 && d.answer != failed && d.answer != overloaded && d.answer != forbidden && d.answer != webhookDown
}

// due returns when to ask next, if nothing changes. The zero time means now.
// With eager, the first request is not held back for a budget.
func (d *departure) due(eager bool) time.Time {
	var next time.Time
	if d.tries > 0 {
		next = d.askedAt.Add(max(backoff(d.tries), retryAfter(d.err)))
	}
	switch held := d.budgets.hold(d.pod); {
	case eager && !d.refusedByBudget():
		return next
	case !held && d.refusedByBudget() && !slices.Equal(d.budgets, d.askedFor):
		// A budget's Retry-After is a guess at when it will have changed, and it has.
		return time.Time{}
	case !held:
		return next
	case len(d.budgets) == 1 && d.budgets[0].recovering() && d.budgets[0].seen.After(d.askedAt):
		return d.budgets[0].seen.Add(askAnyway)
	case d.refusedByBudget():
		return d.askedAt.Add(askAnyway)
	}
	// A budget that will not yield by itself is asked all the same: some operators move a workload
	// only when their webhook sees an attempt to evict it.
	return next
}

// why explains what the pod is waiting for.
func (d *departure) why(req Request, node *corev1.Node, waits order, now time.Time) (Cause, string) {
	switch {
	case d.accepted() || d.pod.DeletionTimestamp != nil:
		return whyStillThere(d.pod, node, now)
	case d.awaited:
		return CauseUnfinished, req.awaits(d.pod)
	case d.surgeWait != "":
		return CauseSurge, d.surgeWait
	case d.answer == refusedByAdmission, d.answer == webhookDown:
		return CauseAdmission, d.err.Error()
	case d.answer == namespaceEnding:
		return CauseTerminating, "its namespace is being deleted"
	case d.budgets.hold(d.pod):
		// This outlasts any fault of the latest request, such as a rate limit hit just before the deadline.
		return d.budgets.why(d.pod)
	case d.err != nil && !d.refusedByBudget():
		return CauseAPI, d.err.Error()
	case d.answer == heldBySeveralBudgets:
		return CauseSeveralBudgets, explain(d.err)
	case d.answer == heldByBudget && len(d.budgets) == 1:
		// The status has changed since, or is about to, so no numbers would be true of the refusal.
		return CauseBudget, "PodDisruptionBudget " + d.budgets[0].name + " refused the last attempt to evict it"
	case d.answer == heldByBudget:
		return CauseBudget, explain(d.err)
	case waits[d.rank] && d.rank == webhookPod:
		return CauseWebhook, "it serves an admission webhook, so it is evicted after the other pods"
	case waits[d.rank]:
		return CauseCritical, "it is evicted after the other pods"
	}
	return CauseAPI, noAnswerYet
}

// whyStillThere explains a pod whose eviction has been accepted.
func whyStillThere(pod *corev1.Pod, node *corev1.Node, now time.Time) (Cause, string) {
	grace := pod.DeletionGracePeriodSeconds
	stopped := grace != nil && *grace == 0
	finalizers := "blocked by finalizer " + strings.Join(pod.Finalizers, ", ")
	switch {
	case len(pod.Finalizers) > 0 && (stopped || nodeReady(node)):
		return CauseFinalizer, finalizers
	case len(pod.Finalizers) > 0:
		return CauseSilentKubelet, "the Node is not Ready, so no kubelet confirms that it has stopped; also " + finalizers
	case stopped:
		// The kubelet's last request sets the grace period to 0, whatever the pod was given.
		return CauseTerminating, "the API server is removing it"
	case !nodeReady(node):
		return CauseSilentKubelet, "the Node is not Ready, so no kubelet confirms that it has stopped"
	case pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) > overdue:
		return CauseSilentKubelet, "its grace period is over, and the kubelet has not confirmed that it has stopped"
	case grace != nil:
		return CauseTerminating, fmt.Sprintf("stopping, with a grace period of %ds", *grace)
	}
	return CauseTerminating, "evicted, and not gone yet"
}
