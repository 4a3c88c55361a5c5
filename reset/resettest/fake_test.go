package resettest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/reset"
	"github.com/kubenoderemove/kube-noderemove/reset/resettest"
)

// recorder stands in for a test's *testing.T.
type recorder struct {
	failures []string
	end      func()
}

func (*recorder) Helper()            {}
func (r *recorder) Cleanup(f func()) { r.end = f }
func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func Example() {
	t := &recorder{}
	fake := resettest.New(t).
		OnInspect("node5", reset.Inspection{Leftovers: []string{"/var/lib/kubelet"}}, nil).
		ExpectReset("node5", errors.New("disk on fire")).
		ExpectReset("node5", nil)

	ctx, req := context.Background(), reset.Request{Host: "node5"}
	for range 2 {
		_, err := fake.Reset(ctx, req)
		after, _ := fake.Inspect(ctx, req)
		fmt.Println(err, after.Leftovers)
	}
	t.end()
	fmt.Println(len(fake.Resets()), t.failures)
	// Output:
	// disk on fire [/var/lib/kubelet]
	// <nil> []
	// 2 []
}

func TestUnexpectedAndMissingCallsFail(t *testing.T) {
	r := &recorder{}
	fake := resettest.New(r).OnInspect("looked-at", reset.Inspection{}, nil).ExpectReset("forgotten", nil)
	if _, err := fake.Inspect(t.Context(), reset.Request{Host: "stranger"}); err == nil {
		t.Error("an unexpected inspection succeeded")
	}
	if _, err := fake.Reset(t.Context(), reset.Request{Host: "looked-at"}); err == nil {
		t.Error("an unexpected reset succeeded")
	}
	if r.end(); len(r.failures) != 3 {
		t.Errorf("failures: %q", r.failures)
	}
}
