package simapi

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kubectl/pkg/util/podutils"
)

var endpointSliceKind = discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice")

func podOf(set *appsv1.ReplicaSet, name string) *corev1.Pod {
	template := set.Spec.Template.DeepCopy()
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: set.Namespace, Name: name, Labels: template.Labels, Annotations: template.Annotations,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(set, replicaSetKind)},
		},
		Spec: template.Spec,
	}
}

// syncReplicaSet returns how many of its pods are ready, and why it cannot create more.
func (s *Server) syncReplicaSet(set *appsv1.ReplicaSet) (ready int, failure string) {
	owned := s.claimPods(set)
	for n := len(owned); n < int(*set.Spec.Replicas) && !s.behavior.NoReplacements && failure == ""; n++ {
		if failure = s.overQuota(set.Namespace); failure == "" {
			s.replaced++
			pod := podOf(set, fmt.Sprint(set.Name, "-", s.replaced))
			s.replace(pod, pod.Name)
		}
	}
	sortForDeletion(owned)
	excess := max(0, len(owned)-int(*set.Spec.Replicas))
	for _, pod := range owned[:excess] {
		must(s.delete(podKind, Request{}, pod, metav1.DeleteOptions{}))
	}
	return len(slices.DeleteFunc(owned[excess:], func(pod *corev1.Pod) bool { return !podutils.IsPodReady(pod) })), failure
}

// claimPods releases the pods that no longer match, adopts the orphans that do, and returns its own.
func (s *Server) claimPods(set *appsv1.ReplicaSet) (owned []*corev1.Pod) {
	selector := parsed(set.Spec.Selector)
	for _, pod := range s.livePods(set.Namespace, labels.Everything()) {
		matches, ours := selector.Matches(labels.Set(pod.Labels)), metav1.IsControlledBy(pod, set)
		switch {
		case ours && !matches:
			pod = clone(pod)
			pod.OwnerReferences = nil
			s.save(podKind, pod)
		case matches && metav1.GetControllerOfNoCopy(pod) == nil:
			pod = clone(pod)
			pod.OwnerReferences = slices.DeleteFunc(pod.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == set.UID })
			pod.OwnerReferences = append(pod.OwnerReferences, *metav1.NewControllerRef(set, replicaSetKind))
			s.save(podKind, pod)
			owned = append(owned, pod)
		case ours:
			owned = append(owned, pod)
		}
	}
	return owned
}

// sortForDeletion follows the real controller: unscheduled, unready, cheap, crowded and new pods go first.
func sortForDeletion(pods []*corev1.Pod) {
	neighbours := map[string]int{}
	for _, pod := range pods {
		neighbours[pod.Spec.NodeName]++
	}
	progress := func(pod *corev1.Pod) int {
		return slices.Index([]bool{pod.Spec.NodeName == "", pod.Status.Phase == corev1.PodPending, !podutils.IsPodReady(pod), true}, true)
	}
	cost := func(pod *corev1.Pod) int {
		n, _ := strconv.Atoi(pod.Annotations[corev1.PodDeletionCost]) // Unset means 0.
		return n
	}
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(progress(a), progress(b)), cmp.Compare(cost(a), cost(b)),
			cmp.Compare(neighbours[b.Spec.NodeName], neighbours[a.Spec.NodeName]), b.CreationTimestamp.Compare(a.CreationTimestamp.Time))
	})
}

func (s *Server) overQuota(namespace string) string {
	for _, quota := range all[*corev1.ResourceQuota](s, quotaKind, namespace) {
		if limit, ok := quota.Spec.Hard[corev1.ResourcePods]; ok && int64(len(s.shelves[shelf{kind: podKind, namespace: namespace}])) >= limit.Value() {
			return "pods is forbidden: exceeded quota: " + quota.Name
		}
	}
	return ""
}

// syncEndpoints gives each Service that has a selector one EndpointSlice.
func (s *Server) syncEndpoints(namespace string) {
	for _, service := range all[*corev1.Service](s, serviceKind, namespace) {
		if len(service.Spec.Selector) == 0 {
			continue
		}
		slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: service.Name + "-simulated", Labels: map[string]string{discoveryv1.LabelServiceName: service.Name},
		}}
		for _, pod := range s.livePods(namespace, labels.SelectorFromValidatedSet(service.Spec.Selector)) {
			if pod.Status.Phase == corev1.PodRunning {
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
					Conditions: discoveryv1.EndpointConditions{Ready: new(podutils.IsPodReady(pod))}, NodeName: new(pod.Spec.NodeName),
					TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: namespace, Name: pod.Name, UID: pod.UID},
				})
			}
		}
		if old, ok := s.get(endpointSliceKind, namespace, slice.Name).(*discoveryv1.EndpointSlice); !ok || !reflect.DeepEqual(old.Endpoints, slice.Endpoints) {
			s.save(endpointSliceKind, slice)
		}
	}
}
