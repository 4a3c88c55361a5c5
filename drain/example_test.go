package drain_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func Example() {
	// A simulated cluster stands in for yours.
	cluster := simapi.New(simapi.Node("w1"), simapi.Node("w2"),
		simapi.Pod("web-1", "w1", "web"), simapi.Pod("web-2", "w1", "web"), simapi.Budget("web", 1))
	defer cluster.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	drainer, req := drain.New(cluster.Client()), drain.Request{Node: drain.Node{Name: "w1"}}
	if err := drainer.Cordon(ctx, req.Node); err != nil {
		log.Panic(err)
	}
	result, err := drainer.Drain(ctx, req)
	if err != nil {
		log.Panic(err)
	}
	if err := drainer.WaitForVolumes(ctx, req); err != nil {
		log.Panic(err)
	}
	fmt.Println("evicted:", result.Evicted)
	// Output: evicted: 2
}

func ExampleRequest_surge() {
	// The only replica of web is on w1, and its budget allows no disruption.
	cluster := simapi.New(simapi.Node("w1"), simapi.Node("w2"), simapi.Budget("web", 0))
	defer cluster.Close()
	cluster.AddDeployment("web", "w1")

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	drainer, req := drain.New(cluster.Client()), drain.Request{Node: drain.Node{Name: "w1"}, Surge: true}
	if err := drainer.Cordon(ctx, req.Node); err != nil {
		log.Panic(err)
	}
	result, err := drainer.Drain(ctx, req)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println("replaced before they were evicted:", result.Surged)
	// Output: replaced before they were evicted: [default/web-0]
}

func ExampleBlockedError() {
	cluster := simapi.New(simapi.Node("w1"), simapi.Pod("db-0", "w1", "db"), simapi.Budget("db", 0))
	defer cluster.Close()

	// This caller gives up as soon as it learns what is in the way.
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	_, err := drain.New(cluster.Client()).Drain(ctx, drain.Request{
		Node: drain.Node{Name: "w1"},
		Progress: func(p drain.Progress) {
			if len(p.Blockers) > 0 {
				giveUp()
			}
		},
	})
	if blocked, ok := errors.AsType[*drain.BlockedError](err); ok {
		fmt.Println(blocked.Blockers[0])
	}
	// Output: default/db-0 [budget: PodDisruptionBudget default/db allows no disruption (1 of 1 pods healthy, 1 needed)]
}

func ExampleClient_Preview() {
	cluster := simapi.New(simapi.Node("w1"), simapi.Pod("web-1", "w1", "web"))
	defer cluster.Close()

	previews, err := drain.New(cluster.Client()).Preview(context.Background(), drain.Request{Node: drain.Node{Name: "w1"}})
	if err != nil {
		log.Panic(err)
	}
	for _, finding := range previews[0].Findings {
		fmt.Println(finding.Code, finding.Message)
	}
	// Output:
	// no-room default/web-1: no remaining node would accept a replacement
}
