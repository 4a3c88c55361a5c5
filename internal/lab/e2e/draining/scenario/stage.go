// Package scenario holds the drain's scenarios, which run against both the simulated API server and the
// lab's real one, so that the simulation cannot lie unnoticed.
package scenario

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// Cluster is what differs between the two servers.
type Cluster struct {
	Client kubernetes.Interface
	// RunKubelet makes the pods of a node start and stop at once, until hang is called.
	RunKubelet func(tb testing.TB, node string) (hang func())
	// RefuseEvictions makes admission answer 403 with a message, and returns once it does so for the pod.
	RefuseEvictions func(s *Stage, pod, message string)
	// Restricted returns a client that has only these permissions.
	Restricted func(s *Stage, allowed []authorizationv1.ResourceAttributes) kubernetes.Interface
	// RunsDaemonSets is whether a DaemonSet gets its pods by itself.
	RunsDaemonSets bool
}

// Stage is a namespace and a Node, with no machine behind it, that belong to one test.
type Stage struct {
	testing.TB
	Cluster
	Namespace string
	Node      drain.Node
	hang      func()
}

// StageLabel is on a stage's Nodes, with its namespace as the value. A taint of the same key keeps
// the cluster's own pods away.
const StageLabel = "example.com/stage"

const patience = time.Minute

// NewStage makes a stage, which goes when the test ends.
func NewStage(tb testing.TB, cluster Cluster) *Stage {
	s := &Stage{TB: tb, Cluster: cluster, Namespace: "stage-" + rand.String(6)}
	s.Made(s.Client.CoreV1().Namespaces().Create(s.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}, metav1.CreateOptions{}))
	s.Cleanup(s.removeNamespace)
	s.Node, s.hang = s.AddNode(simapi.Node(s.Namespace))
	return s
}

// AddNode creates a Node with a kubelet, and returns the function that makes the kubelet hang.
func (s *Stage) AddNode(node *corev1.Node) (drain.Node, func()) {
	nodes := s.Client.CoreV1().Nodes()
	node.UID, node.Labels[StageLabel] = "", s.Namespace
	node.Spec.Taints = []corev1.Taint{{Key: StageLabel, Effect: corev1.TaintEffectNoSchedule}}
	node.Status.Capacity = corev1.ResourceList{corev1.ResourcePods: resource.MustParse("200")}
	node, err := nodes.Create(s.Context(), node, metav1.CreateOptions{})
	s.Must(err)
	s.Cleanup(func() {
		s.gone(nodes.Delete(context.Background(), node.Name, metav1.DeleteOptions{}))
		s.Eventually("the node's pods have gone", func() error { return s.removePods(node.Name) })
	})
	return drain.Node{Name: node.Name, UID: node.UID}, s.RunKubelet(s.TB, node.Name)
}

func (s *Stage) removePods(node string) error {
	ctx := context.Background()
	list, err := s.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil || len(list.Items) == 0 {
		return err
	}
	for _, pod := range list.Items {
		pods := s.Client.CoreV1().Pods(pod.Namespace)
		if len(pod.Finalizers) > 0 {
			_, err := pods.Patch(ctx, pod.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
			s.gone(err)
		}
		s.gone(pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)))
	}
	return fmt.Errorf("%d are left", len(list.Items))
}

func (s *Stage) removeNamespace() {
	s.Eventually("the namespace has gone", func() error {
		err := s.Client.CoreV1().Namespaces().Delete(context.Background(), s.Namespace, metav1.DeleteOptions{})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return errors.Join(errors.New("it is still there"), err)
	})
}

// gone accepts the answer to removing something that may have gone already.
func (s *Stage) gone(err error) {
	if err != nil && !apierrors.IsNotFound(err) {
		s.Error(err)
	}
}

// Must ends the test on an error.
func (s *Stage) Must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// Made is Must for a call that returns an object.
func (s *Stage) Made(_ metav1.Object, err error) {
	s.Helper()
	s.Must(err)
}

// Eventually waits until check returns nil.
func (s *Stage) Eventually(what string, check func() error) {
	s.Helper()
	var last error
	if wait.PollUntilContextTimeout(context.Background(), 100*time.Millisecond, patience, true,
		func(context.Context) (bool, error) { last = check(); return last == nil, nil }) != nil {
		s.Fatalf("waiting until %s: %v", what, last)
	}
}

// Pods is the client of the stage's pods.
func (s *Stage) Pods() coreclient.PodInterface { return s.Client.CoreV1().Pods(s.Namespace) }

// CreatePod creates a pod without a controller on the stage's node, with the label app=web.
func (s *Stage) CreatePod(name string, edits ...func(*corev1.Pod)) {
	s.Helper()
	pod := simapi.Pod(name, s.Node.Name, "web")
	pod.Namespace, pod.OwnerReferences = s.Namespace, nil
	for _, edit := range edits {
		edit(pod)
	}
	// A new namespace takes no pods until it has its service account.
	s.Eventually("the pod is created", func() error {
		_, err := s.Pods().Create(s.Context(), pod, metav1.CreateOptions{})
		return err
	})
}

// Pod is CreatePod, and returns the pod once it is ready.
func (s *Stage) Pod(name string, edits ...func(*corev1.Pod)) (pod *corev1.Pod) {
	s.Helper()
	s.CreatePod(name, edits...)
	s.Eventually(name+" is ready", func() error {
		if pod = s.get(name); pod == nil || !podutils.IsPodReady(pod) {
			return errors.New("it is not")
		}
		return nil
	})
	return pod
}

// get returns nil for a pod that has gone.
func (s *Stage) get(name string) *corev1.Pod {
	pod, err := s.Pods().Get(s.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	s.Must(err)
	return pod
}

// Budget creates a budget for app=web, and returns once it has counted so many healthy pods.
func (s *Stage) Budget(name string, minAvailable, healthy int32, edits ...func(*policyv1.PodDisruptionBudget)) {
	s.Helper()
	budget := simapi.Budget("web", 0)
	budget.Namespace, budget.Name = s.Namespace, name
	budget.Spec.MaxUnavailable, budget.Spec.MinAvailable = nil, new(intstr.FromInt32(minAvailable))
	for _, edit := range edits {
		edit(budget)
	}
	budgets := s.Client.PolicyV1().PodDisruptionBudgets(s.Namespace)
	s.Made(budgets.Create(s.Context(), budget, metav1.CreateOptions{}))
	s.Eventually("the budget has counted", func() error {
		b, err := budgets.Get(s.Context(), name, metav1.GetOptions{})
		if err == nil && (b.Status.ObservedGeneration < b.Generation || b.Status.CurrentHealthy != healthy) {
			return fmt.Errorf("its status is %+v", b.Status)
		}
		return err
	})
}

// untouched returns the names of the stage's pods that are not terminating.
func (s *Stage) untouched() (names []string) {
	s.Helper()
	list, err := s.Pods().List(s.Context(), metav1.ListOptions{})
	s.Must(err)
	for _, pod := range list.Items {
		if pod.DeletionTimestamp == nil {
			names = append(names, pod.Name)
		}
	}
	return names
}

func (s *Stage) wantUntouched(want ...string) {
	s.Helper()
	slices.Sort(want)
	if got := s.untouched(); !slices.Equal(got, want) {
		s.Errorf("untouched pods are %q, want %q", got, want)
	}
}
