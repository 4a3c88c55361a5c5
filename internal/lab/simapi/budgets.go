package simapi

import (
	"cmp"
	"fmt"
	"net/http"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kubectl/pkg/util/podutils"
)

func (s *Server) evict(pod *corev1.Pod, req Request) error {
	var eviction policyv1.Eviction
	if err := req.Decode(&eviction); err != nil {
		return err
	}
	if ns, ok := s.get(namespaceKind, "", pod.Namespace).(*corev1.Namespace); ok && ns.Status.Phase == corev1.NamespaceTerminating {
		err := apierrors.NewForbidden(req.groupResource(), pod.Name,
			fmt.Errorf("unable to create new content in namespace %s because it is being terminated", ns.Name))
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
		return err
	}
	if err := s.askBudgets(pod); err != nil {
		return err
	}
	return s.delete(podKind, req, pod, *cmp.Or(eviction.DeleteOptions, &metav1.DeleteOptions{}))
}

func (s *Server) askBudgets(pod *corev1.Pod) error {
	budgets := s.budgetsOf(pod)
	if len(budgets) == 0 || finished(pod) || pod.Status.Phase == corev1.PodPending || pod.DeletionTimestamp != nil {
		return nil
	}
	if len(budgets) > 1 {
		return &apierrors.StatusError{ErrStatus: metav1.Status{
			Code:    http.StatusInternalServerError,
			Message: "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
		}}
	}
	budget, status := budgets[0], budgets[0].Status
	policy := budget.Spec.UnhealthyPodEvictionPolicy
	switch {
	case !podutils.IsPodReady(pod) && (policy != nil && *policy == policyv1.AlwaysAllow ||
		status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy):
		return nil
	case status.ObservedGeneration < budget.Generation:
		return refusal(10, fmt.Sprintf("The disruption budget %s is still being processed by the server.", budget.Name))
	case status.DisruptionsAllowed <= 0:
		return refusal(0, fmt.Sprintf("The disruption budget %s needs %d healthy pods and has %d currently",
			budget.Name, status.DesiredHealthy, status.CurrentHealthy))
	}
	if s.behavior.FrozenBudgets {
		budget = clone(budget)
		budget.Status.DisruptionsAllowed--
		s.save(budgetKind, budget)
	}
	return nil
}

func refusal(retryAfter int, cause string) error {
	err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", retryAfter)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: cause}}
	return err
}

func selectorOf(budget *policyv1.PodDisruptionBudget) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}

func (s *Server) budgetsOf(pod *corev1.Pod) (budgets []*policyv1.PodDisruptionBudget) {
	for _, obj := range s.shelves[shelf{kind: budgetKind, namespace: pod.Namespace}] {
		if budget := obj.(*policyv1.PodDisruptionBudget); selectorOf(budget).Matches(labels.Set(pod.Labels)) {
			budgets = append(budgets, budget)
		}
	}
	return budgets
}

// recount plays the disruption controller. Unless it can read a Deployment's scale, it expects as many
// pods as it has ever seen at once.
func (s *Server) recount(budget *policyv1.PodDisruptionBudget) {
	if s.behavior.FrozenBudgets {
		return
	}
	status := policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation}
	selector := selectorOf(budget)
	scales := map[string]int32{}
	for _, obj := range s.shelves[shelf{kind: podKind, namespace: budget.Namespace}] {
		if pod := obj.(*corev1.Pod); pod.DeletionTimestamp == nil && selector.Matches(labels.Set(pod.Labels)) {
			status.ExpectedPods++
			if d := s.deploymentOf(pod); d != nil {
				scales[d.Name] = *d.Spec.Replicas
			}
			if podutils.IsPodReady(pod) {
				status.CurrentHealthy++
			}
		}
	}
	status.ExpectedPods = max(status.ExpectedPods, budget.Status.ExpectedPods)
	if len(scales) > 0 {
		status.ExpectedPods = 0
		for _, replicas := range scales {
			status.ExpectedPods += replicas
		}
	}
	amount, _ := intstr.GetScaledValueFromIntOrPercent(cmp.Or(budget.Spec.MaxUnavailable, budget.Spec.MinAvailable), int(status.ExpectedPods), true)
	status.DesiredHealthy = int32(amount)
	if budget.Spec.MaxUnavailable != nil {
		status.DesiredHealthy = max(0, status.ExpectedPods-int32(amount))
	}
	status.DisruptionsAllowed = max(0, status.CurrentHealthy-status.DesiredHealthy)
	if !reflect.DeepEqual(status, budget.Status) {
		counted := clone(budget)
		counted.Status = status
		s.record(change{kind: budgetKind, before: budget, after: counted})
	}
}
