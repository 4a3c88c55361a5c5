package fit

import (
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

// Peer is a pod in the namespace of an evicted pod.
type Peer struct {
	Node   string
	Labels labels.Set
}

func isStrict(c corev1.TopologySpreadConstraint) bool {
	return c.WhenUnsatisfiable == corev1.DoNotSchedule && ptr.Deref(c.NodeTaintsPolicy, "") != corev1.NodeInclusionPolicyHonor
}

// MustSpread reports whether the pod has a required topology spread constraint that counts cordoned nodes.
func MustSpread(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, isStrict)
}

// Skewed returns the topology key of such a constraint that the replacements on the leaving nodes cannot all
// meet while those Nodes exist, or nothing. Lasts means that deleting the Nodes does not help.
func Skewed(pod *corev1.Pod, nodes map[string]*corev1.Node, leaving sets.Set[string], peers []Peer) (key string, lasts bool) {
	accepts, affinity := acceptorOf(pod), nodeaffinity.GetRequiredNodeAffinity(pod)
	for _, c := range pod.Spec.TopologySpreadConstraints {
		selector, err := metav1.LabelSelectorAsSelector(c.LabelSelector)
		if err != nil || !isStrict(c) || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		onNode, evicted := map[string]int{}, 0
		for _, peer := range peers {
			differs := func(key string) bool { return peer.Labels[key] != pod.Labels[key] }
			switch {
			case !selector.Matches(peer.Labels) || slices.ContainsFunc(c.MatchLabelKeys, differs):
			case leaving.Has(peer.Node):
				evicted++
			default:
				onNode[peer.Node]++
			}
		}
		// A domain that takes no pod keeps its count, and so limits how many the others may have.
		counts, open, remaining := map[string]int{}, sets.New[string](), sets.New[string]()
		for name, node := range nodes {
			domain, labelled := node.Labels[c.TopologyKey]
			wanted, _ := affinity.Match(node)
			if !labelled || !wanted && ptr.Deref(c.NodeAffinityPolicy, "") != corev1.NodeInclusionPolicyIgnore {
				continue
			}
			counts[domain] += onNode[name]
			if !leaving.Has(name) {
				remaining.Insert(domain)
				if accepts(node) {
					open.Insert(domain)
				}
			}
		}
		if !fitsSkew(counts, open, int(c.MaxSkew), evicted) {
			maps.DeleteFunc(counts, func(domain string, _ int) bool { return !remaining.Has(domain) })
			return c.TopologyKey, !fitsSkew(counts, open, int(c.MaxSkew), evicted)
		}
	}
	return "", false
}

// fitsSkew reports whether the open domains can take so many more pods.
func fitsSkew(counts map[string]int, open sets.Set[string], maxSkew, more int) bool {
	most := math.MaxInt32
	for domain, count := range counts {
		if !open.Has(domain) {
			most = min(most, count+maxSkew)
		}
	}
	for domain := range open {
		more -= max(0, most-counts[domain])
	}
	return more <= 0
}
