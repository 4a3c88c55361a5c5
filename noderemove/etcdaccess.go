package noderemove

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/race"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

var etcdClusterNames = []string{"main", "events"}

// etcdCluster is one etcd cluster, and the way to it.
type etcdCluster struct {
	name string
	etcdmember.EtcdMembership
	// config is nil behind a swapped part.
	config       *etcdmember.Config
	state, after etcdmember.Cluster
}

// openEtcd takes the clusters as they were given, or else finds them.
func (v *survey) openEtcd(ctx context.Context) (clusters []*etcdCluster, err error) {
	for i, membership := range v.cfg.memberships {
		clusters = append(clusters, &etcdCluster{name: etcdClusterNames[i], EtcdMembership: membership})
	}
	configs := v.cfg.etcdConfigs
	if len(clusters) == 0 && len(configs) == 0 {
		if configs, err = v.etcdConfigsFromSurvivor(ctx); err != nil {
			return nil, err
		}
	}
	for i, cfg := range configs {
		if cfg.Logger == nil {
			cfg.Logger = v.cfg.log
		}
		client, err := etcdmember.New(cfg)
		if err != nil {
			return nil, invalidf("WithEtcd: %w", err)
		}
		clusters = append(clusters, &etcdCluster{name: etcdClusterNames[i], EtcdMembership: client, config: &cfg})
	}
	return clusters, nil
}

func (v *survey) etcdConfigsFromSurvivor(ctx context.Context) ([]etcdmember.Config, error) {
	if v.cfg.connector == nil {
		return nil, invalidf("etcd's member list is needed: call WithSSH or WithConnector, WithEtcd, or WithEtcdMembership")
	}
	pillars := v.pillars()
	if len(pillars) == 0 {
		return nil, fmt.Errorf("%w: every known control-plane and etcd host is a target", etcdmember.ErrLastVoter)
	}
	// Those that have answered come first.
	pillars = slices.Concat(
		slices.DeleteFunc(slices.Clone(pillars), func(m *machine) bool { return m.facts == nil }),
		slices.DeleteFunc(slices.Clone(pillars), func(m *machine) bool { return m.facts != nil }))
	v.hosts.tunnelThrough(hostsOf(pillars))

	configs, err := race.First(ctx, pillars, headStart, v.etcdConfigsFrom, nil)
	if err != nil {
		return nil, fmt.Errorf("no surviving host gave a way to etcd: %w", err)
	}
	return configs, nil
}

func (v *survey) etcdConfigsFrom(ctx context.Context, m *machine) ([]etcdmember.Config, error) {
	facts, err := v.hosts.facts(ctx, m.Host)
	if err == nil && v.cluster.Nodes != nil {
		err = v.checkSurvivor(m, facts)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.Name, err)
	}
	source := *m
	source.learnFromHost(facts)
	main, events := etcdEndpoints(append(slices.Clip(v.machines), &source), v.cluster)
	if len(main) == 0 {
		return nil, fmt.Errorf("%s: neither it nor the cluster names an etcd endpoint; call WithEtcd", m.Name)
	}
	var creds *tls.Config
	if !strings.HasPrefix(main[len(main)-1], "http://") { // https sorts last
		host, err := v.hosts.executor(m.Host)
		if err == nil {
			creds, err = within(ctx, callTimeout, func(ctx context.Context) (*tls.Config, error) { return facts.EtcdTLS(ctx, host, m.Name) })
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", m.Name, err)
		}
	}
	configs := []etcdmember.Config{{Endpoints: main, TLS: creds, Dial: v.hosts.dial}}
	if len(events) > 0 {
		configs = append(configs, etcdmember.Config{Endpoints: events, TLS: creds, Dial: v.hosts.dial})
	}
	return configs, nil
}

// etcdRequest keeps every call off the targets.
func (v *survey) etcdRequest() (req etcdmember.Request) {
	for _, t := range v.targets {
		req.Leaving = append(req.Leaving, t.etcdHost())
	}
	return req
}

func (v *survey) etcdStatus(ctx context.Context, c *etcdCluster) (etcdmember.Cluster, error) {
	state, err := within(ctx, callTimeout, func(ctx context.Context) (etcdmember.Cluster, error) { return c.Status(ctx, v.etcdRequest()) })
	return state, c.wrap(err)
}

// settledEtcdStatus sits out an election before it reports a cluster without quorum.
func (v *survey) settledEtcdStatus(ctx context.Context, c *etcdCluster) (state etcdmember.Cluster, err error) {
	_ = retry.Until(ctx, electionTimeout, pollPause, func(context.Context) error {
		if state, err = v.etcdStatus(ctx, c); err == nil && !state.HasQuorum {
			return etcdmember.ErrQuorumLost
		}
		return nil
	})
	return state, err
}

func (c *etcdCluster) wrap(err error) error {
	if err == nil || c.name == etcdClusterNames[0] {
		return err
	}
	return fmt.Errorf("the %s cluster: %w", c.name, err)
}

// memberList serves to resolve a name, for which no list is as good as an empty one.
func (v *survey) memberList(ctx context.Context) []etcdmember.Member {
	clusters, err := v.openEtcd(ctx)
	if err != nil {
		return nil
	}
	state, _ := v.etcdStatus(ctx, clusters[0])
	return state.Members
}

// lostQuorum returns an error only if etcd can be asked without the API, and has lost its quorum.
func (s *session) lostQuorum(ctx context.Context) error {
	v := &survey{session: s, cluster: &clusterfacts.Facts{}}
	v.machines = s.cfg.roster(v.cluster)
	for _, m := range v.machines {
		if s.cfg.isNamed(m.Host) {
			v.addTarget(m)
		}
	}
	clusters, err := v.openEtcd(ctx)
	if err == nil {
		var state etcdmember.Cluster
		if state, err = v.settledEtcdStatus(ctx, clusters[0]); err == nil {
			_, err = state.Without()
		}
	}
	if errors.Is(err, etcdmember.ErrQuorumLost) {
		return err
	}
	return nil
}

// explainByEtcd looks behind an API that fails, since the remedy for a lost quorum is quite another.
func (s *session) explainByEtcd(ctx context.Context, apiErr error) error {
	if ctx.Err() != nil || errors.Is(apiErr, ErrInvalid) || errors.Is(apiErr, etcdmember.ErrQuorumLost) {
		return apiErr
	}
	if err := s.lostQuorum(ctx); err != nil {
		return err
	}
	return apiErr
}
