package topology

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// controlPlaneMarks appear as labels or as taints.
var controlPlaneMarks = []string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}

// Join joins copies of the inventory hosts with the Nodes, and gives each
// machine the roles that any evidence shows: a label alone proves nothing,
// least of all by its absence.
func Join(described Machines, cluster *clusterfacts.Facts, layout reset.Layout) (all Machines) {
	nodes := map[string]*corev1.Node{}
	for i := range cluster.Nodes {
		nodes[cluster.Nodes[i].Name] = &cluster.Nodes[i]
	}
	taken := map[string]bool{}
	for _, description := range described {
		m := *description
		m.Described, m.Node, taken[m.WantedNodeName()] = true, nodes[m.WantedNodeName()], true
		all = append(all, &m)
	}
	for _, node := range cluster.Nodes {
		if !taken[node.Name] {
			all = append(all, &Machine{Name: node.Name, Layout: layout, Node: nodes[node.Name]})
		}
	}
	claims := map[string]int{}
	for _, m := range all {
		m.learnFromNode(cluster)
		for _, a := range m.Own {
			claims[a]++
		}
	}
	for _, m := range all {
		m.shared = slices.DeleteFunc(slices.Clone(m.Own), func(a string) bool { return claims[a] == 1 })
		m.Own = slices.DeleteFunc(m.Own, m.shared.Has)
		if i := slices.IndexFunc(cluster.APIEndpoints, m.Own.Has); i >= 0 {
			m.APIEndpoint = cluster.APIEndpoints[i]
			m.addRole(ControlPlane)
		}
	}
	main, events := all.EtcdEndpoints(cluster)
	etcd := address.Set{}.With(slices.Concat(main, events)...)
	for _, m := range all {
		if slices.ContainsFunc(m.Own, func(own string) bool { return slices.Contains(etcd, own) }) {
			m.addRole(Etcd)
		}
		if len(m.Roles) == 0 && m.Node != nil {
			m.addRole(Worker)
		}
	}
	return all
}

func (m *Machine) addRole(role string) {
	m.Roles = slices.DeleteFunc(slices.Clone(Roles), func(r string) bool { return r != role && !m.Has(r) })
}

func (m *Machine) learnFromNode(cluster *clusterfacts.Facts) {
	if m.Node == nil {
		m.Own = m.DescribedAddresses().With(m.WantedNodeName())
		return
	}
	var internal, others []string
	for _, a := range m.Node.Status.Addresses {
		if a.Type == corev1.NodeInternalIP {
			internal = append(internal, a.Address)
		} else {
			others = append(others, a.Address)
		}
	}
	m.Own = m.Own.With(slices.Concat(internal, m.ClusterAddresses, others, []string{m.Node.Name})...)
	m.Address = cmp.Or(slices.Concat([]string{m.Address}, internal, m.Own.IPs(), []string{m.Name})...)

	for _, mark := range controlPlaneMarks {
		_, labelled := m.Node.Labels[mark]
		if labelled || slices.ContainsFunc(m.Node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == mark }) {
			m.addRole(ControlPlane)
		}
	}
	for _, role := range record.Roles(m.Node) {
		m.addRole(role)
	}
	m.learnFromPods(cluster.APIServers[m.Node.Name], cluster.Etcds[m.Node.Name])
	m.Own = m.Own.With(m.APIEndpoint).With(m.EtcdPeerURLs...)
}

func (m *Machine) learnFromPods(apiServer, etcd kubeadm.Flags) {
	if apiServer != nil {
		m.APIServerPod, m.APIEndpoint = apiServer, cmp.Or(m.APIEndpoint, apiServer.APIEndpoint())
		m.addRole(ControlPlane)
	}
	if etcd != nil {
		m.EtcdPod = etcd
		m.EtcdPeerURLs = slices.Concat(m.EtcdPeerURLs, kubeadm.SplitList(etcd["initial-advertise-peer-urls"]))
		m.addRole(Etcd)
	}
}

// LearnFromHost adds the facts of a host that is confirmed to be this machine.
func (m *Machine) LearnFromHost(host *kubeadm.Host) {
	m.Host = host
	m.learnFromPods(host.APIServer, host.Etcd)
	m.EtcdPeerURLs = slices.Concat(m.EtcdPeerURLs, host.EtcdPeerURLs())
	m.Own = m.Own.With(m.EtcdPeerURLs...)
}

// InOrderOfRemoval puts workers first. Of the others, dead hosts come first,
// because removing them only increases etcd's failure tolerance. The leader
// comes last, so that leadership is transferred only once.
func InOrderOfRemoval(targets Machines) Machines {
	rank := func(t *Machine) (rank int) {
		if !t.IsControlPlaneOrEtcd() {
			return -100
		}
		for _, m := range t.Members {
			if !m.Healthy {
				rank -= 10
			}
			if m.Leader {
				rank += 2
			}
		}
		if t.IsUnreachable() {
			rank--
		}
		return rank
	}
	return slices.SortedStableFunc(slices.Values(targets), func(a, b *Machine) int { return rank(a) - rank(b) })
}

// FindUnreportedAddresses leaves out those that other hosts have too, such as a bridge's or an
// anycast address. On a half removed host, a virtual address may have been left behind.
func (all Machines) FindUnreportedAddresses(t *Machine) {
	if t.Host == nil || !t.IsControlPlaneOrEtcd() || t.Host.MovesAddresses || t.WasMarked() {
		return
	}
	t.Unreported = slices.DeleteFunc(slices.Clone(t.Host.Addresses), func(ip string) bool {
		return all.Without(t).Any(func(m *Machine) bool { return slices.Contains(m.EtcdHost().Addresses, ip) })
	})
}
