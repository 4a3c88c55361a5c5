package resettest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/reset"
	"github.com/kubenoderemove/kube-noderemove/reset/resettest"
)

func ExampleFake() {
	fake := &resettest.Fake{ // In a test, set TB: t as well.
		OnInspect: func(context.Context, reset.Request) (reset.Inspection, error) {
			return reset.Inspection{Leftovers: []string{"/var/lib/kubelet"}}, nil
		},
	}
	inspection, _ := fake.Inspect(context.Background(), reset.Request{Host: "w1"})
	_, err := fake.Reset(context.Background(), reset.Request{Host: "w1"})
	fmt.Printf("%s\n%v\n%q\n", inspection.Leftovers, err, fake.Calls())
	// Output:
	// [/var/lib/kubelet]
	// resettest: unexpected call: Reset w1
	// ["Inspect w1" "Reset w1"]
}

type complaints int

func (c *complaints) Errorf(string, ...any) { *c++ }

func TestUnexpectedCallFailsTheTest(t *testing.T) {
	var count complaints
	if _, err := (&resettest.Fake{TB: &count}).Inspect(t.Context(), reset.Request{}); !errors.Is(err, resettest.ErrUnexpected) || count != 1 {
		t.Errorf("got %v and %d complaints", err, count)
	}
}
