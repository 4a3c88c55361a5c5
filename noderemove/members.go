package noderemove

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/hostfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// findMembers ties each target to its etcd members, or shows that it has none.
func (v *survey) findMembers(ctx context.Context) {
	main, events := etcdEndpoints(v.machines, v.cluster)
	required := slices.ContainsFunc(v.targets, func(t *target) bool { return v.needsMemberList(t, main) })
	given := len(v.cfg.memberships) + len(v.cfg.etcdConfigs)
	if !required && given == 0 && (v.cfg.connector == nil || !v.anyTarget(Host.isControlPlane)) {
		return
	}
	clusters, err := v.openEtcd(ctx)
	for _, c := range clusters {
		if err == nil {
			c.state, err = v.settledEtcdStatus(ctx, c)
		}
	}
	if err != nil && !required {
		v.warn("etcd was not asked whether a target is a member, and nothing else suggests it: %v", err)
		return
	}
	if v.refuse("", err); err != nil {
		return
	}
	v.etcd = clusters
	for _, t := range v.targets {
		if given == 1 && t.own.HasAny(events...) {
			v.refuse(t.Name, invalidf("it also runs the events etcd: give that cluster second, to WithEtcd or WithEtcdMembership"))
		}
		err := v.tieToMembers(t)
		if err == nil {
			err = v.checkNoMemberIsMissed(ctx, t)
		}
		v.refuse(t.Name, err)
	}
}

// needsMemberList holds for a control plane too, unless its etcd is known to run elsewhere.
func (v *survey) needsMemberList(t *target, endpoints []string) bool {
	unplaced := func(endpoint string) bool {
		return !address.IsIP(endpoint) && !slices.ContainsFunc(v.survivors(), func(m *machine) bool { return m.own.Has(endpoint) })
	}
	return t.has(RoleEtcd) || t.facts != nil && t.facts.HasEtcd() ||
		t.isControlPlane() && (len(endpoints) == 0 || slices.ContainsFunc(endpoints, unplaced))
}

func (v *survey) tieToMembers(t *target) error {
	for _, c := range v.etcd {
		if m, found, _ := c.state.Find(etcdmember.Host{Addresses: t.shared}); found && t.holdsClusterUp() && !t.etcdHost().Runs(m) {
			return doubt("etcd member %s is at an address that it shares with another host", m)
		}
		member, found, err := c.state.Find(t.etcdHost())
		if err != nil {
			return c.wrap(fmt.Errorf("%w: %w", ErrIdentity, err))
		}
		if !found {
			continue
		}
		for _, other := range v.machines {
			if other != t.machine && other.etcdHost().Runs(member) {
				return doubt("etcd member %s matches %s as well; correct their addresses", member, other.Name)
			}
		}
		if t.node == nil && t.facts != nil && member.Healthy && !t.facts.HasEtcd() && !t.facts.Addresses.HasAny(member.PeerURLs...) {
			return doubt("the host at %s does not run etcd member %s, which is alive; correct the address", t.Address, member)
		}
		t.members[c.name] = member
		t.addRole(RoleEtcd)
	}
	if t.facts == nil {
		return nil
	}
	owner := hostfacts.Nobody
	if ca := v.etcdCA(); ca != nil {
		owner = t.facts.EtcdOwner(ca)
	}
	switch {
	case owner == hostfacts.Another && t.node == nil:
		return doubt("the host at %s holds an etcd CA that is not this cluster's; check the address", t.Address)
	case owner == hostfacts.Ours && t.facts.HasEtcd():
		t.addRole(RoleEtcd)
	}
	t.foreignEtcd = len(t.members) == 0 && t.facts.HasEtcd() && (owner == hostfacts.Another || !t.has(RoleEtcd))
	// A member at its address proves nothing: a stranger may have got the address of a dead host.
	t.clean = t.clean && owner != hostfacts.Ours && !t.hasSettingsOfItsMember()
	if t.clean && t.facts.HasEtcdState() {
		t.warn("it has etcd's files, but no CA that shows whose they are, so they stay")
	}
	return nil
}

func (t *target) hasSettingsOfItsMember() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(t.members)), etcdmember.Host{PeerURLs: t.facts.EtcdPeerURLs()}.Runs)
}

// etcdCA is the one that the client trusts or, behind a swapped part, the one that a member holds.
func (v *survey) etcdCA() *x509.CertPool {
	main := v.etcd[0]
	if main.config != nil && main.config.TLS != nil {
		return main.config.TLS.RootCAs
	}
	for _, m := range v.pillars() {
		if m.facts != nil && slices.ContainsFunc(main.state.Members, m.etcdHost().Runs) {
			return m.facts.EtcdCA()
		}
	}
	return nil
}

// checkNoMemberIsMissed doubts a search that found nothing on a host that is said to run etcd.
func (v *survey) checkNoMemberIsMissed(ctx context.Context, t *target) error {
	if !t.has(RoleEtcd) || t.foreignEtcd {
		return nil
	}
	for _, c := range v.etcd {
		if _, found := t.members[c.name]; found {
			continue
		}
		if t.facts != nil {
			if err := checkEtcdIsIdle(ctx, t, c); err != nil {
				return err
			}
			continue
		}
		for _, m := range c.state.Members {
			if len(t.members) == 0 && !slices.ContainsFunc(v.machines, func(other *machine) bool { return other.etcdHost().Runs(m) }) {
				return c.wrap(doubt("no etcd member has its address, and member %s (%s) is on no known host; set ip for the host that runs it",
					m, text.Some(m.PeerURLs, 2)))
			}
		}
	}
	return nil
}

// checkEtcdIsIdle keeps the data of an etcd that serves some other cluster with the same CA.
func checkEtcdIsIdle(ctx context.Context, t *target, c *etcdCluster) error {
	urls, events := t.facts.EtcdClientURLs()
	if c.name != etcdClusterNames[0] {
		urls = events
	}
	if c.config == nil || len(urls) == 0 {
		return nil
	}
	cfg := *c.config
	cfg.Endpoints = t.asSeenFromOutside(urls)
	client, err := etcdmember.New(cfg)
	if err != nil {
		return err
	}
	if state, _ := client.Status(ctx, etcdmember.Request{}); state.HasQuorum {
		return doubt("its etcd at %s is serving, but is no member of this cluster's; stop it, or set reset_nodes=false", urls[0])
	}
	return nil
}

// checkQuorum judges the whole batch, in the order in which it will go.
func (v *survey) checkQuorum() {
	for _, c := range v.etcd {
		var leaving []etcdmember.ID
		for _, t := range v.targets {
			if m, found := t.members[c.name]; found && v.cfg.chooses(tagEtcd) {
				leaving = append(leaving, m.ID)
			}
		}
		after, err := c.state.Without(leaving...)
		if len(leaving) == 0 && (!errors.Is(err, etcdmember.ErrQuorumLost) || !v.anyTarget(Host.holdsClusterUp)) {
			continue
		}
		if v.refuse("", c.wrap(err)); err != nil {
			continue
		}
		c.after = after
		switch voters, _ := after.Voters(); {
		case voters == 1:
			v.warn("etcd (%s) is left with a single voter: if that fails, only a snapshot brings it back", c.name)
		case voters%2 == 0:
			v.warn("etcd (%s) is left with %d voters, which tolerate no more failures than %d: add or remove one more", c.name, voters, voters-1)
		}
		for _, alarm := range c.state.Alarms {
			v.warn("etcd (%s) has the alarm %s, which outlives its member: clear it with etcdctl alarm disarm", c.name, alarm)
		}
	}
	if v.cfg.snapshotPath != "" && len(v.etcd) > 0 {
		if _, can := v.etcd[0].EtcdMembership.(etcdmember.Snapshotter); !can {
			v.refuse("", invalidf("etcd_snapshot_path is set, but the given EtcdMembership is no etcdmember.Snapshotter"))
		}
	}
}

func (v *survey) checkNoMemberIsReset(t *target) error {
	if t.pending(StepReset) && len(t.members) > 0 && !t.pending(StepEtcd) {
		return fmt.Errorf("%w: it is still an etcd member, so it cannot be reset; include the tag etcd", ErrDependedOn)
	}
	return nil
}
