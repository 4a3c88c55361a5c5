package kube

import corev1 "k8s.io/api/core/v1"

// Readiness returns a Node's Ready condition, which is zero if there is none.
func Readiness(node *corev1.Node) corev1.NodeCondition {
	if node != nil {
		for _, c := range node.Status.Conditions {
			if c.Type == corev1.NodeReady {
				return c
			}
		}
	}
	return corev1.NodeCondition{}
}

// IsReady is false for a nil Node.
func IsReady(node *corev1.Node) bool { return Readiness(node).Status == corev1.ConditionTrue }

// IsUnreachable reports whether a Node's kubelet has stopped reporting.
func IsUnreachable(node *corev1.Node) bool { return Readiness(node).Status == corev1.ConditionUnknown }
