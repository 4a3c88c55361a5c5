package drain

import (
	"context"
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// releaseAnnotation holds a [release] as JSON. It is set in the patch that removes the label, and stays
// until the ReplicaSet has adopted the pod again, so that the pod never looks like one without an owner.
const releaseAnnotation = "kube-noderemove/released"

// A release is the record on a pod that a surge has taken out of its ReplicaSet. It holds all that a
// later run needs to finish the surge or to undo it.
type release struct {
	// UID keeps a copy of the pod, such as one restored from a backup, from counting as released.
	UID        types.UID `json:"uid"`
	Hash       string    `json:"podTemplateHash"`
	Deployment string    `json:"deployment"`
	Selector   string    `json:"selector"`
	// Ready is how many ready pods the Deployment had, and must keep.
	Ready           int   `json:"ready"`
	MinReadySeconds int32 `json:"minReadySeconds,omitempty"`
}

// recordOn returns nil for a pod that is neither released nor on its way back.
func recordOn(pod *corev1.Pod) *release {
	record, ok := pod.Annotations[releaseAnnotation]
	if !ok {
		return nil
	}
	var r release
	if json.Unmarshal([]byte(record), &r) != nil || r.UID != pod.UID {
		return nil
	}
	return &r
}

// releaseOf returns nil for a pod that is not released.
func releaseOf(pod *corev1.Pod) *release {
	if pod.Labels[hashLabel] != "" {
		return nil
	}
	return recordOn(pod)
}

// recorded reports whether a pod has a record and has not been evicted.
func recorded(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && recordOn(pod) != nil }

func stillReleased(pod *corev1.Pod) bool { return recorded(pod) && releaseOf(pod) != nil }

func onItsWayBack(pod *corev1.Pod) bool { return recorded(pod) && releaseOf(pod) == nil }

// podPatch is a merge patch, in which nil removes a key. A successor of the same name refuses the UID.
type podPatch struct {
	UID         types.UID          `json:"uid"`
	Labels      map[string]*string `json:"labels,omitempty"`
	Annotations map[string]*string `json:"annotations,omitempty"`
}

func (c *Client) patchPod(ctx context.Context, pod Pod, patch podPatch) error {
	patch.UID = pod.UID
	body, err := json.Marshal(map[string]podPatch{"metadata": patch})
	if err == nil {
		_, err = c.kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: kube.FieldManager})
	}
	return err
}

// releasePod makes the pod's ReplicaSet let go of it and start another.
func (c *Client) releasePod(ctx context.Context, pod Pod, r release) error {
	record, err := json.Marshal(r)
	if err != nil {
		return err
	}
	ctx, cancel := untilAnswered(ctx)
	defer cancel()
	return c.patchPod(ctx, pod, podPatch{Labels: map[string]*string{hashLabel: nil}, Annotations: map[string]*string{releaseAnnotation: new(string(record))}})
}

// untilAnswered lets a request outlive ctx by a moment. A release or an eviction that was abandoned
// could take effect after the pod has been put back, and undo that.
func untilAnswered(ctx context.Context) (context.Context, context.CancelFunc) {
	const moment = 5 * time.Second
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = wait.Sleep(longer, moment) // Either way it is time to cancel.
		cancel()
	})
	return longer, func() { stop(); cancel() }
}
