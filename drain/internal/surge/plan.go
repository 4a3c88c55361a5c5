// Package surge starts the replacement of a Deployment's pod before the pod is evicted. It releases the
// pod from its ReplicaSet, which then starts another, and gives the pod back if the drain ends early.
package surge

import (
	"context"
	"errors"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Permissions lists what a surge needs beyond a plain drain, in all namespaces.
func Permissions() []kube.Right {
	return []kube.Right{
		{Verb: "patch", Resource: "pods"},
		{Verb: "list", Resource: "services"},
		{Verb: "get", Group: "apps", Resource: "deployments"},
		{Verb: "get", Group: "apps", Resource: "replicasets"},
		{Verb: "list", Group: "apps", Resource: "replicasets"},
		{Verb: "list", Group: "discovery.k8s.io", Resource: "endpointslices"},
		{Verb: "list", Group: "networking.k8s.io", Resource: "networkpolicies"},
	}
}

// Plan says which of a node's pods get their replacement first.
type Plan struct {
	// Deployments are those whose pods surge, each with what its pods' records have in common.
	Deployments map[pods.Controller]pods.Release
	// Pods include those that are not ready. Such a pod surges only if it becomes ready before its eviction.
	Pods sets.Set[pods.Name]
	// Refused are the pods that need a surge and cannot have one, with the reason.
	Refused map[pods.Name]string
}

// Planner serves one preview, or one round of a drain.
type Planner struct {
	*pods.Reader
	covers      map[pods.Controller]pods.Cover
	policies    *api.Cache[networkPolicy]
	replicaSets *api.Cache[selecting]
	missing     *[]string // the permissions, once they have been reviewed
}

// selecting is an object with a selector of pods.
type selecting struct {
	object   string
	selector labels.Selector
}

type networkPolicy struct {
	namespace, name string
	spec            networkingv1.NetworkPolicySpec
}

// NewPlanner takes the result of [pods.Reader.Covers].
func NewPlanner(r *pods.Reader, covers map[pods.Controller]pods.Cover) *Planner {
	return &Planner{
		Reader: r, covers: covers,
		policies: api.NewCache(func(namespace string) api.Source[networkPolicy] {
			policies := r.NetworkingV1().NetworkPolicies(namespace)
			return api.NewSource(r.Client, policies, func(p *networkingv1.NetworkPolicy) (networkPolicy, bool) {
				return networkPolicy{p.Namespace, p.Name, p.Spec}, true
			})
		}),
		replicaSets: api.NewCache(func(namespace string) api.Source[selecting] {
			return api.NewSource(r.Client, r.AppsV1().ReplicaSets(namespace), func(set *appsv1.ReplicaSet) (selecting, bool) {
				return selecting{"ReplicaSet " + set.Name, pods.SelectorOf(set.Spec.Selector)}, true
			})
		}),
	}
}

// Candidates returns the pods that the policy lets surge, if they turn out to need it.
func Candidates(policy pods.Policy, leaving []pods.Pod) []pods.Pod {
	return pods.Where(leaving, func(p pods.Pod) bool {
		allowed := policy.Surge || policy.SafeSurge && !slices.Contains(policy.Stranded, p.Object())
		return allowed && !policy.NoWait && p.Owner.Kind == pods.Deployment && p.IsReplicated() &&
			pods.IsLive(p.Pod) && !pods.IsReleased(p.Pod)
	})
}

// Plan decides about one node's pods.
func (p *Planner) Plan(ctx context.Context, policy pods.Policy, leaving []pods.Pod) (Plan, error) {
	plan := Plan{map[pods.Controller]pods.Release{}, sets.New[pods.Name](), map[pods.Name]string{}}
	// A surge that an earlier run began is finished, whether or not this one may begin any.
	for _, pod := range leaving {
		if pods.IsReleased(pod.Pod) && !policy.NoWait {
			plan.Deployments[pod.Owner] = *pods.ReleaseOf(pod.Pod)
			plan.Pods.Insert(pod.ID())
		}
	}
	for _, pod := range Candidates(policy, leaving) {
		reason, err := p.consider(ctx, plan, pod, !policy.Surge)
		if !policy.Surge && errors.Is(err, api.ErrForbidden) {
			reason = err.Error()
		} else if err != nil {
			return plan, err
		}
		if reason != "" {
			plan.Refused[pod.ID()] = reason
		}
	}
	return plan, nil
}

// consider adds the pod to the plan if it needs a surge, or returns why it cannot have one. With onlySafe,
// it may do no more than a rollout of the Deployment would.
func (p *Planner) consider(ctx context.Context, plan Plan, pod pods.Pod, onlySafe bool) (refusal string, err error) {
	all, err := p.Budgets.In(ctx, pod.Namespace)
	budgets := pods.Governing(all, pod.Pod)
	// No replacement helps a pod under several budgets.
	if err != nil || len(budgets) > 1 {
		return "", err
	}
	_, begun := plan.Deployments[pod.Owner]
	held := budgets.Hold(pod.Pod)
	if !begun && !held && p.covers[pod.Owner] == pods.InService {
		return "", nil
	}
	if onlySafe {
		blockedByCount := held && budgets[0].HasMinimum() && budgets[0].IsMet()
		if refusal, err = p.unneeded(ctx, pod, budgets, begun || blockedByCount); refusal != "" || err != nil {
			return refusal, err
		}
	}
	w, err := p.workloadOf(ctx, pod)
	if err != nil {
		return "", err
	}
	if refusal, err = p.obstacle(ctx, w); refusal == "" && onlySafe {
		refusal = w.unlikeARollout()
	}
	if refusal != "" || err != nil {
		return refusal, err
	}
	plan.Pods.Insert(pod.ID())
	plan.Deployments[pod.Owner] = pods.Release{
		Deployment: pod.Owner.Name, Selector: pods.SelectorOf(w.deployment.Spec.Selector).String(),
		MinReadySeconds: w.deployment.Spec.MinReadySeconds,
	}
	return "", nil
}

// askForIt ends a reason that only the default surge has.
const askForIt = " (drain_surge=true overrides this)"

// unneeded returns why a pod gets no surge that nobody has asked for.
func (p *Planner) unneeded(ctx context.Context, pod pods.Pod, budgets pods.Budgets, needed bool) (string, error) {
	switch {
	case len(budgets) == 1 && budgets[0].SaysNever():
		return "its PodDisruptionBudget is written to allow no eviction" + askForIt, nil
	case !needed && p.covers[pod.Owner] == pods.InService:
		return "its PodDisruptionBudget is waiting for other pods" + askForIt, nil
	}
	if p.missing == nil {
		missing, _ := kube.MissingRights(ctx, p.Interface, Permissions()) // Without an answer, the requests themselves tell.
		p.missing = &missing
	}
	if len(*p.missing) > 0 {
		return "this user may not " + strings.Join(*p.missing, ", "), nil
	}
	services, err := p.ServicesOf(ctx, pod.Pod)
	if err == nil && !needed && len(services) == 0 {
		return "no Service selects it" + askForIt, nil
	}
	return "", err
}
