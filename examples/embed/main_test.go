package main

import (
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func TestAJobIsLeftToFinish(t *testing.T) {
	job := simapi.Pod("report-1", "w1", "report")
	job.Labels["batch.kubernetes.io/job-name"] = "report"
	api := simapi.New(simapi.Node("w1"), simapi.Node("w2"), simapi.Pod("web-1", "w1", "web"), job)
	defer api.Close()
	api.Behave(simapi.Behavior{NoReplacements: true})
	time.AfterFunc(500*time.Millisecond, func() { api.Remove(job) })

	var audit strings.Builder
	if err := scaleDown(t.Context(), api.RESTConfig(), &audit, []string{"w1"}); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(audit.String(), `"step":"drain","message":"1 pod evicted"`) {
		t.Errorf("the audit log:\n%s", &audit)
	}
	if _, err := api.Client().CoreV1().Nodes().Get(t.Context(), "w1", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the Node: %v", err)
	}
}
