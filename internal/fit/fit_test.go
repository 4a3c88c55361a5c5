package fit_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/internal/fit"
)

// sketch is a pod in a form simple enough to try every placement. A port, zone or avoided app of 0 is none.
type (
	sketch struct {
		cpu, memory       int64
		app, avoids, port int
		byZone            bool
		onlyZone          int
	}
	machine struct {
		cpu, memory, pods int64
		zone              int
	}
)

func amounts(cpu, memory int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(cpu, resource.DecimalSI), corev1.ResourceMemory: *resource.NewQuantity(memory, resource.DecimalSI)}
}

func (s sketch) pod(name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default", Labels: map[string]string{"app": strconv.Itoa(s.app)}}}
	pod.Spec.Containers = []corev1.Container{{
		Resources: corev1.ResourceRequirements{Requests: amounts(s.cpu, s.memory)}, Ports: []corev1.ContainerPort{{HostPort: int32(s.port)}},
	}}
	if s.onlyZone != 0 {
		pod.Spec.NodeSelector = map[string]string{"zone": strconv.Itoa(s.onlyZone)}
	}
	if s.avoids != 0 {
		term := corev1.PodAffinityTerm{TopologyKey: "host", LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": strconv.Itoa(s.avoids)}}}
		if s.byZone {
			term.TopologyKey = "zone"
		}
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{term}}}
	}
	return pod
}

func judge(ctx context.Context, machines []machine, sketches []sketch) ([]fit.Misfit, error) {
	nodes := map[string]*corev1.Node{}
	for i, m := range machines {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i), Labels: map[string]string{"host": strconv.Itoa(i)}}}
		if m.zone != 0 {
			node.Labels["zone"] = strconv.Itoa(m.zone)
		}
		node.Status = corev1.NodeStatus{Allocatable: amounts(m.cpu, m.memory), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}
		node.Status.Allocatable[corev1.ResourcePods] = *resource.NewQuantity(m.pods, resource.DecimalSI)
		nodes[node.Name] = node
	}
	var pods []*corev1.Pod
	for i, s := range sketches {
		pods = append(pods, s.pod(strconv.Itoa(i)))
	}
	cluster, err := fit.New(ctx, nodes, sets.New[string](), pods)
	if err != nil {
		return nil, err
	}
	cluster.MarkRead(cluster.Remaining()...)
	return cluster.Misfits(ctx)
}

// canPlace tries every node for the first pod that is not in at yet.
func canPlace(machines []machine, pods []sketch, at []int) bool {
	if len(at) == len(pods) {
		return true
	}
	pod := pods[len(at)]
	for n, m := range machines {
		cpu, memory, count, allowed := pod.cpu, pod.memory, int64(1), pod.onlyZone == 0 || pod.onlyZone == m.zone
		for i, there := range at {
			other := pods[i]
			repels := func(a, b sketch) bool {
				return a.avoids == b.app && (a.byZone && m.zone != 0 && machines[there].zone == m.zone || !a.byZone && there == n)
			}
			allowed = allowed && !repels(pod, other) && !repels(other, pod) && (there != n || pod.port == 0 || pod.port != other.port)
			if there == n {
				cpu, memory, count = cpu+other.cpu, memory+other.memory, count+1
			}
		}
		if allowed && cpu <= m.cpu && memory <= m.memory && count <= m.pods && canPlace(machines, pods, append(at, n)) {
			return true
		}
	}
	return false
}

func TestPodsAreReportedExactlyIfNoPlacementExists(t *testing.T) {
	answers := map[bool]int{}
	for seed := range uint64(3000) {
		r := rand.New(rand.NewPCG(seed, 0))
		sometimes := func(most int) int { return max(0, r.IntN(4*most)-3*most+1) }
		var machines []machine
		for range 2 + r.IntN(3) {
			machines = append(machines, machine{5 + r.Int64N(10), 5 + r.Int64N(10), 2 + r.Int64N(4), r.IntN(3)})
		}
		var pods []sketch
		for want := 3 + r.IntN(5); len(pods) < want; {
			s := sketch{r.Int64N(7), r.Int64N(7), 1 + r.IntN(3), sometimes(3), sometimes(2), r.IntN(2) == 0, sometimes(2)}
			pods = append(pods, slices.Repeat([]sketch{s}, 1+r.IntN(2))...)
		}
		misfits, err := judge(t.Context(), machines, pods)
		fits := canPlace(machines, pods, nil)
		if answers[fits]++; err != nil || fits != (len(misfits) == 0) {
			t.Fatalf("seed %d: got %d misfits and the error %v, but whether a placement exists is %t\n%+v\n%+v", seed, len(misfits), err, fits, machines, pods)
		}
	}
	if answers[true] < 500 || answers[false] < 500 {
		t.Errorf("the cases are one-sided: %v", answers)
	}
}

// Trying every placement of any of these would never end.
func TestLargeShortagesAreProvedByCounting(t *testing.T) {
	for name, pod := range map[string]func(i int64) sketch{
		"of a resource":        func(i int64) sketch { return sketch{cpu: 90, memory: i + 1, app: 1} },
		"of gaps":              func(i int64) sketch { return sketch{cpu: 51 + i%5, memory: i + 1, app: 1} },
		"of a host port":       func(i int64) sketch { return sketch{memory: i + 1, app: 1, port: 80} },
		"of nodes for rivals":  func(i int64) sketch { return sketch{memory: i + 1, app: 1, avoids: 1} },
		"of room in one place": func(i int64) sketch { return sketch{cpu: 30 + i, app: 1, onlyZone: 1} },
	} {
		var machines []machine
		var pods []sketch
		for i := range 30 {
			machines = append(machines, machine{100, 1000, 110, 1 + i/13})
		}
		for i := range int64(34) {
			pods = append(pods, pod(i))
		}
		if misfits, err := judge(t.Context(), machines, pods); err != nil || len(misfits) == 0 {
			t.Errorf("%s: got %d misfits and the error %v", name, len(misfits), err)
		}
	}
}

func TestASearchThatIsTooLongGivesNoVerdict(t *testing.T) {
	if testing.Short() {
		t.Skip("it uses up the whole search")
	}
	// The total is just enough, but even pods cannot fill odd nodes.
	machines, pods := slices.Repeat([]machine{{cpu: 101, memory: 1000, pods: 110}}, 20), []sketch{}
	for i := range int64(101) {
		pods = append(pods, sketch{cpu: 10 * (1 + i%3), memory: 1 + i%7, app: 1})
	}
	if misfits, err := judge(t.Context(), machines, pods); !errors.Is(err, fit.ErrUndecided) || len(misfits) > 0 {
		t.Errorf("got %d misfits and the error %v", len(misfits), err)
	}
}
