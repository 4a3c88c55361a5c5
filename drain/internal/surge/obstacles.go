package surge

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/fit"
)

// workload is a pod with its owners, which are nil if they have gone.
type workload struct {
	pod        pods.Pod
	set        *appsv1.ReplicaSet
	deployment *appsv1.Deployment
}

func (p *Planner) workloadOf(ctx context.Context, pod pods.Pod) (w workload, err error) {
	w.pod = pod
	name := pod.Owner.Name + "-" + pod.Labels[pods.HashLabel]
	if w.set, err = api.Find(ctx, p.Client, p.AppsV1().ReplicaSets(pod.Namespace).Get, name); err != nil {
		return w, err
	}
	w.deployment, err = api.Find(ctx, p.Client, p.AppsV1().Deployments(pod.Namespace).Get, pod.Owner.Name)
	return w, err
}

// obstacle returns why two copies of the pod may be wrong or cannot run, or nothing.
func (p *Planner) obstacle(ctx context.Context, w workload) (string, error) {
	switch {
	case w.set == nil || w.deployment == nil || !metav1.IsControlledBy(w.pod, w.set) || !metav1.IsControlledBy(w.set, w.deployment):
		return "its ReplicaSet does not belong to a Deployment", nil
	case w.deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		return "its Deployment has the strategy Recreate", nil
	case pods.Percent(rolloutOf(w.deployment).MaxSurge) == 0:
		return "its Deployment has maxSurge: 0", nil
	case w.set.Spec.Template.Spec.NodeName != "" || fit.ToleratesCordon(w.pod.Pod):
		return "a cordon does not keep its replacement off the node", nil
	case slices.ContainsFunc(w.pod.Spec.Volumes, isDisk):
		return "it mounts a disk that only one node can attach", nil
	}
	for _, v := range w.pod.Spec.Volumes {
		if v.PersistentVolumeClaim == nil {
			continue
		}
		name := v.PersistentVolumeClaim.ClaimName
		claim, err := api.Find(ctx, p.Client, p.CoreV1().PersistentVolumeClaims(w.pod.Namespace).Get, name)
		if err != nil || claim == nil || !isShareable(claim.Spec.AccessModes) {
			return fmt.Sprintf("its PersistentVolumeClaim %s is not ReadWriteMany or ReadOnlyMany", name), err
		}
	}
	dependent, err := p.dependentOnHash(ctx, w)
	if dependent != "" {
		dependent += " would treat it differently without the label " + pods.HashLabel
	}
	return dependent, err
}

// unlikeARollout returns why a surge may do what no rollout of the Deployment has done, or nothing.
func (w workload) unlikeARollout() string {
	template, replicas := w.set.Spec.Template.Spec, int(ptr.Deref(w.deployment.Spec.Replicas, 1))
	containers := slices.Concat(template.Containers, template.InitContainers)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(rolloutOf(w.deployment).MaxUnavailable, replicas, false)
	var reason string
	switch {
	case unavailable > 0:
		reason = "its Deployment's maxUnavailable lets a rollout stop a pod first"
	case slices.ContainsFunc(template.Volumes, func(v corev1.Volume) bool { return isWritten(v, containers) }):
		reason = "it has a writable volume"
	case template.HostNetwork || slices.ContainsFunc(containers, hasHostPort):
		reason = "it uses the host's network or a host port"
	case len(template.ResourceClaims) > 0:
		reason = "it claims a device"
	case w.pod.Mark != "":
		reason = "it is marked " + w.pod.Mark
	case avoidsItselfAcrossNodes(w.pod.Pod):
		reason = "its anti-affinity may keep the replacement out of its zone"
	default:
		return ""
	}
	return reason + askForIt
}

// rolloutOf fills in Kubernetes' defaults.
func rolloutOf(d *appsv1.Deployment) appsv1.RollingUpdateDeployment {
	given, quarter := ptr.Deref(d.Spec.Strategy.RollingUpdate, appsv1.RollingUpdateDeployment{}), new(intstr.FromString("25%"))
	return appsv1.RollingUpdateDeployment{MaxSurge: cmp.Or(given.MaxSurge, quarter), MaxUnavailable: cmp.Or(given.MaxUnavailable, quarter)}
}

func isWritten(v corev1.Volume, containers []corev1.Container) bool {
	if pods.IsProjection(v) || v.EmptyDir != nil || v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly ||
		v.NFS != nil && v.NFS.ReadOnly || v.CSI != nil && ptr.Deref(v.CSI.ReadOnly, false) {
		return false
	}
	return slices.ContainsFunc(containers, func(c corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name && !m.ReadOnly }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return d.Name == v.Name })
	})
}

func hasHostPort(c corev1.Container) bool {
	return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.HostPort > 0 })
}

func avoidsItselfAcrossNodes(pod *corev1.Pod) bool {
	avoids := ptr.Deref(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}).PodAntiAffinity, corev1.PodAntiAffinity{})
	return slices.ContainsFunc(avoids.RequiredDuringSchedulingIgnoredDuringExecution, func(term corev1.PodAffinityTerm) bool {
		return term.TopologyKey != corev1.LabelHostname && pods.SelectorOf(term.LabelSelector).Matches(labels.Set(pod.Labels))
	})
}

func isDisk(v corev1.Volume) bool {
	return v.ISCSI != nil || v.FC != nil || v.RBD != nil || v.Cinder != nil || v.VsphereVolume != nil ||
		v.AWSElasticBlockStore != nil || v.GCEPersistentDisk != nil || v.AzureDisk != nil
}

func isShareable(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany})
}

// dependentOnHash names something, other than its own ReplicaSet, that would notice the pod's release.
func (p *Planner) dependentOnHash(ctx context.Context, w workload) (string, error) {
	namespace := w.pod.Namespace
	replicaSets, setsErr := p.replicaSets.In(ctx, namespace)
	services, servicesErr := p.Services.In(ctx, namespace)
	budgets, budgetsErr := p.Budgets.In(ctx, namespace)
	policies, policiesErr := p.policies.In(ctx, metav1.NamespaceAll) // A policy of any namespace can name the pod as a peer.
	if err := cmp.Or(setsErr, servicesErr, budgetsErr, policiesErr); err != nil {
		return "", err
	}
	others := []selecting{{"its Deployment", pods.SelectorOf(w.deployment.Spec.Selector)}}
	for _, s := range services {
		others = append(others, selecting{"Service " + s.Name, s.Selector})
	}
	for _, b := range budgets {
		others = append(others, selecting{"PodDisruptionBudget " + b.Name, b.Selector})
	}
	for _, policy := range policies {
		others = append(others, policy.selectorsFor(namespace)...)
	}
	with, without := labels.Set(w.pod.Labels), maps.Clone(labels.Set(w.pod.Labels))
	delete(without, pods.HashLabel)
	for _, other := range others {
		if other.selector.Matches(with) != other.selector.Matches(without) {
			return other.object, nil
		}
	}
	for _, set := range replicaSets {
		if set.selector.Matches(without) {
			return set.object, nil
		}
	}
	return "", nil
}

// selectorsFor returns the policy's selectors that may apply to the pods of a namespace.
func (p networkPolicy) selectorsFor(namespace string) (selectors []selecting) {
	peers := []networkingv1.NetworkPolicyPeer{{PodSelector: &p.spec.PodSelector}}
	for _, rule := range p.spec.Ingress {
		peers = append(peers, rule.From...)
	}
	for _, rule := range p.spec.Egress {
		peers = append(peers, rule.To...)
	}
	for _, peer := range peers {
		applies := p.namespace == namespace
		if peer.NamespaceSelector != nil {
			applies = pods.MayMatchNamespace(peer.NamespaceSelector, namespace)
		}
		if applies {
			selectors = append(selectors, selecting{"NetworkPolicy " + p.namespace + "/" + p.name, pods.SelectorOf(peer.PodSelector)})
		}
	}
	return selectors
}
