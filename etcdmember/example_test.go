package etcdmember_test

import (
	"errors"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
)

// With one member of three down, only that one may go.
func ExampleCluster_Without() {
	// A real picture comes from Client.Status.
	cluster := etcdmember.Cluster{HasQuorum: true, Members: []etcdmember.Member{
		{ID: 1, Name: "etcd1", Healthy: true, Leader: true},
		{ID: 2, Name: "etcd2", Healthy: true},
		{ID: 3, Name: "etcd3", Problem: "it does not answer"},
	}}
	_, err := cluster.Without(2)
	fmt.Println(errors.Is(err, etcdmember.ErrWouldLoseQuorum))
	after, err := cluster.Without(3)
	fmt.Println(after.Members, err)
	// Output:
	// true
	// [etcd1 etcd2] <nil>
}

func ExampleCluster_Find() {
	cluster := etcdmember.Cluster{Members: []etcdmember.Member{
		{Name: "etcd1", PeerURLs: []string{"https://192.0.2.21:2380"}},
		{Name: "etcd2", PeerURLs: []string{"https://192.0.2.2:2380"}},
	}}
	fmt.Println(cluster.Find(etcdmember.Host{Addresses: []string{"192.0.2.2"}}))
	// Output: etcd2 true <nil>
}
