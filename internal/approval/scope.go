// Package approval knows what a person has agreed to: how far each removal reaches, and which losses
// it may cause. It only decides, and asks nobody.
package approval

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/move"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// Scope is how far the removal of one target reaches. A run stays within the one that was confirmed.
type Scope struct {
	NodeUID   types.UID
	MachineID string
	// Paths are those that the reset may delete.
	Paths []string

	hasNode, isControlHost bool
	members                []etcdmember.ID
	steps, moves           []string
}

// ScopeOf takes the names of the steps that have work to do.
func ScopeOf(m *topology.Machine, steps, paths []string, moves []move.Volume) Scope {
	s := Scope{steps: steps, Paths: slices.Sorted(slices.Values(paths)), isControlHost: m.IsControlPlaneOrEtcd()}
	if m.Node != nil {
		s.hasNode, s.NodeUID = true, m.Node.UID
	}
	if m.Host != nil {
		s.MachineID = m.Host.MachineID
	}
	for member := range maps.Values(m.Members) {
		s.members = append(s.members, member.ID)
	}
	slices.Sort(s.members)
	for _, v := range moves {
		s.moves = append(s.moves, fmt.Sprintf("%s to %s:%s", v.Claim, v.To, v.Path))
	}
	return s
}

// NeedsLock is true if another run must not act at the same time. A drain alone changes no control plane.
func (s Scope) NeedsLock(drainOnly bool) bool {
	return s.isControlHost && !drainOnly || len(s.moves) > 0
}

// CheckNotBeyond fails if s reaches further than what was confirmed.
func (s Scope) CheckNotBeyond(confirmed Scope) error {
	member, newMember := firstNotIn(s.members, confirmed.members)
	step, newStep := firstNotIn(s.steps, confirmed.steps)
	path, newPath := firstNotIn(s.Paths, confirmed.Paths)
	volume, newMove := firstNotIn(s.moves, confirmed.moves)
	switch {
	case s.hasNode && (!confirmed.hasNode || s.NodeUID != confirmed.NodeUID):
		return reason.ErrNodeReplaced
	case s.MachineID != confirmed.MachineID && s.MachineID != "":
		return reason.Outdated("another machine answers at its address")
	case s.isControlHost && !confirmed.isControlHost:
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

// CheckNoMemberIsLeft catches a Node that somebody has deleted since s was confirmed, and whose etcd
// member has another name.
func (s Scope) CheckNoMemberIsLeft(now *topology.Machine, facts *gather.Facts) error {
	if !now.Missing || len(s.members) == 0 {
		return nil
	}
	for _, member := range facts.Members {
		if slices.Contains(s.members, member.ID) {
			const message = "%w: its Node no longer exists, but its etcd member does; to finish, remove %s"
			return reason.Mark(fmt.Errorf(message, reason.ErrPlanOutdated, member), reason.ErrPermanent)
		}
	}
	return facts.MembersErr
}

// Digest leaves out what changes by itself: other Nodes, replaceable pods, etcd's leader, and so the
// order of the targets.
func Digest(settings []string, cluster *clusterfacts.Facts, targets map[string]Scope, losses []finding.Finding) string {
	lines := append(slices.Clone(settings), fmt.Sprintf("cluster %q %q", cluster.Name, cluster.Values[clusterfacts.RootCA]))
	for name, s := range targets {
		lines = append(lines, fmt.Sprintf("target %q %q %q %v %q %q", name, s.NodeUID, s.MachineID, s.members, s.steps, s.Paths))
		lines = append(lines, s.moves...)
	}
	for _, loss := range losses {
		lines = append(lines, fmt.Sprintf("loss %q %q", loss.Code, loss.Object))
	}
	slices.Sort(lines)
	return fmt.Sprintf("%.10x", sha256.Sum256([]byte(strings.Join(slices.Compact(lines), "\n"))))
}
