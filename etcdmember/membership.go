package etcdmember

import (
	"context"
	"errors"
	"io"
)

// EtcdMembership reads and changes the members of one etcd cluster. Each call
// makes one attempt.
type EtcdMembership interface {
	// Status lists the members with their current health. A cluster without quorum
	// is not an error.
	Status(ctx context.Context, req Request) (Cluster, error)
	// MoveLeader transfers the leadership from req.Member to req.Successor.
	MoveLeader(ctx context.Context, req Request) error
	// Remove removes req.Member. It succeeds if the member is already gone. The
	// removal may have taken effect even if it returns an error.
	Remove(ctx context.Context, req Request) error
}

// Snapshotter saves the data of one etcd cluster.
type Snapshotter interface {
	// Snapshot writes the database of a remaining member to w. It fails if the
	// checksum does not match.
	Snapshot(ctx context.Context, req Request, w io.Writer) error
}

// Request carries the arguments of every call.
type Request struct {
	// Leaving are the hosts that are being removed. The client does not rely on
	// them.
	Leaving []Host
	// Member is the member that MoveLeader and Remove act on.
	Member ID
	// Successor is the member that MoveLeader makes the leader.
	Successor ID
	// Unasked are members whose health the caller does not need, such as one that
	// is known to be dead and is about to be removed. They are listed but not
	// waited for, and never count as healthy, so this says nothing about whether
	// they are alive. The other members tell whether one of them is the leader.
	// MoveLeader asks Member and Successor regardless. An implementation may ignore
	// this field.
	Unasked []ID
}

var (
	// ErrQuorumLost means that the cluster does not accept writes now, so no member
	// can be removed.
	ErrQuorumLost = errors.New("etcd has already lost its quorum: start its stopped members again, " +
		"or restore it from a snapshot (https://etcd.io/docs/latest/op-guide/recovery/)")
	// ErrWouldLoseQuorum means that too few healthy voting members would remain.
	ErrWouldLoseQuorum = errors.New("etcd would lose its quorum")
	// ErrLastVoter means that no voting member would remain.
	ErrLastVoter = errors.New("no voting etcd member would remain")
	// ErrAmbiguous means that one host matches several members.
	ErrAmbiguous = errors.New("the host matches more than one etcd member")
)
