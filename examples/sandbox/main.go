// Sandbox shows a finding, a surge, an undo, a refusal, a move and a removal on a cluster that it
// starts in its own process. It needs Go and nothing else, and changes nothing on this machine.
//
//	go run ./examples/sandbox
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/noderemovetest"
)

const introduction = `This cluster runs inside this process, and ends with it.
  real       the plan with all its checks, the drain, and their requests to the API
  simulated  the API server, etcd, the kubelets, the hosts, their files and
             their reset: no command is run on this machine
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
	cluster, err := noderemovetest.New(noderemovetest.Config{})
	if err != nil {
		return err
	}
	defer cluster.Close()
	cluster.AddDeployment("shop", "w2")
	cluster.AddLocalVolume("orders", "w1")

	// Given hosts and a way to log in, a plan finds the API by itself. On a real cluster,
	// start from noderemove.NewPlan and add WithSSH.
	newPlan := func(names ...string) *noderemove.Builder {
		return cluster.NewPlan(names...).WithRESTConfig(nil).WithHosts(cluster.Hosts()...).SkipConfirmation(true).
			WithEventHandler(func(e noderemove.Event) {
				if e.Kind == noderemove.EventFinished && e.Node != "" {
					fmt.Fprintln(out, " ", e)
				}
			})
	}
	for i, scene := range []struct {
		title    string
		builder  *noderemove.Builder
		onlyPlan bool
	}{
		{"Without a surge, the only pod of shop would be down for a while (--check)", newPlan("w2").DrainOnly(true).DrainSurge(false), true},
		{"By default, its replacement starts first (--drain-only)", newPlan("w2").DrainOnly(true), false},
		{"An undo puts w2 back in service (--undo)", newPlan("w2").Undo(true), false},
		{"The removal of w1 is refused, because only w1 has the data of orders", newPlan("w1"), true},
		{"That data moves (--move-volumes), and w1 leaves with etcd's leader", newPlan("w1", "cp1").MoveVolumes(true), false},
	} {
		fmt.Fprintf(out, "\n=== %d. %s\n\n", i+1, scene.title)
		plan, err := scene.builder.Build(ctx)
		if scene.onlyPlan && errors.Is(err, noderemove.ErrLossNotAccepted) {
			fmt.Fprintln(out, "Refused:", err)
			continue
		}
		if err != nil {
			return err
		}
		fmt.Fprintln(out, plan)
		if scene.onlyPlan {
			continue
		}
		if _, err := plan.Run(ctx); err != nil {
			return err
		}
		if err := showCluster(ctx, out, cluster); err != nil {
			return err
		}
	}
	return nil
}

func showCluster(ctx context.Context, out io.Writer, cluster *noderemovetest.Cluster) error {
	nodes, err := cluster.Client().CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var names []string
	for _, node := range nodes.Items {
		if node.Spec.Unschedulable {
			node.Name += " (cordoned)"
		}
		names = append(names, node.Name)
	}
	if err := cluster.WriteToEtcd(); err != nil {
		return err
	}
	fmt.Fprintf(out, "\nNodes now: %s\netcd now:  %s, and it accepts writes\n", strings.Join(names, ", "), strings.Join(cluster.EtcdMembers(), ", "))
	pod, err := cluster.Client().CoreV1().Pods("default").Get(ctx, "orders-0", metav1.GetOptions{})
	if err != nil {
		return err
	}
	rows := strings.Count(cluster.VolumeFiles("orders", pod.Spec.NodeName)["rows"], "\n")
	fmt.Fprintf(out, "orders:    runs on %s, and has %d rows\n", pod.Spec.NodeName, rows)
	return nil
}
