// Package etcdmember removes a member from an etcd cluster without losing
// quorum.
//
// A [Cluster] describes the members and their health, and its methods are pure:
// [Cluster.Find] finds a host's member, and [Cluster.Without] says whether
// members can be removed safely. A [Client] reads and changes the cluster, over
// mutual TLS, directly or through a tunnel.
//
// A safe removal is: Status; Find; Without; MoveLeader if the member is the
// leader; Remove; and Status again, since only the member list tells whether a
// removal took effect. Each [Request] names the hosts that are being removed.
// They are only asked for their status and to transfer the leadership.
package etcdmember
