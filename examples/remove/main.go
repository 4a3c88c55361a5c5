// Remove takes nodes out of a real cluster, with a kubeconfig and SSH. It shows the plan and asks
// first. It then really drains the nodes and resets their hosts.
//
//	go run ./examples/remove -kubeconfig admin.conf -user deploy node5 node6
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func main() {
	kubeconfig := flag.String("kubeconfig", clientcmd.RecommendedHomeFile, "the cluster's kubeconfig")
	user := flag.String("user", "", "the SSH user, who needs sudo without a password")
	flag.Parse()
	if err := remove(*kubeconfig, *user, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func remove(kubeconfig, user string, nodes []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	cfg, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	plan, err := noderemove.NewPlan(nodes...).
		WithRESTConfig(cfg).
		WithSSH(executor.SSHConfig{User: user}, executor.SudoConfig{}).
		WithConfirmer(noderemove.Prompt(os.Stdin, os.Stdout)).
		WithEventHandler(func(e noderemove.Event) { fmt.Println(e) }).
		Build(ctx)
	if err != nil {
		return err
	}
	report, err := plan.Run(ctx)
	for _, followUp := range report.FollowUps {
		fmt.Println("Left to do:", followUp)
	}
	return err
}
