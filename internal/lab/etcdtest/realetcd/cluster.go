// Package realetcd runs real etcd clusters in this process, with mutual TLS, for tests.
//
// Each member listens on free ports of 127.0.0.1, but is known to clients by an address of the
// caller's choice. Only [Cluster.Dial] leads there, so no packet is ever sent to that address.
package realetcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
)

const (
	// patience is long, for a loaded machine with the race detector on.
	patience = time.Minute
	poll     = 20 * time.Millisecond
)

// Cluster is a running cluster.
type Cluster struct {
	// Client are credentials that the members accept.
	Client etcdtest.Credentials

	cfg      etcdtest.Config
	dir      string
	members  []*member
	watchers sync.WaitGroup

	mu    sync.Mutex
	calls []etcdtest.Call
}

// Start returns once every member that runs has joined. Close the cluster after use.
func Start(cfg etcdtest.Config) (c *Cluster, err error) {
	cfg.ClientPort = cmp.Or(cfg.ClientPort, 2379)
	if cfg.Authority == nil {
		cfg.Authority = etcdtest.NewAuthority("etcd-ca")
	}
	// Peers must know each other's ports beforehand, and another program may take one meanwhile.
	// On a busy machine, a member may also join before the others have agreed on their version.
	for range 3 {
		c = &Cluster{cfg: cfg, Client: cfg.Authority.Issue("client")}
		if err = c.start(); err == nil {
			return c, nil
		}
		c.Close()
	}
	return nil, fmt.Errorf("starting etcd: %w", err)
}

func (c *Cluster) start() (err error) {
	if c.dir, err = os.MkdirTemp("", "etcdtest"); err != nil {
		return err
	}
	ips := []string{"127.0.0.1"}
	for _, spec := range c.cfg.Members {
		m, err := newMember(c, spec)
		if err != nil {
			return err
		}
		c.members, ips = append(c.members, m), append(ips, spec.IP)
	}
	server := c.cfg.Authority.Issue("member", ips...)
	for name, content := range map[string][]byte{caFile: server.CA, certFile: server.Cert, keyFile: server.Key} {
		if err := os.WriteFile(filepath.Join(c.dir, name), content, 0o600); err != nil {
			return err
		}
	}
	founders := slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return m.Learner || m.Unstarted })
	if err := run(founders, founders); err != nil {
		return err
	}
	joined := slices.Clone(founders)
	for _, m := range c.members {
		if slices.Contains(founders, m) {
			continue
		}
		if err := c.add(m); err != nil {
			return err
		}
		if joined = append(joined, m); !m.Unstarted {
			if err := run([]*member{m}, joined); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Cluster) add(m *member) error {
	added := membership.NewMember("", m.peerURLs(), c.dir, new(time.Now()))
	added.IsLearner, m.id = m.Learner, added.ID
	return c.withLeader(func(ctx context.Context, leader *server) error {
		if leader.Cluster().Member(added.ID) == nil {
			if _, err := leader.AddMember(ctx, *added); err != nil {
				return err
			}
		}
		for _, other := range c.members {
			if s := other.running.Load(); s != nil && s.Server.Cluster().Member(added.ID) == nil {
				return fmt.Errorf("%s has not heard of %s", other.Name, m.Name)
			}
		}
		return nil
	})
}

// Close stops the members and deletes their data.
func (c *Cluster) Close() {
	for _, m := range c.members {
		c.watchers.Go(m.stop)
	}
	c.watchers.Wait()
	_ = os.RemoveAll(c.dir)
}

// ClientConfig reaches every member.
func (c *Cluster) ClientConfig() etcdmember.Config {
	cfg := etcdmember.Config{TLS: c.Client.TLS(), Dial: c.Dial}
	for _, m := range c.members {
		cfg.Endpoints = append(cfg.Endpoints, c.Endpoint(m.Name))
	}
	return cfg
}

// Endpoint is a member's client URL.
func (c *Cluster) Endpoint(name string) string { return c.member(name).listedURL(0).String() }

// ID is a member's ID.
func (c *Cluster) ID(name string) etcdmember.ID { return etcdmember.ID(c.member(name).id) }

// Dial connects to the running member that is listed at addr, and to nothing else.
func (c *Cluster) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	for _, m := range c.members {
		if s := m.running.Load(); s != nil && address.Endpoint(m.listedURL(0).String()) == address.Endpoint(addr) {
			return new(net.Dialer).DialContext(ctx, network, s.Clients[0].Addr().String())
		}
	}
	return nil, fmt.Errorf("dial %s: connection refused", addr)
}

// Calls returns what clients have asked so far, oldest first.
func (c *Cluster) Calls() []etcdtest.Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.calls)
}

func (c *Cluster) member(name string) *member {
	for _, m := range c.members {
		if m.Name == name {
			return m
		}
	}
	panic("etcdtest: no member is named " + strconv.Quote(name))
}

// withLeader repeats do until it succeeds, each time with whoever leads then.
func (c *Cluster) withLeader(do func(context.Context, *server) error) error {
	return wait.Until(context.Background(), patience, poll, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		for _, m := range c.members {
			if s := m.running.Load(); s != nil && s.Server.Leader() == m.id {
				return do(ctx, s.Server)
			}
		}
		return errors.New("etcd has no leader")
	})
}
