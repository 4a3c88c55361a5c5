//go:build e2e

package scheduling

import (
	"fmt"
	"math/rand/v2"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelpers "k8s.io/component-helpers/resource"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

var namespaces = []string{"shop", "billing"}

// cluster is drawn at random. docs/drain.md describes how.
type cluster struct {
	nodes   []*corev1.Node
	pods    []*corev1.Pod
	targets []string
	// fill is the share of the cluster's CPU or memory that the pods were meant to request.
	fill float64

	random *rand.Rand
	free   map[string]corev1.ResourceList
	placed map[string][]*workload // by node
}

// workload is a pod template, with its constraints in a form that is easy to check.
type workload struct {
	template *corev1.Pod
	port     int32
	// It must not share a domain of this topology key with the workload that it avoids.
	avoids *workload
	key    string
}

func pick[T any](c *cluster, from ...T) T { return from[c.random.IntN(len(from))] }

func (c *cluster) chance(percent int) bool { return c.random.IntN(100) < percent }

func draw(seed uint64) *cluster {
	c := &cluster{random: rand.New(rand.NewPCG(seed, 0)), free: map[string]corev1.ResourceList{}, placed: map[string][]*workload{}}
	zones := 1 + c.random.IntN(3)
	for i := range 3 + c.random.IntN(10) {
		c.addNode(fmt.Sprintf("c%d-n%d", seed, i), fmt.Sprint("zone-", i%zones))
	}
	for _, i := range c.random.Perm(len(c.nodes))[:1+c.random.IntN(min(3, len(c.nodes)/3))] {
		c.targets = append(c.targets, c.nodes[i].Name)
	}
	c.fill = 0.3 + 0.7*c.random.Float64()
	var workloads []*workload
	for failures := 0; c.requested() < c.fill && failures < 30; {
		w := c.newWorkload(fmt.Sprintf("c%d-w%d", seed, len(workloads)), workloads)
		workloads = append(workloads, w)
		for range 1 + c.random.IntN(4) {
			if !c.place(w) {
				failures++
				break
			}
		}
	}
	for _, node := range c.nodes {
		node.Spec.Unschedulable = c.chance(5)
	}
	return c
}

func quantities(milliCPU, mebibytes int64) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(milliCPU, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(mebibytes<<20, resource.BinarySI),
	}
}

func (c *cluster) addNode(name, zone string) {
	node, cores, pods := simapi.Node(name), pick[int64](c, 2, 4, 8), int64(110)
	if c.chance(30) {
		pods = 5 + c.random.Int64N(12)
	}
	node.UID, node.Labels[corev1.LabelTopologyZone], node.Labels["disk"] = "", zone, pick(c, "ssd", "hdd")
	node.Status.Allocatable = quantities(cores*1000, cores*pick[int64](c, 1024, 2048, 4096))
	node.Status.Allocatable[corev1.ResourcePods] = *resource.NewQuantity(pods, resource.DecimalSI)
	node.Status.Capacity = node.Status.Allocatable
	if c.chance(15) {
		effect := pick(c, corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute, corev1.TaintEffectPreferNoSchedule)
		node.Spec.Taints = []corev1.Taint{{Key: "dedicated", Effect: effect}}
	}
	c.nodes, c.free[name] = append(c.nodes, node), node.Status.Allocatable.DeepCopy()
}

func (c *cluster) newContainer(name string) corev1.Container {
	container := corev1.Container{Name: name, Image: "localhost/lab/busybox:1"}
	if !c.chance(10) {
		container.Resources.Requests = quantities(pick[int64](c, 50, 100, 100, 250, 250, 500, 1000, 1500), pick[int64](c, 64, 128, 256, 512, 1024, 2048))
	}
	return container
}

func (c *cluster) newWorkload(name string, earlier []*workload) *workload {
	pod := simapi.Pod(name, "", name)
	pod.Namespace, pod.Spec.Containers = pick(c, namespaces...), []corev1.Container{c.newContainer("main")}
	w, spec := &workload{template: pod}, &pod.Spec
	if c.chance(20) {
		spec.Containers = append(spec.Containers, c.newContainer("second"))
	}
	if c.chance(10) {
		sidecar := c.newContainer("sidecar")
		sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		spec.InitContainers = append(spec.InitContainers, sidecar)
	}
	if c.chance(20) {
		spec.InitContainers = append(spec.InitContainers, c.newContainer("init"))
	}
	if c.chance(5) {
		whole := quantities(200, 256)
		add(whole, resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{}))
		spec.Resources = &corev1.ResourceRequirements{Requests: whole, Limits: whole}
	}
	if c.chance(10) {
		w.port = pick[int32](c, 80, 443, 9100)
		spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 8080, HostPort: w.port}}
	}
	if c.chance(10) {
		spec.NodeSelector = map[string]string{"disk": "ssd"}
	}
	if c.chance(30) {
		spec.Tolerations = []corev1.Toleration{{Key: "dedicated", Operator: corev1.TolerationOpExists}}
	}
	if c.chance(20) {
		w.avoids, w.key = w, pick(c, corev1.LabelHostname, corev1.LabelHostname, corev1.LabelHostname, corev1.LabelTopologyZone)
		if len(earlier) > 0 && c.chance(33) {
			w.avoids = pick(c, earlier...)
		}
		term := corev1.PodAffinityTerm{TopologyKey: w.key, LabelSelector: &metav1.LabelSelector{MatchLabels: w.avoids.template.Labels}}
		switch other := w.avoids.template.Namespace; {
		case other == pod.Namespace:
		case c.chance(50):
			term.Namespaces = []string{other}
		default:
			term.NamespaceSelector = &metav1.LabelSelector{}
		}
		spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{term}}}
	}
	return w
}

func add(to, more corev1.ResourceList) {
	for name, quantity := range more {
		sum := to[name].DeepCopy()
		sum.Add(quantity)
		to[name] = sum
	}
}

// requested is the larger of the shares of CPU and memory that the pods request.
func (c *cluster) requested() float64 {
	free, all := corev1.ResourceList{}, corev1.ResourceList{}
	for _, node := range c.nodes {
		add(free, c.free[node.Name])
		add(all, node.Status.Allocatable)
	}
	return 1 - min(free.Cpu().AsApproximateFloat64()/all.Cpu().AsApproximateFloat64(), free.Memory().AsApproximateFloat64()/all.Memory().AsApproximateFloat64())
}

// place puts a pod of the workload on a random node that can run it. A few have finished, and take no room.
func (c *cluster) place(w *workload) bool {
	requests := resourcehelpers.PodRequests(w.template, resourcehelpers.PodResourcesOptions{})
	requests[corev1.ResourcePods] = resource.MustParse("1")
	for _, i := range c.random.Perm(len(c.nodes)) {
		node, left, fits := c.nodes[i], c.free[c.nodes[i].Name].DeepCopy(), true
		for name, quantity := range requests {
			rest := left[name]
			rest.Sub(quantity)
			left[name], fits = rest, fits && rest.Sign() >= 0
		}
		if !fits || !c.allows(node, w) {
			continue
		}
		pod := w.template.DeepCopy()
		pod.Name, pod.Spec.NodeName = fmt.Sprintf("%s-%d", pod.Name, len(c.pods)), node.Name
		if c.pods = append(c.pods, pod); c.chance(3) {
			pod.Status = corev1.PodStatus{Phase: corev1.PodSucceeded}
		} else {
			c.free[node.Name], c.placed[node.Name] = left, append(c.placed[node.Name], w)
		}
		return true
	}
	return false
}

func (c *cluster) allows(node *corev1.Node, w *workload) bool {
	spec, taints := w.template.Spec, node.Spec.Taints
	if spec.NodeSelector != nil && node.Labels["disk"] != "ssd" || len(taints) > 0 && taints[0].Effect != corev1.TaintEffectPreferNoSchedule && spec.Tolerations == nil {
		return false
	}
	for _, near := range c.nodes {
		for _, other := range c.placed[near.Name] {
			if near == node && w.port != 0 && w.port == other.port ||
				w.avoids == other && near.Labels[w.key] == node.Labels[w.key] ||
				other.avoids == w && near.Labels[other.key] == node.Labels[other.key] {
				return false
			}
		}
	}
	return true
}
