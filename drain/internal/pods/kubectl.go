package pods

import (
	"context"
	"errors"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	kubectl "k8s.io/kubectl/pkg/drain"
)

// kubectlEvicts reports whether `kubectl drain --force --ignore-daemonsets --delete-emptydir-data` would evict the pod.
func kubectlEvicts(pod *corev1.Pod, daemonSetExists bool) (bool, error) {
	helper := kubectl.Helper{
		Client: cachedClient{pod: pod, daemonSetExists: daemonSetExists},
		Force:  true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true,
	}
	chosen, errs := helper.GetPodsForDeletion(pod.Spec.NodeName)
	if len(errs) > 0 {
		return false, errors.Join(errs...)
	}
	return len(chosen.Pods()) > 0, nil
}

// cachedClient answers kubectl's filters from what has been read already. They can be reached only through
// a client, and would ask it for one DaemonSet after another.
type cachedClient struct {
	kubernetes.Interface
	pod             *corev1.Pod
	daemonSetExists bool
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
	if !k.client.daemonSetExists {
		return nil, apierrors.NewNotFound(appsv1.Resource("daemonsets"), name)
	}
	return &appsv1.DaemonSet{}, nil
}
