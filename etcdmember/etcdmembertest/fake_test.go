package etcdmembertest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/etcdmember/etcdmembertest"
)

func ExampleFake() {
	fake := &etcdmembertest.Fake{ // In a test, set TB: t as well.
		OnRemove: func(context.Context, etcdmember.Request) error { return nil },
	}
	fmt.Println(fake.Remove(context.Background(), etcdmember.Request{Member: 0xa1}))
	fmt.Println(fake.MoveLeader(context.Background(), etcdmember.Request{Member: 0xb2, Successor: 0xc3}))
	fmt.Printf("%q\n", fake.Calls())
	// Output:
	// <nil>
	// etcdmembertest: unexpected call: MoveLeader b2 c3
	// ["Remove a1" "MoveLeader b2 c3"]
}

type complaints int

func (c *complaints) Errorf(string, ...any) { *c++ }

func TestEachUnexpectedCallFailsTheTest(t *testing.T) {
	var count complaints
	fake, ctx, req := &etcdmembertest.Fake{TB: &count}, t.Context(), etcdmember.Request{}
	_, listed := fake.Status(ctx, req)
	for _, err := range []error{listed, fake.MoveLeader(ctx, req), fake.Remove(ctx, req), fake.Snapshot(ctx, req, io.Discard)} {
		if !errors.Is(err, etcdmembertest.ErrUnexpected) {
			t.Errorf("got %v", err)
		}
	}
	if count != 4 {
		t.Errorf("%d complaints, want 4", count)
	}
}
