package drain

import (
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	kubectl "k8s.io/kubectl/pkg/drain"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/kubenoderemove/kube-noderemove/internal/fit"
)

// Pods returns the pods that a drain would evict now, including terminating
// ones. It changes nothing.
func (c *Client) Pods(ctx context.Context, req Request) ([]Pod, error) {
	found, err := c.survey(ctx, req)
	return namesOf(found.leaving), err
}

// nodePods is a node's pods, and those of them that a drain evicts.
type nodePods struct {
	node       *corev1.Node // nil if it has gone
	listing    *listing[*corev1.Pod]
	leaving    []*corev1.Pod
	daemonSets map[string]map[string]bool
}

func (c *Client) survey(ctx context.Context, req Request) (nodePods, error) {
	return c.surveyAfter(ctx, req, nodePods{})
}

// surveyAfter does not ask again about the DaemonSets that an earlier survey found.
func (c *Client) surveyAfter(ctx context.Context, req Request, earlier nodePods) (nodePods, error) {
	if req.Node.Name == "" {
		return nodePods{}, errNoNode
	}
	listing, err := c.podSource(req.Node.Name).read(ctx)
	if err != nil {
		return nodePods{}, err
	}
	// The Node is read second, so its UID confirms that the listed pods are its
	// own.
	node, err := c.getNode(ctx, req.Node)
	if err != nil {
		return nodePods{}, err
	}
	pods := listing.all()
	daemonSets := earlier.daemonSets
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		owner := controllerOf(pod)
		return owner.kind == "DaemonSet" && !daemonSets[owner.namespace][owner.name]
	}) {
		if daemonSets, err = c.daemonSetsOf(ctx, pods); err != nil {
			return nodePods{}, err
		}
	}
	leaving, err := choose(pods, daemonSets, req.Skip)
	return nodePods{node, listing, leaving, daemonSets}, err
}

func (c *Client) podSource(node string) source[*corev1.Pod] {
	selector := fields.OneTermEqualSelector("spec.nodeName", node).String()
	return newSource(c, c.kube.CoreV1().Pods(metav1.NamespaceAll), selector, func(pod *corev1.Pod) (*corev1.Pod, bool) {
		return slim(pod), pod.Spec.NodeName == node
	})
}

// slim keeps what a drain reads of a pod, since a large removal holds ten thousand of them.
func slim(pod *corev1.Pod) *corev1.Pod {
	kept := &corev1.Pod{
		ObjectMeta: pod.ObjectMeta,
		Spec: corev1.PodSpec{
			NodeName: pod.Spec.NodeName, NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations,
			Priority: pod.Spec.Priority, PriorityClassName: pod.Spec.PriorityClassName, RestartPolicy: pod.Spec.RestartPolicy,
			TerminationGracePeriodSeconds: pod.Spec.TerminationGracePeriodSeconds,
			Containers:                    fit.Slim(pod.Spec.Containers), InitContainers: fit.Slim(pod.Spec.InitContainers),
			Resources: pod.Spec.Resources, Overhead: pod.Spec.Overhead, PreemptionPolicy: pod.Spec.PreemptionPolicy,
		},
		Status: corev1.PodStatus{Phase: pod.Status.Phase, StartTime: pod.Status.StartTime},
	}
	kept.ManagedFields, kept.Annotations = nil, nil
	for _, key := range []string{corev1.MirrorPodAnnotationKey, releaseAnnotation, karpenterAnnotation, autoscalerAnnotation, batchv1.JobIndexFailureCountAnnotation} {
		if value, ok := pod.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&kept.ObjectMeta, key, value)
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.EmptyDir != nil || volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil {
			kept.Spec.Volumes = append(kept.Spec.Volumes, volume)
		}
	}
	if podutils.IsPodReady(pod) {
		kept.Status.Conditions = onlyReady
	}
	return kept
}

var onlyReady = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}

// daemonSetsOf tells which DaemonSets exist, by namespace and name, wherever one of the pods names one.
func (c *Client) daemonSetsOf(ctx context.Context, pods []*corev1.Pod) (map[string]map[string]bool, error) {
	var namespaces []string
	for _, pod := range pods {
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "DaemonSet" {
			namespaces = append(namespaces, pod.Namespace)
		}
	}
	return readIn(ctx, namespaces, func(namespace string) source[bool] {
		return newSource(c, c.kube.AppsV1().DaemonSets(namespace), "", func(*appsv1.DaemonSet) (bool, bool) { return true, true })
	})
}

// choose returns the pods that `kubectl drain --force --ignore-daemonsets --delete-emptydir-data`
// would evict, less those to skip and those of other projects' DaemonSets.
func choose(pods []*corev1.Pod, daemonSets map[string]map[string]bool, skip labels.Selector) ([]*corev1.Pod, error) {
	var leaving []*corev1.Pod
	for _, pod := range pods {
		if skip != nil && skip.Matches(labels.Set(pod.Labels)) || foreignDaemon(pod) {
			continue
		}
		helper := kubectl.Helper{
			Client: cachedClient{pod: pod, daemonSets: daemonSets[pod.Namespace]},
			Force:  true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true,
		}
		chosen, errs := helper.GetPodsForDeletion(pod.Spec.NodeName)
		if len(errs) > 0 {
			return nil, errors.Join(errs...)
		}
		if len(chosen.Pods()) > 0 {
			leaving = append(leaving, pod)
		}
	}
	return leaving, nil
}

// foreignDaemon reports whether the pod is running for a kind named DaemonSet in another API group, such
// as OpenKruise's. Its controller would only start it again.
func foreignDaemon(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == "DaemonSet" && owner.APIVersion != appsv1.SchemeGroupVersion.String() && !finished(pod)
}

// cachedClient answers kubectl's filters from what has been read already. They can be reached only through
// a client, and would ask it for one DaemonSet after another.
type cachedClient struct {
	kubernetes.Interface
	pod        *corev1.Pod
	daemonSets map[string]bool
}

type (
	cachedCore struct {
		coreclient.CoreV1Interface
		client cachedClient
	}
	cachedPods struct {
		coreclient.PodInterface
		client cachedClient
	}
	cachedApps struct {
		appsclient.AppsV1Interface
		client cachedClient
	}
	cachedDaemonSets struct {
		appsclient.DaemonSetInterface
		client cachedClient
	}
)

func (k cachedClient) CoreV1() coreclient.CoreV1Interface { return cachedCore{client: k} }
func (k cachedClient) AppsV1() appsclient.AppsV1Interface { return cachedApps{client: k} }
func (k cachedCore) Pods(string) coreclient.PodInterface {
	return cachedPods{client: k.client}
}
func (k cachedApps) DaemonSets(string) appsclient.DaemonSetInterface {
	return cachedDaemonSets{client: k.client}
}

func (k cachedPods) List(context.Context, metav1.ListOptions) (*corev1.PodList, error) {
	return &corev1.PodList{Items: []corev1.Pod{*k.client.pod}}, nil
}

func (k cachedDaemonSets) Get(_ context.Context, name string, _ metav1.GetOptions) (*appsv1.DaemonSet, error) {
	if !k.client.daemonSets[name] {
		return nil, apierrors.NewNotFound(appsv1.Resource("daemonsets"), name)
	}
	return &appsv1.DaemonSet{}, nil
}

func nameOf(pod *corev1.Pod) Pod { return Pod{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID} }

func namesOf(pods []*corev1.Pod) (names []Pod) {
	for _, pod := range pods {
		names = append(names, nameOf(pod))
	}
	return names
}

func namespacesOf(pods []*corev1.Pod) []string {
	namespaces := make([]string, len(pods))
	for i, pod := range pods {
		namespaces[i] = pod.Namespace
	}
	return namespaces
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// unmanaged reports whether nothing brings the pod back once it is evicted.
func unmanaged(pod *corev1.Pod) bool { return controllerOf(pod) == controller{} }

func hasEmptyDir(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
}

// critical pods may serve the others on the node, as DNS and storage drivers do.
func critical(pod *corev1.Pod) bool {
	const systemCriticalPriority = 2_000_000_000
	return schedulinghelpers.PodPriority(pod) >= systemCriticalPriority ||
		slices.Contains([]string{"system-cluster-critical", "system-node-critical"}, pod.Spec.PriorityClassName)
}

var cordonTaint = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

func toleratesCordon(pod *corev1.Pod) bool {
	return schedulinghelpers.TolerationsTolerateTaint(klog.Logger{}, pod.Spec.Tolerations, &cordonTaint, true)
}
