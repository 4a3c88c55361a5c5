package topology

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// What a run notes on a Node for the next one. Later versions must go on reading these.
const (
	// DrainedAnnotation has the time, in RFC 3339, at which a run went past the drain.
	DrainedAnnotation = "kube-noderemove/drained"
	// RolesAnnotation has the roles, with commas, since a reset destroys the evidence for them.
	RolesAnnotation = "kube-noderemove/roles"
	// ExcludedAnnotation has the time, in RFC 3339, at which the Node left the load balancers.
	ExcludedAnnotation = "kube-noderemove/excluded-from-load-balancers"
)

// WasMarked means that a run went past the drain here, and nobody has uncordoned the Node since.
func (m *Machine) WasMarked() bool {
	if m.Node == nil || !m.Node.Spec.Unschedulable {
		return false
	}
	marked, err := time.Parse(time.RFC3339, m.Node.Annotations[DrainedAnnotation])
	return err == nil && !slices.ContainsFunc(m.Node.Spec.Taints, func(t corev1.Taint) bool {
		// The node controller dates each cordon. The minute allows for its delay and its clock.
		return t.Key == corev1.TaintNodeUnschedulable && t.TimeAdded != nil && t.TimeAdded.After(marked.Add(time.Minute))
	})
}

// WasDrained adds that no kubelet is left to drain behind. With one, draining again costs nothing.
func (m *Machine) WasDrained() bool {
	return m.WasMarked() && (!m.IsReady() || m.Host != nil && !m.Host.KubeletActive)
}
