// Package resettest has a fake [reset.Resetter], for the tests of programs that
// remove nodes.
//
// Give the [Fake] a function for each method that the test expects to be
// called. A call to any other fails the test. A plan inspects a host before and
// after its reset, and expects no leftovers after it.
package resettest

import (
	"context"
	"errors"

	"github.com/kubenoderemove/kube-noderemove/internal/base/calllog"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// TB is the part of testing.TB that a [Fake] uses.
type TB interface {
	Errorf(format string, args ...any)
}

// ErrUnexpected is the answer to a call that a [Fake] has no function for.
var ErrUnexpected = errors.New("resettest: unexpected call")

// Fake is a [reset.Resetter] that records its calls and runs nothing. It is safe for concurrent use
// once its fields are set.
type Fake struct {
	// TB, if set, is notified of each unexpected call, so that the test fails even
	// if the error is ignored.
	TB TB

	OnInspect func(context.Context, reset.Request) (reset.Inspection, error)
	OnReset   func(context.Context, reset.Request) (reset.Result, error)

	log calllog.Log[string]
}

var _ reset.Resetter = (*Fake)(nil)

// Calls returns the calls so far, each as method and host: "Reset w1".
func (f *Fake) Calls() []string { return f.log.All() }

// Inspect calls OnInspect.
func (f *Fake) Inspect(ctx context.Context, req reset.Request) (reset.Inspection, error) {
	if err := f.log.Expect(f.TB, ErrUnexpected, "Inspect "+req.Host, f.OnInspect != nil); err != nil {
		return reset.Inspection{}, err
	}
	return f.OnInspect(ctx, req)
}

// Reset calls OnReset.
func (f *Fake) Reset(ctx context.Context, req reset.Request) (reset.Result, error) {
	if err := f.log.Expect(f.TB, ErrUnexpected, "Reset "+req.Host, f.OnReset != nil); err != nil {
		return reset.Result{}, err
	}
	return f.OnReset(ctx, req)
}
