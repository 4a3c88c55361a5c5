package drain_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func TestClientGosFakeWorksWithAReactorThatDeletes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Nothing updates this budget as it is used.
		budget := simapi.Budget("db", 1)
		budget.Status.DisruptionsAllowed = 1
		objects := []runtime.Object{
			simapi.Node("w1"), simapi.Node("w2"), simapi.Pod("neighbour", "w2", "web"), simapi.Attachment("other", "w2"),
			budget, simapi.Pod("db-0", "w1", "db"), simapi.Pod("db-1", "w1", "db"),
		}
		for i := range 300 {
			objects = append(objects, simapi.Pod(fmt.Sprint("web-", i), "w1", "web"))
		}
		client := fake.NewClientset(objects...)
		client.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
			eviction := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction)
			return true, nil, client.Tracker().Delete(action.GetResource(), eviction.Namespace, eviction.Name)
		})
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		// A wrapper hides the fake's own methods.
		for name, err := range everyCall(ctx, drain.New(struct{ kubernetes.Interface }{client}), w1) {
			if err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
		if err != nil || len(pods.Items) != 1 || pods.Items[0].Name != "neighbour" {
			t.Errorf("%d pods are left: %v", len(pods.Items), err)
		}
	})
}

func TestClientGosFakeWithoutAReactorEndsAtTheDeadline(t *testing.T) {
	inWorld(t, func(w *world) {
		w.drainer = drain.New(fake.NewClientset(simapi.Node("w1"), simapi.Pod("web", "w1", "web")))
		w.timesOut(w1, "default/web [terminating: evicted, and not gone yet]")
	})
}
