package noderemove

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/handover"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func checkEtcdAnswered(v *survey, out *verdict) {
	if v.facts.EtcdNeeded {
		out.refuse(v.facts.EtcdErr)
	} else if err := cmp.Or(v.facts.EtcdErr, v.facts.Cluster.ConfigErr); err != nil {
		out.warn(finding.New(finding.NotChecked, "no target seems to be an etcd member, but that could not be confirmed: %v", err))
	}
	if v.cfg.IsSet(option.EtcdSnapshotPath) && len(v.facts.Etcd) > 0 && v.facts.Etcd[0].Snapshotter == nil {
		out.refuse(reason.Invalid("etcd_snapshot_path is set together with WithEtcdMembership: call WithEtcdSnapshotter too"))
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
		if len(leaving) > 0 || !c.State.HasQuorum && v.facts.Targets.Any((*topology.Machine).IsControlPlaneOrEtcd) {
			findings, err := handover.AfterRemoval(c, leaving)
			out.refuse(err)
			out.warn(findings...)
		}
	}
}

func checkRebootKeepsQuorum(v *survey, out *verdict) { out.warn(handover.DuringReboot(v.facts)...) }

func checkAnotherAPIServerRemains(v *survey, out *verdict) { out.refuse(v.facts.APIErr) }

// checkNobodyIsCutOff refuses to cut the remaining nodes off. Behind a dead target they are cut off already.
func checkNobodyIsCutOff(v *survey, out *verdict) {
	if !v.anyWill(endsService) {
		return
	}
	needDead, err := v.remaining.CheckNobodyIsCutOff(v.facts.Targets, v.anyWill(redirects))
	out.refuse(err)
	out.warn(v.remaining.Unknowns()...)
	if len(needDead) > 0 {
		out.warn(finding.New("cut-off", "other nodes reach the cluster only through a dead target, and will remain disconnected").
			WithRemedy("correct %s", text.Some(needDead, 10)))
	}
}

func checkIsNoJumpHost(t *target, out *verdict) {
	if t.cfg.jumpHosts == nil {
		return
	}
	for _, m := range t.facts.Machines {
		if (m.IsTarget || m.IsControlPlaneOrEtcd()) && slices.ContainsFunc(t.cfg.jumpHosts(hostOf(m)), t.machine.IsAt) {
			out.refuse(fmt.Errorf("%w: it is the jump host for %s; use another jump host", ErrDependedOn, m))
			return
		}
	}
}

// guardService comes before a step takes a target out of service. A drain may have taken many minutes,
// and until the target has stopped serving, a server on which other nodes could fall back may fail.
func (t *target) guardService(ctx context.Context) error {
	if t.machine.IsControlPlane() {
		if err := t.remaining.AwaitSuccessor(ctx); err != nil {
			return err
		}
	}
	if !t.machine.IsControlPlaneOrEtcd() || !t.will(endsService) || t.did(endsService) {
		return nil
	}
	t.findDependents(ctx)
	_, err := t.remaining.CheckNobodyIsCutOff(topology.Machines{t.machine}, t.will(redirects))
	return err
}

// findDependents comes after the turn of every worker. One whose removal has failed stays, and must not be cut off either.
func (t *target) findDependents(ctx context.Context) {
	t.rereadHosts.Do(func() {
		for _, other := range t.targets {
			if !other.machine.IsControlPlaneOrEtcd() && other.stopped && !other.hasBegun(wipesHost) {
				t.remaining.Keep(other.machine)
			}
		}
		t.remaining.Refresh(ctx)
	})
	t.remaining.FindDependents(ctx)
}

func (t *target) handover() handover.Target {
	return handover.Target{Session: t.session, Facts: t.facts, Machine: t.machine, Progress: t.progress, Warn: t.warn}
}
