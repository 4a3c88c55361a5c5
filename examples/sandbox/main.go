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

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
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
	cluster, err := simcluster.New(simcluster.Config{RealEtcd: true, RealSSH: true})
	if err != nil {
		return err
	}
	defer cluster.Close()

	// Given hosts and a way to log in, the plan finds the API and etcd by itself. On a real cluster,
	// WithSSH takes the place of WithConnector, and WithResetter is left out.
	plan, err := noderemove.NewPlan("w1", "cp1").
		WithHosts(cluster.Inventory()...).
		WithConnector(cluster).
		WithResetter(simcluster.Resetter{}).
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

func showWhatRemains(ctx context.Context, out io.Writer, cluster *simcluster.Cluster) error {
	nodes, err := cluster.Admin.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var names []string
	for _, node := range nodes.Items {
		names = append(names, node.Name)
	}
	etcd := cluster.Etcd[0]
	if err := etcd.Real.Put("sandbox", "still here"); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nNodes now: %s\netcd now:  %s, and it takes writes\n", strings.Join(names, ", "), strings.Join(etcd.Members(), ", "))
	return nil
}
