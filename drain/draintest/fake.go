// Package draintest has a fake [drain.Drainer], for the tests of programs that remove nodes.
//
// Give the [Fake] a function for each method that the test expects to be called. A call to any other
// fails the test.
package draintest

import (
	"context"
	"errors"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/calllog"
)

// TB is the part of testing.TB that a [Fake] uses.
type TB interface {
	Errorf(format string, args ...any)
}

// ErrUnexpected is the answer to a call that a [Fake] has no function for.
var ErrUnexpected = errors.New("draintest: unexpected call")

// Fake is a [drain.Drainer] that records its calls. It is safe for concurrent use once its fields are set.
type Fake struct {
	// TB, if set, is notified of each unexpected call, so that the test fails even
	// if the error is ignored.
	TB TB

	OnCordon         func(context.Context, drain.Node) error
	OnUncordon       func(context.Context, drain.Node) error
	OnDrain          func(context.Context, drain.Request) (drain.Result, error)
	OnWaitForVolumes func(context.Context, drain.Request) error

	log calllog.Log[string]
}

var _ drain.Drainer = (*Fake)(nil)

// Calls returns the calls so far, each as method and node: "Cordon w1".
func (f *Fake) Calls() []string { return f.log.All() }

// Cordon calls OnCordon.
func (f *Fake) Cordon(ctx context.Context, node drain.Node) error {
	if err := f.log.Expect(f.TB, ErrUnexpected, "Cordon "+node.Name, f.OnCordon != nil); err != nil {
		return err
	}
	return f.OnCordon(ctx, node)
}

// Uncordon calls OnUncordon.
func (f *Fake) Uncordon(ctx context.Context, node drain.Node) error {
	if err := f.log.Expect(f.TB, ErrUnexpected, "Uncordon "+node.Name, f.OnUncordon != nil); err != nil {
		return err
	}
	return f.OnUncordon(ctx, node)
}

// Drain calls OnDrain.
func (f *Fake) Drain(ctx context.Context, req drain.Request) (drain.Result, error) {
	if err := f.log.Expect(f.TB, ErrUnexpected, "Drain "+req.Node.Name, f.OnDrain != nil); err != nil {
		return drain.Result{}, err
	}
	return f.OnDrain(ctx, req)
}

// WaitForVolumes calls OnWaitForVolumes.
func (f *Fake) WaitForVolumes(ctx context.Context, req drain.Request) error {
	if err := f.log.Expect(f.TB, ErrUnexpected, "WaitForVolumes "+req.Node.Name, f.OnWaitForVolumes != nil); err != nil {
		return err
	}
	return f.OnWaitForVolumes(ctx, req)
}
