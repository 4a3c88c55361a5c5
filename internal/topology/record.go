package topology

import (
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// RecordAnnotation holds a [Record] as JSON. Version 1.0 does not write it.
const RecordAnnotation = "kube-noderemove/removal"

// Record says who is removing a Node, and what an undo has to revert. A run
// writes each entry before it makes that change, so an entry may be there
// without its change, but never the reverse.
type Record struct {
	Started time.Time `json:"started"`
	User    string    `json:"user,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	// Cordoned, Labelled and Tainted are false for a cordon, a label or a taint that was there before.
	Cordoned bool `json:"cordoned,omitempty"`
	Labelled bool `json:"labelled,omitempty"`
	Tainted  bool `json:"tainted,omitempty"`
	// Inherited means that a version that keeps no record has done a part of the removal.
	Inherited bool `json:"inherited,omitempty"`
	// Marked and Drained say that a run wrote [RolesAnnotation], and what it wrote into
	// [DrainedAnnotation]. Marks that they do not account for are those of version 1.0.
	Marked  bool   `json:"marked,omitempty"`
	Drained string `json:"drained,omitempty"`
	// Began names the steps that have begun to change something other than the Node and its pods.
	Began []string `json:"began,omitempty"`
}

// RecordOn returns the Node's record. If a run has left only the annotations of version 1.0, it
// makes one from them.
func RecordOn(node *corev1.Node) (r Record, found bool) {
	if node == nil {
		return r, false
	}
	found = json.Unmarshal([]byte(node.Annotations[RecordAnnotation]), &r) == nil
	if !found {
		r, found = inherit(node)
	}
	if drained := node.Annotations[DrainedAnnotation]; found {
		r.Inherited = r.Inherited || drained != "" && drained != r.Drained || node.Annotations[RolesAnnotation] != "" && !r.Marked
	}
	value, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	r.Cordoned = r.Cordoned && cordonedSince(node, r.Started)
	r.Labelled = r.Labelled && labelled && value == ""
	r.Tainted = r.Tainted && slices.ContainsFunc(node.Spec.Taints, IsOutOfService)
	return r, found
}

func inherit(node *corev1.Node) (Record, bool) {
	excludedAt, excludedErr := time.Parse(time.RFC3339, node.Annotations[ExcludedAnnotation])
	drainedAt, drainedErr := time.Parse(time.RFC3339, node.Annotations[DrainedAnnotation])
	r := Record{Inherited: true, Cordoned: true, Started: excludedAt}
	if drainedErr == nil && (excludedErr != nil || !cordonedSince(node, excludedAt)) {
		r.Started = drainedAt
	}
	// kubeadm gives a control plane this label.
	_, isControlPlane := node.Labels[controlPlaneMarks[0]]
	r.Labelled = excludedErr == nil && !isControlPlane
	if excludedErr != nil && drainedErr != nil && node.Annotations[RolesAnnotation] == "" {
		return Record{}, false
	}
	return r, true
}

// IsCurrent is false once somebody has uncordoned the Node, whether or not it is cordoned again.
func (r Record) IsCurrent(node *corev1.Node) bool {
	return !r.Started.IsZero() && cordonedSince(node, r.Started)
}

// HasBegun reports whether a run has begun the named step.
func (r Record) HasBegun(step string) bool { return slices.Contains(r.Began, step) }

// IsOutOfService reports whether a taint is the one that node_powered_off sets.
func IsOutOfService(t corev1.Taint) bool {
	return t.Key == corev1.TaintNodeOutOfService && t.Effect == corev1.TaintEffectNoExecute
}

// Record is that of the machine's Node, and zero if there is none.
func (m *Machine) Record() Record {
	r, _ := RecordOn(m.Node)
	return r
}

// WentPastDrain means that a run may have changed the host or etcd, whatever has become of the cordon.
func (m *Machine) WentPastDrain() bool {
	return m.Node == nil || m.Node.Annotations[RolesAnnotation] != "" || m.Node.Annotations[DrainedAnnotation] != ""
}
