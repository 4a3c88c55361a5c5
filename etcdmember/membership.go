package etcdmember

import (
	"context"
	"errors"
	"io"
)

// EtcdMembership reads and changes the members of one etcd cluster. Each call is one try.
type EtcdMembership interface {
	// Status lists the members with their live health. A cluster without quorum is no error here.
	Status(ctx context.Context, req Request) (Cluster, error)
	// MoveLeader hands the leadership from req.Member to req.Successor.
	MoveLeader(ctx context.Context, req Request) error
	// Remove removes req.Member. An absent member is a success. After an error the removal may
	// have taken effect all the same.
	Remove(ctx context.Context, req Request) error
}

// Snapshotter is an optional ability of an [EtcdMembership].
type Snapshotter interface {
	// Snapshot writes a survivor's database to w, and fails unless its checksum holds.
	Snapshot(ctx context.Context, req Request, w io.Writer) error
}

// Request carries the arguments of every call.
type Request struct {
	// Leaving are the hosts that must not be relied on.
	Leaving []Host
	// Member is the one that MoveLeader and Remove act on.
	Member ID
	// Successor is the one that MoveLeader hands over to.
	Successor ID
	// Unasked are members whose health the caller does not need, such as one that is known to be
	// dead and is about to go. They are listed but not waited for, and never count as healthy, so
	// this says nothing about whether they are alive. The other members tell whether one leads.
	// MoveLeader asks Member and Successor regardless. An implementation may ignore this field.
	Unasked []ID
}

var (
	// ErrQuorumLost means that the cluster takes no writes now, so no member can be removed.
	ErrQuorumLost = errors.New("etcd has already lost its quorum: start its stopped members again, " +
		"or restore it from a snapshot (https://etcd.io/docs/latest/op-guide/recovery/)")
	// ErrWouldLoseQuorum means that too few healthy voters would remain.
	ErrWouldLoseQuorum = errors.New("etcd would lose its quorum")
	// ErrLastVoter means that no voter would remain.
	ErrLastVoter = errors.New("no etcd voter would remain")
	// ErrAmbiguous means that one host matches several members.
	ErrAmbiguous = errors.New("the host matches more than one etcd member")
)
