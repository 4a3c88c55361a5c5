package topology

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// The annotations that a run writes on a Node for the next run. Later versions
// must continue to read them.
const (
	// DrainedAnnotation has the time, in RFC 3339, at which a run went past the drain.
	DrainedAnnotation = "kube-noderemove/drained"
	// RolesAnnotation has the roles, with commas, since a reset destroys the evidence for them.
	RolesAnnotation = "kube-noderemove/roles"
	// ExcludedAnnotation has the time, in RFC 3339, at which the Node left the load balancers.
	ExcludedAnnotation = "kube-noderemove/excluded-from-load-balancers"
	// ResetAnnotation has the time at which the host was reset, if the caller's code may then destroy it.
	ResetAnnotation = "kube-noderemove/reset"
	// WaitStartedAnnotation and DrainStartedAnnotation have the times from which waits count across runs.
	WaitStartedAnnotation  = "kube-noderemove/wait-started"
	DrainStartedAnnotation = "kube-noderemove/drain-started"
	// WorkloadsAnnotation has, in JSON, the controllers whose pods the drain takes away.
	WorkloadsAnnotation = "kube-noderemove/workloads"
)

// CordonAnnotations are valid only as long as the cordon under which they were
// written.
var CordonAnnotations = []string{DrainedAnnotation, ResetAnnotation, WaitStartedAnnotation, DrainStartedAnnotation, WorkloadsAnnotation}

// Annotations are all that a run writes.
var Annotations = append([]string{RecordAnnotation, RolesAnnotation, ExcludedAnnotation}, CordonAnnotations...)

// MarkedAt returns the time in an annotation, unless somebody has uncordoned the Node since then.
func (m *Machine) MarkedAt(annotation string) (at time.Time, marked bool) {
	if m.Node == nil {
		return at, false
	}
	at, err := time.Parse(time.RFC3339, m.Node.Annotations[annotation])
	return at, err == nil && cordonedSince(m.Node, at)
}

// cordonedSince reports whether the Node is still under the cordon that it had at that time.
func cordonedSince(node *corev1.Node, at time.Time) bool {
	return node.Spec.Unschedulable && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		// The node controller dates each cordon. The minute allows for its delay and its clock.
		return t.Key == corev1.TaintNodeUnschedulable && t.TimeAdded != nil && t.TimeAdded.After(at.Add(time.Minute))
	})
}

// WasMarked means that a run went past the drain here, and nobody has uncordoned the Node since.
func (m *Machine) WasMarked() bool {
	_, marked := m.MarkedAt(DrainedAnnotation)
	return marked
}

// WasDrained is WasMarked for a Node that no longer has a kubelet. With a
// kubelet, draining again costs nothing.
func (m *Machine) WasDrained() bool {
	return m.WasMarked() && (!m.IsReady() || m.Host != nil && !m.Host.KubeletActive)
}
