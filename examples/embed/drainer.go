package main

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/drain"
)

// jobsFirst lets Jobs finish before it evicts. The rest of a Drainer it takes from the library's.
type jobsFirst struct {
	drain.Drainer
	client kubernetes.Interface
}

func newJobsFirst(client kubernetes.Interface) jobsFirst { return jobsFirst{drain.New(client), client} }

func (d jobsFirst) Drain(ctx context.Context, req drain.Request) (drain.Result, error) {
	err := wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		jobs, err := d.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{
			LabelSelector: "batch.kubernetes.io/job-name",
			FieldSelector: "status.phase=Running,spec.nodeName=" + req.Node.Name,
		})
		return err == nil && (req.NoWait || len(jobs.Items) == 0), err
	})
	if err != nil {
		return drain.Result{}, fmt.Errorf("waiting for Jobs to finish: %w", err)
	}
	return d.Drainer.Drain(ctx, req)
}
