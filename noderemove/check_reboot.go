package noderemove

import (
	"slices"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// checkRebootKeepsQuorum warns of what usually follows a drain. Where etcd was not asked, a member
// counts as healthy unless its Node is not Ready.
func checkRebootKeepsQuorum(v *survey, out *verdict) {
	members := v.facts.Targets.Where(func(m *topology.Machine) bool { return m.Has(topology.Etcd) || len(m.Members) > 0 })
	if len(members) == 0 {
		return
	}
	names := text.Some(text.Strings(members), fewItems)
	keepsQuorum := func(cluster string, voters, staying int) bool {
		if staying <= voters/2 {
			out.warn(finding.New("reboot-loses-quorum", "while %s is down, as in a reboot, etcd (%s) stops: it needs %d of its %s, and %d would remain",
				names, cluster, voters/2+1, text.Count(voters, "member"), staying).About(cluster).
				WithRemedy("reboot one member at a time while all others are healthy, or expect the API to be down"))
		}
		return staying > voters/2
	}
	for _, c := range v.facts.Etcd {
		voters, _ := c.State.Voters()
		keepsQuorum(c.Name, voters, len(slices.DeleteFunc(slices.Clone(c.State.Members), func(m etcdmember.Member) bool {
			return !m.Healthy || m.Learner || members.Any(func(t *topology.Machine) bool { return t.Members[c.Name].ID == m.ID })
		})))
	}
	if len(v.facts.Etcd) > 0 {
		return
	}
	hosts := v.facts.Machines.Where(func(m *topology.Machine) bool { return m.Has(topology.Etcd) })
	endpoints, _ := v.facts.Machines.EtcdEndpoints(v.facts.Cluster)
	voters := len(hosts) + len(slices.DeleteFunc(endpoints, hosts.Own().Has))
	down := hosts.Where(func(m *topology.Machine) bool { return m.IsTarget || m.Node != nil && !m.IsReady() })
	if keepsQuorum(gather.EtcdNames[0], voters, voters-len(down)) {
		out.warn(finding.New("not-checked", "etcd was not asked whether it keeps its quorum without %s; only the other members' Nodes were checked", names).
			WithRemedy("before a reboot, run etcdctl endpoint health --cluster"))
	}
}
