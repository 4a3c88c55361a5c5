package topology

import (
	"crypto/x509"
	"maps"
	"net"
	"net/url"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// EtcdHost is what the machine's etcd members are found by.
func (m *Machine) EtcdHost() etcdmember.Host {
	h := etcdmember.Host{Addresses: m.Own, PeerURLs: m.EtcdPeerURLs}
	if m.Host != nil {
		h.Addresses = m.Own.With(m.Host.Addresses...)
	}
	return h
}

// Running returns the machines that an etcd member matches.
func (all Machines) Running(member etcdmember.Member) Machines {
	return all.Where(func(m *Machine) bool { return m.EtcdHost().Runs(member) })
}

// HasHealthyMember reports whether one of a target's etcd members answers and is healthy.
func (m *Machine) HasHealthyMember() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(m.Members)), func(m etcdmember.Member) bool { return m.Healthy })
}

// EtcdEndpoints gathers every client URL that the cluster or a host has named.
func (all Machines) EtcdEndpoints(cluster *clusterfacts.Facts) (main, events []string) {
	main = slices.Clone(cluster.ExternalEtcd)
	for _, m := range all.Where((*Machine).IsControlPlaneOrEtcd) {
		named := slices.Concat(m.APIServerPod.EtcdServers(), kubeadm.SplitList(m.EtcdPod["advertise-client-urls"]))
		main = append(main, m.SeenFromOutside(named)...)
		events = append(events, m.SeenFromOutside(m.APIServerPod.EventsServers())...)
		if m.Host != nil && m.Has(Etcd) {
			ownMain, ownEvents := m.Host.EtcdClientURLs()
			main, events = append(main, ownMain...), append(events, ownEvents...)
		}
	}
	slices.Sort(main)
	slices.Sort(events)
	return slices.Compact(main), slices.Compact(events)
}

// SeenFromOutside puts the machine's address in place of localhost.
func (m *Machine) SeenFromOutside(urls []string) (outside []string) {
	own := address.Set{}.With(m.APIEndpoint).With(m.Own.IPs()...)
	for _, raw := range urls {
		if u, err := url.Parse(raw); err == nil && address.IsLocal(raw) && len(own) > 0 {
			u.Host = net.JoinHostPort(own[0], u.Port())
			raw = u.String()
		}
		outside = append(outside, raw)
	}
	return outside
}

// MayBeMember is true for a control plane too, unless its etcd is known to run
// elsewhere.
func (all Machines) MayBeMember(t *Machine, endpoints []string) bool {
	unplaced := func(endpoint string) bool {
		return !address.IsIP(endpoint) && !all.Remaining().Any(func(m *Machine) bool { return m.Own.Has(endpoint) })
	}
	return t.Has(Etcd) || t.Host != nil && t.Host.HasEtcd() ||
		t.IsControlPlane() && (len(endpoints) == 0 || slices.ContainsFunc(endpoints, unplaced))
}

// TieToMember notes the member of the named cluster that runs on t, if there is one.
func (all Machines) TieToMember(t *Machine, name string, cluster etcdmember.Cluster) error {
	if m, found, _ := cluster.Find(etcdmember.Host{Addresses: t.shared}); found && t.IsControlPlaneOrEtcd() && !t.EtcdHost().Runs(m) {
		return reason.Identity("etcd member %s is at an address that it shares with another host", m)
	}
	member, found, err := cluster.Find(t.EtcdHost())
	if err != nil {
		return reason.Identity("%w", err)
	} else if !found {
		return nil
	}
	if others := all.Without(t).Running(member); len(others) > 0 {
		return reason.Identity("etcd member %s matches %s as well; correct their addresses", member, others[0])
	}
	if t.Node == nil && t.Host != nil && member.Healthy && !t.Host.HasEtcd() && !t.Host.Addresses.HasAny(member.PeerURLs...) {
		return reason.Identity("the host at %s does not run etcd member %s, which is running; correct the address", t.Address, member)
	}
	t.Members[name] = member
	t.addRole(Etcd)
	return nil
}

// JudgeEtcdFiles decides which cluster the etcd on a target's host belongs to.
// etcdCA is nil if it is not known.
func (m *Machine) JudgeEtcdFiles(etcdCA *x509.CertPool, members []etcdmember.Member) error {
	owner := kubeadm.Nobody
	if etcdCA != nil {
		owner = m.Host.EtcdOwner(etcdCA)
	}
	if owner == kubeadm.Another && m.Node == nil {
		return reason.Identity("the host at %s has an etcd CA that is not this cluster's; check the address", m.Address)
	}
	// The CA alone shows only that the host is a client of etcd. A reset deletes the data first, the
	// settings next and the CA last, so each of these holds at some point of one that was interrupted.
	byCA := owner == kubeadm.Ours && m.Has(Etcd)
	byPeers := owner != kubeadm.Another && slices.ContainsFunc(members, etcdmember.Host{PeerURLs: m.Host.EtcdInitialPeers()}.Runs)
	byMark := owner == kubeadm.Nobody && m.Node != nil && m.Host.HasEtcdSettings() && slices.Contains(record.Roles(m.Node), Etcd)
	if m.OwnsEtcd = len(m.Members) > 0 || byCA || byPeers || byMark; m.OwnsEtcd {
		m.addRole(Etcd)
	}
	// A member at its address proves nothing: a stranger may have got the address of a dead host.
	configured := byPeers || slices.ContainsFunc(members, etcdmember.Host{PeerURLs: m.Host.EtcdPeerURLs()}.Runs)
	m.Clean = m.Clean && owner != kubeadm.Ours && !configured
	return nil
}
