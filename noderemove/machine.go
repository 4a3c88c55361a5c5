package noderemove

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/hostfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/staticpod"
)

var (
	allRoles = []Role{RoleControlPlane, RoleEtcd, RoleWorker}
	// controlPlaneMarks appear as labels or as taints.
	controlPlaneMarks = []string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}
)

// machine is all that is known of one host, from its description, the cluster and itself.
type machine struct {
	Host
	described bool
	isTarget  bool
	node      *corev1.Node
	facts     *hostfacts.Facts

	// own are the addresses and names that no other machine claims; shared are the rest.
	own, shared        address.Set
	apiServer, etcdPod staticpod.Flags
	apiEndpoint        string
}

func (h Host) nodeName() string     { return strings.ToLower(cmp.Or(h.NodeName, h.Name)) }
func (h Host) sameName(o Host) bool { return h.Name == o.Name }
func (h Host) has(role Role) bool   { return slices.Contains(h.Roles, role) }
func (h Host) isControlPlane() bool { return h.has(RoleControlPlane) }
func (h Host) holdsClusterUp() bool { return h.has(RoleControlPlane) || h.has(RoleEtcd) }

// ownAddresses falls back on the login address, which may be a gateway's.
func (h Host) ownAddresses() address.Set {
	if len(h.ClusterAddresses) > 0 {
		return address.Set{}.With(h.ClusterAddresses...)
	}
	return address.Set{}.With(h.Address)
}

func (c *config) isNamed(h Host) bool {
	return slices.ContainsFunc(c.names, func(name string) bool { return name == h.Name || strings.ToLower(name) == h.nodeName() })
}

func (c *config) describedSurvivors(role Role) []Host {
	return slices.DeleteFunc(slices.Clone(c.hosts), func(h Host) bool { return !h.has(role) || c.isNamed(h) })
}

// roster joins the described hosts with the Nodes, and gives each machine the roles that any
// evidence shows: a label alone proves nothing, least of all by its absence.
func (c *config) roster(cluster *clusterfacts.Facts) []*machine {
	nodes := map[string]*corev1.Node{}
	for i := range cluster.Nodes {
		nodes[cluster.Nodes[i].Name] = &cluster.Nodes[i]
	}
	var machines []*machine
	taken := map[string]bool{}
	for _, h := range c.hosts {
		machines = append(machines, &machine{Host: h, described: true, node: nodes[h.nodeName()]})
		taken[h.nodeName()] = true
	}
	for i, node := range cluster.Nodes {
		if !taken[node.Name] {
			machines = append(machines, &machine{Host: Host{Name: node.Name, Layout: c.reset.Layout}, node: &cluster.Nodes[i]})
		}
	}
	claims := map[string]int{}
	for _, m := range machines {
		m.learnFromNode(cluster)
		for _, a := range m.own {
			claims[a]++
		}
	}
	for _, m := range machines {
		m.shared = slices.DeleteFunc(slices.Clone(m.own), func(a string) bool { return claims[a] == 1 })
		m.own = slices.DeleteFunc(m.own, m.shared.Has)
		if i := slices.IndexFunc(cluster.APIEndpoints, m.own.Has); i >= 0 {
			m.apiEndpoint = cluster.APIEndpoints[i]
			m.addRole(RoleControlPlane)
		}
	}
	main, events := etcdEndpoints(machines, cluster)
	for _, m := range machines {
		if m.own.HasAny(main...) || m.own.HasAny(events...) {
			m.addRole(RoleEtcd)
		}
		if len(m.Roles) == 0 && m.node != nil {
			m.addRole(RoleWorker)
		}
	}
	return machines
}

func (m *machine) addRole(role Role) {
	m.Roles = slices.DeleteFunc(slices.Clone(allRoles), func(r Role) bool { return r != role && !m.has(r) })
}

func (m *machine) learnFromNode(cluster *clusterfacts.Facts) {
	if m.node == nil {
		m.own = m.ownAddresses().With(m.nodeName())
		return
	}
	var internal, others []string
	for _, a := range m.node.Status.Addresses {
		if a.Type == corev1.NodeInternalIP {
			internal = append(internal, a.Address)
		} else {
			others = append(others, a.Address)
		}
	}
	m.own = m.own.With(slices.Concat(internal, m.ClusterAddresses, others, []string{m.node.Name})...)
	m.Address = cmp.Or(slices.Concat([]string{m.Address}, internal, m.own.IPs(), []string{m.Name})...)

	for _, mark := range controlPlaneMarks {
		_, labelled := m.node.Labels[mark]
		if labelled || slices.ContainsFunc(m.node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == mark }) {
			m.addRole(RoleControlPlane)
		}
	}
	for role := range strings.SplitSeq(m.node.Annotations[rolesAnnotation], ",") {
		m.addRole(Role(role))
	}
	m.learnFromPods(cluster.APIServers[m.node.Name], cluster.Etcds[m.node.Name])
	m.own = m.own.With(m.apiEndpoint).With(m.EtcdPeerURLs...)
}

func (m *machine) learnFromPods(apiServer, etcd staticpod.Flags) {
	if apiServer != nil {
		m.apiServer, m.apiEndpoint = apiServer, cmp.Or(m.apiEndpoint, apiServer.APIEndpoint())
		m.addRole(RoleControlPlane)
	}
	if etcd != nil {
		m.etcdPod = etcd
		m.EtcdPeerURLs = slices.Concat(m.EtcdPeerURLs, staticpod.List(etcd["initial-advertise-peer-urls"]))
		m.addRole(RoleEtcd)
	}
}

// learnFromHost takes the word of a host that has been shown to be this machine.
func (m *machine) learnFromHost(facts *hostfacts.Facts) {
	m.facts = facts
	m.learnFromPods(facts.APIServer, facts.Etcd)
	m.EtcdPeerURLs = slices.Concat(m.EtcdPeerURLs, facts.EtcdPeerURLs())
	m.own = m.own.With(m.EtcdPeerURLs...)
}

func (m *machine) etcdHost() etcdmember.Host {
	h := etcdmember.Host{Addresses: m.own, PeerURLs: m.EtcdPeerURLs}
	if m.facts != nil {
		h.Addresses = m.own.With(m.facts.Addresses...)
	}
	return h
}

func (m *machine) readyCondition() corev1.ConditionStatus {
	if m.node != nil {
		for _, c := range m.node.Status.Conditions {
			if c.Type == corev1.NodeReady {
				return c.Status
			}
		}
	}
	return ""
}

func (m *machine) isReady() bool { return m.readyCondition() == corev1.ConditionTrue }

// isUnreachable is the node controller's verdict. Ready=False comes from a kubelet that still talks.
func (m *machine) isUnreachable() bool { return m.readyCondition() == corev1.ConditionUnknown }

// etcdEndpoints gathers every client URL that the cluster or a host has named.
func etcdEndpoints(machines []*machine, cluster *clusterfacts.Facts) (main, events []string) {
	main = slices.Clone(cluster.ExternalEtcd)
	for _, m := range machines {
		main = append(main, m.asSeenFromOutside(slices.Concat(m.apiServer.EtcdServers(), staticpod.List(m.etcdPod["advertise-client-urls"])))...)
		events = append(events, m.asSeenFromOutside(m.apiServer.EventsServers())...)
		if m.facts != nil && m.has(RoleEtcd) {
			ownMain, ownEvents := m.facts.EtcdClientURLs()
			main, events = append(main, ownMain...), append(events, ownEvents...)
		}
	}
	slices.Sort(main)
	slices.Sort(events)
	return slices.Compact(main), slices.Compact(events)
}

// asSeenFromOutside puts the machine's address in place of localhost.
func (m *machine) asSeenFromOutside(urls []string) (outside []string) {
	own := address.Set{}.With(m.apiEndpoint).With(m.own.IPs()...)
	for _, raw := range urls {
		if u, err := url.Parse(raw); err == nil && address.IsLocal(raw) && len(own) > 0 {
			u.Host = net.JoinHostPort(own[0], u.Port())
			raw = u.String()
		}
		outside = append(outside, raw)
	}
	return outside
}

func hostsOf(machines []*machine) []Host {
	hosts := make([]Host, len(machines))
	for i, m := range machines {
		hosts[i] = m.Host
	}
	return hosts
}
