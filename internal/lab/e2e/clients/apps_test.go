//go:build e2e

package clients

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// appLabel is on every pod of these tests. The drains leave all other pods in place.
const appLabel = "example.com/client-test"

// app is a Deployment and its Service. It takes 4 s to start, and serves for 3 s after it is told to stop.
type app struct {
	name     string
	replicas int
	budget   bool
}

const appManifest = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s, labels: {%[3]s: %[1]s}}
spec:
  replicas: %[2]d
  selector: {matchLabels: {%[3]s: %[1]s}}
  template:
    metadata: {labels: {%[3]s: %[1]s}}
    spec:
      automountServiceAccountToken: false
      tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[4]s]}]}]
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {%[3]s: %[1]s}}}}
      containers:
        - name: web
          image: localhost/lab/busybox:1
          command: [sh, -c, "trap 'exit 0' TERM; hostname >/tmp/index.html; (sleep 4; exec httpd -f -p 8080 -h /tmp) & wait"]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s, labels: {%[3]s: %[1]s}}
spec:
  selector: {%[3]s: %[1]s}
  ports: [{port: 80, targetPort: 8080}]
---
`

const budgetManifest = `
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: %[1]s, labels: {%[2]s: %[1]s}}
spec: {minAvailable: 1, selector: {matchLabels: {%[2]s: %[1]s}}}
---
`

// trial is apps that start on the targets, with one spare node to move to.
type trial struct {
	targets []string
	spare   string
	apps    []app
	// unwatched sends no requests.
	unwatched bool
}

// run empties the targets, and returns what each app's client saw until all apps were ready again.
// It leaves the lab as it found it.
func (t trial) run(tb testing.TB, l *lab.Lab, empty func(context.Context) error) (seen map[string]tally, took time.Duration) {
	kube := l.Client("cp1")
	defer t.tidy(tb, l, kube)
	l.Do("kubectl", "cordon", t.spare)
	var manifest strings.Builder
	for _, a := range t.apps {
		fmt.Fprintf(&manifest, appManifest, a.name, a.replicas, appLabel, strings.Join(t.targets, ",")+","+t.spare)
		if a.budget {
			fmt.Fprintf(&manifest, budgetManifest, a.name, appLabel)
		}
	}
	l.Apply(manifest.String())
	t.awaitReady(l, kube)
	l.Do("kubectl", "uncordon", t.spare)

	stops := map[string]func() tally{}
	seen = map[string]tally{}
	defer func() {
		for name, stop := range stops {
			seen[name] = stop()
		}
	}()
	if !t.unwatched {
		client := clientOn(tb, "cp2", nil)
		for _, a := range t.apps {
			stops[a.name] = steadily(l, client, "http://"+net.JoinHostPort(clusterIP(tb, kube, a.name), "80"))
		}
	}
	ctx, cancel := context.WithTimeout(tb.Context(), 3*time.Minute)
	defer cancel()
	began := time.Now()
	if err := empty(ctx); err != nil {
		tb.Fatal(err)
	}
	took = time.Since(began)
	t.awaitReady(l, kube)
	time.Sleep(2 * time.Second) // kube-proxy follows the endpoints within a second.
	return seen, took
}

func clusterIP(tb testing.TB, kube kubernetes.Interface, name string) string {
	service, err := kube.CoreV1().Services(metav1.NamespaceDefault).Get(tb.Context(), name, metav1.GetOptions{})
	if err != nil {
		tb.Fatal(err)
	}
	return service.Spec.ClusterIP
}

func podsOfApps(kube kubernetes.Interface) ([]corev1.Pod, error) {
	list, err := kube.CoreV1().Pods(metav1.NamespaceDefault).List(context.Background(), metav1.ListOptions{LabelSelector: appLabel})
	return list.Items, err
}

func (t trial) awaitReady(l *lab.Lab, kube kubernetes.Interface) {
	l.Eventually("the apps are ready", func() error {
		pods, err := podsOfApps(kube)
		for _, a := range t.apps {
			ready := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool {
				return pod.Labels[appLabel] != a.name || pod.DeletionTimestamp != nil || !podutils.IsPodReady(&pod)
			})
			if len(ready) != a.replicas {
				return errors.Join(err, fmt.Errorf("%s has %d ready pods", a.name, len(ready)))
			}
		}
		return err
	})
}

func (t trial) tidy(tb testing.TB, l *lab.Lab, kube kubernetes.Interface) {
	l.Do("kubectl", "delete", "deployments,services,poddisruptionbudgets", "--selector", appLabel, "--wait=false")
	for _, name := range append([]string{t.spare}, t.targets...) {
		if err := backInService(kube, name); err != nil {
			tb.Error(err)
		}
	}
	l.Eventually("the apps have gone", func() error {
		pods, err := podsOfApps(kube)
		if len(pods) > 0 {
			return fmt.Errorf("%d pods are left", len(pods))
		}
		return err
	})
}

// backInService uncordons a Node, and removes what a drain has recorded on it.
func backInService(kube kubernetes.Interface, name string) error {
	ctx, nodes := context.Background(), kube.CoreV1().Nodes()
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		node.Spec.Unschedulable = false
		maps.DeleteFunc(node.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, "kube-noderemove/") })
		if node, err = nodes.Update(ctx, node, metav1.UpdateOptions{}); err != nil {
			return err
		}
		node.Status.Conditions = slices.DeleteFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeDrainInProgress || c.Type == corev1.NodeDrained
		})
		_, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

// ours drains the targets with a plan, and checks that the apps have left them.
func (t trial) ours(l *lab.Lab, options func(*noderemove.Builder) *noderemove.Builder) func(context.Context) error {
	return func(ctx context.Context) error {
		plan := noderemove.NewPlan(t.targets...).WithRESTConfig(l.RESTConfig("cp1")).SkipConfirmation(true).
			Tags("pre-remove").DrainSkipSelector("!" + appLabel)
		if err := lab.Attempt(ctx, options(plan)); err != nil {
			return err
		}
		pods, err := podsOfApps(l.Client("cp1"))
		if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return slices.Contains(t.targets, pod.Spec.NodeName) }); i >= 0 {
			return fmt.Errorf("%s is still on %s", pods[i].Name, pods[i].Spec.NodeName)
		}
		return err
	}
}

// kubectl drains the targets. It never gets past the budget of a single replica, so that is no error.
func (t trial) kubectl(tb testing.TB) func(context.Context) error {
	return func(ctx context.Context) error {
		args := append([]string{"drain", "--pod-selector", appLabel}, t.targets...)
		blocked := slices.ContainsFunc(t.apps, func(a app) bool { return a.budget })
		if blocked {
			args = append(args, "--timeout=15s")
		}
		out, err := exec.CommandContext(ctx, "kubectl", args...).CombinedOutput()
		if err != nil && blocked && strings.Contains(string(out), "disruption budget") {
			tb.Log("kubectl gave up on the pod with a budget")
			return nil
		}
		if err != nil {
			return fmt.Errorf("%w\n%s", err, out)
		}
		return nil
	}
}
