package drain_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func criticalPod(name string) *corev1.Pod {
	pod := simapi.Pod(name, "w1", name)
	pod.Spec.PriorityClassName = "system-cluster-critical"
	return pod
}

// evictionTimes records when each pod was last offered for eviction.
func (w *world) evictionTimes() func() string {
	times := make(chan string, 1000)
	w.Intercept(func(out http.ResponseWriter, req simapi.Request, serve func(http.ResponseWriter)) {
		if isEviction(req) {
			times <- fmt.Sprint(req.Name, "@", time.Since(w.began))
		}
		serve(out)
	})
	return func() string {
		var all []string
		for len(times) > 0 {
			all = append(all, <-times)
		}
		slices.Sort(all)
		return strings.Join(all, " ")
	}
}

func TestACriticalPodWaitsForStoppingPodsButNotForOnesThatABudgetHolds(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(simapi.Behavior{StopDelay: 5 * time.Second})
		budget := simapi.Budget("storage", 0)
		w.Add(criticalPod("user"), simapi.Pod("storage", "w1", "storage"), simapi.Pod("web", "w1", "web"), budget)
		// The storage operator lifts the budget once the pod that uses the storage has left.
		w.on(func(req simapi.Request) bool { return req.Name == "user" }, 1, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
			time.AfterFunc(6*time.Second, func() { w.Remove(budget) })
			serve(out)
		})
		times := w.evictionTimes()
		w.drains(w1, 3, 16*time.Second)
		if got := times(); got != "storage@0s storage@11s user@5s web@0s" {
			w.Errorf("evictions: %s", got)
		}
	})
}

func TestThePodOfADaemonSetOfAnotherAPIGroupStays(t *testing.T) {
	inWorld(t, func(w *world) {
		_, live := simapi.DaemonPod("live", "w1")
		live.OwnerReferences[0].APIVersion = "apps.kruise.io/v1alpha1"
		failed := live.DeepCopy()
		failed.Name, failed.Status.Phase = "failed", corev1.PodFailed
		w.Add(live, failed)
		if w.drains(w1, 1, 0); w.evictions()[0].Name != "failed" {
			w.Errorf("evictions: %v", w.evictions())
		}
	})
}

// addWebhook adds a webhook for a resource, served by these pods through the Service default/hook.
func (w *world) addWebhook(resource string, edit func(*admissionv1.ValidatingWebhook), pods ...*corev1.Pod) {
	hook := admissionv1.ValidatingWebhook{
		Name:         "guard.example.com",
		ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "default", Name: "hook"}},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource}},
		}},
	}
	if edit != nil {
		edit(&hook)
	}
	slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "hook-1", Labels: map[string]string{discoveryv1.LabelServiceName: "hook"}}}
	for _, pod := range pods {
		w.Add(pod)
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			NodeName: &pod.Spec.NodeName, TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name},
		})
	}
	w.Add(slice, &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "guard"}, Webhooks: []admissionv1.ValidatingWebhook{hook}})
}

func TestAWebhooksOwnPodsGoLast(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(simapi.Behavior{StartDelay: 8 * time.Second, StopDelay: 5 * time.Second})
		w.addWebhook("pods/eviction", nil, simapi.Pod("hook", "w1", "hook"))
		w.addPods(2, "w1", "web")
		w.Add(criticalPod("dns"), simapi.Budget("web", 1))
		times := w.evictionTimes()
		w.drains(w1, 4, 18*time.Second)
		if got := times(); got != "dns@5s hook@13s web-000@0s web-001@8s" {
			w.Errorf("evictions: %s", got)
		}
	})
}

func TestAWebhookThatIsDownIsTheCauseOfWaiting(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addPods(1, "w1", "web")
		w.refuse(isEviction, always, apierrors.NewInternalError(errors.New(`failed calling webhook "guard.example.com": no endpoints available`)))
		w.timesOut(w1, "default/web-000 [admission: ", "guard.example.com")
	})
}

func TestABudgetsNumbersNeverContradictItsRefusal(t *testing.T) {
	for want, status := range map[string]policyv1.PodDisruptionBudgetStatus{
		"allows no further disruption until its controller has counted 1 recent eviction": {
			DisruptedPods: map[string]metav1.Time{"web-9": {}},
		},
		"allows no disruption, because its controller reports: found no controllers for pod": {
			Conditions: []metav1.Condition{{Type: policyv1.DisruptionAllowedCondition, Reason: policyv1.SyncFailedReason, Message: "found no controllers for pod"}},
		},
		"refused the last attempt to evict it": {DisruptionsAllowed: 1},
	} {
		simulate(t, want, func(w *world) {
			w.Behave(simapi.Behavior{FrozenBudgets: true})
			budget := simapi.Budget("web", 1)
			budget.Status = status
			budget.Status.CurrentHealthy, budget.Status.ExpectedPods, budget.Status.DesiredHealthy = 4, 4, 3
			w.Add(simapi.Pod("web-0", "w1", "web"), budget)
			w.refuse(isEviction, always, apierrors.NewTooManyRequests("The disruption budget web needs 3 healthy pods and has 4 currently", 0))
			if detail := w.timesOut(w1, "[budget: PodDisruptionBudget default/web "+want)[0].Detail; strings.Contains(detail, "4") {
				w.Errorf("got %q", detail)
			}
		})
	}
}

func TestAPodThatItsKubeletIsRemovingIsNotSaidToHaveHadNoGracePeriod(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(simapi.Behavior{StopDelay: time.Hour})
		// This is how a pod looks between the kubelet's last delete and its removal from storage.
		pod := simapi.Pod("web-0", "w1", "web")
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.Now()), new(int64(0))
		w.Add(pod)
		w.timesOut(w1, "default/web-0 [terminating: the API server is removing it]")
	})
}

func TestEvictionsUnderOneBudgetDoNotCollideOnItsStatus(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addPods(110, "w1", "web")
		w.Add(simapi.Budget("web", 110))
		// The real server reads the budget, writes its status, and sleeps half a second after a conflict.
		var version atomic.Int32
		w.on(isEviction, always, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
			for w.Context().Err() == nil {
				read := version.Load()
				if w.stall(10 * time.Millisecond); version.CompareAndSwap(read, read+1) {
					break
				}
				w.stall(500 * time.Millisecond)
			}
			serve(out)
		})
		w.drains(w1, 110, 1100*time.Millisecond)
	})
}
