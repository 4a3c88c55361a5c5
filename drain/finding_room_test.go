package drain_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func cores(n string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(n)}
}

func sizedNode(name, cpu string) *corev1.Node {
	node := simapi.Node(name)
	node.Labels[corev1.LabelTopologyZone], node.Status.Allocatable = "a", cores(cpu)
	node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("110")
	return node
}

func sizedPod(name, node, cpu string) *corev1.Pod {
	pod := simapi.Pod(name, node, name)
	pod.Spec.Containers[0].Resources.Requests = cores(cpu)
	return pod
}

func avoid(pod *corev1.Pod, app, key string) *corev1.PodAffinityTerm {
	terms := []corev1.PodAffinityTerm{{TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}}
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms}}
	return &terms[0]
}

func listen(c *corev1.Container, address string, protocol corev1.Protocol) {
	c.Ports = []corev1.ContainerPort{{HostIP: address, HostPort: 80, Protocol: protocol}}
}

// wantRoomFinding checks that the one finding about room has these words, or that there is none.
func (w *world) wantRoomFinding(words string, reqs ...drain.Request) {
	w.Helper()
	previews, err := w.drainer.Preview(w.ctx(), reqs...)
	w.must(err)
	var got []string
	for _, preview := range previews {
		for _, f := range preview.Findings {
			if f.Code == finding.NoRoom || f.Code == finding.NotChecked {
				got = append(got, f.Code+" "+f.Message)
			}
		}
	}
	if len(got) != min(len(words), 1) || !strings.Contains(strings.Join(got, ""), words) {
		w.Errorf("got %q, want %q", got, words)
	}
}

// The pod web leaves w1 and needs one core. The pod other has one of the two cores of w2.
func TestRoomIsCountedAsTheSchedulerDoes(t *testing.T) {
	const cpu, port, affinity = "(too little cpu)", "(a host port in use)", "(pod anti-affinity)"
	needing := func(n string) []corev1.Container {
		return []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: cores(n)}}}
	}
	type scene struct {
		*world
		web, other *corev1.Pod
		w1, w2     *corev1.Node
	}
	fill := func(s scene) { s.other.Spec.Containers = needing("2") }
	for name, c := range map[string]struct {
		arrange func(scene)
		want    string
	}{
		"an exact fit": {func(scene) {}, ""},
		"a millicore too much": {
			func(s scene) { s.web.Spec.Containers = needing("1001m") },
			"no-room default/web: a replacement will stay Pending, because no remaining node has room for it (too little cpu)",
		},
		"a large init container": {func(s scene) { s.web.Spec.InitContainers = needing("2") }, cpu},
		"a small init container": {func(s scene) { s.web.Spec.InitContainers = needing("1") }, ""},
		"a sidecar": {func(s scene) {
			s.web.Spec.InitContainers = needing("1")
			s.web.Spec.InitContainers[0].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}, cpu},
		"overhead":           {func(s scene) { s.web.Spec.Overhead = cores("1m") }, cpu},
		"pod-level requests": {func(s scene) { s.web.Spec.Resources = &needing("2")[0].Resources }, cpu},
		"a resize that has not taken effect": {func(s scene) {
			s.other.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", AllocatedResources: cores("2")}}
			s.other.Status.Conditions = append(s.other.Status.Conditions, corev1.PodCondition{Type: corev1.PodResizePending})
		}, cpu},
		"the pod limit": {func(s scene) { s.w2.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("1") }, "(too many pods)"},
		"a device that only the target has": {func(s scene) {
			s.w1.Status.Allocatable["example.com/gpu"], s.web.Spec.Containers[0].Resources.Requests["example.com/gpu"] = resource.MustParse("1"), resource.MustParse("1")
		}, "(too little example.com/gpu)"},
		"a resource that no node offers": {func(s scene) {
			s.web.Spec.Containers[0].Resources.Requests["example.com/license"] = resource.MustParse("1")
		}, ""},
		"a finished neighbor":      {func(s scene) { fill(s); s.other.Status.Phase = corev1.PodSucceeded }, ""},
		"a terminating neighbor":   {func(s scene) { fill(s); s.other.DeletionTimestamp = new(metav1.Now()) }, ""},
		"a pod with no controller": {func(s scene) { fill(s); s.web.OwnerReferences = nil }, ""},
		"a terminating pod":        {func(s scene) { fill(s); s.web.DeletionTimestamp = new(metav1.Now()) }, ""},
		"a host port": {func(s scene) {
			listen(&s.web.Spec.Containers[0], "127.0.0.1", "")
			listen(&s.other.Spec.Containers[0], "0.0.0.0", corev1.ProtocolTCP)
		}, port},
		"a host port of another protocol": {func(s scene) {
			listen(&s.web.Spec.Containers[0], "", corev1.ProtocolUDP)
			listen(&s.other.Spec.Containers[0], "", corev1.ProtocolTCP)
		}, ""},
		"a host port on another address": {func(s scene) {
			listen(&s.web.Spec.Containers[0], "127.0.0.1", "")
			listen(&s.other.Spec.Containers[0], "127.0.0.2", "")
		}, ""},
		"its own anti-affinity":                {func(s scene) { avoid(s.web, "other", corev1.LabelHostname) }, affinity},
		"its neighbor's anti-affinity":         {func(s scene) { avoid(s.other, "web", corev1.LabelHostname) }, affinity},
		"a topology key that the node lacks":   {func(s scene) { avoid(s.web, "other", "rack") }, ""},
		"anti-affinity to its own old pod":     {func(s scene) { avoid(s.web, "web", corev1.LabelTopologyZone) }, ""},
		"anti-affinity in its namespace alone": {func(s scene) { s.other.Namespace = "far"; avoid(s.web, "other", corev1.LabelHostname) }, ""},
		"anti-affinity in all namespaces": {func(s scene) {
			s.other.Namespace, avoid(s.web, "other", corev1.LabelHostname).NamespaceSelector = "far", &metav1.LabelSelector{}
		}, affinity},
		"anti-affinity in namespaces with a label": {func(s scene) {
			avoid(s.web, "other", corev1.LabelHostname).NamespaceSelector = &metav1.LabelSelector{
				MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "team", Operator: metav1.LabelSelectorOpDoesNotExist}},
			}
		}, ""},
		"a rival on a dead node of the zone": {func(s scene) {
			dead := simapi.DeadNode("w3")
			dead.Labels[corev1.LabelTopologyZone] = "a"
			s.Add(dead, simapi.Pod("rival", "w3", "rival"))
			avoid(s.web, "rival", corev1.LabelTopologyZone)
		}, affinity},
		"preemption, with room for the victims": {func(s scene) {
			s.web.Spec.Priority, s.web.Spec.Containers = new(int32(1)), needing("2")
			s.Add(sizedNode("w3", "1"))
		}, ""},
		"preemption that is turned off": {func(s scene) {
			s.web.Spec.Priority, s.web.Spec.Containers, s.web.Spec.PreemptionPolicy = new(int32(1)), needing("2"), new(corev1.PreemptNever)
			s.Add(sizedNode("w3", "1"))
		}, cpu},
		"preemption, with no room for the victims": {func(s scene) { fill(s); s.web.Spec.Priority = new(int32(1)) }, cpu},
		"preemption, and a rival of the same priority": {func(s scene) {
			s.web.Spec.Priority, s.other.Spec.Priority = new(int32(1)), new(int32(1))
			s.Add(simapi.Pod("low", "w2", "low"))
			avoid(s.web, "other", corev1.LabelHostname)
		}, affinity},
	} {
		simulate(t, name, func(w *world) {
			s := scene{w, sizedPod("web", "w1", "1"), sizedPod("other", "w2", "1"), sizedNode("w1", "8"), sizedNode("w2", "2")}
			c.arrange(s)
			w.Add(s.web, s.other, s.w1, s.w2)
			w.wantRoomFinding(c.want, w1)
		})
	}
}

func TestTargetsThatFitAloneCompeteForRoom(t *testing.T) {
	inWorld(t, func(w *world) {
		w3 := drain.Request{Node: drain.Node{Name: "w3"}}
		w.Add(sizedNode("w1", "1"), sizedNode("w2", "1"), sizedNode("w3", "1"), sizedPod("a", "w1", "1"), sizedPod("b", "w3", "1"))
		w.wantRoomFinding("", w1)
		w.wantRoomFinding("", w3)
		w.wantRoomFinding("do not have room for all the evicted pods (too little cpu)", w1, w3)
	})
}

func listsAllPods(req simapi.Request) bool {
	return is("list", "pods")(req) && req.Namespace == "" && !req.Query.Has("fieldSelector") && !req.Query.Has("labelSelector")
}

// addFullNodes adds 100 nodes, each with six pods of one core.
func (w *world) addFullNodes(cpu string) {
	w.Remove(simapi.Node("w2"))
	for n := range 100 {
		node := sizedNode(fmt.Sprint("n", n), cpu)
		w.Add(node)
		for p := range 6 {
			pod := sizedPod(fmt.Sprint("p", n, "-", p), node.Name, "1")
			pod.Namespace = "others"
			w.Add(pod)
		}
	}
}

func TestOnlyAFewNodesAreReadIfTheyHaveRoom(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addFullNodes("7")
		web := sizedPod("web", "w1", "1")
		w.Add(web)
		w.wantRoomFinding("", w1)
		if all, some := w.count(listsAllPods), w.count(is("list", "pods")); all > 0 || some > 12 {
			w.Errorf("listed pods %d times, and all of them %d times", some, all)
		}
		// A pod on a node that is not read can still rule out the whole zone.
		avoid(web, "p99-0", corev1.LabelTopologyZone).Namespaces = []string{"others"}
		w.Add(web)
		w.wantRoomFinding("(pod anti-affinity)", w1)
	})
}

func TestAllPodsAreReadInPagesBeforeNoRoomIsReported(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addFullNodes("6")
		w.Add(sizedPod("web", "w1", "1"))
		w.wantRoomFinding("(too little cpu)", w1)
		if pages := w.count(listsAllPods); pages != 2 {
			w.Errorf("read 601 pods in %d pages", pages)
		}
		for _, name := range []string{"n0", "n50", "n99"} {
			w.Add(sizedNode(name, "7"))
			w.wantRoomFinding("", w1)
			w.Add(sizedNode(name, "6"))
		}
	})
}

func TestRoomIsNotCheckedPastItsDeadline(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Add(sizedNode("w2", "1"), sizedPod("web", "w1", "2"))
		w.on(listsAllPods, always, func(http.ResponseWriter, func(http.ResponseWriter)) { w.stall(time.Hour) })
		w.wantRoomFinding("the capacity for the evicted pods (it took more than 12s)", w1)
		if took := time.Since(w.began); took != 12*time.Second {
			w.Errorf("the preview took %v", took)
		}
	})
}
