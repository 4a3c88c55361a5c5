package gather

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

const lookupTimeout = 2 * time.Second

// resolveServerNames asks DNS for what any host would have to ask it for.
func (f *Facts) resolveServerNames(ctx context.Context) {
	var mu sync.Mutex
	f.dns = map[string][]string{}
	_, apiPort := address.Split(f.Successor)
	read := f.readHosts()
	wait.ForEach(MaxLogins, f.Machines.ServerNames(f.Cluster, apiPort), func(name string) {
		var ips []string
		if len(read) == 0 || read.Any(func(m *topology.Machine) bool { return len(m.Host.HostsEntries(name)) == 0 }) {
			ips = lookUp(ctx, name)
		}
		mu.Lock()
		defer mu.Unlock()
		f.dns[name] = ips
	})
}

func (f *Facts) readHosts() topology.Machines {
	return f.Machines.Where(func(m *topology.Machine) bool { return !m.IsTarget && m.Host != nil })
}

// resolutions are the addresses that a name has on a host, or on each host if on is nil. A
// cluster's own name is often known only in /etc/hosts, and may differ from host to host.
func (f *Facts) resolutions(name string, on *topology.Machine) (all [][]string) {
	hosts := topology.Machines{on}
	if on == nil {
		hosts = f.readHosts()
	}
	for _, m := range hosts {
		if m.Host != nil && len(m.Host.HostsEntries(name)) > 0 {
			all = append(all, m.Host.HostsEntries(name))
		}
	}
	if len(all) < max(1, len(hosts)) && len(f.dns[name]) > 0 {
		all = append(all, f.dns[name])
	}
	return all
}

// Unresolved are the names of the API or etcd whose addresses are not known.
func (f *Facts) Unresolved() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.dns)), func(name string) bool { return len(f.resolutions(name, nil)) > 0 })
}

// Gone are the addresses of these targets, and the names that lead to them and to no host that
// remains. Names are judged as one host resolves them, or as any host does if on is nil.
func (f *Facts) Gone(on *topology.Machine, targets ...*topology.Machine) address.Set {
	addresses := func(targets topology.Machines) (all address.Set) {
		for _, t := range targets {
			all = all.With(t.Own...).With(t.Unreported...)
		}
		return all
	}
	gone := addresses(targets)
	for name := range f.dns {
		if slices.ContainsFunc(f.resolutions(name, on), func(ips []string) bool { return gone.HasAny(ips...) && addresses(f.Targets).HasAll(ips...) }) {
			gone = gone.With(name)
		}
	}
	return gone
}

// Names reports whether a setting names one of these targets.
func (f *Facts) Names(ref topology.Reference, targets ...*topology.Machine) bool {
	_, named := references.Rewrite(ref.Change.File, f.Gone(ref.Host, targets...), "")
	return named
}

// ReferencesTo searches the cluster's settings and the remaining hosts for these targets.
func (f *Facts) ReferencesTo(targets ...*topology.Machine) []topology.Reference {
	found := topology.ClusterReferences(f.Cluster, f.Gone(nil, targets...), f.Successor)
	for _, m := range f.Machines {
		if !m.IsTarget && (m.Host != nil || m.IsControlPlaneOrEtcd()) {
			found = append(found, m.References(f.Gone(m, targets...), f.Successor)...)
		}
	}
	return found
}

// findUnreportedAddresses leaves out those that other hosts have too, such as a bridge's or an
// anycast address. On a half removed host, a virtual address may have been left behind.
func (f *Facts) findUnreportedAddresses() {
	for _, t := range f.Targets {
		if t.Host != nil && t.IsControlPlaneOrEtcd() && !t.Host.MovesAddresses && !t.WasMarked() {
			t.Unreported = slices.DeleteFunc(slices.Clone(t.Host.Addresses), func(ip string) bool {
				return f.Machines.Without(t).Any(func(m *topology.Machine) bool {
					return slices.Contains(m.Own, ip) || m.Host != nil && slices.Contains(m.Host.Addresses, ip)
				})
			})
		}
	}
}

// lookUp returns nothing for what is no name, or cannot be resolved.
func lookUp(ctx context.Context, server string) []string {
	if server == "" || address.IsIP(server) || address.IsLocal(server) {
		return nil
	}
	ips, _ := wait.Within(ctx, lookupTimeout, net.DefaultResolver.LookupHost, address.Host(server))
	return ips
}
