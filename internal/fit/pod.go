package fit

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Slim returns only the requests and host ports of containers, which is all that [New] reads of them.
func Slim(containers []corev1.Container) (kept []corev1.Container) {
	for _, c := range containers {
		if ports := hostPortsOf(c); len(ports) > 0 || len(c.Resources.Requests) > 0 {
			kept = append(kept, corev1.Container{
				Resources: corev1.ResourceRequirements{Requests: c.Resources.Requests}, Ports: ports, RestartPolicy: c.RestartPolicy,
			})
		}
	}
	return kept
}

// rules are what decides whether two pods may run near each other.
type rules struct {
	namespace string
	labels    labels.Set
	ports     []corev1.ContainerPort
	avoids    []term
}

func rulesOf(pod *corev1.Pod) *rules {
	r := &rules{namespace: pod.Namespace, labels: pod.Labels}
	for _, c := range pod.Spec.Containers {
		r.ports = append(r.ports, hostPortsOf(c)...)
	}
	for _, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			r.ports = append(r.ports, hostPortsOf(c)...)
		}
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.PodAntiAffinity != nil {
		for _, required := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			if t, ok := newTerm(pod.Namespace, required); ok {
				r.avoids = append(r.avoids, t)
			}
		}
	}
	return r
}

// sameNode stands for a topology key in a conflict over a host port. No label has this name.
const sameNode = ""

// conflicts returns the topology keys in whose domains the two pods cannot both run.
func (r *rules) conflicts(other *rules) (keys []string) {
	if slices.ContainsFunc(r.ports, other.usesPort) {
		keys = append(keys, sameNode)
	}
	for _, pair := range [][2]*rules{{r, other}, {other, r}} {
		for i := range pair[0].avoids {
			if t := &pair[0].avoids[i]; t.matches(pair[1]) && !slices.Contains(keys, t.key) {
				keys = append(keys, t.key)
			}
		}
	}
	return keys
}

func hostPortsOf(c corev1.Container) (ports []corev1.ContainerPort) {
	const anyAddress = "0.0.0.0"
	for _, p := range c.Ports {
		if p.HostPort > 0 {
			if p.HostIP == anyAddress {
				p.HostIP = ""
			}
			protocol := cmp.Or(p.Protocol, corev1.ProtocolTCP)
			ports = append(ports, corev1.ContainerPort{HostIP: p.HostIP, HostPort: p.HostPort, Protocol: protocol})
		}
	}
	return ports
}

func (r *rules) usesPort(p corev1.ContainerPort) bool {
	return slices.ContainsFunc(r.ports, func(own corev1.ContainerPort) bool {
		return own.HostPort == p.HostPort && own.Protocol == p.Protocol && (own.HostIP == p.HostIP || own.HostIP == "" || p.HostIP == "")
	})
}

// term is a required anti-affinity.
type term struct {
	key        string
	pods       labels.Selector
	namespaces []string
	byName     labels.Selector // further namespaces, or nil
}

// newTerm reports false for a term that selects no pod.
func newTerm(namespace string, required corev1.PodAffinityTerm) (term, bool) {
	pods, err := selectorOf(required.LabelSelector)
	if err != nil || required.LabelSelector == nil {
		return term{}, false
	}
	t := term{key: required.TopologyKey, pods: pods, namespaces: required.Namespaces}
	if required.NamespaceSelector == nil {
		if len(t.namespaces) == 0 {
			t.namespaces = []string{namespace}
		}
		return t, true
	}
	// Of a namespace's labels only the name is known. Ignoring the others cannot cause a false warning.
	if selector, err := metav1.LabelSelectorAsSelector(required.NamespaceSelector); err == nil {
		needs, _ := selector.Requirements()
		if !slices.ContainsFunc(needs, func(r labels.Requirement) bool { return r.Key() != corev1.LabelMetadataName }) {
			t.byName = selector
		}
	}
	return t, true
}

// selectorOf does not validate plain labels again, which is slow for all the pods of a large cluster.
func selectorOf(selector *metav1.LabelSelector) (labels.Selector, error) {
	if selector != nil && len(selector.MatchExpressions) == 0 {
		return labels.SelectorFromValidatedSet(selector.MatchLabels), nil
	}
	return metav1.LabelSelectorAsSelector(selector)
}

func (t *term) matches(pod *rules) bool {
	if slices.Contains(t.namespaces, pod.namespace) {
		return t.pods.Matches(pod.labels)
	}
	return t.byName != nil && t.pods.Matches(pod.labels) && t.byName.Matches(labels.Set{corev1.LabelMetadataName: pod.namespace})
}

var cordon = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

// ToleratesCordon reports whether the pod can be scheduled on a cordoned node.
func ToleratesCordon(pod *corev1.Pod) bool {
	return schedulinghelpers.TolerationsTolerateTaint(klog.Logger{}, pod.Spec.Tolerations, &cordon, true)
}

// acceptorOf judges nodes by readiness, cordon, taints, node selector and node affinity.
func acceptorOf(pod *corev1.Pod) func(*corev1.Node) bool {
	affinity, toleratesCordon := nodeaffinity.GetRequiredNodeAffinity(pod), ToleratesCordon(pod)
	repels := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	return func(node *corev1.Node) bool {
		if !kube.IsReady(node) || node.Spec.Unschedulable && !toleratesCordon {
			return false
		}
		wanted, _ := affinity.Match(node) // An invalid term matches nothing, as in the scheduler.
		_, repelled := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, pod.Spec.Tolerations, repels, true)
		return wanted && !repelled
	}
}
