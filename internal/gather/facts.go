package gather

import (
	"cmp"
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/hostfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// Facts are one look at the cluster and its hosts.
type Facts struct {
	Cluster  *clusterfacts.Facts
	Machines topology.Machines
	// Targets are in the order of removal.
	Targets topology.Machines
	// Unknown are the names that match no machine, and Members the etcd members that they were
	// compared with. If there are any, or a read was Forbidden, nothing further is learned.
	Unknown   []string
	Members   []etcdmember.Member
	Forbidden error

	// Witness says whose CA the described control planes hold, if they had to be asked.
	Witness    hostfacts.Owner
	WitnessErr error

	// Etcd is empty if it was not asked, or if EtcdErr says why it gave no answer.
	Etcd       []*Etcd
	EtcdErr    error
	EtcdNeeded bool

	// Successor is the host:port of an API server that remains and serves, if a control plane goes.
	Successor string
	// APIErr says why the cluster, or this session, has no API server without the targets.
	APIErr error
	// Resolved has the addresses of the names under which components know the API.
	Resolved map[string][]string

	Hints Hints
}

// Gather learns the facts. It fails only if the API does not answer.
func (s *Session) Gather(ctx context.Context) (*Facts, error) {
	cluster, err := clusterfacts.Read(ctx, s.Client)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, s.explainByEtcd(ctx, err)
	}
	f := &Facts{Cluster: cluster, Machines: topology.Join(s.cfg.Described, cluster, s.cfg.Layout), Forbidden: err}
	if cluster.Nodes != nil {
		s.findTargets(ctx, f)
	}
	if len(f.Unknown) > 0 {
		return f, nil
	}
	if s.identifyTargets(ctx, f); f.Forbidden != nil {
		return f, nil
	}
	s.readRemainingHosts(ctx, f)
	s.askWitness(ctx, f)
	s.findMembers(ctx, f)
	f.Targets = topology.InOrderOfRemoval(f.Targets)
	f.APIErr = s.leaveTargets(ctx, f)
	f.resolveServerNames(ctx)
	return f, nil
}

// findTargets ties each name to one machine: a described host first, then a Node, then a member.
func (s *Session) findTargets(ctx context.Context, f *Facts) {
	for _, name := range s.cfg.Names {
		i := slices.IndexFunc(f.Machines, func(m *topology.Machine) bool { return m.Name == name })
		if i < 0 {
			i = slices.IndexFunc(f.Machines, func(m *topology.Machine) bool { return m.IsAmong([]string{name}) })
		}
		if i >= 0 {
			f.addTarget(f.Machines[i])
		} else if !slices.Contains(f.Unknown, name) {
			f.Unknown = append(f.Unknown, name)
		}
	}
	if len(f.Unknown) == 0 {
		return
	}
	if clusters, err := s.openEtcd(ctx, f); err == nil {
		state, _ := clusters[0].Status(ctx)
		f.Members = state.Members
	}
	f.Unknown = slices.DeleteFunc(f.Unknown, func(name string) bool {
		i := slices.IndexFunc(f.Members, func(m etcdmember.Member) bool { return m.Name == name })
		// Whoever names a member may not know that a whole Node would go with it.
		if i < 0 || len(f.Machines.Running(f.Members[i])) > 0 {
			return false
		}
		peers := f.Members[i].PeerURLs
		f.Machines = append(f.Machines, &topology.Machine{
			Name: name, Roles: []string{topology.Etcd}, Layout: s.cfg.Layout,
			Address: address.Host(cmp.Or(peers...)), EtcdPeerURLs: peers, Own: address.Set{}.With(peers...),
		})
		f.addTarget(f.Machines[len(f.Machines)-1])
		return true
	})
}

func (f *Facts) addTarget(m *topology.Machine) {
	if !m.IsTarget {
		m.IsTarget, m.Members = true, map[string]etcdmember.Member{}
		f.Targets = append(f.Targets, m)
	}
}

// ReferencesTo searches the cluster's settings and the remaining hosts for these addresses.
func (f *Facts) ReferencesTo(gone address.Set) []topology.Reference {
	return append(topology.ClusterReferences(f.Cluster, gone, f.Successor), f.Machines.Remaining().References(gone, f.Successor)...)
}
