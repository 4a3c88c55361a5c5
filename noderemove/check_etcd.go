package noderemove

import (
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func checkEtcdAnswered(v *survey, out *verdict) {
	if v.facts.EtcdNeeded {
		out.refuse(v.facts.EtcdErr)
	} else if v.facts.EtcdErr != nil {
		out.warn(finding.New("not-checked", "etcd was not asked whether a target is a member, and nothing else suggests that it is: %v", v.facts.EtcdErr))
	}
	if v.cfg.snapshotPath != "" && len(v.facts.Etcd) > 0 && v.facts.Etcd[0].Snapshotter == nil {
		out.refuse(reason.Invalid("etcd_snapshot_path is set, but the given EtcdMembership does not implement etcdmember.Snapshotter"))
	}
}

// leaving are the members that a cluster loses, in the order in which they go.
func (v *survey) leaving(c *gather.Etcd) (ids []etcdmember.ID) {
	for _, t := range v.targets {
		if m, found := t.machine.Members[c.Name]; found && t.pending(StepEtcd) {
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
		if out.refuse(c.Wrap(err)); err != nil {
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

func checkMembership(_ *survey, t *target, out *verdict) {
	switch m := t.machine; {
	case m.Clean && m.Host != nil && m.Host.HasEtcdState():
		out.warn(finding.New("foreign-etcd", "it has etcd files, but no CA that shows which cluster they belong to, so they are kept"))
	case len(m.Members) == 0 || t.pending(StepEtcd):
	case t.pending(StepReset):
		out.refuse(fmt.Errorf("%w: it is still an etcd member, so it cannot be reset; include the tag etcd", ErrDependedOn))
	case t.pending(StepReferences):
		out.refuse(fmt.Errorf("%w: it is still an etcd member, so the settings that refer to it must be kept; include the tag etcd", ErrDependedOn))
	case t.pending(StepDelete):
		out.warn(finding.New("stays-in-etcd", "the tags skip etcd, so it remains an etcd member").WithRemedy("include the tag etcd"))
	}
}
