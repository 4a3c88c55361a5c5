// Package etcdmember takes a member out of an etcd cluster without costing it its quorum.
//
// A [Cluster] is a picture of the members and their health, and its methods are pure:
// [Cluster.Find] ties a host to its member, and [Cluster.Without] says whether members may go.
// A [Client] takes such pictures and acts, over mutual TLS, directly or through a tunnel.
//
// A safe removal is: Status; Find; Without; MoveLeader if the member leads; Remove; and Status
// again, since only the member list tells whether a removal took effect. Each [Request] names the
// hosts that are leaving, which are asked for nothing but their status and their leadership.
package etcdmember
