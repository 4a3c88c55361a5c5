package drain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// budget is one version of a PodDisruptionBudget. It only tells when to ask: the server decides.
type budget struct {
	name      string
	selector  labels.Selector
	policy    policyv1.UnhealthyPodEvictionPolicyType
	status    policyv1.PodDisruptionBudgetStatus
	processed bool
	seen      time.Time
	turns     turns // shared by all versions

	mu        sync.Mutex
	claimed   int32
	lastClaim time.Time
}

func (c *Client) budgetSource(namespace string) source[*budget] {
	byName := map[string]turns{}
	return newSource(c, c.kube.PolicyV1().PodDisruptionBudgets(namespace), "", func(pdb *policyv1.PodDisruptionBudget) (*budget, bool) {
		b := newBudget(pdb)
		if byName[b.name] == nil {
			byName[b.name] = newTurns()
		}
		b.turns = byName[b.name]
		return b, true
	})
}

func newBudget(pdb *policyv1.PodDisruptionBudget) *budget {
	return &budget{
		name:      pdb.Namespace + "/" + pdb.Name,
		selector:  selectorOf(pdb.Spec.Selector),
		policy:    *cmp.Or(pdb.Spec.UnhealthyPodEvictionPolicy, new(policyv1.IfHealthyBudget)),
		status:    pdb.Status,
		processed: pdb.Status.ObservedGeneration >= pdb.Generation,
		seen:      time.Now(),
	}
}

// governs reports whether the server consults this budget, of the pod's namespace, about the pod.
func (b *budget) governs(pod *corev1.Pod) bool {
	return !finished(pod) && pod.Status.Phase != corev1.PodPending && pod.DeletionTimestamp == nil &&
		b.selector.Matches(labels.Set(pod.Labels))
}

// charges reports whether evicting the pod uses up a disruption.
func (b *budget) charges(pod *corev1.Pod) bool {
	healthy := b.status.DesiredHealthy > 0 && b.status.CurrentHealthy >= b.status.DesiredHealthy
	return podutils.IsPodReady(pod) || b.policy != policyv1.AlwaysAllow && !healthy
}

func (b *budget) holds(pod *corev1.Pod) bool {
	return b.charges(pod) && (!b.processed || b.status.DisruptionsAllowed <= 0)
}

// recovering reports whether the budget is likely to change without anyone's help.
func (b *budget) recovering() bool {
	return !b.processed || b.status.CurrentHealthy < b.status.ExpectedPods || len(b.status.DisruptedPods) > 0
}

// claim takes one of the disruptions that this version allows, so that twenty pods do not all ask
// for the one there is. The next version normally follows at once; if none does, claims go on slowly.
func (b *budget) claim(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.claimed >= b.status.DisruptionsAllowed && now.Sub(b.lastClaim) < time.Second {
		return false
	}
	b.claimed++
	b.lastClaim = now
	return true
}

// release gives back a claim that led to no eviction.
func (b *budget) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.claimed--
}

func (b *budget) String() string {
	if !b.processed {
		return fmt.Sprintf("PodDisruptionBudget %s has not been processed by its controller yet", b.name)
	}
	// The server lowers disruptionsAllowed without counting the pods, so the numbers may not explain it.
	if s := b.status; s.DisruptionsAllowed <= 0 {
		switch c := meta.FindStatusCondition(s.Conditions, policyv1.DisruptionAllowedCondition); {
		case c != nil && c.Reason == policyv1.SyncFailedReason:
			return fmt.Sprintf("PodDisruptionBudget %s allows no disruption, because its controller reports: %s", b.name, c.Message)
		case s.CurrentHealthy > s.DesiredHealthy && len(s.DisruptedPods) > 0:
			return fmt.Sprintf("PodDisruptionBudget %s allows no further disruption until its controller has counted %s",
				b.name, text.Count(len(s.DisruptedPods), "recent eviction"))
		case s.CurrentHealthy > s.DesiredHealthy:
			return fmt.Sprintf("PodDisruptionBudget %s allows no disruption at the moment", b.name)
		}
	}
	allowed := "no disruption"
	if b.status.DisruptionsAllowed > 0 {
		allowed = fmt.Sprintf("%d at a time", b.status.DisruptionsAllowed)
	}
	return fmt.Sprintf("PodDisruptionBudget %s allows %s (%d of %d pods healthy, %d needed)",
		b.name, allowed, b.status.CurrentHealthy, b.status.ExpectedPods, b.status.DesiredHealthy)
}

// budgets are those that govern one pod.
type budgets []*budget

func governing(all []*budget, pod *corev1.Pod) (bs budgets) {
	for _, b := range all {
		if b.governs(pod) {
			bs = append(bs, b)
		}
	}
	return bs.sorted()
}

func (bs budgets) sorted() budgets {
	slices.SortFunc(bs, func(a, b *budget) int { return cmp.Compare(a.name, b.name) })
	return bs
}

func (bs budgets) hold(pod *corev1.Pod) bool { return len(bs) > 1 || len(bs) == 1 && bs[0].holds(pod) }

// why explains how these budgets, of which there is at least one, hold the pod.
func (bs budgets) why(pod *corev1.Pod) (Cause, string) {
	switch {
	case len(bs) > 1:
		names := make([]string, len(bs))
		for i, b := range bs {
			names[i] = b.name
		}
		return CauseSeveralBudgets, "the Eviction API refuses pods that match more than one PodDisruptionBudget (" + strings.Join(names, ", ") + ")"
	case bs[0].processed && !podutils.IsPodReady(pod):
		return CauseUnhealthyPod, fmt.Sprintf("%s and also protects pods that are not ready, because its unhealthyPodEvictionPolicy is %s", bs[0], bs[0].policy)
	}
	return CauseBudget, bs[0].String()
}
