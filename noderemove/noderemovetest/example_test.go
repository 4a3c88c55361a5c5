package noderemovetest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/noderemovetest"
)

func Example() {
	cluster, err := noderemovetest.New(noderemovetest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
	cluster.AddDeployment("shop", "w2")
	cluster.SetBudget("shop", 0)

	ctx := context.Background()
	remove := cluster.NewPlan("w2").SkipConfirmation(true).DrainRetries(0)
	_, err = remove.DrainTimeout(200 * time.Millisecond).Start(ctx).Wait()
	fmt.Println("gave up:", errors.Is(err, noderemove.ErrGaveUp), "reset:", cluster.IsReset("w2"))

	_, err = remove.DrainTimeout(time.Minute).DrainSurge(true).Start(ctx).Wait()
	fmt.Println("error:", err, "reset:", cluster.IsReset("w2"))
	// Output:
	// gave up: true reset: false
	// error: <nil> reset: true
}
