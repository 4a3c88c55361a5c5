package executortest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/executor/executortest"
)

type recorder struct{ failures []string }

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func TestUnexpectedCommandFailsTheTestAndTheCall(t *testing.T) {
	var tb recorder
	host := (&executortest.Fake{TB: &tb}).Reply("known", "")
	_, err := host.Run(t.Context(), executor.Command{Name: "other"})
	if !errors.Is(err, executortest.ErrUnexpected) || len(tb.failures) != 1 || tb.failures[0] != `executortest: unexpected command: other` {
		t.Errorf("got %v and failures %q", err, tb.failures)
	}
}

func TestEndedContextReachesNoHandler(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	host := &executortest.Fake{TB: t}
	if _, err := host.Run(ctx, executor.Command{}); !errors.Is(err, context.Canceled) || len(host.Calls()) != 0 {
		t.Errorf("got %v after %d calls", err, len(host.Calls()))
	}
}

func ExampleFake() {
	var host executortest.Fake // In a test, set TB: t.
	host.Reply("read the name", "node5").Fail("reboot", executor.ErrConnectionLost)

	res, _ := host.Run(context.Background(), executor.Command{Name: "read the name", Script: "hostname"})
	_, err := host.Run(context.Background(), executor.Command{Name: "reboot"})
	fmt.Printf("%s, %v, %s\n", res.Stdout, err, host.Calls()[0].Script)
	// Output: node5, connection was lost, hostname
}
