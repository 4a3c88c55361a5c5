package gather

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

// FindDependents sets f.Dependents. If there are any, it also asks the targets which of their
// components still answer: a kubelet that has stopped says nothing about an API server.
func (s *Session) FindDependents(ctx context.Context, f *Facts) {
	targets := f.Targets.Where((*topology.Machine).IsControlPlaneOrEtcd)
	known := map[string]bool{address.Endpoint(f.Successor): true}
	serves := func(upstream string) bool {
		upstream = address.Endpoint(upstream)
		if _, asked := known[upstream]; !asked {
			known[upstream] = s.upstreamServes(ctx, f, upstream)
		}
		return known[upstream]
	}
	f.Dependents = slices.DeleteFunc(f.ReferencesTo(targets...), func(ref topology.Reference) bool { return !f.dependsOnTarget(ref, serves) })
	if len(f.Dependents) == 0 {
		return
	}
	wait.ForEach(MaxLogins, targets, func(t *topology.Machine) {
		t.APIAnswers = t.Own.HasAny(f.Cluster.APIEndpoints...) || s.route != nil && t.APIEndpoint != "" && s.route.Alive(ctx, t.APIEndpoint)
	})
	for _, c := range f.Etcd {
		state, err := c.Status(ctx)
		for _, t := range targets {
			if member, found := t.Members[c.Name]; found {
				now, _ := state.Member(member.ID)
				member.Healthy = now.Healthy || err != nil // no answer about it does not show that it is dead
				t.Members[c.Name] = member
			}
		}
	}
}

func (f *Facts) dependsOnTarget(ref topology.Reference, serves func(upstream string) bool) bool {
	lacks := func(usable func(string) bool) bool {
		return slices.ContainsFunc(ref.Change.Kept, func(kept []string) bool { return !slices.ContainsFunc(kept, usable) })
	}
	switch kind := ref.Change.Kind; {
	case ref.IsToEtcd():
		return lacks(f.mayLeadToEtcd)
	case kind == references.ComponentKubeconfig, kind == references.KubeletConfig:
		return true
	case kind == references.Addresses:
		return ref.Change.Sole && ref.Setting.Object != clusterfacts.Deployment // no node needs a Deployment to reach the API
	case kind == references.ForeignProxy:
		// The host's own proxy matters only in the pool that leads to the API.
		_, apiPort := address.Split(f.Successor)
		onAPIPort := func(upstream string) bool { return strings.HasSuffix(upstream, ":"+apiPort) }
		kept := slices.DeleteFunc(slices.Concat(ref.Change.Kept...), func(upstream string) bool { return !onAPIPort(upstream) })
		return slices.ContainsFunc(ref.Change.Dropped, onAPIPort) && !slices.ContainsFunc(kept, serves)
	case kind == references.Nginx, kind == references.HAProxy:
		kept := slices.Concat(ref.Change.Kept...)
		// The successor is known to serve, which spares the wait for a silent server listed before it.
		return !slices.Contains(kept, f.Successor) && !slices.ContainsFunc(kept, serves)
	}
	return false
}

// mayLeadToEtcd is false for an address at which etcd is known to have no healthy member.
func (f *Facts) mayLeadToEtcd(endpoint string) bool {
	return len(f.Etcd) == 0 || !address.IsIP(endpoint) || address.IsLocal(endpoint) || slices.ContainsFunc(f.Etcd, func(c *Etcd) bool {
		return slices.ContainsFunc(c.State.Members, func(m etcdmember.Member) bool {
			return m.Healthy && (address.Set{}.With(m.ClientURLs...).With(m.PeerURLs...).Has(endpoint) ||
				f.Machines.Running(m).Own().Has(endpoint))
		})
	})
}

// upstreamServes counts only an API server that is shown to serve, and that stays.
func (s *Session) upstreamServes(ctx context.Context, f *Facts, upstream string) bool {
	at := func(m *topology.Machine) bool { return address.Set(m.EtcdHost().Addresses).Has(upstream) }
	if staying := f.Machines.RemainingControlPlanes().Where(at); len(staying) > 0 {
		return s.Serves(ctx, f, staying[0]) == nil
	}
	// An address of no known machine may be a load balancer's.
	return !f.Machines.Any(at) && s.ServesAt(ctx, upstream)
}

// ServesAt reports whether an API server of this cluster says at a host:port that it is ready.
func (s *Session) ServesAt(ctx context.Context, endpoint string) bool {
	return s.route != nil && s.route.Serving(ctx, endpoint) == nil
}

// VirtualEndpoints are the host:ports of the API whose address a target has as
// a virtual address.
func (s *Session) VirtualEndpoints(f *Facts, t *topology.Machine) (endpoints []string) {
	for _, server := range []string{
		references.ServerURL(f.Cluster.Values[clusterfacts.ClusterInfo]), references.ServerURL(f.Cluster.Values[clusterfacts.KubeProxy]), s.Server(),
	} {
		host, port := address.Split(server)
		for _, ip := range append([]string{host}, slices.Concat(f.resolutions(host, nil)...)...) {
			if endpoint := net.JoinHostPort(ip, cmp.Or(port, "443")); t.Host.Addresses.Has(ip) && !t.Own.Has(ip) && !slices.Contains(endpoints, endpoint) {
				endpoints = append(endpoints, endpoint)
			}
		}
	}
	return endpoints
}
