package drain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

func checkRoom(_ *Client, o *outlook, _ *optionalReads) judge {
	return func(found *findings, t *target) {
		for _, pod := range t.evicted {
			if !unmanaged(pod) && !slices.ContainsFunc(o.remaining, acceptorOf(pod)) {
				found.add(Finding{
					Code: CodeNoRoom, Object: ownerOf(pod), Message: "no remaining node would accept a replacement",
					Remedy: "add a node that matches the pod's node selector, affinity and tolerations",
				}, nameOf(pod).String())
			}
		}
	}
}

// acceptorOf judges nodes by selector, affinity, taints and readiness. It does not weigh free resources.
func acceptorOf(pod *corev1.Pod) func(*corev1.Node) bool {
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	repels := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	return func(node *corev1.Node) bool {
		if !nodeReady(node) || node.Spec.Unschedulable && !toleratesCordon(pod) {
			return false
		}
		wanted, _ := affinity.Match(node) // An invalid term matches nothing, as in the scheduler.
		_, repelled := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, pod.Spec.Tolerations, repels, true)
		return wanted && !repelled
	}
}
