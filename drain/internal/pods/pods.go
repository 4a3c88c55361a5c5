// Package pods reads a node's pods and what they depend on, and decides what becomes of each. The
// preview and the drain both use that one classification.
package pods

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/kubectl/pkg/util/podutils"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/internal/fit"
)

// Name names a pod.
type Name struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid,omitempty"`
}

func (n Name) String() string { return n.Namespace + "/" + n.Name }

// NameOf returns a pod's name.
func NameOf(pod *corev1.Pod) Name { return Name{pod.Namespace, pod.Name, pod.UID} }

// HashLabel ties a Deployment's pod to its ReplicaSet.
const HashLabel = appsv1.DefaultDeploymentUniqueLabelKey

// The kinds of controller that a drain treats in their own way.
const (
	Deployment  = "Deployment"
	ReplicaSet  = "ReplicaSet"
	StatefulSet = "StatefulSet"
	DaemonSet   = "DaemonSet"
	Job         = "Job"
)

// Controller names what keeps a set of pods running. It is zero for a pod that has none.
type Controller struct{ Kind, Namespace, Name string }

func (c Controller) String() string { return c.Kind + " " + c.Namespace + "/" + c.Name }

// ControllerOf looks past a ReplicaSet to its Deployment, which stays the same through a rollout.
// A Deployment names each ReplicaSet after itself and the hash, so no request is needed.
func ControllerOf(pod *corev1.Pod) Controller {
	if r := RecordOn(pod); r != nil {
		return Controller{Deployment, pod.Namespace, r.Deployment}
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return Controller{}
	}
	if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[HashLabel]); ok && owner.Kind == ReplicaSet {
		return Controller{Deployment, pod.Namespace, name}
	}
	return Controller{owner.Kind, pod.Namespace, owner.Name}
}

// AppsAPI is the API of Deployments, ReplicaSets and Kubernetes' own StatefulSets.
const AppsAPI = "apps/v1"

// OwnerAPI returns the API version of the pod's controller.
func OwnerAPI(pod *corev1.Pod) string {
	if RecordOn(pod) != nil {
		return AppsAPI
	}
	return ptr.Deref(metav1.GetControllerOfNoCopy(pod), metav1.OwnerReference{}).APIVersion
}

// ownerGroup returns the API group of the pod's controller.
func ownerGroup(pod *corev1.Pod) string {
	group, _, _ := strings.Cut(OwnerAPI(pod), "/")
	return group
}

// slim keeps what a drain reads of a pod, since a large removal holds ten thousand of them.
func slim(pod *corev1.Pod) *corev1.Pod {
	spec := &pod.Spec
	kept := &corev1.Pod{
		ObjectMeta: pod.ObjectMeta,
		Spec: corev1.PodSpec{
			NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations,
			Priority: spec.Priority, PriorityClassName: spec.PriorityClassName, PreemptionPolicy: spec.PreemptionPolicy,
			RestartPolicy: spec.RestartPolicy, TerminationGracePeriodSeconds: spec.TerminationGracePeriodSeconds,
			Containers: fit.Slim(spec.Containers), InitContainers: fit.Slim(spec.InitContainers),
			Resources: spec.Resources, Overhead: spec.Overhead, TopologySpreadConstraints: spec.TopologySpreadConstraints,
		},
		Status: corev1.PodStatus{Phase: pod.Status.Phase, StartTime: pod.Status.StartTime, PodIP: pod.Status.PodIP},
	}
	kept.ManagedFields, kept.Annotations = nil, nil
	for _, key := range annotationsRead {
		if value, ok := pod.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&kept.ObjectMeta, key, value)
		}
	}
	for _, v := range spec.Volumes {
		if !IsProjection(v) {
			kept.Spec.Volumes = append(kept.Spec.Volumes, v)
		}
	}
	if podutils.IsPodReady(pod) {
		kept.Status.Conditions = onlyReady
	}
	return kept
}

var (
	annotationsRead = []string{
		corev1.MirrorPodAnnotationKey, batchv1.JobIndexFailureCountAnnotation, ReleaseAnnotation, KarpenterMark, autoscalerMark,
	}
	onlyReady = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
)

// IsProjection reports whether a volume only shows API objects or an image, and so stores nothing.
func IsProjection(v corev1.Volume) bool {
	return v.Projected != nil || v.ConfigMap != nil || v.Secret != nil || v.DownwardAPI != nil || v.Image != nil
}

// IsFinished reports whether all the pod's containers have ended for good.
func IsFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// IsLive reports whether the pod is neither finished nor terminating.
func IsLive(pod *corev1.Pod) bool { return !IsFinished(pod) && pod.DeletionTimestamp == nil }

// IsServing reports whether the pod is ready and not terminating.
func IsServing(pod *corev1.Pod) bool { return podutils.IsPodReady(pod) && pod.DeletionTimestamp == nil }

// ClaimsOf returns the names of the pod's PersistentVolumeClaims.
func ClaimsOf(pod *corev1.Pod) (claims []string) {
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			claims = append(claims, volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			claims = append(claims, ephemeral.VolumeClaimName(pod, &volume))
		}
	}
	return claims
}

// SelectorOf selects nothing if the selector is nil or invalid, as the server does.
func SelectorOf(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}
