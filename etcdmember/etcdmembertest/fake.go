// Package etcdmembertest has a fake [etcdmember.EtcdMembership], for the tests
// of programs that remove nodes.
//
// Give the [Fake] a function for each method that the test expects to be
// called. A call to any other fails the test. A plan verifies each change, so
// OnStatus has to show what OnRemove has done.
package etcdmembertest

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/calllog"
)

// TB is the part of testing.TB that a [Fake] uses.
type TB interface {
	Errorf(format string, args ...any)
}

// ErrUnexpected is the answer to a call that a [Fake] has no function for.
var ErrUnexpected = errors.New("etcdmembertest: unexpected call")

// Fake is an [etcdmember.EtcdMembership] and [etcdmember.Snapshotter] that records its calls. It is
// safe for concurrent use once its fields are set.
type Fake struct {
	// TB, if set, is notified of each unexpected call, so that the test fails even
	// if the error is ignored.
	TB TB

	OnStatus     func(context.Context, etcdmember.Request) (etcdmember.Cluster, error)
	OnMoveLeader func(context.Context, etcdmember.Request) error
	OnRemove     func(context.Context, etcdmember.Request) error
	OnSnapshot   func(context.Context, etcdmember.Request, io.Writer) error

	log calllog.Log[string]
}

var _ interface {
	etcdmember.EtcdMembership
	etcdmember.Snapshotter
} = (*Fake)(nil)

// Calls returns the calls so far, each as method and member IDs: "Status", "MoveLeader a1 b2", "Remove a1".
func (f *Fake) Calls() []string { return f.log.All() }

// Status calls OnStatus.
func (f *Fake) Status(ctx context.Context, req etcdmember.Request) (etcdmember.Cluster, error) {
	if err := f.log.Expect(f.TB, ErrUnexpected, "Status", f.OnStatus != nil); err != nil {
		return etcdmember.Cluster{}, err
	}
	return f.OnStatus(ctx, req)
}

// MoveLeader calls OnMoveLeader.
func (f *Fake) MoveLeader(ctx context.Context, req etcdmember.Request) error {
	call := fmt.Sprintf("MoveLeader %s %s", req.Member, req.Successor)
	if err := f.log.Expect(f.TB, ErrUnexpected, call, f.OnMoveLeader != nil); err != nil {
		return err
	}
	return f.OnMoveLeader(ctx, req)
}

// Remove calls OnRemove.
func (f *Fake) Remove(ctx context.Context, req etcdmember.Request) error {
	if err := f.log.Expect(f.TB, ErrUnexpected, "Remove "+req.Member.String(), f.OnRemove != nil); err != nil {
		return err
	}
	return f.OnRemove(ctx, req)
}

// Snapshot calls OnSnapshot.
func (f *Fake) Snapshot(ctx context.Context, req etcdmember.Request, w io.Writer) error {
	if err := f.log.Expect(f.TB, ErrUnexpected, "Snapshot", f.OnSnapshot != nil); err != nil {
		return err
	}
	return f.OnSnapshot(ctx, req, w)
}
