//go:build e2e

package draining

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/rest"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/e2e/draining/scenario"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

var peer = flag.String("peer", "kubectl drain --force --ignore-daemonsets --delete-emptydir-data",
	"the command to compare with; the node's name is added to it")

func BenchmarkFullNode(b *testing.B) { besidePeer(b, podsPerNode, fillNode) }

// Evictions under one budget all write to its status, and the server makes the losers wait.
func BenchmarkLooseBudget(b *testing.B) {
	besidePeer(b, podsPerNode, func(s *scenario.Stage) {
		fillNode(s)
		s.Budget("web", 0, podsPerNode)
	})
}

func fillNode(s *scenario.Stage) {
	for i := range podsPerNode {
		s.CreatePod(fmt.Sprint("web-", i))
	}
	awaitReady(s, podsPerNode)
}

// The lab's own ReplicaSet controller, scheduler and disruption controller set the pace here.
func BenchmarkOneAtATime(b *testing.B) {
	const pods = 20
	besidePeer(b, pods, func(s *scenario.Stage) {
		pod := simapi.Pod("", "", "web")
		pod.Spec.NodeSelector = map[string]string{scenario.StageLabel: s.Namespace}
		pod.Spec.Tolerations = []corev1.Toleration{{Key: scenario.StageLabel, Operator: corev1.TolerationOpExists}}
		s.Made(s.Client.AppsV1().ReplicaSets(s.Namespace).Create(s.Context(), &appsv1.ReplicaSet{
			ObjectMeta: metav1.ObjectMeta{Name: "web"},
			Spec: appsv1.ReplicaSetSpec{
				Replicas: new(int32(pods)),
				Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
			},
		}, metav1.CreateOptions{}))
		awaitReady(s, pods)
		s.AddNode(simapi.Node(s.Namespace + "-other"))
		s.Eventually("the other node accepts pods", func() error {
			node, err := s.Client.CoreV1().Nodes().Get(s.Context(), s.Namespace+"-other", metav1.GetOptions{})
			if err == nil && len(node.Spec.Taints) > 1 {
				return fmt.Errorf("it has the taints %v", node.Spec.Taints)
			}
			return err
		})
		s.Cleanup(func() {
			s.Must(s.Client.AppsV1().ReplicaSets(s.Namespace).Delete(context.Background(), "web", metav1.DeleteOptions{}))
		})
		s.Budget("web", 0, pods, func(b *policyv1.PodDisruptionBudget) {
			b.Spec.MinAvailable, b.Spec.MaxUnavailable = nil, new(intstr.FromInt32(1))
		})
	})
}

func podsOnNode(s *scenario.Stage) []corev1.Pod {
	list, err := s.Pods().List(s.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + s.Node.Name})
	s.Must(err)
	return list.Items
}

func awaitReady(s *scenario.Stage, want int) {
	s.Eventually("the pods are ready", func() error {
		if ready := slices.DeleteFunc(podsOnNode(s), func(pod corev1.Pod) bool { return !podutils.IsPodReady(&pod) }); len(ready) != want {
			return fmt.Errorf("%d are", len(ready))
		}
		return nil
	})
}

// besidePeer times a whole removal without reset, and the peer's drain alone, on like stages.
func besidePeer(b *testing.B, pods int, arrange func(*scenario.Stage)) {
	l := lab.Use(b)
	cluster := clusterOf(l)
	timed := func(empty func(ctx context.Context, node string) error) time.Duration {
		s := scenario.NewStage(b, cluster)
		arrange(s)
		ctx, cancel := context.WithTimeout(b.Context(), 150*time.Second)
		defer cancel()
		began := time.Now()
		s.Must(empty(ctx, s.Node.Name))
		took := time.Since(began)
		if left := podsOnNode(s); len(left) > 0 {
			b.Fatalf("%d pods are left", len(left))
		}
		return took
	}

	var requests traffic
	cfg := l.RESTConfig("cp1")
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return counter{next, &requests} })
	var ours, theirs time.Duration
	var used processorTimes
	for b.Loop() {
		ours += timed(func(ctx context.Context, node string) error {
			defer used.measure(b)()
			return remove(ctx, cfg, node)
		})
		theirs += timed(func(ctx context.Context, node string) error {
			args := append(strings.Fields(*peer), node)
			if out, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
				return fmt.Errorf("%w\n%s", err, out)
			}
			return nil
		})
	}
	runs := float64(b.N)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.Seconds()/runs, "ours-s")
	b.ReportMetric(theirs.Seconds()/runs, "peer-s")
	b.ReportMetric(theirs.Seconds()/ours.Seconds(), "times-faster")
	b.ReportMetric(float64(requests.count)/runs, "requests")
	b.ReportMetric(float64(requests.count)/runs/float64(pods), "requests/pod")
	for name, spent := range used {
		b.ReportMetric(spent.Seconds()/runs, name+"-cpu-s")
	}
	// The server sleeps for half a second when an eviction loses the race to update its budget.
	slices.Sort(requests.evictions)
	quick, _ := slices.BinarySearch(requests.evictions, 500*time.Millisecond)
	b.ReportMetric(float64(requests.evictions[len(requests.evictions)/2].Milliseconds()), "median-eviction-ms")
	b.ReportMetric(float64(len(requests.evictions)-quick)/runs, "evictions-over-500ms")
}

func remove(ctx context.Context, cfg *rest.Config, nodes ...string) error {
	plan, err := noderemove.NewPlan(nodes...).WithRESTConfig(cfg).ResetNodes(false).SkipConfirmation(true).AcceptLosses("bare-pod").Build(ctx)
	if err == nil {
		_, err = plan.Run(ctx)
	}
	return err
}

// traffic is the number of requests, and how long the server took over each eviction.
type traffic struct {
	mu        sync.Mutex
	count     int
	evictions []time.Duration
}

type counter struct {
	next http.RoundTripper
	seen *traffic
}

func (c counter) RoundTrip(req *http.Request) (*http.Response, error) {
	began := time.Now()
	response, err := c.next.RoundTrip(req)
	c.seen.mu.Lock()
	defer c.seen.mu.Unlock()
	if c.seen.count++; strings.HasSuffix(req.URL.Path, "/eviction") {
		c.seen.evictions = append(c.seen.evictions, time.Since(began))
	}
	return response, err
}

// WrappedRoundTripper lets client-go close the idle connections behind the counter.
func (c counter) WrappedRoundTripper() http.RoundTripper { return c.next }
