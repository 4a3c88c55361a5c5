package noderemove_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/noderemovetest"
)

// exampleCluster is simulated. On a real cluster, start from [noderemove.NewPlan].
func exampleCluster() *noderemovetest.Cluster {
	cluster, err := noderemovetest.New(noderemovetest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	return cluster
}

// A Node is drained for a reboot, and then put back in service.
func ExampleBuilder_Undo() {
	cluster := exampleCluster()
	defer cluster.Close()
	for _, b := range []*noderemove.Builder{cluster.NewPlan("w2").DrainOnly(true), cluster.NewPlan("w2").Undo(true)} {
		report, err := b.SkipConfirmation(true).Start(context.Background()).Wait()
		fmt.Println(report.Operation, report.Targets[0].Complete, report.Targets[0].CanUndo, err)
	}
	// Output:
	// drain true true <nil>
	// undo true false <nil>
}

// The plan foresees an outage, and a surge prevents it.
func ExampleBuilder_FailOnWarnings() {
	cluster := exampleCluster()
	defer cluster.Close()
	cluster.AddDeployment("shop", "w2")
	b := cluster.NewPlan("w2").FailOnWarnings(true, "all-replicas")

	_, err := b.DrainSurge(false).Build(context.Background())
	fmt.Println(noderemove.ErrorCode(err))
	_, err = b.DrainSurge(true).Build(context.Background())
	fmt.Println(err)
	// Output:
	// fail-on-warnings
	// <nil>
}

// Only the plan that was approved can run.
func ExampleBuilder_ExpectDigest() {
	cluster := exampleCluster()
	defer cluster.Close()
	approved, err := cluster.NewPlan("w2").Build(context.Background())
	if err != nil {
		fmt.Println(err)
		return
	}
	_, err = cluster.NewPlan("w2").DrainDisableEviction(true).ExpectDigest(approved.Digest).Build(context.Background())
	fmt.Println(errors.Is(err, noderemove.ErrPlanOutdated))
	// Output: true
}

// A step of your own destroys the machine before its Node is deleted.
func ExampleBuilder_WithStep() {
	cluster := exampleCluster()
	defer cluster.Close()
	_, err := cluster.NewPlan("w2").SkipConfirmation(true).
		WithStep(noderemove.CustomStep{Name: "destroy-vm", Before: noderemove.StepDelete, Run: func(_ context.Context, t noderemove.Target) error {
			fmt.Println("destroying", t.Name)
			return nil
		}}).
		Start(context.Background()).Wait()
	fmt.Println(err)
	// Output:
	// destroying w2
	// <nil>
}
