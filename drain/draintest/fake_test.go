package draintest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/drain/draintest"
)

func ExampleFake() {
	fake := &draintest.Fake{ // In a test, set TB: t as well.
		OnCordon: func(context.Context, drain.Node) error { return nil },
	}
	fmt.Println(fake.Cordon(context.Background(), drain.Node{Name: "w1"}))
	fmt.Println(fake.Uncordon(context.Background(), drain.Node{Name: "w1"}))
	fmt.Printf("%q\n", fake.Calls())
	// Output:
	// <nil>
	// draintest: unexpected call: Uncordon w1
	// ["Cordon w1" "Uncordon w1"]
}

type complaints int

func (c *complaints) Errorf(string, ...any) { *c++ }

func TestOnlyUnexpectedCallsFailTheTest(t *testing.T) {
	own := errors.New("the test's own answer")
	onNode := func(context.Context, drain.Node) error { return own }
	var count complaints
	for want, fake := range map[error]*draintest.Fake{
		draintest.ErrUnexpected: {TB: &count},
		own: {
			TB: &count, OnCordon: onNode, OnUncordon: onNode,
			OnDrain:          func(context.Context, drain.Request) (drain.Result, error) { return drain.Result{}, own },
			OnWaitForVolumes: func(context.Context, drain.Request) error { return own },
		},
	} {
		ctx, req := t.Context(), drain.Request{}
		_, drained := fake.Drain(ctx, req)
		for _, err := range []error{drained, fake.Cordon(ctx, req.Node), fake.Uncordon(ctx, req.Node), fake.WaitForVolumes(ctx, req)} {
			if !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	}
	if count != 4 {
		t.Errorf("%d complaints, want 4", count)
	}
}
