// Embed is the scale-down step of a tool that owns its machines, and so destroys them itself instead
// of resetting them. It brings its own Drainer, a hook and an event handler.
//
//	go run ./examples/embed -kubeconfig admin.conf node5
//
// It does not ask: it really drains the workers that it is given and deletes their Nodes.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"

	"k8s.io/client-go/kubernetes"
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
		err = scaleDown(ctx, cfg, os.Stdout, flag.Args())
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func scaleDown(ctx context.Context, cfg *rest.Config, audit io.Writer, nodes []string) error {
	client, err := kubernetes.NewForConfig(cfg)
	if err != nil {
		return err
	}
	log := json.NewEncoder(audit)
	plan, err := noderemove.NewPlan(nodes...).
		WithRESTConfig(cfg).
		WithDrainer(newJobsFirst(client)).
		WithBeforeHook(workersOnly).
		WithEventHandler(func(e noderemove.Event) { _ = log.Encode(e) }).
		ResetNodes(false).
		SkipConfirmation(true).
		Build(ctx)
	if err != nil {
		return err
	}
	_, err = plan.Run(ctx)
	return err
}

// workersOnly is this tool's own policy. Its error comes before the cordon, the first change.
func workersOnly(_ context.Context, at noderemove.HookPoint) error {
	if !slices.Equal(at.Target.Roles, []noderemove.Role{noderemove.RoleWorker}) {
		return errors.New("scaling down takes only workers")
	}
	return nil
}
