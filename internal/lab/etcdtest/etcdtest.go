// Package etcdtest describes etcd clusters for tests, and issues their certificates. It links no etcd
// server: package realetcd runs the clusters.
package etcdtest

import (
	"context"
	"net"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
)

// Config describes a cluster.
type Config struct {
	Members []Member
	// ClientPort is 2379 if zero. Peers are listed at the port after it.
	ClientPort int
	// Authority signs the certificates. If it is nil, the cluster has one of its own.
	Authority *Authority
}

// Member describes a member.
type Member struct {
	Name string
	// IP is the address at which it is listed.
	IP      string
	Learner bool
	// Unstarted members are added and never run.
	Unstarted bool
}

// Call is a request that a member has received from a client.
type Call struct{ Member, Method string }

// Cluster is a running cluster of real members.
type Cluster interface {
	ClientConfig() etcdmember.Config
	Dial(ctx context.Context, network, addr string) (net.Conn, error)
	Members() []string
	Calls() []Call
	Put(key, value string) error
	Lead(name string) error
	Stop(name string)
	Close()
}
