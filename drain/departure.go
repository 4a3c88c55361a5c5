package drain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/surge"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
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
	pods.Pod                 // as last seen
	budgets     pods.Budgets // as last seen
	wasFinished bool
	rank        rank
	mounts      bool   // it uses a volume that another of the pods serves
	siblingWait string // what its StatefulSet last lacked

	surge     *surge.Surge // nil unless it gets its replacement first
	surgeWait string       // what the surge was last waiting for
	cleared   bool         // no surge needs it now

	asking   bool
	harm     Finding // as it was at the last request
	claimed  *pods.Budget
	tries    int
	askedAt  time.Time    // when the last answer came
	askedFor pods.Budgets // as they were at the last request
	answer   api.Answer
	err      error
}

func (d *departure) isHeld() bool { return d.budgets.Hold(d.Pod.Pod) }

func (d *departure) accepted() bool { return d.tries > 0 && d.answer == api.Accepted }

// stopping reports whether there is nothing more to ask for. Evicting a pod that is already
// terminating is of use only to shorten its grace period.
func (d *departure) stopping() bool {
	has := d.DeletionGracePeriodSeconds
	return d.accepted() || d.DeletionTimestamp != nil && (d.Grace == nil || has == nil || *has <= *d.Grace)
}

// answered reports whether a pass that waits for nothing is done with the pod.
func (d *departure) answered() bool {
	passing := []api.Answer{api.Failed, api.Overloaded, api.Forbidden, api.WebhookDown}
	return d.tries >= noWaitTries || d.tries > 0 && !slices.Contains(passing, d.answer)
}

// due returns when to ask next, if nothing changes. The zero time means now.
// With eager, the first request is not held back for a budget.
func (d *departure) due(eager bool) time.Time {
	var next time.Time
	if d.tries > 0 {
		next = d.askedAt.Add(max(api.Backoff(d.tries), api.RetryAfter(d.err)))
	}
	switch held := d.isHeld(); {
	case eager && !d.answer.IsFromBudget():
		return next
	case !held && d.answer.IsFromBudget() && !slices.Equal(d.budgets, d.askedFor):
		// A budget's Retry-After is a guess at when it will have changed, and it has.
		return time.Time{}
	case !held:
		return next
	case len(d.budgets) == 1 && d.budgets[0].IsRecovering() && d.budgets[0].Seen.After(d.askedAt):
		return d.budgets[0].Seen.Add(askAnyway)
	case d.answer.IsFromBudget():
		return d.askedAt.Add(askAnyway)
	}
	// A budget that will not yield by itself is asked all the same: some operators move a workload
	// only when their webhook sees an attempt to evict it.
	return next
}

// why explains what the pod is waiting for.
func (d *departure) why(node *corev1.Node, waits order, clock kube.Clock) (Cause, string) {
	switch {
	case d.accepted() || d.DeletionTimestamp != nil:
		return whyStillThere(d.Pod.Pod, node, clock)
	case d.Fate == pods.Awaited:
		return CauseUnfinished, d.Why
	case d.Fate == pods.Refused:
		return CauseLoss, "nobody has accepted " + d.Harm.Name()
	case d.siblingWait != "":
		return CauseReplacement, d.siblingWait
	case d.surgeWait != "":
		return CauseSurge, d.surgeWait
	case d.answer == api.RefusedByAdmission, d.answer == api.WebhookDown:
		return CauseAdmission, d.err.Error()
	case d.answer == api.NamespaceEnding:
		return CauseTerminating, "its namespace is being deleted"
	case d.isHeld():
		// This outlasts any fault of the latest request, such as a rate limit hit just before the deadline.
		return d.budgetCause(), d.budgets.Why(d.Pod.Pod)
	case d.err != nil && !d.answer.IsFromBudget():
		return CauseAPI, d.err.Error()
	case d.answer == api.HeldBySeveralBudgets:
		return CauseSeveralBudgets, explain(d.err)
	case d.answer == api.HeldByBudget && len(d.budgets) == 1:
		// The status has changed since, or is about to, so no numbers would be true of the refusal.
		return CauseBudget, "PodDisruptionBudget " + d.budgets[0].Name + " refused the last attempt to evict it"
	case d.answer == api.HeldByBudget:
		return CauseBudget, explain(d.err)
	case waits[d.rank] && d.rank == webhookPod:
		return CauseWebhook, "it serves an admission webhook, so it is evicted after the other pods"
	case waits[d.rank] && d.rank == volumeServer:
		return CauseVolumeServer, "other pods on the node mount a volume from it, so it is evicted after them"
	case waits[d.rank]:
		return CauseCritical, "it is evicted after the other pods"
	}
	return CauseAPI, noAnswerYet
}

func (d *departure) budgetCause() Cause {
	switch {
	case len(d.budgets) > 1:
		return CauseSeveralBudgets
	case d.budgets.ProtectsUnready(d.Pod.Pod):
		return CauseUnhealthyPod
	}
	return CauseBudget
}

// explain adds to an error's message the cause that the server gave beside it.
func explain(err error) string {
	cause, _ := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause)
	return strings.TrimSpace(err.Error() + " " + cause.Message)
}

// whyStillThere explains a pod whose eviction has been accepted.
func whyStillThere(pod *corev1.Pod, node *corev1.Node, clock kube.Clock) (Cause, string) {
	grace := pod.DeletionGracePeriodSeconds
	stopped := grace != nil && *grace == 0
	finalizers := "blocked by finalizer " + strings.Join(pod.Finalizers, ", ")
	switch {
	case len(pod.Finalizers) > 0 && (stopped || kube.IsReady(node)):
		return CauseFinalizer, finalizers
	case len(pod.Finalizers) > 0:
		return CauseSilentKubelet, "the Node is not Ready, so no kubelet confirms that it has stopped; also " + finalizers
	case stopped:
		// The kubelet's last request sets the grace period to 0, whatever the pod was given.
		return CauseTerminating, "the API server is removing it"
	case !kube.IsReady(node):
		return CauseSilentKubelet, "the Node is not Ready, so no kubelet confirms that it has stopped"
	case pod.DeletionTimestamp != nil && clock.Since(pod.DeletionTimestamp.Time) > overdue:
		return CauseSilentKubelet, "its grace period is over, and the kubelet has not confirmed that it has stopped"
	case grace != nil:
		return CauseTerminating, fmt.Sprintf("stopping, with a grace period of %ds", *grace)
	}
	return CauseTerminating, "evicted, and not gone yet"
}
