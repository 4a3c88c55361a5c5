package pods

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ReleaseAnnotation holds a [Release] as JSON. It is set in the patch that removes the label, and stays
// until the ReplicaSet has adopted the pod again, so that the pod never looks like one without a controller.
const ReleaseAnnotation = "kube-noderemove/released"

// Release is the record on a pod that a surge has taken out of its ReplicaSet. It holds all that a
// later run needs to finish the surge or to undo it.
type Release struct {
	// UID keeps a copy of the pod, such as one restored from a backup, from counting as released.
	UID        types.UID `json:"uid"`
	Hash       string    `json:"podTemplateHash"`
	Deployment string    `json:"deployment"`
	Selector   string    `json:"selector"`
	// Ready is how many ready pods the Deployment had, and must keep.
	Ready           int   `json:"ready"`
	MinReadySeconds int32 `json:"minReadySeconds,omitempty"`
}

// RecordOn returns nil for a pod that is neither released nor on its way back.
func RecordOn(pod *corev1.Pod) *Release {
	record, ok := pod.Annotations[ReleaseAnnotation]
	if !ok {
		return nil
	}
	var r Release
	if json.Unmarshal([]byte(record), &r) != nil || r.UID != pod.UID {
		return nil
	}
	return &r
}

// ReleaseOf returns nil for a pod that is not released.
func ReleaseOf(pod *corev1.Pod) *Release {
	if pod.Labels[HashLabel] != "" {
		return nil
	}
	return RecordOn(pod)
}

// IsRecorded reports whether a pod has a record and has not been evicted.
func IsRecorded(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && RecordOn(pod) != nil }

// IsReleased reports whether a pod is outside its ReplicaSet and has not been evicted.
func IsReleased(pod *corev1.Pod) bool { return IsRecorded(pod) && ReleaseOf(pod) != nil }
