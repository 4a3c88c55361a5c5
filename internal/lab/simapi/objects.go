package simapi

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Node returns a Ready node whose UID is "uid-" and its name.
func Node(name string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("uid-" + name), Labels: map[string]string{corev1.LabelHostname: name}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

// DeadNode returns a node whose kubelet has stopped answering.
func DeadNode(name string) *corev1.Node {
	node := Node(name)
	node.Status.Conditions[0].Status = corev1.ConditionUnknown
	node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoSchedule}}
	return node
}

// Running is the status of a ready pod.
func Running() corev1.PodStatus {
	return corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
}

// Pod returns a ready pod in the namespace "default", with the label app and a ReplicaSet of that name.
func Pod(name, node, app string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: name, Labels: map[string]string{"app": app},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: app, UID: types.UID("uid-" + app), Controller: new(true)}},
		},
		Spec:   corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "localhost/lab/busybox:1"}}},
		Status: Running(),
	}
}

// DaemonPod returns a DaemonSet in the namespace "default", and its pod on a node.
func DaemonPod(app, node string) (*appsv1.DaemonSet, *corev1.Pod) {
	pod := Pod(app+"-"+node, node, app)
	pod.OwnerReferences[0].Kind = "DaemonSet"
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: app}}, pod
}

// JobPod returns a Job in the namespace "default" with this backoffLimit, and its running pod on a node.
func JobPod(name, node string, backoffLimit int32) (*batchv1.Job, *corev1.Pod) {
	pod := Pod(name+"-0", node, name)
	owner := &pod.OwnerReferences[0]
	owner.APIVersion, owner.Kind, pod.Spec.RestartPolicy = "batch/v1", "Job", corev1.RestartPolicyNever
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: name, UID: owner.UID},
		Spec:       batchv1.JobSpec{BackoffLimit: &backoffLimit, Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}},
		Status:     batchv1.JobStatus{Active: 1},
	}, pod
}

// Budget returns a budget, named app, for the pods that [Pod] gives that label.
func Budget(app string, maxUnavailable int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: app},
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
			MaxUnavailable: new(intstr.FromInt32(maxUnavailable)),
		},
	}
}

// Attachment returns the attachment of a PersistentVolume to a node. Nothing detaches it.
func Attachment(volume, node string) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: volume + "-" + node},
		Spec: storagev1.VolumeAttachmentSpec{
			Attacher: "csi.example.com", NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume},
		},
		Status: storagev1.VolumeAttachmentStatus{Attached: true},
	}
}

// StatefulPod returns a pod of the StatefulSet app, its claim, and the PersistentVolume that any node can
// attach for it. The claim has the volume's name.
func StatefulPod(name, node, app, volume string) (*corev1.Pod, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	pod := Pod(name, node, app)
	pod.OwnerReferences[0].Kind = "StatefulSet"
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
		PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: volume},
	}}}
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: volume},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: volume, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}},
	}
	return pod, claim, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: volume},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef:               &corev1.ObjectReference{Namespace: pod.Namespace, Name: volume},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "csi.example.com", VolumeHandle: volume}},
		},
		Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound},
	}
}

// Readiness returns the Ready condition of a Node that [Node] has made, for changing it.
func Readiness(node *corev1.Node) *corev1.NodeCondition {
	return &node.Status.Conditions[slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })]
}
