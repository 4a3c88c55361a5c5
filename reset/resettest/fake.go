package resettest

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/reset"
)

// TB is the part of testing.TB that a [Fake] uses.
type TB interface {
	Helper()
	Errorf(format string, args ...any)
	Cleanup(func())
}

// Fake is a [reset.Resetter] that is safe for concurrent use.
type Fake struct {
	tb TB

	mu       sync.Mutex
	hosts    map[string]*host
	requests []reset.Request
}

type host struct {
	inspection reset.Inspection
	inspectErr error
	outcomes   []error
}

var _ reset.Resetter = (*Fake)(nil)

// New returns a fake that expects no call.
func New(tb TB) *Fake {
	f := &Fake{tb: tb, hosts: map[string]*host{}}
	tb.Cleanup(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		for name, h := range f.hosts {
			if len(h.outcomes) > 0 {
				tb.Errorf("resettest: %q was expected to be reset, and was not", name)
			}
		}
	})
	return f
}

// OnInspect lets a host be inspected any number of times, with this answer. Once a reset has
// succeeded, the answer has no leftovers.
func (f *Fake) OnInspect(name string, inspection reset.Inspection, err error) *Fake {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.host(name)
	h.inspection, h.inspectErr = inspection, err
	return f
}

// ExpectReset expects one more reset of a host, which ends with err. The host may be inspected too.
func (f *Fake) ExpectReset(name string, err error) *Fake {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.host(name)
	h.outcomes = append(h.outcomes, err)
	return f
}

// Resets returns the requests of the resets so far, in order.
func (f *Fake) Resets() []reset.Request {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.requests)
}

// Inspect implements [reset.Resetter].
func (f *Fake) Inspect(ctx context.Context, req reset.Request) (reset.Inspection, error) {
	f.tb.Helper()
	if err := admit(ctx, req); err != nil {
		return reset.Inspection{}, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.hosts[req.Host]
	if h == nil {
		return reset.Inspection{}, f.unexpected("inspection", req)
	}
	return h.inspection, h.inspectErr
}

// Reset implements [reset.Resetter]. It reports the inspection's actions as its progress.
func (f *Fake) Reset(ctx context.Context, req reset.Request) (reset.Result, error) {
	f.tb.Helper()
	if err := admit(ctx, req); err != nil {
		return reset.Result{}, err
	}
	inspection, err := f.take(req)
	if req.Progress != nil {
		for _, action := range inspection.Actions {
			req.Progress(action)
		}
	}
	return reset.Result{Warnings: inspection.Warnings}, err
}

func (f *Fake) take(req reset.Request) (reset.Inspection, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := f.hosts[req.Host]
	if h == nil || len(h.outcomes) == 0 {
		return reset.Inspection{}, f.unexpected("reset", req)
	}
	err := h.outcomes[0]
	h.outcomes, f.requests = h.outcomes[1:], append(f.requests, req)
	if err == nil {
		h.inspection.Leftovers = nil
	}
	return h.inspection, err
}

// admit turns away what the real one would.
func admit(ctx context.Context, req reset.Request) error {
	if err := req.Options.Validate(); err != nil {
		return err
	}
	return ctx.Err()
}

func (f *Fake) host(name string) *host {
	if f.hosts[name] == nil {
		f.hosts[name] = &host{}
	}
	return f.hosts[name]
}

func (f *Fake) unexpected(what string, req reset.Request) error {
	err := fmt.Errorf("resettest: unexpected %s of %q", what, req.Host)
	f.tb.Errorf("%v", err)
	return err
}
