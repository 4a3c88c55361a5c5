package main

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/noderemovetest"
)

func TestAJobIsLeftToFinish(t *testing.T) {
	cluster, err := noderemovetest.New(noderemovetest.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	job := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "report-1", Labels: map[string]string{"batch.kubernetes.io/job-name": "report"}},
		Spec:       corev1.PodSpec{NodeName: "w2"},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
	cluster.Add(job)
	time.AfterFunc(500*time.Millisecond, func() {
		if err := cluster.Client().CoreV1().Pods("default").Delete(t.Context(), job.Name, metav1.DeleteOptions{}); err != nil {
			t.Errorf("the Job was not left to finish: %v", err)
		}
	})

	var audit strings.Builder
	var destroyed []string
	if err := scaleDown(t.Context(), cluster.RESTConfig(), &audit, []string{"w2"}, func(_ context.Context, t noderemove.Target) error {
		destroyed = append(destroyed, t.Name)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(audit.String(), `"step":"drain","message":"1 pod evicted"`) || !slices.Equal(destroyed, []string{"w2"}) {
		t.Errorf("destroyed %v, with the audit log:\n%s", destroyed, &audit)
	}
	if _, err := cluster.Client().CoreV1().Nodes().Get(t.Context(), "w2", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the Node: %v", err)
	}
}
