package remaining

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// resolveNames asks DNS for what any host would have to ask it for.
func (c *Cluster) resolveNames(ctx context.Context) {
	var mu sync.Mutex
	clear(c.dns)
	read := c.hosts.Where(wasRead)
	wait.ForEach(gather.MaxLogins, c.serverNames(), func(name string) {
		var ips []string
		if len(read) == 0 || read.Any(func(m *topology.Machine) bool { return len(m.Host.HostsEntries(name)) == 0 }) {
			ips = gather.LookUp(ctx, name)
		}
		mu.Lock()
		defer mu.Unlock()
		c.dns[name] = ips
	})
}

// serverNames are the names, other than the machines' own, under which running components know the API or etcd.
func (c *Cluster) serverNames() (names address.Set) {
	for _, s := range c.settings() {
		for _, server := range serversIn(s.File) {
			// In free text, a word such as tcp-listen:6443 need not be a host.
			isDoubtful := s.Kind == kubeadm.NodeText &&
				(!c.isOnAPIPort(server) || !strings.Contains(server, ".") && len(c.resolutions(address.Host(server), s.host)) == 0)
			if !address.IsIP(server) && !isDoubtful {
				names = names.With(server)
			}
		}
	}
	return slices.DeleteFunc(names, func(name string) bool {
		return c.facts.Machines.Any(func(m *topology.Machine) bool { return slices.Contains(m.Own, name) })
	})
}

// resolutions are the addresses that a name has on a host, or on each host if on is nil. A
// cluster's own name is often known only in /etc/hosts, and may differ from host to host.
func (c *Cluster) resolutions(name string, on *topology.Machine) (all [][]string) {
	hosts := topology.Machines{on}
	if on == nil {
		hosts = c.hosts.Where(wasRead)
	}
	for _, m := range hosts {
		if m.Host != nil && len(m.Host.HostsEntries(name)) > 0 {
			all = append(all, m.Host.HostsEntries(name))
		}
	}
	if len(all) < max(1, len(hosts)) && len(c.dns[name]) > 0 {
		all = append(all, c.dns[name])
	}
	return all
}

// addressesOf includes a target's addresses that its Node does not report, since nothing hands them over.
func addressesOf(targets topology.Machines) (all address.Set) {
	for _, t := range targets {
		all = all.With(t.Own...).With(t.Unreported...)
	}
	return all
}

// gone are the addresses of these targets, and the names that lead to them and to no host that
// remains. Names are judged as one host resolves them, or as any host does if on is nil.
func (c *Cluster) gone(on *topology.Machine, targets ...*topology.Machine) address.Set {
	gone, ofAll := addressesOf(targets), addressesOf(c.leaving)
	for name := range c.dns {
		if slices.ContainsFunc(c.resolutions(name, on), func(ips []string) bool { return gone.HasAny(ips...) && ofAll.HasAll(ips...) }) {
			gone = gone.With(name)
		}
	}
	return gone
}

// VirtualEndpoints are the host:ports of the API whose address a target has as a virtual address.
func (c *Cluster) VirtualEndpoints(t *topology.Machine) (endpoints []string) {
	servers := []string{c.session.Server()}
	for _, s := range []clusterfacts.Setting{clusterfacts.ClusterInfo, clusterfacts.KubeProxy} {
		servers = append(servers, kubeadm.ServerURL(c.facts.Cluster.Values[s]))
	}
	for _, server := range servers {
		host, port := address.Split(server)
		for _, ip := range append([]string{host}, slices.Concat(c.resolutions(host, nil)...)...) {
			endpoint := net.JoinHostPort(ip, cmp.Or(port, "443"))
			if t.Host.Addresses.Has(ip) && !t.Own.Has(ip) && !slices.Contains(endpoints, endpoint) {
				endpoints = append(endpoints, endpoint)
			}
		}
	}
	return endpoints
}
