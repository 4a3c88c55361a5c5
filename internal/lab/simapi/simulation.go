package simapi

import (
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// Behavior is how the simulated cluster acts. With the zero value, pods on a Ready node start and
// stop at once, and those of a ReplicaSet or StatefulSet are replaced on a node that accepts them.
type Behavior struct {
	// StartDelay and StopDelay are how long a kubelet takes. No kubelet acts on a node that is not Ready.
	StartDelay, StopDelay time.Duration
	// ControllerDelay is how long the controllers of [Server.Deploy] take to act on a change, and
	// EndpointDelay how long a Service's endpoints lag behind its pods.
	ControllerDelay, EndpointDelay time.Duration
	// NoReplacements turns the controller off.
	NoReplacements bool
	// FrozenBudgets leaves the status of a budget as it was added, but for what evictions use up.
	FrozenBudgets bool
}

type simulation struct {
	behavior Behavior
	timers   map[*time.Timer]bool
	// nodes are in the order in which the scheduler tries them, from turn on.
	nodes    []string
	turn     int
	replaced int
	workloads
}

func newSimulation() simulation {
	return simulation{timers: map[*time.Timer]bool{}, workloads: newWorkloads()}
}

// Behave sets how the cluster acts from now on.
func (s *Server) Behave(b Behavior) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.behavior = b
}

func (s *Server) react(c change) {
	defer s.noteWorkloadChange(c)
	defer s.noteVolumeChange(c)
	switch obj := c.after.(type) {
	case *policyv1.PodDisruptionBudget:
		if !c.deleted {
			s.recount(obj)
		}
	case *corev1.Node:
		if !slices.Contains(s.nodes, obj.Name) {
			s.nodes = append(s.nodes, obj.Name)
		}
		for _, pod := range s.shelves[shelf{kind: podKind, node: obj.Name}] {
			s.stop(pod.(*corev1.Pod))
		}
	case *corev1.Pod:
		for _, budget := range s.budgetsOf(obj) {
			s.recount(budget)
		}
		wasLive := c.before != nil && c.before.GetDeletionTimestamp() == nil
		switch owner := metav1.GetControllerOfNoCopy(obj); {
		case owner == nil || s.behavior.NoReplacements || s.sets[owner.UID]:
		case owner.Kind == "StatefulSet" && c.deleted:
			s.replace(obj, obj.Name)
		case owner.Kind == "ReplicaSet" && wasLive && (c.deleted || obj.DeletionTimestamp != nil):
			s.replaced++
			s.replace(obj, owner.Name+"-new-"+strconv.Itoa(s.replaced))
		}
		if !c.deleted {
			s.stop(obj)
		}
	}
}

// later acts on the pod as it then is, unless it has gone.
func (s *Server) later(delay time.Duration, pod *corev1.Pod, act func(*corev1.Pod)) {
	s.after(delay, func() {
		if now, ok := s.get(podKind, pod.Namespace, pod.Name).(*corev1.Pod); ok && now.UID == pod.UID {
			act(now)
		}
	})
}

func (s *Server) after(delay time.Duration, run func()) {
	if delay == 0 {
		run()
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.timers, timer)
		run()
	})
	s.timers[timer] = true
}

// stop ends a terminating pod as its kubelet would, or the pod collector on a node that is out of service.
func (s *Server) stop(pod *corev1.Pod) {
	node, ok := s.get(nodeKind, "", pod.Spec.NodeName).(*corev1.Node)
	if !ok || pod.DeletionTimestamp == nil {
		return
	}
	if ready(node) || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService }) {
		s.later(s.behavior.StopDelay, pod, func(pod *corev1.Pod) { s.terminate(podKind, pod, 0) })
	}
}

// admit stores a new pod, and lets its kubelet start it.
func (s *Server) admit(pod *corev1.Pod) {
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
	s.save(podKind, pod)
	if node, ok := s.get(nodeKind, "", pod.Spec.NodeName).(*corev1.Node); ok && ready(node) {
		s.later(s.behavior.StartDelay, pod, func(pod *corev1.Pod) {
			pod = clone(pod)
			pod.Status = Running()
			pod.Status.Conditions[0].LastTransitionTime = metav1.Now()
			s.save(podKind, pod)
		})
	}
}

func (s *Server) replace(old *corev1.Pod, name string) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: old.Namespace, Name: name, Labels: old.Labels, OwnerReferences: old.OwnerReferences},
		Spec:       old.Spec,
	}
	pod.Spec.NodeName = ""
	for range s.nodes {
		s.turn = (s.turn + 1) % len(s.nodes)
		if node, ok := s.get(nodeKind, "", s.nodes[s.turn]).(*corev1.Node); ok && accepts(node, pod) && s.canMount(node, pod) {
			pod.Spec.NodeName = node.Name
			// The next search starts here, so that many cordoned nodes are passed over only once.
			s.turn--
			break
		}
	}
	s.admit(pod)
}

func accepts(node *corev1.Node, pod *corev1.Pod) bool {
	taints := slices.Clip(node.Spec.Taints)
	if node.Spec.Unschedulable {
		taints = append(taints, corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	_, repelled := schedulinghelpers.FindMatchingUntoleratedTaint(klog.Logger{}, taints, pod.Spec.Tolerations, nil, false)
	wanted, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return ready(node) && wanted && !repelled
}

func ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
