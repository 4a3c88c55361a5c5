package drain

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// hashLabel ties a Deployment's pod to its ReplicaSet.
const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

const kindDeployment = "Deployment"

// controller names what keeps a set of pods running. It is zero for a pod that has none.
type controller struct{ kind, namespace, name string }

func (c controller) String() string { return fmt.Sprintf("%s %s/%s", c.kind, c.namespace, c.name) }

// controllerOf looks past a ReplicaSet to its Deployment, which stays the same through a rollout.
// A Deployment names each ReplicaSet after itself and the hash, so no request is needed.
func controllerOf(pod *corev1.Pod) controller {
	if r := recordOn(pod); r != nil {
		return controller{kindDeployment, pod.Namespace, r.Deployment}
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return controller{}
	}
	if name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels[hashLabel]); ok && owner.Kind == "ReplicaSet" {
		return controller{kindDeployment, pod.Namespace, name}
	}
	return controller{owner.Kind, pod.Namespace, owner.Name}
}

// replicated reports whether the pod's controller is meant to keep a number of pods ready. The restart
// policy shows a pod that runs to completion, whatever the kind of its controller.
func replicated(pod *corev1.Pod) bool {
	kind, restart := controllerOf(pod).kind, pod.Spec.RestartPolicy
	return kind != "" && kind != "Job" && kind != "DaemonSet" && kind != "Node" &&
		restart != corev1.RestartPolicyNever && restart != corev1.RestartPolicyOnFailure
}

// replica is what matters of a pod, on any node, that is neither finished nor terminating.
type replica struct {
	Pod
	controller controller
	node       string
	labels     labels.Set
	created    time.Time
	release    *release // nil unless a surge has released it
	ready      bool
	readySince time.Time
	trouble    string // why it is not ready
}

// replicaSource yields the replicas of a namespace that match a label selector, which may be empty.
func (c *Client) replicaSource(namespace, selector string) source[replica] {
	return newSource(c, labelled[*corev1.PodList]{c.kube.CoreV1().Pods(namespace), selector}, "", newReplica)
}

func newReplica(pod *corev1.Pod) (replica, bool) {
	r := replica{
		Pod: nameOf(pod), controller: controllerOf(pod), node: pod.Spec.NodeName, labels: pod.Labels,
		created: pod.CreationTimestamp.Time, release: releaseOf(pod), trouble: "is not ready",
	}
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			r.trouble = fmt.Sprintf("is not ready (%s)", waiting.Reason)
		}
	}
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue:
			r.ready, r.readySince = true, condition.LastTransitionTime.Time
		case condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse:
			r.trouble = "cannot be scheduled: " + cmp.Or(condition.Message, condition.Reason)
		}
	}
	return r, pod.DeletionTimestamp == nil && !finished(pod)
}

// labelled narrows every request to a label selector.
type labelled[L any] struct {
	api      listWatcher[L]
	selector string
}

func (l labelled[L]) List(ctx context.Context, options metav1.ListOptions) (L, error) {
	options.LabelSelector = l.selector
	return l.api.List(ctx, options)
}

func (l labelled[L]) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.LabelSelector = l.selector
	return l.api.Watch(ctx, options)
}
