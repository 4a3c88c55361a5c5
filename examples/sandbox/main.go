// Sandbox removes a worker and a control-plane node from a cluster that it starts in its own
// process. It needs Go and nothing else, and changes nothing on this machine.
//
//	go run ./examples/sandbox
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/noderemovetest"
)

const introduction = `This cluster runs inside this process, and goes away with it.

  real       three etcd members with mutual TLS, the SSH connections and their
             tunnels, and the plan with all its checks
  simulated  the API server, the kubelets, the hosts and their reset: no command
             is run on this machine

`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	fmt.Fprint(out, introduction)
	cluster, err := noderemovetest.New(noderemovetest.Config{RealEtcd: true})
	if err != nil {
		return err
	}
	defer cluster.Close()

	// Given hosts and a way to log in, the plan finds the API and etcd by itself. On a real cluster,
	// start from noderemove.NewPlan and add WithSSH.
	plan, err := cluster.NewPlan("w1", "cp1").
		WithRESTConfig(nil).
		WithHosts(cluster.Hosts()...).
		WithEventHandler(func(e noderemove.Event) {
			if e.Kind != noderemove.EventStarted {
				fmt.Fprintln(out, " ", e)
			}
		}).
		SkipConfirmation(true).
		Build(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s\nProgress\n", plan)

	report, err := plan.Run(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "\nDone in %s. On a real cluster, this would be left to do:\n", report.Duration.Round(time.Millisecond))
	for _, followUp := range report.FollowUps {
		fmt.Fprintln(out, "  -", followUp)
	}
	return showWhatRemains(ctx, out, cluster)
}

func showWhatRemains(ctx context.Context, out io.Writer, cluster *noderemovetest.Cluster) error {
	nodes, err := cluster.Client().CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var names []string
	for _, node := range nodes.Items {
		names = append(names, node.Name)
	}
	if err := cluster.WriteToEtcd(); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nNodes now: %s\netcd now:  %s, and it takes writes\n", strings.Join(names, ", "), strings.Join(cluster.EtcdMembers(), ", "))
	return nil
}
