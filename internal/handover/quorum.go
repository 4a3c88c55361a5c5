package handover

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// AfterRemoval describes a cluster without these members, or fails if it could not do without them.
func AfterRemoval(c *gather.Etcd, leaving []etcdmember.ID) (findings []finding.Finding, err error) {
	after, err := c.State.Without(leaving...)
	if err != nil {
		return nil, c.Wrap(err)
	}
	add := func(f finding.Finding, remedy string) {
		findings = append(findings, f.About(c.Name).WithRemedy("%s", remedy))
	}
	switch voters, _ := after.Voters(); {
	case voters == 1:
		const message = "etcd (%s) will have a single voting member; if it fails, etcd can only be restored from a snapshot"
		add(finding.New("etcd-single-member", message, c.Name), "add two more members")
	case voters%2 == 0:
		const message = "etcd (%s) will have %d voting members, and stops if it loses %d of them"
		add(finding.New("etcd-even-members", message, c.Name, voters, voters/2), "add a member, or remove one more")
	}
	for _, alarm := range c.State.Alarms {
		const message = "etcd (%s) has the alarm %s, which remains active after its member is removed"
		add(finding.New("etcd-alarm", message, c.Name, alarm), "clear it with etcdctl alarm disarm")
	}
	return findings, nil
}

// DuringReboot says whether etcd would stop if the targets went down, and with them the members whose
// Nodes are cordoned already. Where etcd was not asked, a member is healthy unless its Node is not Ready.
func DuringReboot(f *gather.Facts) (findings []finding.Finding) {
	hosts := f.Machines.Where(func(m *topology.Machine) bool { return m.Has(topology.Etcd) })
	targets := text.Some(text.Strings(hosts.Where(func(m *topology.Machine) bool { return m.IsTarget })), 5)
	if targets == "" {
		return nil
	}
	down := hosts.Where(func(m *topology.Machine) bool { return m.IsTarget || m.IsCordoned() })
	count := func(cluster string, voters, staying int) {
		if staying > voters/2 {
			return
		}
		message := fmt.Sprintf("while %s is down, as in a reboot, etcd (%s) stops: it needs %d of its %s, and %d would remain",
			targets, cluster, voters/2+1, text.Count(voters, "member"), staying)
		for _, m := range down.Remaining() {
			message += fmt.Sprintf("; %s is cordoned, so it counts as down too", m)
		}
		findings = append(findings, finding.New(finding.RebootLosesQuorum, "%s", message).About(cluster).
			WithRemedy("drain one etcd host at a time, while all the others are healthy and uncordoned"))
	}
	for _, c := range f.Etcd {
		voters, _ := c.State.Voters()
		isDown := func(m etcdmember.Member) bool { return !m.Healthy || m.Learner || len(down.Running(m)) > 0 }
		count(c.Name, voters, len(slices.DeleteFunc(slices.Clone(c.State.Members), isDown)))
	}
	if len(f.Etcd) > 0 {
		return findings
	}
	endpoints, _ := f.Machines.EtcdEndpoints(f.Cluster)
	voters := len(hosts) + len(slices.DeleteFunc(endpoints, hosts.Own().Has))
	lost := hosts.Where(func(m *topology.Machine) bool { return down.Any(m.Is) || m.Node != nil && !m.IsReady() })
	count(gather.EtcdNames[0], voters, voters-len(lost))
	if len(findings) > 0 {
		return findings
	}
	const message = "etcd was not asked whether it keeps its quorum without %s, so only the other members' Nodes were checked: %v"
	unasked := finding.New(finding.NotChecked, message, targets, f.EtcdErr)
	return []finding.Finding{unasked.WithRemedy("before a reboot, run etcdctl endpoint health --cluster")}
}

// Describe names the members of a cluster, and says how many may fail.
func Describe(c etcdmember.Cluster, withLeader bool) string {
	var members []string
	for _, m := range c.Members {
		var notes []string
		if m.Leader && withLeader {
			notes = append(notes, "leader")
		}
		if m.Learner {
			notes = append(notes, "learner")
		}
		if !m.Healthy {
			notes = append(notes, "UNHEALTHY")
		}
		members = append(members, strings.TrimSuffix(fmt.Sprintf("%s (%s)", m, strings.Join(notes, ", ")), " ()"))
	}
	return fmt.Sprintf("%s; tolerates %s", strings.Join(members, ", "), text.Count(max(0, c.Tolerates()), "failure"))
}
