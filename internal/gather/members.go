package gather

import (
	"cmp"
	"context"
	"crypto/x509"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// findMembers ties each target to its etcd members, or shows that it has none.
func (s *Session) findMembers(ctx context.Context, f *Facts) {
	main, events := f.Machines.EtcdEndpoints(f.Cluster)
	f.EtcdNeeded = f.Targets.Any(func(t *topology.Machine) bool { return f.Machines.MayBeMember(t, main) })
	given := len(s.cfg.Memberships) + len(s.cfg.EtcdConfigs)
	if !f.EtcdNeeded && given == 0 && (s.cfg.Connect == nil || !f.Targets.Any((*topology.Machine).IsControlPlane)) {
		return
	}
	var unasked []etcdmember.ID
	if !s.cfg.AskEveryMember {
		unasked = s.cfg.Earlier.downMembers
	}
	clusters, err := s.openEtcd(ctx, f)
	for _, c := range clusters {
		if err == nil {
			c.State, err = c.SettledStatus(ctx, unasked...)
		}
	}
	if err != nil {
		f.EtcdErr = err
		return
	}
	f.Etcd = clusters
	for _, c := range clusters {
		c.ca = c.findCA()
	}
	for _, t := range f.Targets {
		err := f.matchMembers(ctx, t)
		if given == 1 && t.Own.HasAny(events...) {
			err = reason.Invalid("it also runs the events etcd: pass that cluster as the second argument of WithEtcd or WithEtcdMembership")
		}
		t.Problem = cmp.Or(t.Problem, err)
		for _, member := range t.Members {
			if !member.Healthy {
				f.Hints.downMembers = append(f.Hints.downMembers, member.ID)
			}
		}
	}
}

func (f *Facts) matchMembers(ctx context.Context, t *topology.Machine) error {
	for _, c := range f.Etcd {
		if err := f.Machines.TieToMember(t, c.Name, c.State); err != nil {
			return c.Wrap(err)
		}
	}
	if t.Host != nil {
		if err := t.JudgeEtcdFiles(f.Etcd[0].ca, f.Etcd[0].State.Members); err != nil {
			return err
		}
	}
	for _, c := range f.Etcd {
		if _, found := t.Members[c.Name]; !found && t.Has(topology.Etcd) && (t.OwnsEtcd || t.Host == nil) {
			if err := c.confirmNoMember(ctx, t); err != nil {
				return c.Wrap(err)
			}
		}
	}
	return nil
}

// findCA returns the CA that the client trusts or, behind a swapped part, the one that a member holds.
func (c *Etcd) findCA() *x509.CertPool {
	if c.config != nil && c.config.TLS != nil && c.config.TLS.RootCAs != nil {
		return c.config.TLS.RootCAs
	}
	isMember := func(peerURLs []string) bool {
		return slices.ContainsFunc(c.State.Members, etcdmember.Host{PeerURLs: peerURLs}.Runs)
	}
	for _, m := range c.facts.Machines.RemainingControlHosts() {
		if m.Host != nil && slices.ContainsFunc(c.State.Members, m.EtcdHost().Runs) {
			if ca := m.Host.EtcdCA(isMember); ca != nil {
				return ca
			}
		}
	}
	return nil
}

// EtcdCAs identify the cluster's etcd on a host, also after its member has left, since they come from
// the members that remain. There are none if the main cluster's CA is not known.
func (f *Facts) EtcdCAs() (cas []*x509.CertPool) {
	usesTLS := func(url string) bool { return !strings.HasPrefix(url, "http://") }
	for _, c := range f.Etcd {
		switch {
		case c.config != nil && !slices.ContainsFunc(c.config.Endpoints, usesTLS):
			cas = append(cas, x509.NewCertPool()) // no etcd that has a certificate is this one
		case c.ca != nil:
			cas = append(cas, c.ca)
		case len(cas) == 0:
			return nil
		}
	}
	return cas
}

// confirmNoMember doubts a search that found nothing on a host that is said to run etcd.
func (c *Etcd) confirmNoMember(ctx context.Context, t *topology.Machine) error {
	if t.Host == nil {
		for _, m := range c.State.Members {
			if len(t.Members) == 0 && len(c.facts.Machines.Running(m)) == 0 {
				return reason.Identity("no etcd member has its address, and member %s (%s) is on no known host; "+
					"set ip for the host that runs it", m, text.Some(m.PeerURLs, 2))
			}
		}
		return nil
	}
	// Its etcd may serve some other cluster that has the same CA.
	urls, events := t.Host.EtcdClientURLs()
	if c.Name != EtcdNames[0] {
		urls = events
	}
	if c.config == nil || len(urls) == 0 {
		return nil
	}
	cfg := *c.config
	cfg.Endpoints = t.SeenFromOutside(urls)
	client, err := etcdmember.New(cfg)
	if err != nil {
		return err
	}
	if state, _ := client.Status(ctx, etcdmember.Request{}); state.HasQuorum {
		return reason.Identity("its etcd at %s is serving, but is not a member of this cluster's etcd; "+
			"stop it, or set reset_nodes=false", urls[0])
	}
	return nil
}
