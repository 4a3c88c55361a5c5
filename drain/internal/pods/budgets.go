package pods

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kubectl/pkg/util/podutils"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// Budget is one version of a PodDisruptionBudget. It only tells when to ask: the server decides.
type Budget struct {
	Name     string
	Selector labels.Selector
	Seen     time.Time

	spec      policyv1.PodDisruptionBudgetSpec
	status    policyv1.PodDisruptionBudgetStatus
	processed bool
	turn      *semaphore.Weighted // shared by all versions

	mu        sync.Mutex
	claimed   int32
	lastClaim time.Time
}

// BudgetsIn yields the PodDisruptionBudgets of a namespace.
func (c *Cluster) BudgetsIn(namespace string) api.Source[*Budget] {
	turns := map[string]*semaphore.Weighted{}
	return api.NewSource(c.Client, c.PolicyV1().PodDisruptionBudgets(namespace), func(pdb *policyv1.PodDisruptionBudget) (*Budget, bool) {
		name := pdb.Namespace + "/" + pdb.Name
		if turns[name] == nil {
			turns[name] = semaphore.NewWeighted(1)
		}
		return &Budget{
			Name: name, Selector: SelectorOf(pdb.Spec.Selector), Seen: time.Now(), turn: turns[name],
			spec: pdb.Spec, status: pdb.Status, processed: pdb.Status.ObservedGeneration >= pdb.Generation,
		}, true
	})
}

// turnLength is about how long the API server needs to write to a budget. A request that takes longer
// has usually met a conflict there, after which the server sleeps for half a second.
const turnLength = 50 * time.Millisecond

// TakeTurn sends the evictions under one budget one after another, which is faster than all at once because
// each writes to the budget's status. The budget's controller writes there too, so some still conflict,
// and the next one does not wait for those. Call done when the eviction has its answer.
func (b *Budget) TakeTurn(ctx context.Context) (done func(), err error) {
	if err := b.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	pass := sync.OnceFunc(func() { b.turn.Release(1) })
	timer := time.AfterFunc(turnLength, pass)
	return func() { timer.Stop(); pass() }, nil
}

// SaysNever reports whether the budget is written so as to allow no eviction, however many pods there are.
func (b *Budget) SaysNever() bool {
	return Percent(b.spec.MaxUnavailable) == 0 || b.spec.MinAvailable != nil && b.spec.MinAvailable.String() == "100%"
}

// HasMinimum reports whether the budget is a minAvailable.
func (b *Budget) HasMinimum() bool { return b.spec.MinAvailable != nil }

// IsMet reports whether one more healthy pod would let the budget allow an eviction.
func (b *Budget) IsMet() bool { return b.status.CurrentHealthy >= b.status.DesiredHealthy }

// Percent returns how many of a hundred pods an amount is, or -1 if it is not set.
func Percent(amount *intstr.IntOrString) int {
	scaled, err := intstr.GetScaledValueFromIntOrPercent(amount, 100, true)
	if err != nil {
		return -1
	}
	return scaled
}

func (b *Budget) policy() policyv1.UnhealthyPodEvictionPolicyType {
	return ptr.Deref(b.spec.UnhealthyPodEvictionPolicy, policyv1.IfHealthyBudget)
}

// governs reports whether the server consults this budget, of the pod's namespace, about the pod.
func (b *Budget) governs(pod *corev1.Pod) bool {
	return IsLive(pod) && pod.Status.Phase != corev1.PodPending && b.Selector.Matches(labels.Set(pod.Labels))
}

// Charges reports whether evicting the pod uses up a disruption.
func (b *Budget) Charges(pod *corev1.Pod) bool {
	healthy := b.status.DesiredHealthy > 0 && b.IsMet()
	return podutils.IsPodReady(pod) || b.policy() != policyv1.AlwaysAllow && !healthy
}

func (b *Budget) holds(pod *corev1.Pod) bool {
	return b.Charges(pod) && (!b.processed || b.status.DisruptionsAllowed <= 0)
}

// IsRecovering reports whether the budget is likely to change without anyone's help.
func (b *Budget) IsRecovering() bool {
	return !b.processed || b.status.CurrentHealthy < b.status.ExpectedPods || len(b.status.DisruptedPods) > 0
}

// Claim takes one of the disruptions that this version allows, so that twenty pods do not all ask
// for the one there is. The next version normally follows at once; if none does, claims go on slowly.
func (b *Budget) Claim(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.claimed >= b.status.DisruptionsAllowed && now.Sub(b.lastClaim) < time.Second {
		return false
	}
	b.claimed++
	b.lastClaim = now
	return true
}

// Release gives back a claim that led to no eviction.
func (b *Budget) Release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.claimed--
}

func (b *Budget) String() string {
	if !b.processed {
		return fmt.Sprintf("PodDisruptionBudget %s has not been processed by its controller yet", b.Name)
	}
	// The server lowers disruptionsAllowed without counting the pods, so the numbers may not explain it.
	if s := b.status; s.DisruptionsAllowed <= 0 {
		switch c := meta.FindStatusCondition(s.Conditions, policyv1.DisruptionAllowedCondition); {
		case c != nil && c.Reason == policyv1.SyncFailedReason:
			return fmt.Sprintf("PodDisruptionBudget %s allows no disruption, because its controller reports: %s", b.Name, c.Message)
		case s.CurrentHealthy > s.DesiredHealthy && len(s.DisruptedPods) > 0:
			return fmt.Sprintf("PodDisruptionBudget %s allows no further disruption until its controller has counted %s",
				b.Name, text.Count(len(s.DisruptedPods), "recent eviction"))
		case s.CurrentHealthy > s.DesiredHealthy:
			return fmt.Sprintf("PodDisruptionBudget %s allows no disruption at the moment", b.Name)
		}
	}
	allowed := "no disruption"
	if b.status.DisruptionsAllowed > 0 {
		allowed = fmt.Sprintf("%d at a time", b.status.DisruptionsAllowed)
	}
	return fmt.Sprintf("PodDisruptionBudget %s allows %s (%d of %d pods healthy, %d needed)",
		b.Name, allowed, b.status.CurrentHealthy, b.status.ExpectedPods, b.status.DesiredHealthy)
}

// Budgets are those that govern one pod.
type Budgets []*Budget

// Hold reports whether the server would refuse to evict the pod.
func (bs Budgets) Hold(pod *corev1.Pod) bool { return len(bs) > 1 || len(bs) == 1 && bs[0].holds(pod) }

// Governing picks a pod's budgets from those of its namespace.
func Governing(all []*Budget, pod *corev1.Pod) (bs Budgets) {
	for _, b := range all {
		if b.governs(pod) {
			bs = append(bs, b)
		}
	}
	slices.SortFunc(bs, func(a, b *Budget) int { return cmp.Compare(a.Name, b.Name) })
	return bs
}

// ProtectsUnready reports whether the one budget holds the pod although it is not ready.
func (bs Budgets) ProtectsUnready(pod *corev1.Pod) bool {
	return len(bs) == 1 && bs[0].processed && !podutils.IsPodReady(pod)
}

// Why explains how these budgets, of which there is at least one, hold the pod.
func (bs Budgets) Why(pod *corev1.Pod) string {
	switch {
	case len(bs) > 1:
		names := make([]string, len(bs))
		for i, b := range bs {
			names[i] = b.Name
		}
		return "the Eviction API refuses pods that match more than one PodDisruptionBudget (" + strings.Join(names, ", ") + ")"
	case bs.ProtectsUnready(pod):
		return fmt.Sprintf("%s and also protects pods that are not ready, because its unhealthyPodEvictionPolicy is %s",
			bs[0], bs[0].policy())
	}
	return bs[0].String()
}
