package simapi

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"reflect"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kubectl/pkg/util/podutils"
)

const hashLabel = appsv1.DefaultDeploymentUniqueLabelKey

var (
	deploymentKind = appsv1.SchemeGroupVersion.WithKind("Deployment")
	replicaSetKind = appsv1.SchemeGroupVersion.WithKind("ReplicaSet")
	serviceKind    = corev1.SchemeGroupVersion.WithKind("Service")
	quotaKind      = corev1.SchemeGroupVersion.WithKind("ResourceQuota")
)

// workloads is the state of the controllers behind [Server.Deploy].
type workloads struct {
	deployed map[string][]*deployed // by namespace
	sets     map[types.UID]bool     // the ReplicaSets that they run
	due      map[string]bool        // the namespaces to reconcile
	busy     bool
}

type deployed struct {
	name        string
	selector    labels.Selector
	fewestReady int
}

func newWorkloads() workloads {
	return workloads{deployed: map[string][]*deployed{}, sets: map[types.UID]bool{}, due: map[string]bool{}}
}

// Deployment returns a Deployment in the namespace "default", whose pods are like those of [Pod].
func Deployment(app string) *appsv1.Deployment {
	pod := Pod("", "", app)
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: app},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: maps.Clone(pod.Labels)},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels}, Spec: pod.Spec},
		},
	}
}

// AddDeployment is [Server.Deploy] for the [Deployment] of an app.
func (s *Server) AddDeployment(app string, nodes ...string) *appsv1.Deployment {
	return s.Deploy(Deployment(app), nodes...)
}

// Deploy adds a Deployment with its ReplicaSet, a Service of the same name, and a ready pod on each of
// the nodes, named NAME-0, NAME-1 and so on. From then on the ReplicaSet releases, adopts, creates and
// deletes pods as a real one does, within a ResourceQuota on "pods", and the namespace's Services get
// EndpointSlices.
//
// To scale it or roll it out, change the Deployment that is returned and pass it to [Server.Add].
// A rollout starts all new pods at once, and deletes the old ones when those are ready.
func (s *Server) Deploy(deployment *appsv1.Deployment, nodes ...string) *appsv1.Deployment {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := clone(deployment)
	d.Spec.Replicas = new(int32(len(nodes)))
	s.save(deploymentKind, d)
	set := s.addReplicaSet(d)
	for i, node := range nodes {
		pod := podOf(set, fmt.Sprint(d.Name, "-", i))
		pod.Spec.NodeName, pod.Status = node, Running()
		pod.Status.Conditions[0].LastTransitionTime = metav1.NewTime(time.Now().Add(-24 * time.Hour))
		s.save(podKind, pod)
	}
	s.save(serviceKind, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name}, Spec: corev1.ServiceSpec{Selector: d.Spec.Selector.MatchLabels},
	})
	s.deployed[d.Namespace] = append(s.deployed[d.Namespace], &deployed{d.Name, parsed(d.Spec.Selector), len(nodes)})
	s.syncEndpoints(d.Namespace)
	return clone(d)
}

// Replicas is how the pods of a Deployment stand. Terminating pods do not count.
type Replicas struct {
	// Ready and Unready are the pods that its selector matches now.
	Ready, Unready int
	// Orphans are those of them that have no controller, or lack the label pod-template-hash.
	Orphans int
	// FewestReady is the lowest that Ready has ever been.
	FewestReady int
}

// Replicas reports on a Deployment that was given to [Server.Deploy].
func (s *Server) Replicas(namespace, name string) Replicas {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.deployed[namespace], func(d *deployed) bool { return d.name == name })
	if i < 0 {
		must(fmt.Errorf("%s/%s was not deployed", namespace, name))
	}
	return s.count(namespace, s.deployed[namespace][i])
}

func (s *Server) count(namespace string, d *deployed) Replicas {
	r := Replicas{FewestReady: d.fewestReady}
	for _, pod := range s.livePods(namespace, d.selector) {
		if podutils.IsPodReady(pod) {
			r.Ready++
		} else {
			r.Unready++
		}
		if metav1.GetControllerOfNoCopy(pod) == nil || pod.Labels[hashLabel] == "" {
			r.Orphans++
		}
	}
	return r
}

func (s *Server) livePods(namespace string, selector labels.Selector) (pods []*corev1.Pod) {
	for _, pod := range all[*corev1.Pod](s, podKind, namespace) {
		if pod.DeletionTimestamp == nil && !finished(pod) && selector.Matches(labels.Set(pod.Labels)) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func all[T object](s *Server, k kind, namespace string) (found []T) {
	for _, obj := range s.sorted(shelf{kind: k, namespace: namespace}) {
		found = append(found, obj.(T))
	}
	return found
}

func parsed(selector *metav1.LabelSelector) labels.Selector {
	result, err := metav1.LabelSelectorAsSelector(selector)
	must(err)
	return result
}

// deploymentOf returns nil unless a deployed Deployment controls the pod.
func (s *Server) deploymentOf(pod *corev1.Pod) *appsv1.Deployment {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || !s.sets[owner.UID] {
		return nil
	}
	set := s.get(replicaSetKind, pod.Namespace, owner.Name)
	if set == nil {
		return nil
	}
	d, _ := s.get(deploymentKind, pod.Namespace, set.GetOwnerReferences()[0].Name).(*appsv1.Deployment)
	return d
}

func (s *Server) noteWorkloadChange(c change) {
	namespace := c.after.GetNamespace()
	if len(s.deployed[namespace]) == 0 || !slices.Contains([]kind{podKind, deploymentKind, replicaSetKind, serviceKind, quotaKind}, c.kind) {
		return
	}
	if pod, ok := c.before.(*corev1.Pod); ok && podutils.IsPodReady(pod) {
		for _, d := range s.deployed[namespace] {
			if d.selector.Matches(labels.Set(pod.Labels)) {
				d.fewestReady = min(d.fewestReady, s.count(namespace, d).Ready)
			}
		}
	}
	s.after(s.behavior.EndpointDelay, func() { s.syncEndpoints(namespace) })
	s.after(s.behavior.ControllerDelay, func() {
		s.due[namespace] = true
		s.reconcile()
	})
}

// reconcile runs the controllers until nothing is due. Their own changes only add to what is due.
func (s *Server) reconcile() {
	if s.busy {
		return
	}
	s.busy = true
	defer func() { s.busy = false }()
	for len(s.due) > 0 {
		namespace := slices.Min(slices.Collect(maps.Keys(s.due)))
		delete(s.due, namespace)
		for _, d := range s.deployed[namespace] {
			s.syncDeployment(namespace, d.name)
		}
	}
}

func (s *Server) syncDeployment(namespace, name string) {
	sets := slices.DeleteFunc(all[*appsv1.ReplicaSet](s, replicaSetKind, namespace), func(set *appsv1.ReplicaSet) bool {
		return !s.sets[set.UID] || set.OwnerReferences[0].Name != name
	})
	d, ok := s.get(deploymentKind, namespace, name).(*appsv1.Deployment)
	if !ok {
		for _, set := range sets {
			s.syncReplicaSet(s.scale(set, 0))
			s.erase(replicaSetKind, set)
			s.collectPodsOf(set)
		}
		return
	}
	newest, ok := s.get(replicaSetKind, namespace, name+"-"+hashOf(d)).(*appsv1.ReplicaSet)
	if !ok {
		newest = s.addReplicaSet(d)
	}
	ready, failure := s.syncReplicaSet(s.scale(newest, *d.Spec.Replicas))
	for _, old := range sets {
		if old.UID == newest.UID {
			continue
		}
		if ready >= int(*d.Spec.Replicas) {
			old = s.scale(old, 0)
		}
		s.syncReplicaSet(old)
	}
	var conditions []appsv1.DeploymentCondition
	if failure != "" {
		conditions = append(conditions, appsv1.DeploymentCondition{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Message: failure})
	}
	if !reflect.DeepEqual(conditions, d.Status.Conditions) {
		d = clone(d)
		d.Status.Conditions = conditions
		s.save(deploymentKind, d)
	}
}

// collectPodsOf plays the garbage collector for the pods that a deleted ReplicaSet owned without controlling them.
func (s *Server) collectPodsOf(set *appsv1.ReplicaSet) {
	for _, pod := range s.livePods(set.Namespace, labels.Everything()) {
		if slices.ContainsFunc(pod.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == set.UID }) {
			must(s.delete(podKind, Request{}, pod, metav1.DeleteOptions{}))
		}
	}
}

func hashOf(d *appsv1.Deployment) string {
	template, err := json.Marshal(d.Spec.Template)
	must(err)
	return fmt.Sprintf("h%08x", crc32.ChecksumIEEE(template))
}

func (s *Server) addReplicaSet(d *appsv1.Deployment) *appsv1.ReplicaSet {
	spec, hash := d.Spec.DeepCopy(), hashOf(d)
	spec.Selector.MatchLabels[hashLabel], spec.Template.Labels[hashLabel] = hash, hash
	set := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name + "-" + hash, OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(d, deploymentKind)}},
		Spec:       appsv1.ReplicaSetSpec{Replicas: spec.Replicas, Selector: spec.Selector, Template: spec.Template},
	}
	busy := s.busy
	s.busy = true // It must be known as ours before the controllers see it.
	s.save(replicaSetKind, set)
	s.sets[set.UID], s.busy = true, busy
	return set
}

func (s *Server) scale(set *appsv1.ReplicaSet, replicas int32) *appsv1.ReplicaSet {
	if *set.Spec.Replicas != replicas {
		set = clone(set)
		set.Spec.Replicas = &replicas
		s.save(replicaSetKind, set)
	}
	return set
}
