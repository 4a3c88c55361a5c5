package gather

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// Facts describe the cluster and its hosts at one moment. Nothing changes them once they are gathered.
type Facts struct {
	Cluster  *clusterfacts.Facts
	Machines topology.Machines
	// Targets are in the order of removal.
	Targets topology.Machines
	// Unknown are the names that match no machine. Members are the etcd members that they were
	// compared with, unless MembersErr says why not. If any name is unknown, or a read was
	// Forbidden, nothing further is learned.
	Unknown    []string
	Members    []etcdmember.Member
	MembersErr error
	Forbidden  error

	// Witness says which cluster's CA the control planes in the inventory have, if
	// they had to be asked.
	Witness    kubeadm.Owner
	WitnessErr error

	// Etcd is empty if it was not asked, or if EtcdErr says why it gave no answer.
	Etcd       []*Etcd
	EtcdErr    error
	EtcdNeeded bool

	// Successor is the host:port of an API server that remains and is ready, if a
	// control plane is removed.
	Successor string
	// APIErr says why the cluster, or this session, has no API server without the targets.
	APIErr error

	Hints Hints
}

// Gather learns the facts. It fails only if the API does not answer, or a removal needs a setting that is broken.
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
	s.identifyTargets(ctx, f)
	if f.Forbidden != nil {
		return f, nil //nolint:nilerr // The checks report it, together with every other missing right.
	}
	if s.cfg.Purpose != ToRemove {
		if s.asksEtcd(f) {
			s.findMembers(ctx, f)
		}
		f.Targets = topology.InOrderOfRemoval(f.Targets)
		return f, nil
	}
	s.readRemainingHosts(ctx, f)
	s.checkInventoryCA(ctx, f)
	s.findMembers(ctx, f)
	f.Targets = topology.InOrderOfRemoval(f.Targets)
	f.APIErr = s.leaveTargets(ctx, f)
	for _, t := range f.Targets {
		f.Machines.FindUnreportedAddresses(t)
	}
	if f.Targets.Any((*topology.Machine).IsControlPlaneOrEtcd) && cluster.ConfigErr != nil {
		return nil, cluster.ConfigErr
	}
	return f, cluster.CAErr
}

// asksEtcd lets a drain or an undo log in only for the sake of an etcd host.
func (s *Session) asksEtcd(f *Facts) bool {
	main, _ := f.Machines.EtcdEndpoints(f.Cluster)
	return f.Targets.Any(func(t *topology.Machine) bool {
		if s.cfg.Purpose == ToUndo {
			return t.Has(topology.Etcd) && record.WentPastDrain(t.Node)
		}
		return len(s.cfg.Memberships)+len(s.cfg.EtcdConfigs) > 0 || t.Distribution() == nil && f.Machines.MayBeMember(t, main)
	})
}

// findTargets matches each name to one machine: first a host in the inventory,
// then a Node, then a member.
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
	if s.cfg.Purpose != ToDrain { // a member without a Node has nothing to drain
		f.Members, f.MembersErr = s.listMembers(ctx, f)
	}
	// Whoever works with a kubeconfig alone may never be able to ask etcd.
	needsNoLogin := (s.cfg.Purpose != ToRemove || !s.cfg.LogInToTargets) && !s.tunnelled &&
		(errors.Is(f.MembersErr, executor.ErrDenied) || errors.Is(f.MembersErr, executor.ErrUnreachable))
	f.Unknown = slices.DeleteFunc(f.Unknown, func(name string) bool {
		i := slices.IndexFunc(f.Members, func(m etcdmember.Member) bool { return m.Name == name })
		if i < 0 && s.cfg.IgnoreMissing && (f.MembersErr == nil || needsNoLogin || slices.Contains(s.cfg.NodeNames, name)) {
			f.addTarget(&topology.Machine{Name: name, Missing: true})
			return true
		}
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

// listMembers returns none if this session has no way to etcd at all, as on a managed cluster.
func (s *Session) listMembers(ctx context.Context, f *Facts) ([]etcdmember.Member, error) {
	var state etcdmember.Cluster
	clusters, err := s.openEtcd(ctx, f)
	if err == nil {
		state, err = clusters[0].Status(ctx)
	}
	if errors.Is(err, reason.ErrInvalid) || errors.Is(err, etcdmember.ErrLastVoter) {
		return nil, nil
	}
	return state.Members, err
}

func (f *Facts) addTarget(m *topology.Machine) {
	if !m.IsTarget {
		m.IsTarget, m.Members = true, map[string]etcdmember.Member{}
		f.Targets = append(f.Targets, m)
	}
}
