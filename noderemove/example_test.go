package noderemove_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// exampleClient stands in for a real cluster's clientset.
func exampleClient() kubernetes.Interface {
	return fake.NewClientset(
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node5"}},
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "storage1"}})
}

func Example() {
	ctx := context.Background()
	plan, err := noderemove.NewPlan("node5").
		WithKubeClient(exampleClient()).
		ResetNodes(false).
		SkipConfirmation(true).
		Build(ctx)
	if err != nil {
		log.Fatal(err)
	}
	report, err := plan.Run(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range report.Targets[0].Steps {
		fmt.Println(step.Step, step.Status)
	}
	// Output:
	// cordon done
	// drain done
	// volumes done
	// replacements done
	// reset skipped
	// delete done
}

func ExampleUnknownNameError() {
	_, err := noderemove.NewPlan("nod5").WithKubeClient(exampleClient()).ResetNodes(false).Build(context.Background())
	if unknown, ok := errors.AsType[*noderemove.UnknownNameError](err); ok {
		fmt.Println(unknown.Name, "is close to", unknown.Near)
	}
	// Output: nod5 is close to [node5]
}

// A hook's error stops the node before the step has done anything.
func ExampleBuilder_WithBeforeHook() {
	ctx := context.Background()
	plan, err := noderemove.NewPlan("storage1").
		WithKubeClient(exampleClient()).
		ResetNodes(false).
		SkipConfirmation(true).
		WithBeforeHook(func(_ context.Context, at noderemove.HookPoint) error {
			if at.Step == noderemove.StepDrain {
				return errors.New("its replicas are still being copied")
			}
			return nil
		}).
		Build(ctx)
	if err != nil {
		log.Fatal(err)
	}
	_, err = plan.Run(ctx)
	if failure, ok := errors.AsType[*noderemove.StepError](err); ok {
		fmt.Println(failure.Node, "stopped at", failure.Step)
	}
	// Output: storage1 stopped at drain
}

func ExampleBuilder_WithEventHandler() {
	ctx := context.Background()
	plan, err := noderemove.NewPlan("node5").
		WithKubeClient(exampleClient()).
		Tags("pre-remove").
		SkipConfirmation(true).
		WithEventHandler(func(e noderemove.Event) {
			if e.Kind == noderemove.EventStarted && e.Node != "" {
				fmt.Println(e)
			}
		}).
		Build(ctx)
	if err == nil {
		_, err = plan.Run(ctx)
	}
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// node5 cordon: started
	// node5 drain: started
	// node5 volumes: started
	// node5 replacements: started
}
