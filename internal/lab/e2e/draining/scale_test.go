//go:build e2e

package draining

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// serverVariable turns the test binary into a program that removes the nodes in its arguments, so
// that the library's memory is measured apart from the simulated server's.
const serverVariable = "DRAINING_BENCHMARK_SERVER"

func TestMain(m *testing.M) {
	server := os.Getenv(serverVariable)
	if server == "" {
		os.Exit(m.Run())
	}
	began := time.Now()
	if err := remove(context.Background(), &rest.Config{Host: server}, os.Args[1:]...); err != nil {
		log.Fatal(err)
	}
	took := time.Since(began)
	// The peak in rusage would include the parent's, from before exec.
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%f %s\n", took.Seconds(), regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1])
}

// BenchmarkManyNodes needs no lab.
func BenchmarkManyNodes(b *testing.B) {
	var few, many cost
	for b.Loop() {
		few.add(b, 10)
		many.add(b, 100)
	}
	runs := float64(b.N)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(few.seconds/runs, "10-nodes-s")
	b.ReportMetric(many.seconds/runs, "100-nodes-s")
	b.ReportMetric(many.seconds/few.seconds, "times-longer")
	b.ReportMetric(many.peakMB, "peak-MB")
	b.ReportMetric(float64(many.requests)/runs/(100*podsPerNode), "requests/pod")
}

const podsPerNode = 110

type cost struct {
	seconds, peakMB float64
	requests        int
}

// add removes so many full nodes from a cluster that has 20,000 pods on 200 others.
func (c *cost) add(b *testing.B, targets int) {
	cluster := simapi.New()
	defer cluster.Close()
	fill := func(prefix string, nodes, pods int) (names []string) {
		for n := range nodes {
			node := fmt.Sprintf("%s-%d", prefix, n)
			cluster.Add(simapi.Node(node))
			cluster.Add(simapi.DaemonPod("agent", node))
			for p := range pods {
				cluster.Add(bulkyPod(node, p))
			}
			names = append(names, node)
		}
		return names
	}
	fill("other", 200, 100)
	names := fill("target", targets, podsPerNode)

	program, err := os.Executable()
	if err != nil {
		b.Fatal(err)
	}
	child := exec.CommandContext(b.Context(), program, names...)
	child.Env = append(os.Environ(), serverVariable+"="+cluster.RESTConfig().Host)
	out, err := child.CombinedOutput()
	var seconds, peakKiB float64
	if _, scanErr := fmt.Sscan(string(out), &seconds, &peakKiB); err != nil || scanErr != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	c.seconds, c.peakMB, c.requests = c.seconds+seconds, max(c.peakMB, peakKiB*1024/1e6), c.requests+len(cluster.Requests())

	for _, node := range names {
		left, err := cluster.Client().CoreV1().Pods("").List(b.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
		if err != nil || len(left.Items) != 1 {
			b.Fatalf("%s has %d pods, want only the DaemonSet's: %v", node, len(left.Items), err)
		}
	}
}

// bulkyPod weighs about 4 kB, as a real pod does with its managed fields.
func bulkyPod(node string, i int) *corev1.Pod {
	pod := simapi.Pod(fmt.Sprintf("%s-%d", node, i), node, fmt.Sprint("app-", i))
	pod.Namespace = fmt.Sprint("team-", i%20)
	pod.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "kubelet", FieldsV1: metav1.NewFieldsV1(`{"f:` + strings.Repeat("x", 3000) + `":{}}`)}}
	pod.Spec.Containers[0].Args = []string{strings.Repeat("x", 500)}
	pod.Spec.Volumes = []corev1.Volume{{Name: "token", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}},
	}}}}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute})
	}
	for _, condition := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReadyToStartContainers} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue})
	}
	return pod
}
