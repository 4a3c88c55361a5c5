// Package simcluster is a whole cluster in one process, for the plan's tests and the sandbox.
//
// Its API servers share one simapi.Server. Its hosts answer commands from a file system in memory,
// and execute nothing. Their addresses lead somewhere only through [Cluster.Dial]. Unless real SSH or
// real etcd is asked for, it opens no socket, and so runs under testing/synctest.
//
// Every request passes [Cluster.Intercept], and monitors note each [Breach] of a promise.
package simcluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// Config describes a cluster. The zero value is three control planes with etcd as a host service,
// two workers, and nothing real.
type Config struct {
	// Hosts need a name and roles. One with the role etcd alone is no Node.
	Hosts []noderemove.Host
	// Learners are the hosts whose members do not vote.
	Learners []string
	// Stacked runs etcd as static pods, as kubeadm does. Events adds a second etcd cluster.
	Stacked, Events bool
	// StartEtcd, if set, runs real members in place of a model.
	StartEtcd func(etcdtest.Config) (etcdtest.Cluster, error)
	// RealSSH puts an SSH server before each host.
	RealSSH bool
	// RealReset leaves plans the library's own resetter, which is slower than [Resetter]. The hosts still execute nothing.
	RealReset bool
}

// Hosts describes so many control planes with etcd (cp1, ...), workers (w1, ...) and hosts with etcd alone (e1, ...).
func Hosts(controlPlanes, workers, etcdOnly int) (hosts []noderemove.Host) {
	add := func(prefix string, n int, roles ...noderemove.Role) {
		for i := range n {
			hosts = append(hosts, noderemove.Host{Name: prefix + strconv.Itoa(i+1), Roles: slices.Clone(roles)})
		}
	}
	add("cp", controlPlanes, noderemove.RoleControlPlane, noderemove.RoleEtcd)
	add("w", workers, noderemove.RoleWorker)
	add("e", etcdOnly, noderemove.RoleEtcd)
	return hosts
}

// Cluster is a running cluster.
type Cluster struct {
	API *simapi.Server
	// Admin reaches the API past every hook, monitor and dead control plane.
	Admin kubernetes.Interface
	// Etcd has the main cluster, and then the one for events.
	Etcd []*Etcd

	cfg     Config
	hosts   []*Host
	closers []func()

	// mu guards all below, and the state of each Host and Etcd.
	mu       sync.Mutex
	hooks    []Hook
	calls    []Call
	leaving  []string
	breaches []Breach
	attached bool
	volumes  []*localVolume
}

// New starts a cluster. Close it after use.
func New(cfg Config) (*Cluster, error) {
	if cfg.Hosts == nil {
		cfg.Hosts = Hosts(3, 2, 0)
	}
	c := &Cluster{cfg: cfg, API: simapi.New()}
	c.Admin, c.closers = adminClient(c.API), []func(){c.API.Close}
	for i, spec := range cfg.Hosts {
		// The first address is a prefix of the others, which a search for text would trip over.
		last := 19 + i
		if i == 0 {
			last = 2
		}
		spec.Address = cmp.Or(spec.Address, "127.10.0."+strconv.Itoa(last))
		spec.ClusterAddresses = []string{spec.Address}
		c.hosts = append(c.hosts, newHost(c, spec))
	}
	if err := c.start(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) start() error {
	if err := c.startEtcd("etcd", etcdPort); err != nil {
		return err
	}
	if c.cfg.Events {
		if err := c.startEtcd("etcd-events", eventsPort); err != nil {
			return err
		}
	}
	for _, h := range c.hosts {
		h.install()
		if c.cfg.RealSSH {
			if err := h.startSSH(); err != nil {
				return err
			}
		}
	}
	c.populate()
	c.startAPIServers()
	return nil
}

// Close ends all that the cluster runs.
func (c *Cluster) Close() {
	c.mu.Lock()
	closers := c.closers
	c.closers = nil
	c.mu.Unlock()
	for _, end := range slices.Backward(closers) {
		end()
	}
}

// later is for callers that hold the lock. So does do.
func (c *Cluster) later(delay time.Duration, do func()) {
	timer := time.AfterFunc(delay, func() { c.locked(do) })
	c.closers = append(c.closers, func() { timer.Stop() })
}

func (c *Cluster) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// Host returns the host of this name.
func (c *Cluster) Host(name string) *Host {
	h := c.find(func(h *Host) bool { return h.Name == name })
	if h == nil {
		panic("simcluster: no host is named " + strconv.Quote(name))
	}
	return h
}

func (c *Cluster) at(addr string) *Host {
	return c.find(func(h *Host) bool { return address.Host(h.Address) == address.Host(addr) })
}

func (c *Cluster) find(match func(*Host) bool) *Host {
	if i := slices.IndexFunc(c.hosts, match); i >= 0 {
		return c.hosts[i]
	}
	return nil
}

func (c *Cluster) with(role noderemove.Role) []*Host {
	return slices.DeleteFunc(slices.Clone(c.hosts), func(h *Host) bool { return !h.has(role) })
}

// Inventory describes every host, as it was at the start.
func (c *Cluster) Inventory() (hosts []noderemove.Host) {
	for _, h := range c.hosts {
		hosts = append(hosts, h.Host)
	}
	return hosts
}

// NewPlan starts a plan that has the ways to the hosts and to etcd, and a simulated reset. The
// caller adds the way to the API: [Cluster.Inventory] or [Cluster.RESTConfig].
func (c *Cluster) NewPlan(names ...string) *noderemove.Builder {
	b := noderemove.NewPlan(names...).WithConnector(c)
	if !c.cfg.RealReset {
		b.WithResetter(Resetter{})
	}
	if c.cfg.StartEtcd == nil {
		b.WithEtcdMembership(c.Memberships()...).WithEtcdSnapshotter(c.Etcd[0])
	}
	return b
}

// Memberships are the models of the etcd clusters.
func (c *Cluster) Memberships() (models []etcdmember.EtcdMembership) {
	for _, e := range c.Etcd {
		models = append(models, e)
	}
	return models
}

// Dial connects to an API server, over TLS, or to a real etcd member. It refuses all else.
func (c *Cluster) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	h := c.at(addr)
	_, port := address.Split(addr)
	if h != nil && port == apiPort && h.secure != nil {
		return h.dialAPI(ctx, h.secure)
	}
	for _, e := range c.Etcd {
		if e.Real != nil && port == strconv.Itoa(e.port) {
			return e.Real.Dial(ctx, network, addr)
		}
	}
	return nil, refused(addr)
}

func refused(addr string) error { return fmt.Errorf("dial tcp %s: connection refused", addr) }

// pki is the same for every cluster, so that two clusters' files can be compared.
var pki = sync.OnceValue(func() (p struct {
	kube, etcd        *etcdtest.Authority
	admin, etcdClient etcdtest.Credentials
},
) {
	p.kube, p.etcd = etcdtest.NewAuthority("kubernetes"), etcdtest.NewAuthority("etcd-ca")
	p.admin, p.etcdClient = p.kube.Issue("kubernetes-admin"), p.etcd.Issue("etcd-client")
	return p
})
