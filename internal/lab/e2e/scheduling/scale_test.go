//go:build e2e

package scheduling

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// serverVariable turns the test binary into a program that builds one plan, so that the library's
// memory and processor time are measured apart from the simulated server's.
const serverVariable = "SCHEDULING_BENCHMARK_SERVER"

const target = "node-0000"

// cost is what one Build took.
type cost struct {
	Seconds, CPUSeconds, PeakMB float64
	Findings                    []noderemove.Finding
	References                  int
	unchecked                   float64 // runs in which a check passed its deadline
}

func TestMain(m *testing.M) {
	server := os.Getenv(serverVariable)
	if server == "" {
		os.Exit(m.Run())
	}
	began := time.Now()
	// Every control plane's address leads to the one simulated server.
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(server, "http://"))
	}
	cfg := &rest.Config{Host: server, Dial: dial, Proxy: http.ProxyURL(nil)}
	plan, err := noderemove.NewPlan(target).WithRESTConfig(cfg).ResetNodes(false).SkipConfirmation(true).AcceptLosses("no-room").
		Build(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	c := cost{Seconds: time.Since(began).Seconds(), Findings: plan.Findings, References: len(plan.References)}
	// The peak in rusage would include the parent's, from before exec.
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		log.Fatal(err)
	}
	kibibytes, _ := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]), 64)
	c.PeakMB = kibibytes * 1024 / 1e6
	if err := json.NewEncoder(os.Stdout).Encode(c); err != nil {
		log.Fatal(err)
	}
}

// BenchmarkLargeCluster builds the plan for one of 5,000 Nodes with 30 pods each, and for one of 500.
// It needs no lab. In the full cluster no node has room, and every pod has a required anti-affinity.
func BenchmarkLargeCluster(b *testing.B) {
	for _, name := range []string{"roomy", "full"} {
		b.Run(name, func(b *testing.B) {
			full := name == "full"
			tenth, whole := simulate(b, 500, full), simulate(b, 5000, full)
			var small, large cost
			for b.Loop() {
				small.add(b, tenth, full)
				large.add(b, whole, full)
			}
			runs := float64(b.N)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(small.Seconds/runs, "500-nodes-s")
			b.ReportMetric(large.Seconds/runs, "5000-nodes-s")
			b.ReportMetric(large.Seconds/small.Seconds, "times-longer")
			b.ReportMetric(small.CPUSeconds/runs, "500-nodes-cpu-s")
			b.ReportMetric(large.CPUSeconds/runs, "5000-nodes-cpu-s")
			b.ReportMetric((small.unchecked+large.unchecked)/runs, "not-checked")
			b.ReportMetric(large.PeakMB, "peak-MB")
			b.ReportMetric(float64(len(whole.Requests()))/runs, "requests")
		})
	}
}

// BenchmarkControlPlaneInALargeCluster builds the plan for a control plane among the same 5,000 Nodes and
// 150,000 pods. It has to search 15,000 Deployments and 10,000 ConfigMaps, of which 200 have a megabyte.
func BenchmarkControlPlaneInALargeCluster(b *testing.B) {
	const mentions = 100
	server := simulate(b, 5000, false)
	endpoints := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: "default", Name: "kubernetes", Labels: map[string]string{discoveryv1.LabelServiceName: "kubernetes"},
	}}
	for n := range 3 {
		endpoints.Endpoints = append(endpoints.Endpoints, discoveryv1.Endpoint{Addresses: []string{bulkyNode(n).Status.Addresses[0].Address}})
	}
	server.Add(endpoints, simcluster.ConfigMap("kube-system", "kubeadm-config", "ClusterConfiguration",
		"etcd: {external: {endpoints: ['https://127.11.0.1:2379']}}"))
	for i := range 15_000 {
		pod := bulkyPod("", i)
		deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: fmt.Sprint("searched-", i)}}
		deployment.ManagedFields, deployment.Spec.Template.Spec = pod.ManagedFields, pod.Spec
		deployment.Spec.Replicas, deployment.Spec.Selector = new(int32(0)), &metav1.LabelSelector{MatchLabels: map[string]string{"app": "none"}}
		server.Add(deployment)
	}
	const line = "  upstream: https://api.team.example:8443 # see 192.0.2.7\n"
	small, large := strings.Repeat(line, 4<<10/len(line)), strings.Repeat(line, 1<<20/len(line))
	for i := range 10_000 {
		content := small
		if i%50 == 0 {
			content = large
		}
		if i%(10_000/mentions) == 0 {
			content += "scrape: " + endpoints.Endpoints[0].Addresses[0] + ":9100\n"
		}
		// The large ones share a namespace, and so fill whole pages.
		server.Add(simcluster.ConfigMap(fmt.Sprint("team-", i%50), fmt.Sprint("settings-", i), "config", content))
	}
	var total cost
	for b.Loop() {
		total.add(b, server, false)
	}
	if total.References != mentions {
		b.Errorf("the plan has %d references, want %d", total.References, mentions)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total.Seconds/float64(b.N), "s")
	b.ReportMetric(total.CPUSeconds/float64(b.N), "cpu-s")
	b.ReportMetric(total.PeakMB, "peak-MB")
}

func (c *cost) add(b *testing.B, server *simapi.Server, full bool) {
	program, err := os.Executable()
	if err != nil {
		b.Fatal(err)
	}
	child := exec.CommandContext(b.Context(), program)
	child.Env, child.Stderr = append(os.Environ(), serverVariable+"="+server.RESTConfig().Host), os.Stderr
	out, err := child.Output()
	var one cost
	if err := errors.Join(err, json.Unmarshal(out, &one)); err != nil {
		b.Fatal(err)
	}
	warned, checked := false, true
	for _, f := range one.Findings {
		if warned = warned || f.Code == finding.NoRoom; f.Code == finding.NotChecked {
			checked, c.unchecked = false, c.unchecked+1
			b.Logf("after %.1f s: %s", one.Seconds, f.Message)
		}
	}
	if warned && !full || !warned && full && checked {
		b.Errorf("the plan has no-room: %t, want %t", warned, full)
	}
	c.References = one.References
	c.Seconds, c.PeakMB = c.Seconds+one.Seconds, max(c.PeakMB, one.PeakMB)
	c.CPUSeconds += (child.ProcessState.UserTime() + child.ProcessState.SystemTime()).Seconds()
}

// simulate spreads workloads of ten replicas over the nodes, and over 100 namespaces.
func simulate(b *testing.B, nodes int, full bool) *simapi.Server {
	const podsPerNode, replicas = 30, 10
	server := simapi.New()
	b.Cleanup(server.Close)
	for n := range nodes {
		node := bulkyNode(n)
		if full {
			node.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse("7600m")
		}
		server.Add(node)
		for p := range podsPerNode {
			app := n/replicas*podsPerNode + p
			pod := bulkyPod(node.Name, app)
			if full {
				key := []string{corev1.LabelHostname, corev1.LabelTopologyZone}[p%2]
				pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
					{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": pod.Labels["app"]}}},
				}}}
			}
			server.Add(pod)
		}
	}
	return server
}

func managedFields(size int) []metav1.ManagedFieldsEntry {
	return []metav1.ManagedFieldsEntry{{Manager: "kubelet", FieldsV1: metav1.NewFieldsV1(`{"f:` + strings.Repeat("x", size) + `":{}}`)}}
}

// bulkyNode weighs about 8 kB, with its managed fields and its list of images.
func bulkyNode(n int) *corev1.Node {
	node := simapi.Node(fmt.Sprintf("node-%04d", n))
	node.ManagedFields, node.Labels[corev1.LabelTopologyZone] = managedFields(3000), fmt.Sprint("zone-", n%12)
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprintf("127.10.%d.%d", 1+n/250, 1+n%250)}}
	node.Status.Allocatable = quantities(8000, 32<<10)
	node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("110")
	for i := range 30 {
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{fmt.Sprintf("localhost/image@sha256:%0128d", i)}})
	}
	return node
}

// bulkyPod weighs about 4 kB, as a real pod does with its managed fields.
func bulkyPod(node string, app int) *corev1.Pod {
	pod := simapi.Pod(fmt.Sprintf("app-%d-%s", app, node), node, fmt.Sprint("app-", app))
	pod.Namespace, pod.ManagedFields = fmt.Sprint("team-", app%100), managedFields(3000)
	container := &pod.Spec.Containers[0]
	container.Args, container.Resources.Requests = []string{strings.Repeat("x", 500)}, quantities(250, 512)
	pod.Spec.Volumes = []corev1.Volume{{Name: "token", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}}},
	}}}}
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute})
	}
	for _, condition := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReadyToStartContainers} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue})
	}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: container.Name, Ready: true, AllocatedResources: container.Resources.Requests, Resources: &container.Resources,
	}}
	return pod
}
