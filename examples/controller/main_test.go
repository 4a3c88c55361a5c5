package main

import (
	"context"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/noderemove/noderemovetest"
)

func TestRemovesAnnotatedNodesPastABlockedOneAndAcrossARestart(t *testing.T) {
	cluster, err := noderemovetest.New(noderemovetest.Config{Workers: 3})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	cluster.AddDeployment("shop", "w1")
	cluster.SetBudget("shop", 0)
	nodes := cluster.Client().CoreV1().Nodes()

	start := func() (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { run(ctx, cluster.Client(), cluster.NewPlan) })
		return func() { cancel(); running.Wait() }
	}
	await := func(name, what string, holds func(*corev1.Node, error) bool) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); !holds(nodes.Get(t.Context(), name, metav1.GetOptions{})); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s is not %s", name, what)
			}
		}
	}
	annotate := func(name string) {
		patch := `{"metadata": {"annotations": {"` + annotation + `": "yes"}}}`
		if _, err := nodes.Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	gone := func(_ *corev1.Node, err error) bool { return apierrors.IsNotFound(err) }

	stop := start()
	annotate("w1")
	await("w1", "cordoned", func(node *corev1.Node, err error) bool { return err == nil && node.Spec.Unschedulable })
	annotate("w2")
	await("w2", "removed while w1 is blocked", gone)
	if stop(); cluster.IsReset("w1") {
		t.Fatal("w1 was reset in spite of its PodDisruptionBudget")
	}

	cluster.SetBudget("shop", 1)
	defer start()()
	await("w1", "removed after the restart", gone)
	if !cluster.IsReset("w1") || !cluster.IsReset("w2") || cluster.IsReset("w3") {
		t.Errorf("reset: w1 %t, w2 %t, w3 %t", cluster.IsReset("w1"), cluster.IsReset("w2"), cluster.IsReset("w3"))
	}
}
