// Embed is the scale-down step of a tool that owns its machines, and so destroys them itself instead
// of resetting them. It adds a check, a step and an event handler, and lets Jobs finish first.
//
//	go run ./examples/embed -kubeconfig admin.conf node5
//
// It does not ask: it really drains the workers that it is given and deletes their Nodes.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func main() {
	kubeconfig := flag.String("kubeconfig", clientcmd.RecommendedHomeFile, "the cluster's kubeconfig")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	cfg, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err == nil {
		err = scaleDown(ctx, cfg, os.Stdout, flag.Args(), func(_ context.Context, t noderemove.Target) error {
			_, err := fmt.Fprintf(os.Stderr, "A real tool would now destroy the machine %q of %s.\n", t.ProviderID, t.Name)
			return err
		})
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func scaleDown(ctx context.Context, cfg *rest.Config, audit io.Writer, nodes []string, destroy func(context.Context, noderemove.Target) error) error {
	events := json.NewEncoder(audit)
	plan, err := noderemove.NewPlan(nodes...).
		WithRESTConfig(cfg).
		WithCheck(workersOnly).
		DrainWaitSelector("batch.kubernetes.io/job-name").
		ResetNodes(false).
		WithStep(noderemove.CustomStep{Name: "destroy-vm", Before: noderemove.StepDelete, Run: destroy}).
		WithEventHandler(func(e noderemove.Event) { _ = events.Encode(e) }).
		SkipConfirmation(true).
		Build(ctx)
	if err != nil {
		return err
	}
	_, err = plan.Run(ctx)
	return err
}

// workersOnly is this tool's own policy.
func workersOnly(_ context.Context, t noderemove.Target) error {
	if !slices.Equal(t.Roles, []noderemove.Role{noderemove.RoleWorker}) {
		return fmt.Errorf("scaling down takes only workers: %w", noderemove.ErrPermanent)
	}
	return nil
}
