package simapi_test

import (
	"fmt"
	"net/http/httptest"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func start(t *testing.T, objects ...runtime.Object) *simapi.Server {
	s := simapi.New(objects...)
	t.Cleanup(s.Close)
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAWatchFromAListSeesWhatEntersAndLeavesItsSelector(t *testing.T) {
	for _, mediaType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		s := start(t, simapi.Pod("a", "w1", "web"), simapi.Pod("other-node", "w2", "web"), simapi.Pod("other-app", "w1", "db"))
		cfg := s.RESTConfig()
		cfg.ContentType = mediaType
		pods := kubernetes.NewForConfigOrDie(cfg).CoreV1().Pods("default")
		options := metav1.ListOptions{LabelSelector: "app=web", FieldSelector: "spec.nodeName=w1"}
		list, err := pods.List(t.Context(), options)
		must(t, err)

		_, err = pods.Create(t.Context(), simapi.Pod("b", "w1", "web"), metav1.CreateOptions{})
		must(t, err)
		options.ResourceVersion = list.ResourceVersion
		stream, err := pods.Watch(t.Context(), options)
		must(t, err)
		_, err = pods.Patch(t.Context(), "a", types.MergePatchType, []byte(`{"metadata":{"labels":{"app":"db"}}}`), metav1.PatchOptions{})
		must(t, err)

		got := fmt.Sprint(len(list.Items))
		for range 2 {
			event := <-stream.ResultChan()
			got += fmt.Sprintf(", %s %s", event.Type, event.Object.(*corev1.Pod).Name)
		}
		s.BreakWatches()
		if _, open := <-stream.ResultChan(); open || got != "1, ADDED b, DELETED a" {
			t.Errorf("%s: got %s; still open: %t", mediaType, got, open)
		}
	}
}

func TestStaleWritesConflict(t *testing.T) {
	nodes := start(t, simapi.Node("w1")).Client().CoreV1().Nodes()
	stale, err := nodes.Get(t.Context(), "w1", metav1.GetOptions{})
	must(t, err)
	_, err = nodes.Update(t.Context(), stale, metav1.UpdateOptions{})
	must(t, err)

	_, updated := nodes.Update(t.Context(), stale, metav1.UpdateOptions{})
	for i, err := range []error{
		updated,
		nodes.Delete(t.Context(), "w1", *metav1.NewPreconditionDeleteOptions("older")),
		nodes.Delete(t.Context(), "w1", *metav1.NewRVDeletionPrecondition(stale.ResourceVersion)),
	} {
		if !apierrors.IsConflict(err) {
			t.Errorf("write %d: got %v", i, err)
		}
	}
}

func TestASecondListenerSharesTheStoreAndTheDenials(t *testing.T) {
	s := start(t, simapi.Node("w1"))
	s.Deny(func(a authorizationv1.ResourceAttributes) bool { return a.Verb == "delete" })
	second := httptest.NewServer(s)
	defer second.Close()
	client := kubernetes.NewForConfigOrDie(&rest.Config{Host: second.URL})

	_, err := client.CoreV1().Nodes().Get(t.Context(), "w1", metav1.GetOptions{})
	must(t, err)
	for verb, want := range map[string]bool{"get": true, "delete": false} {
		review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(t.Context(), &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb}},
		}, metav1.CreateOptions{})
		if must(t, err); review.Status.Allowed != want {
			t.Errorf("%s allowed: %t", verb, review.Status.Allowed)
		}
	}
	err = client.CoreV1().Nodes().Delete(t.Context(), "w1", metav1.DeleteOptions{})
	if writes := fmt.Sprint(s.Writes()); !apierrors.IsForbidden(err) || writes != "[delete nodes w1]" {
		t.Errorf("got %v, and writes %s", err, writes)
	}
}
