package gather

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// ElectionTimeout is how long etcd may lack a leader before its quorum counts as lost.
const ElectionTimeout = 11 * time.Second

// EtcdNames are the names of the clusters, in the order in which they are given.
var EtcdNames = []string{"main", "events"}

// Etcd is one etcd cluster, and the connection to it.
type Etcd struct {
	Name       string
	Membership etcdmember.EtcdMembership
	// Snapshotter is nil for a component that was given without one.
	Snapshotter etcdmember.Snapshotter
	// State is what the cluster looked like when the facts were gathered.
	State etcdmember.Cluster

	// ca is nil if it is not known.
	ca    *x509.CertPool
	facts *Facts
	// config is nil behind a swapped part.
	config *etcdmember.Config
}

// Request returns a request that avoids the targets.
func (c *Etcd) Request() (req etcdmember.Request) {
	for _, t := range c.facts.Targets {
		req.Leaving = append(req.Leaving, t.EtcdHost())
	}
	return req
}

// Status returns the cluster as it is now. It does not wait for the unasked
// members, which then count as unhealthy: that is safe only for members that
// are about to be removed.
func (c *Etcd) Status(ctx context.Context, unasked ...etcdmember.ID) (etcdmember.Cluster, error) {
	req := c.Request()
	req.Unasked = unasked
	state, err := wait.Within(ctx, wait.CallTimeout, c.Membership.Status, req)
	return state, c.Wrap(err)
}

// SettledStatus waits for the end of an election before it reports a cluster without quorum.
func (c *Etcd) SettledStatus(ctx context.Context, unasked ...etcdmember.ID) (state etcdmember.Cluster, err error) {
	_ = wait.Until(ctx, ElectionTimeout, wait.Pause, func(context.Context) error {
		state, err = c.Status(ctx, unasked...)
		if err == nil && !state.HasQuorum {
			return etcdmember.ErrQuorumLost
		}
		return nil
	})
	return state, err
}

// Wrap names the cluster in an error, unless it is the main one.
func (c *Etcd) Wrap(err error) error {
	if err == nil || c.Name == EtcdNames[0] {
		return err
	}
	return fmt.Errorf("the %s cluster: %w", c.Name, err)
}

// openEtcd takes the clusters as they were given, or else finds them.
func (s *Session) openEtcd(ctx context.Context, f *Facts) (clusters []*Etcd, err error) {
	for i, membership := range s.cfg.Memberships {
		clusters = append(clusters, &Etcd{Name: EtcdNames[i], Membership: membership, Snapshotter: s.cfg.Snapshotter, facts: f})
	}
	configs := s.cfg.EtcdConfigs
	if len(clusters) == 0 && len(configs) == 0 {
		if configs, err = s.findEtcd(ctx, f); err != nil {
			return nil, err
		}
	}
	for i, cfg := range configs {
		cfg.Logger = cmp.Or(cfg.Logger, s.cfg.Log)
		client, err := etcdmember.New(cfg)
		if err != nil {
			return nil, reason.Invalid("WithEtcd: %w", err)
		}
		snapshotter := cmp.Or[etcdmember.Snapshotter](s.cfg.Snapshotter, client)
		clusters = append(clusters, &Etcd{Name: EtcdNames[i], Membership: client, Snapshotter: snapshotter, facts: f, config: &cfg})
	}
	for _, c := range clusters {
		if s.cfg.WrapEtcd == nil {
			break
		}
		if c.Membership, err = s.cfg.WrapEtcd(c.Membership); err != nil {
			return nil, err
		}
	}
	return clusters, nil
}

func (s *Session) findEtcd(ctx context.Context, f *Facts) ([]etcdmember.Config, error) {
	if s.cfg.Connect == nil {
		return nil, reason.Invalid("etcd's member list is needed: call WithSSH or WithConnector, WithEtcd, or WithEtcdMembership")
	}
	hosts := f.Machines.RemainingControlHosts()
	if len(hosts) == 0 {
		return nil, fmt.Errorf("%w: every known control-plane and etcd host is a target", etcdmember.ErrLastVoter)
	}
	// Those that have answered come first.
	answered := hosts.Where(func(m *topology.Machine) bool { return m.Host != nil })
	hosts = slices.Concat(answered, hosts.Where(func(m *topology.Machine) bool { return m.Host == nil }))
	s.Hosts.TunnelThrough(hosts)
	configs, err := askAny(ctx, hosts, func(ctx context.Context, m *topology.Machine) ([]etcdmember.Config, error) {
		return s.etcdConfigsFrom(ctx, f, m)
	})
	if err != nil {
		return nil, fmt.Errorf("cannot connect to etcd through any remaining host: %w", err)
	}
	return configs, nil
}

func (s *Session) etcdConfigsFrom(ctx context.Context, f *Facts, m *topology.Machine) ([]etcdmember.Config, error) {
	host, err := s.Hosts.Facts(ctx, m)
	if err == nil && f.Cluster.Nodes != nil {
		err = f.Machines.CheckHost(m, host, f.Cluster.CA)
	}
	if err != nil {
		return nil, err
	}
	source := *m
	source.LearnFromHost(host)
	main, events := append(slices.Clip(f.Machines), &source).EtcdEndpoints(f.Cluster)
	if len(main) == 0 {
		return nil, errors.New("neither it nor the cluster has an etcd endpoint in its settings; call WithEtcd")
	}
	var creds *tls.Config
	if !strings.HasPrefix(main[len(main)-1], "http://") { // https sorts last
		ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
		defer cancel()
		ex, err := s.Hosts.Executor(m)
		if err == nil {
			creds, err = host.EtcdTLS(ctx, ex, m.Name)
		}
		if err != nil {
			return nil, err
		}
	}
	configs := []etcdmember.Config{{Endpoints: main, TLS: creds, Dial: s.Hosts.Dial}}
	if len(events) > 0 {
		configs = append(configs, etcdmember.Config{Endpoints: events, TLS: creds, Dial: s.Hosts.Dial})
	}
	return configs, nil
}

// lostQuorum returns an error only if etcd can be asked without the API, and has lost its quorum.
func (s *Session) lostQuorum(ctx context.Context) error {
	f := &Facts{Cluster: &clusterfacts.Facts{}}
	f.Machines = topology.Join(s.cfg.Described, f.Cluster, s.cfg.Layout)
	for _, m := range f.Machines {
		if m.IsAmong(s.cfg.Names) {
			f.addTarget(m)
		}
	}
	if clusters, err := s.openEtcd(ctx, f); err == nil {
		if state, err := clusters[0].SettledStatus(ctx); err == nil && !state.HasQuorum {
			_, err = state.Without()
			return err
		}
	}
	return nil
}

// explainByEtcd looks behind an API that fails, since the remedy for a lost quorum is quite another.
func (s *Session) explainByEtcd(ctx context.Context, apiErr error) error {
	if ctx.Err() != nil || errors.Is(apiErr, reason.ErrInvalid) || errors.Is(apiErr, etcdmember.ErrQuorumLost) {
		return apiErr
	}
	return cmp.Or(s.lostQuorum(ctx), apiErr)
}
