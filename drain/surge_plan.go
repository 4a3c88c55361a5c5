package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
)

// SurgePermissions lists what [Request.Surge] needs in addition to
// [Permissions], in all namespaces.
func SurgePermissions() []authorizationv1.ResourceAttributes {
	return []authorizationv1.ResourceAttributes{
		{Verb: "patch", Resource: "pods"},
		{Verb: "list", Resource: "services"},
		{Verb: "get", Group: "apps", Resource: "deployments"},
		{Verb: "list", Group: "apps", Resource: "deployments"},
		{Verb: "get", Group: "apps", Resource: "replicasets"},
		{Verb: "list", Group: "apps", Resource: "replicasets"},
		{Verb: "list", Group: "discovery.k8s.io", Resource: "endpointslices"},
		{Verb: "list", Group: "networking.k8s.io", Resource: "networkpolicies"},
	}
}

// surgePlan says which of a node's pods get their replacement first.
type surgePlan struct {
	// deployments are those whose pods surge, each with what its pods' records have in common.
	deployments map[controller]release
	// pods include those that are not ready. Such a pod surges only if it becomes ready before its eviction.
	pods map[Pod]controller
	// refused are the pods that need a surge and cannot have one, with the reason.
	refused map[Pod]string
}

// surgePlanner reads each thing once, and only when a pod needs it. It serves one plan or preview.
type surgePlanner struct {
	client *Client
	// targets count as cordoned.
	targets sets.Set[string]

	nodes       memo[*corev1.Node]
	replicas    memo[[]replica]
	budgets     memo[[]*budget]
	services    memo[[]service]
	policies    memo[[]*networkingv1.NetworkPolicy]
	replicaSets memo[[]*appsv1.ReplicaSet]
	deployments memo[[]*appsv1.Deployment]
}

// memo remembers what a read has returned for each name.
type memo[V any] struct {
	read  func(ctx context.Context, name string) (V, error)
	known map[string]V
}

func remember[V any](read func(context.Context, string) (V, error)) memo[V] {
	return memo[V]{read, map[string]V{}}
}

func (m memo[V]) get(ctx context.Context, name string) (V, error) {
	if found, ok := m.known[name]; ok {
		return found, nil
	}
	found, err := m.read(ctx, name)
	if err == nil {
		m.known[name] = found
	}
	return found, err
}

func whole[O any](obj O) (O, bool) { return obj, true }

func (c *Client) newSurgePlanner(targets sets.Set[string]) *surgePlanner {
	return &surgePlanner{
		client: c, targets: targets,
		nodes:    remember(func(ctx context.Context, name string) (*corev1.Node, error) { return c.getNode(ctx, Node{Name: name}) }),
		replicas: remember(func(ctx context.Context, ns string) ([]replica, error) { return c.replicaSource(ns, "").all(ctx) }),
		budgets:  remember(func(ctx context.Context, ns string) ([]*budget, error) { return c.budgetSource(ns).all(ctx) }),
		services: remember(c.services),
		policies: remember(func(ctx context.Context, ns string) ([]*networkingv1.NetworkPolicy, error) {
			return newSource(c, c.kube.NetworkingV1().NetworkPolicies(ns), "", whole[*networkingv1.NetworkPolicy]).all(ctx)
		}),
		replicaSets: remember(func(ctx context.Context, ns string) ([]*appsv1.ReplicaSet, error) {
			return newSource(c, c.kube.AppsV1().ReplicaSets(ns), "", whole[*appsv1.ReplicaSet]).all(ctx)
		}),
		deployments: remember(func(ctx context.Context, ns string) ([]*appsv1.Deployment, error) {
			return newSource(c, c.kube.AppsV1().Deployments(ns), "", whole[*appsv1.Deployment]).all(ctx)
		}),
	}
}

func (p *surgePlanner) plan(ctx context.Context, req Request, leaving []*corev1.Pod) (surgePlan, error) {
	plan := surgePlan{deployments: map[controller]release{}, pods: map[Pod]controller{}, refused: map[Pod]string{}}
	if req.NoWait {
		return plan, nil
	}
	// A surge that an earlier run began is finished, whether or not this one may begin any.
	for _, pod := range leaving {
		if stillReleased(pod) {
			plan.deployments[controllerOf(pod)], plan.pods[nameOf(pod)] = *releaseOf(pod), controllerOf(pod)
		}
	}
	for _, pod := range leaving {
		if req.Surge && pod.DeletionTimestamp == nil && !finished(pod) && !stillReleased(pod) {
			if err := p.consider(ctx, plan, pod); err != nil {
				return plan, err
			}
		}
	}
	return plan, nil
}

func (p *surgePlanner) consider(ctx context.Context, plan surgePlan, pod *corev1.Pod) error {
	if !replicated(pod) {
		return nil
	}
	owner := controllerOf(pod)
	if _, begun := plan.deployments[owner]; !begun {
		if needed, err := p.needed(ctx, pod, owner); err != nil || !needed {
			return err
		}
	}
	if owner.kind != kindDeployment {
		plan.refused[nameOf(pod)] = "only the pods of a Deployment can surge, and this is a " + owner.kind
		return nil
	}
	facts, err := p.factsAbout(ctx, pod, owner)
	if err != nil {
		return err
	}
	if reason := facts.obstacle(); reason != "" {
		plan.refused[nameOf(pod)] = reason
		return nil
	}
	plan.pods[nameOf(pod)] = owner
	plan.deployments[owner] = release{
		Deployment: owner.name, Selector: selectorOf(facts.deployment.Spec.Selector).String(), MinReadySeconds: facts.deployment.Spec.MinReadySeconds,
	}
	return nil
}

// needed reports whether evicting the pod would be blocked, or would leave no ready pod on a node that stays.
func (p *surgePlanner) needed(ctx context.Context, pod *corev1.Pod, owner controller) (bool, error) {
	all, err := p.budgets.get(ctx, pod.Namespace)
	if err != nil {
		return false, err
	}
	// No replacement helps a pod under several budgets.
	if bs := governing(all, pod); len(bs) > 1 || bs.hold(pod) {
		return len(bs) == 1, nil
	}
	replicas, err := p.replicas.get(ctx, pod.Namespace)
	if err != nil {
		return false, err
	}
	for _, r := range replicas {
		if r.controller != owner || !r.ready || r.node == "" || p.targets.Has(r.node) {
			continue
		}
		node, err := p.nodes.get(ctx, r.node)
		if err != nil || nodeReady(node) && !node.Spec.Unschedulable {
			return false, err
		}
	}
	return true, nil
}

// surgeFacts is all that decides whether a Deployment's pod can surge.
type surgeFacts struct {
	pod         *corev1.Pod
	deployment  *appsv1.Deployment // nil if there is none
	replicaSets []*appsv1.ReplicaSet
	budgets     []*budget
	services    []service
	policies    []*networkingv1.NetworkPolicy
	claims      map[string]*corev1.PersistentVolumeClaim // nil for one that has gone
}

func (p *surgePlanner) factsAbout(ctx context.Context, pod *corev1.Pod, owner controller) (f surgeFacts, err error) {
	f.pod, f.claims = pod, map[string]*corev1.PersistentVolumeClaim{}
	deployments, err := p.deployments.get(ctx, pod.Namespace)
	if err != nil {
		return f, err
	}
	if i := slices.IndexFunc(deployments, func(d *appsv1.Deployment) bool { return d.Name == owner.name }); i >= 0 {
		f.deployment = deployments[i]
	}
	if f.replicaSets, err = p.replicaSets.get(ctx, pod.Namespace); err != nil {
		return f, err
	}
	if f.budgets, err = p.budgets.get(ctx, pod.Namespace); err != nil {
		return f, err
	}
	if f.services, err = p.services.get(ctx, pod.Namespace); err != nil {
		return f, err
	}
	// A policy of any namespace can name the pod as a peer.
	if f.policies, err = p.policies.get(ctx, metav1.NamespaceAll); err != nil {
		return f, err
	}
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			if f.claims[claim.ClaimName], err = getIfExists(ctx, p.client, p.client.kube.CoreV1().PersistentVolumeClaims(pod.Namespace).Get, claim.ClaimName); err != nil {
				return f, err
			}
		}
	}
	return f, nil
}

// obstacle returns why two copies of the pod may be wrong or cannot run, or nothing.
func (f surgeFacts) obstacle() string {
	i := slices.IndexFunc(f.replicaSets, func(set *appsv1.ReplicaSet) bool { return metav1.IsControlledBy(f.pod, set) })
	if i < 0 || f.deployment == nil || !metav1.IsControlledBy(f.replicaSets[i], f.deployment) {
		return "its ReplicaSet does not belong to a Deployment"
	}
	template, strategy := f.replicaSets[i].Spec.Template.Spec, f.deployment.Spec.Strategy
	switch {
	case strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its Deployment has the strategy Recreate"
	case strategy.RollingUpdate != nil && isZero(strategy.RollingUpdate.MaxSurge):
		return "its Deployment has maxSurge: 0"
	case template.NodeName != "" || toleratesCordon(f.pod):
		return "a cordon does not keep its replacement off the node"
	case slices.ContainsFunc(template.Volumes, isDisk):
		return "it mounts a disk that only one node can attach"
	}
	for _, name := range slices.Sorted(maps.Keys(f.claims)) {
		if claim := f.claims[name]; claim == nil || !shareable(claim.Spec.AccessModes) {
			return fmt.Sprintf("its PersistentVolumeClaim %s is not ReadWriteMany or ReadOnlyMany", name)
		}
	}
	if dependent := f.dependsOnHash(); dependent != "" {
		return dependent + " would treat it differently without the label " + hashLabel
	}
	return ""
}

func isZero(amount *intstr.IntOrString) bool {
	scaled, err := intstr.GetScaledValueFromIntOrPercent(amount, 100, true)
	return err == nil && scaled == 0
}

func isDisk(v corev1.Volume) bool {
	return v.ISCSI != nil || v.FC != nil || v.RBD != nil || v.Cinder != nil || v.VsphereVolume != nil ||
		v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil || v.AzureDisk != nil
}

func shareable(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany})
}

// dependsOnHash names something, other than its own ReplicaSet, that would notice the pod's release.
func (f surgeFacts) dependsOnHash() string {
	with := labels.Set(f.pod.Labels)
	without := maps.Clone(with)
	delete(without, hashLabel)
	notices := func(selector labels.Selector) bool { return selector.Matches(with) != selector.Matches(without) }

	if notices(selectorOf(f.deployment.Spec.Selector)) {
		return "its Deployment"
	}
	for _, set := range f.replicaSets {
		if selectorOf(set.Spec.Selector).Matches(without) {
			return "ReplicaSet " + set.Name
		}
	}
	for _, s := range f.services {
		if notices(s.selector) {
			return "Service " + s.name
		}
	}
	for _, b := range f.budgets {
		if notices(b.selector) {
			return "PodDisruptionBudget " + b.name
		}
	}
	for _, policy := range f.policies {
		if slices.ContainsFunc(podSelectorsOf(policy, f.pod.Namespace), notices) {
			return "NetworkPolicy " + policy.Namespace + "/" + policy.Name
		}
	}
	return ""
}

// podSelectorsOf returns the policy's selectors that may apply to the pods of a namespace.
func podSelectorsOf(policy *networkingv1.NetworkPolicy, namespace string) (selectors []labels.Selector) {
	peers := []networkingv1.NetworkPolicyPeer{{PodSelector: &policy.Spec.PodSelector}}
	for _, rule := range policy.Spec.Ingress {
		peers = append(peers, rule.From...)
	}
	for _, rule := range policy.Spec.Egress {
		peers = append(peers, rule.To...)
	}
	for _, peer := range peers {
		if peer.NamespaceSelector == nil && policy.Namespace == namespace || peer.NamespaceSelector != nil && mayMatchNamespace(peer.NamespaceSelector, namespace) {
			selectors = append(selectors, selectorOf(peer.PodSelector))
		}
	}
	return selectors
}
