package noderemove

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// scope is how far a removal of one target reaches. A run stays within the one that was confirmed.
type scope struct {
	nodeUID   types.UID
	hasNode   bool
	machineID string
	members   []etcdmember.ID
	steps     []Step
	paths     []string
	moves     []string
	preview   drain.Preview
	locks     bool
}

func scopeOf(t *target) scope {
	shown := t.public()
	s := scope{
		nodeUID: shown.NodeUID, hasNode: t.machine.Node != nil, locks: t.machine.IsControlPlaneOrEtcd(),
		paths: slices.Sorted(slices.Values(shown.Reset.Paths)), preview: shown.Drain,
	}
	if t.machine.Host != nil {
		s.machineID = t.machine.Host.MachineID
	}
	for m := range maps.Values(t.machine.Members) {
		s.members = append(s.members, m.ID)
	}
	slices.Sort(s.members)
	for _, v := range shown.Moves {
		s.moves = append(s.moves, fmt.Sprintf("%s to %s:%s", v.Claim, v.To, v.Path))
	}
	for _, step := range shown.Steps {
		if step.Status == StatusPending {
			s.steps = append(s.steps, step.Step)
		}
	}
	return s
}

func (s scope) checkNotBeyond(confirmed scope) error {
	member, newMember := firstNotIn(s.members, confirmed.members)
	step, newStep := firstNotIn(s.steps, confirmed.steps)
	path, newPath := firstNotIn(s.paths, confirmed.paths)
	volume, newMove := firstNotIn(s.moves, confirmed.moves)
	switch {
	case s.hasNode && (!confirmed.hasNode || s.nodeUID != confirmed.nodeUID):
		return ErrNodeReplaced
	case s.machineID != confirmed.machineID && s.machineID != "":
		return reason.Outdated("another machine answers at its address")
	case s.locks && !confirmed.locks:
		return reason.Outdated("it has become a control-plane or etcd host")
	case newMember:
		return reason.Outdated("it now runs etcd member %s", member)
	case newStep:
		return reason.Outdated("the step %s now has work to do", step)
	case newMove:
		return reason.Outdated("it would now move %s", volume)
	case newPath:
		return reason.Outdated("the reset would also delete %s", path)
	}
	return nil
}

func firstNotIn[T comparable](items, allowed []T) (item T, found bool) {
	if i := slices.IndexFunc(items, func(item T) bool { return !slices.Contains(allowed, item) }); i >= 0 {
		return items[i], true
	}
	return item, false
}

// leavesNoMemberBehind catches a Node that somebody has deleted since the plan, whose etcd member has another name.
func (t *target) leavesNoMemberBehind(confirmed scope) error {
	if !t.machine.Missing || len(confirmed.members) == 0 {
		return nil
	}
	for _, member := range t.facts.Members {
		if slices.Contains(confirmed.members, member.ID) {
			err := fmt.Errorf("%w: its Node no longer exists, but its etcd member does; to finish, remove %s", ErrPlanOutdated, member)
			return reason.Mark(err, ErrPermanent)
		}
	}
	return t.facts.MembersErr
}

// digest leaves out what changes by itself: other Nodes, replaceable pods, etcd's leader, and so the
// order of the targets.
func (v *survey) digest() string {
	lines := append(v.cfg.ForDigest(),
		fmt.Sprintf("cluster %q %q", v.facts.Cluster.Name, v.facts.Cluster.Values[clusterfacts.RootCA]),
		// Where the snapshot goes does not matter, and a pipeline may name it after the day.
		fmt.Sprintf("%s %v %q %q", v.cfg.operation(), v.cfg.IsSet(option.EtcdSnapshotPath), v.cfg.tags, v.cfg.skipTags))
	for _, t := range v.targets {
		s := scopeOf(t)
		lines = append(lines, fmt.Sprintf("target %q %q %q %v %q %q", t.name, s.nodeUID, s.machineID, s.members, s.steps, s.paths))
		lines = append(lines, s.moves...)
	}
	for _, loss := range finding.Where(v.findings, Finding.IsLoss) {
		lines = append(lines, fmt.Sprintf("loss %q %q", loss.Code, loss.Object))
	}
	slices.Sort(lines)
	return fmt.Sprintf("%.10x", sha256.Sum256([]byte(strings.Join(slices.Compact(lines), "\n"))))
}
