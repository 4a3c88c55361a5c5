// Package record owns all that a run leaves on a Node, for the next run and for people: annotations,
// a label, a taint, conditions and Events. Later versions must continue to read the annotations.
package record

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// removalAnnotation holds a [Record] as JSON.
	removalAnnotation = "kube-noderemove/removal"
	// rolesAnnotation has the roles, with commas, since a reset destroys the evidence for them.
	rolesAnnotation = "kube-noderemove/roles"
	// excludedAnnotation has the time, in RFC 3339, at which the Node left the load balancers.
	excludedAnnotation = "kube-noderemove/excluded-from-load-balancers"
	// workloadsAnnotation has, in JSON, the controllers whose pods the drain takes away.
	workloadsAnnotation = "kube-noderemove/workloads"
)

// MovedFrom is the annotation of a moved PersistentVolume that names the Node which has the original.
const MovedFrom = "kube-noderemove/moved-from"

// Mark is an annotation that has a time, in RFC 3339. It counts only as long as the cordon under
// which it was written.
type Mark string

// The marks.
const (
	// PastDrain is when a run went on from the drain to the steps after it.
	PastDrain Mark = "kube-noderemove/drained"
	// HostReset is when the host was reset. The caller's code may have destroyed it since.
	HostReset Mark = "kube-noderemove/reset"
	// WaitStarted and DrainStarted are the times from which waits count across runs.
	WaitStarted  Mark = "kube-noderemove/wait-started"
	DrainStarted Mark = "kube-noderemove/drain-started"
)

// cordonAnnotations belong to one cordon.
var cordonAnnotations = []string{string(PastDrain), string(HostReset), string(WaitStarted), string(DrainStarted), workloadsAnnotation}

// On returns the mark's time, unless somebody has uncordoned the Node since then.
func (m Mark) On(node *corev1.Node) (at time.Time, marked bool) {
	if node == nil {
		return at, false
	}
	at, err := time.Parse(time.RFC3339, node.Annotations[string(m)])
	return at, err == nil && cordonedSince(node, at)
}

// cordonedSince reports whether the Node is still under the cordon that it had at that time. Our
// times are the API server's, and the minute allows for the node controller's delay.
func cordonedSince(node *corev1.Node, at time.Time) bool {
	return node.Spec.Unschedulable && !cordonedAt(node).After(at.Add(time.Minute))
}

// cordonedAt is zero until the node controller has dated the cordon.
func cordonedAt(node *corev1.Node) time.Time {
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeUnschedulable && taint.TimeAdded != nil {
			return taint.TimeAdded.Time
		}
	}
	return time.Time{}
}

// Roles returns those that a run has noted on the Node.
func Roles(node *corev1.Node) []string { return strings.Split(node.Annotations[rolesAnnotation], ",") }

// WentPastDrain means that a run may have changed the host or etcd, whatever has become of the cordon.
func WentPastDrain(node *corev1.Node) bool {
	return node == nil || node.Annotations[rolesAnnotation] != "" || node.Annotations[string(PastDrain)] != ""
}

// Record says who is removing a Node, and what an undo has to revert. A run writes each entry before
// it makes that change, so an entry may be there without its change, but never the reverse.
type Record struct {
	Started time.Time `json:"started,omitzero"`
	User    string    `json:"user,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	// Cordoned, Labelled and Tainted are false for a cordon, a label or a taint that was there before.
	Cordoned bool `json:"cordoned,omitempty"`
	Labelled bool `json:"labelled,omitempty"`
	Tainted  bool `json:"tainted,omitempty"`
	// Inherited means that version 1.0, which keeps no record, has done a part of the removal.
	Inherited bool `json:"inherited,omitempty"`
	// Marked and Drained say that a run noted the roles, and what it wrote into [PastDrain].
	// Annotations that they do not account for are those of version 1.0.
	Marked  bool   `json:"marked,omitempty"`
	Drained string `json:"drained,omitempty"`
	// Began names the steps that have begun to change something other than the Node and its pods.
	Began []string `json:"began,omitempty"`
	// HostPaths are the hostPath volumes of the evicted pods, each with the name of a pod. A reset keeps them.
	HostPaths map[string]string `json:"hostPaths,omitempty"`
}

// On returns the Node's record, without the entries whose change is not on the Node.
func On(node *corev1.Node) (r Record, found bool) {
	if node == nil {
		return r, false
	}
	found = json.Unmarshal([]byte(node.Annotations[removalAnnotation]), &r) == nil
	drained := node.Annotations[string(PastDrain)]
	r.Inherited = r.Inherited || drained != "" && drained != r.Drained || node.Annotations[rolesAnnotation] != "" && !r.Marked
	value, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	r.Cordoned = r.Cordoned && cordonedSince(node, r.Started)
	r.Labelled = r.Labelled && labelled && value == ""
	r.Tainted = r.Tainted && IsOutOfService(node)
	return r, found
}

// IsCurrent is false once somebody has uncordoned the Node, whether or not it is cordoned again.
func (r Record) IsCurrent(node *corev1.Node) bool {
	return !r.Started.IsZero() && cordonedSince(node, r.Started)
}

// HasBegun reports whether a run has begun the named step.
func (r Record) HasBegun(step string) bool { return slices.Contains(r.Began, step) }

// IsOutOfService reports whether the Node has the taint that node_powered_off sets.
func IsOutOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, isOutOfServiceTaint)
}

func isOutOfServiceTaint(t corev1.Taint) bool {
	return t.Key == corev1.TaintNodeOutOfService && t.Effect == corev1.TaintEffectNoExecute
}

// IsLeaving reports whether a run has cordoned the Node, and nobody has put it back in service since.
func IsLeaving(node *corev1.Node) bool {
	r, _ := On(node)
	return r.IsCurrent(node)
}
