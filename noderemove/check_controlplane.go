package noderemove

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/hostedit"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func checkEtcdAnswered(v *survey, out *verdict) {
	if v.facts.EtcdNeeded {
		out.refuse(v.facts.EtcdErr)
	} else if v.facts.EtcdErr != nil {
		out.warn(finding.New(finding.NotChecked, "etcd was not asked whether a target is a member, and nothing else suggests that it is: %v", v.facts.EtcdErr))
	}
	if v.cfg.IsSet(option.EtcdSnapshotPath) && len(v.facts.Etcd) > 0 && v.facts.Etcd[0].Snapshotter == nil {
		out.refuse(reason.Invalid("etcd_snapshot_path is set, but the given EtcdMembership does not implement etcdmember.Snapshotter"))
	}
}

// leaving are the members that a cluster loses, in the order in which they go.
func (v *survey) leaving(c *gather.Etcd) (ids []etcdmember.ID) {
	for _, t := range v.targets {
		if m, found := t.machine.Members[c.Name]; found && t.will(leavesEtcd) {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// checkQuorum judges the whole batch.
func checkQuorum(v *survey, out *verdict) {
	for _, c := range v.facts.Etcd {
		leaving := v.leaving(c)
		after, err := c.State.Without(leaving...)
		if len(leaving) == 0 && (c.State.HasQuorum || !v.facts.Targets.Any((*topology.Machine).IsControlPlaneOrEtcd)) {
			continue
		}
		if err != nil {
			out.refuse(c.Wrap(err))
			continue
		}
		switch voters, _ := after.Voters(); {
		case voters == 1:
			out.warn(finding.New("etcd-single-member", "etcd (%s) will have a single voting member; if it fails, etcd can only be restored from a snapshot", c.Name).
				About(c.Name).WithRemedy("add two more members"))
		case voters%2 == 0:
			out.warn(finding.New("etcd-even-members", "etcd (%s) will have %d voting members, and stops if it loses %d of them", c.Name, voters, voters/2).
				About(c.Name).WithRemedy("add a member, or remove one more"))
		}
		for _, alarm := range c.State.Alarms {
			out.warn(finding.New("etcd-alarm", "etcd (%s) has the alarm %s, which remains active after its member is removed", c.Name, alarm).
				About(c.Name).WithRemedy("clear it with etcdctl alarm disarm"))
		}
	}
}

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
		out.warn(finding.New(finding.NotChecked, "etcd was not asked whether it keeps its quorum without %s; only the other members' Nodes were checked", names).
			WithRemedy("before a reboot, run etcdctl endpoint health --cluster"))
	}
}

func checkAnotherAPIServerRemains(v *survey, out *verdict) { out.refuse(v.facts.APIErr) }

// checkNobodyIsCutOff refuses to cut the remaining nodes off. Behind a dead target they are cut off already.
func checkNobodyIsCutOff(v *survey, out *verdict) {
	if !v.anyWill(endsService) {
		return
	}
	var redirected []string
	for _, t := range v.targets {
		redirected = append(redirected, text.Strings(t.redirected())...)
	}
	dependents := slices.DeleteFunc(slices.Clone(v.facts.Dependents), func(ref topology.Reference) bool { return slices.Contains(redirected, ref.String()) })
	out.refuse(refuseToCutOff(v.facts, dependents))
	if len(dependents) > 0 {
		out.warn(finding.New("cut-off", "other nodes reach the cluster only through a dead target, and will remain disconnected").
			WithRemedy("correct %s", text.Some(text.Strings(dependents), 10)))
	}
}

func refuseToCutOff(facts *gather.Facts, dependents []topology.Reference) error {
	var cut []string
	remedy := "point them, or the name that they use, at a load balancer or at a remaining host, and restart the programs that read them"
	for _, ref := range dependents {
		alive := facts.Targets.Where(func(m *topology.Machine) bool {
			return kubeletIsAlive(m) || ref.IsToEtcd() && m.HasHealthyMember() || !ref.IsToEtcd() && m.APIAnswers
		})
		if facts.Names(ref, alive...) {
			cut = append(cut, ref.String())
		}
	}
	if len(cut) == 0 {
		return nil
	}
	if slices.ContainsFunc(dependents, func(ref topology.Reference) bool { return hostedit.CanRedirect(facts, ref) }) {
		remedy += ", or set update_survivors=true to have the nodes' API proxies and kubelet.conf corrected first"
	}
	return fmt.Errorf("%w: other nodes would lose their connection to the cluster, because these settings point to no other working server: %s; %s",
		ErrDependedOn, text.Some(cut, 10), remedy)
}

// kubeletIsAlive means that a component which does not answer now may only be restarting.
func kubeletIsAlive(m *topology.Machine) bool {
	if m.Node != nil {
		return !m.IsUnreachable() && !m.WasDrained()
	}
	return m.Host != nil && m.Host.KubeletActive
}

// checkDependentsAreKnown refuses nothing: a host that is down must not keep another from being removed.
func checkDependentsAreKnown(v *survey, out *verdict) {
	if !v.anyWill(endsService) {
		return
	}
	unread := map[string][]string{}
	for _, m := range v.facts.Unread {
		why := fmt.Sprintf("only %d workers are read, unless update_survivors is set", gather.MaxLogins)
		switch {
		case m.Problem != nil:
			why = "reading them failed"
			if len(unread[why]) == 0 {
				unread[why] = append(unread[why], fmt.Sprintf("%s (%v)", m, m.Problem))
				continue
			}
		case v.cfg.connector == nil || m.Distribution() != nil:
			why = "there is no way to log in to them"
		case m.IsUnreachable():
			why = "their Nodes are unreachable"
		}
		unread[why] = append(unread[why], m.Name)
	}
	for _, why := range slices.Sorted(maps.Keys(unread)) {
		out.warn(finding.New(finding.NotChecked, "the settings of %s were not checked, because %s", text.Some(unread[why], 5), why).
			WithRemedy("make sure that those hosts can reach the cluster without the targets"))
	}
	for _, name := range v.facts.Unresolved() {
		out.warn(finding.New(finding.NotChecked, "nodes reach the cluster by the name %s, which cannot be resolved from here", name).About(name).
			WithRemedy("make sure that it resolves to a remaining host"))
	}
}

func checkIsNoJumpHost(t *target, out *verdict) {
	lister, ok := t.cfg.connector.(JumpHostLister)
	if !ok {
		return
	}
	names := address.Set(t.machine.EtcdHost().Addresses).With(t.name)
	isTarget := func(jump string) bool {
		// The port counts, since one gateway may forward a port to each host.
		return names.Has(jump) || !address.IsLocal(jump) && address.Endpoint(jump) == address.Endpoint(t.machine.Address)
	}
	for _, m := range t.facts.Machines {
		if (m.IsTarget || m.IsControlPlaneOrEtcd()) && slices.ContainsFunc(lister.JumpHosts(hostOf(m)), isTarget) {
			out.refuse(fmt.Errorf("%w: it is the jump host for %s; use another jump host", ErrDependedOn, m))
			return
		}
	}
}

// guardService comes before a step takes a target out of service. A drain may have taken many minutes,
// and until the target has stopped serving, a server on which other nodes could fall back may fail.
func (t *target) guardService(ctx context.Context) error {
	if t.machine.IsControlPlane() {
		if err := t.awaitSuccessor(ctx); err != nil {
			return err
		}
	}
	if !t.machine.IsControlPlaneOrEtcd() || !t.will(endsService) || t.did(endsService) {
		return nil
	}
	t.findDependents(ctx)
	return refuseToCutOff(t.facts, slices.DeleteFunc(slices.Clone(t.facts.Dependents), func(ref topology.Reference) bool {
		return !t.facts.Names(ref, t.machine) || t.will(redirects) && hostedit.CanRedirect(t.facts, ref)
	}))
}

// awaitSuccessor allows for another control plane's short restart, or an election in its etcd.
func (t *target) awaitSuccessor(ctx context.Context) error {
	return wait.Until(ctx, gather.ElectionTimeout, wait.Pause, func(ctx context.Context) error {
		return t.session.FindSuccessor(ctx, t.facts)
	})
}

func (t *target) findDependents(ctx context.Context) {
	t.rereadHosts.Do(func() { t.session.Refresh(ctx, t.facts) })
	t.session.FindDependents(ctx, t.facts)
}
