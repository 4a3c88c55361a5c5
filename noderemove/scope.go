package noderemove

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
)

// scope is how far a removal of one target reaches. A run stays within the one that was confirmed.
type scope struct {
	nodeUID   types.UID
	hasNode   bool
	machineID string
	members   []etcdmember.ID
	steps     []Step
	paths     []string
	losses    []string
	preview   drain.Preview
	locks     bool
}

func scopeOf(t *target) scope {
	s := scope{paths: slices.Sorted(slices.Values(t.inspection.Paths)), losses: losses(t.preview), preview: t.preview, locks: t.machine.IsControlPlaneOrEtcd()}
	if t.machine.Node != nil {
		s.nodeUID, s.hasNode = t.machine.Node.UID, true
	}
	if t.machine.Host != nil {
		s.machineID = t.machine.Host.MachineID
	}
	for m := range maps.Values(t.machine.Members) {
		s.members = append(s.members, m.ID)
	}
	slices.Sort(s.members)
	for _, step := range t.steps {
		if step.Status == StatusPending {
			s.steps = append(s.steps, step.Step)
		}
	}
	return s
}

// losses are what a drain destroys for good.
func losses(preview drain.Preview) (lost []string) {
	for _, pod := range preview.Unmanaged {
		lost = append(lost, "the pod "+pod.String()+", which has no controller")
	}
	for _, f := range preview.Findings {
		if f.Code == drain.CodeLastCopy {
			lost = append(lost, f.Object)
		}
	}
	slices.Sort(lost)
	return lost
}

func noFurtherLoss(now, confirmed []string) error {
	if loss, found := firstNotIn(now, confirmed); found {
		return outdated("the removal would also lose %s", loss)
	}
	return nil
}

func (s scope) checkNotBeyond(confirmed scope) error {
	member, newMember := firstNotIn(s.members, confirmed.members)
	step, newStep := firstNotIn(s.steps, confirmed.steps)
	path, newPath := firstNotIn(s.paths, confirmed.paths)
	switch {
	case s.hasNode && (!confirmed.hasNode || s.nodeUID != confirmed.nodeUID):
		return ErrNodeReplaced
	case s.machineID != confirmed.machineID && s.machineID != "":
		return outdated("another machine answers at its address")
	case s.locks && !confirmed.locks:
		return outdated("it has become a control-plane or etcd host")
	case newMember:
		return outdated("it now runs etcd member %s", member)
	case newStep:
		return outdated("the step %s now has work to do", step)
	case newPath:
		return outdated("the reset would also delete %s", path)
	}
	return noFurtherLoss(s.losses, confirmed.losses)
}

func outdated(format string, args ...any) error {
	return fmt.Errorf("%w: %s; make a new plan", ErrPlanOutdated, fmt.Sprintf(format, args...))
}

func firstNotIn[T comparable](items, allowed []T) (item T, found bool) {
	if i := slices.IndexFunc(items, func(item T) bool { return !slices.Contains(allowed, item) }); i >= 0 {
		return items[i], true
	}
	return item, false
}

// leavesNoMemberBehind catches a Node that somebody has deleted since the plan, whose etcd member has another name.
func (v *survey) leavesNoMemberBehind(t *target, confirmed scope) error {
	if !t.machine.Missing || len(confirmed.members) == 0 {
		return nil
	}
	for _, member := range v.facts.Members {
		if slices.Contains(confirmed.members, member.ID) {
			return reason.Mark(fmt.Errorf("%w: its Node no longer exists, but its etcd member does; to finish, remove %s", ErrPlanOutdated, member), ErrPermanent)
		}
	}
	return v.facts.MembersErr
}
