// A program in a module of its own, on the public API alone.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func main() {
	ctx := context.Background()
	cfg, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	plan, err := noderemove.NewPlan(os.Args[1:]...).
		WithKubeClient(kubernetes.NewForConfigOrDie(cfg)).
		ResetNodes(false).
		SkipConfirmation(true).
		DrainRetries(3).
		Build(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(plan)
	report, err := plan.Run(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("complete:", report.Targets[0].Complete)
}
