// Package noderemovetest is a simulated cluster for the tests of programs that
// embed package noderemove.
//
// Its API server speaks real HTTP and serves watches. Evicted pods really leave
// and are replaced on other Nodes, and PodDisruptionBudgets block evictions.
// Its hosts keep their files in memory and execute nothing, so a reset changes
// nothing on this machine. It opens no socket, and so
// also runs under testing/synctest.
package noderemovetest

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// Config describes a cluster. The zero value is the control planes cp1, cp2 and cp3, each with an
// etcd member, and the workers w1 and w2.
type Config struct {
	// ControlPlanes and Workers are how many there are, named cp1, cp2, ... and w1, w2, ...
	// Zero means three control planes and two workers.
	ControlPlanes, Workers int
	// StackedEtcd runs etcd as static pods, as kubeadm does, and not as a service of the hosts.
	StackedEtcd bool

	_ [0]func() // fields may be added
}

// Cluster is a running cluster. Its methods are safe for concurrent use. Those
// that take the name of a host panic if there is no such host.
//
// In the namespace "default", each Node starts out with a pod of the DaemonSet
// "logs" and a pod of "web", whose PodDisruptionBudget allows one eviction at a
// time. w1 also has the pod db-0, with an attached volume, and cp1 has its
// replica db-1.
type Cluster struct {
	sim    *simcluster.Cluster
	client kubernetes.Interface
}

// New starts a cluster. Close it after use.
func New(cfg Config) (*Cluster, error) {
	const most = 200
	if min(cfg.ControlPlanes, cfg.Workers) < 0 || cfg.ControlPlanes+cfg.Workers > most {
		return nil, fmt.Errorf("noderemovetest: ControlPlanes and Workers must not be negative, and may add up to %d", most)
	}
	sim, err := simcluster.New(simcluster.Config{
		Hosts:   simcluster.Hosts(cmp.Or(cfg.ControlPlanes, 3), cmp.Or(cfg.Workers, 2), 0),
		Stacked: cfg.StackedEtcd,
	})
	if err != nil {
		return nil, err
	}
	return &Cluster{sim, sim.API.PipeClient()}, nil
}

// Close stops everything that the cluster runs.
func (c *Cluster) Close() { c.sim.Close() }

// NewPlan is [noderemove.NewPlan] with connections to this cluster's API, etcd
// and hosts, and a simulated reset.
func (c *Cluster) NewPlan(names ...string) *noderemove.Builder {
	return c.sim.NewPlan(names...).WithRESTConfig(c.RESTConfig())
}

// RESTConfig points at the API server of cp1, and can reach the others.
func (c *Cluster) RESTConfig() *rest.Config { return c.sim.RESTConfig("cp1") }

// Client connects to the API through any remaining control plane.
func (c *Cluster) Client() kubernetes.Interface { return c.client }

// Hosts describes every host as it was at the start, for [noderemove.Builder.WithHosts].
func (c *Cluster) Hosts() []noderemove.Host { return c.sim.Inventory() }

// Add stores objects as they are, status included, in place of any of the same name.
func (c *Cluster) Add(objects ...runtime.Object) { c.sim.API.Add(objects...) }

// AddDeployment adds a Deployment and a Service to the namespace "default", with the label app=NAME.
// Each of the nodes gets a ready pod, named NAME-0, NAME-1 and so on.
func (c *Cluster) AddDeployment(name string, nodes ...string) {
	c.sim.API.AddDeployment(name, nodes...)
}

// AddLocalVolume adds the pod NAME-0 of a StatefulSet to a Node, with the claim NAME. Its hostPath
// volume is the directory /data/NAME on that host, and the pod keeps writing to it.
func (c *Cluster) AddLocalVolume(name, node string) {
	c.sim.AddLocalVolume(name, node)
	c.sim.API.Add(simapi.PodWithClaims(name, node, name))
}

// VolumeFiles returns the files in /data/NAME on a host, by their names.
func (c *Cluster) VolumeFiles(name, host string) map[string]string {
	return c.sim.Host(host).Directory("/data/" + name)
}

// SetBudget adds or replaces the PodDisruptionBudget of the pods with the label app=NAME.
func (c *Cluster) SetBudget(name string, maxUnavailable int32) {
	c.sim.API.Add(simapi.Budget(name, maxUnavailable))
}

// PowerOff makes a host refuse connections, and its Node unreachable.
func (c *Cluster) PowerOff(host string) { c.sim.Host(host).PowerOff() }

// IsReset reports whether a reset has removed everything from a host.
func (c *Cluster) IsReset(host string) bool {
	m := c.sim.Host(host).Machine()
	return !m.Kubelet && len(m.Files) == 0
}

// EtcdMembers names the members of etcd, which are named after their hosts.
func (c *Cluster) EtcdMembers() []string { return c.sim.Etcd[0].Members() }

// WriteToEtcd fails unless etcd accepts a write.
func (c *Cluster) WriteToEtcd() error { return c.sim.Etcd[0].Write() }
