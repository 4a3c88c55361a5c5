package drain_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// addVolume attaches a CSI volume to w1 for a pod, and returns the name that a Node's status would give it.
func (w *world) addVolume(name string, pod *corev1.Pod) corev1.AttachedVolume {
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "claim-" + name}
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}}}
	attachment := simapi.Attachment(name, "w1")
	attachment.Name = fmt.Sprintf("csi-%x", sha256.Sum256([]byte("handle-"+name+"csi.example.com"+"w1")))
	w.Add(pod, attachment,
		&corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: claim.ClaimName},
			Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: name},
		},
		&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "csi.example.com", VolumeHandle: "handle-" + name}},
		}})
	return corev1.AttachedVolume{Name: corev1.UniqueVolumeName("kubernetes.io/csi/csi.example.com^handle-" + name)}
}

func (w *world) addDaemonWithVolume() corev1.AttachedVolume {
	set, pod := simapi.DaemonPod("daemon", "w1")
	w.Add(set)
	return w.addVolume("logs", pod)
}

func nodeWith(volumes ...corev1.AttachedVolume) *corev1.Node {
	node := simapi.Node("w1")
	node.Status.VolumesAttached = volumes
	return node
}

func TestTheWaitEndsOnlyWhenAttachmentAndNodeStatusAreBothClear(t *testing.T) {
	for name, delays := range map[string][2]time.Duration{"attachment first": {time.Second, 9 * time.Second}, "status first": {9 * time.Second, time.Second}} {
		simulate(t, name, func(w *world) {
			attachment := simapi.Attachment("data", "w1")
			w.Add(attachment, simapi.Attachment("elsewhere", "w2"), nodeWith(corev1.AttachedVolume{Name: "kubernetes.io/csi/d^data"}))
			time.AfterFunc(delays[0], func() { w.Remove(attachment) })
			time.AfterFunc(delays[1], func() { w.Add(nodeWith()) })
			w.must(w.drainer.WaitForVolumes(w.ctx(), w1))
			if took := time.Since(w.began); took != 9*time.Second || len(w.Requests()) > overhead {
				w.Errorf("ended after %v and %v", took, w.Requests())
			}
		})
	}
}

func TestVolumesOfPodsThatStayAreNotWaitedFor(t *testing.T) {
	inWorld(t, func(w *world) {
		returned := simapi.Pod("back", "w1", "back")
		returned.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		staying := []corev1.AttachedVolume{w.addDaemonWithVolume(), w.addVolume("kept", simapi.Pod("kept", "w1", "kept")), w.addVolume("back", returned)}
		w.Add(nodeWith(staying...))
		req := drain.Request{Node: w1.Node, Skip: labels.SelectorFromSet(labels.Set{"app": "kept"})}
		w.must(w.drainer.WaitForVolumes(w.ctx(), req))

		w.Add(nodeWith(append(staying, w.addVolume("data", simapi.Pod("db-0", "w1", "db")))...))
		volumes, err := w.drainer.Volumes(w.ctx(), req)
		if w.must(err); fmt.Sprint(volumes) != "[data]" {
			w.Errorf("would wait for %q", volumes)
		}
	})
}

func TestAVolumeThatWillNotDetachIsNamedWithTheDriversError(t *testing.T) {
	inWorld(t, func(w *world) {
		attachment := simapi.Attachment("data", "w1")
		attachment.Status.DetachError = &storagev1.VolumeError{Message: "the disk is busy"}
		w.Add(attachment)
		// Attachments outlive their Node.
		w.Remove(simapi.Node("w1"))
		w.blocked(w.drainer.WaitForVolumes(w.ctx(), w1), context.DeadlineExceeded, "data [volume:", "the disk is busy")
	})
}
