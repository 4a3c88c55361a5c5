package noderemove

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// target is a machine that is to go, and what has been decided about it.
type target struct {
	*machine
	// members are its etcd members, by the name of their cluster.
	members map[string]etcdmember.Member
	// foreignEtcd means that etcd's files on the host are not shown to be this cluster's.
	foreignEtcd bool
	// clean means that the host holds nothing of this cluster.
	clean bool

	steps      []StepState
	preview    drain.Preview
	inspection reset.Inspection
	warnings   []string

	// What a run has done to it so far.
	cordonedHere, labelledHere, beyondDrain, stopped bool
	excludedAt                                       time.Time
}

func (t *target) warn(format string, args ...any) {
	t.warnings = append(t.warnings, text.Line(fmt.Sprintf(format, args...)))
}

func (t *target) state(step Step) *StepState {
	if i := slices.IndexFunc(t.steps, func(s StepState) bool { return s.Step == step }); i >= 0 {
		return &t.steps[i]
	}
	return nil
}

func (t *target) pending(step Step) bool {
	s := t.state(step)
	return s != nil && s.Status == StatusPending
}

func (t *target) drainNode() drain.Node { return drain.Node{Name: t.node.Name, UID: t.node.UID} }

func (t *target) public() Target {
	p := Target{
		Name: t.Name, Address: t.Address, Roles: append([]Role{}, t.Roles...), Steps: slices.Clone(t.steps),
		Drain: t.preview, Reset: t.inspection, Warnings: slices.Clone(t.warnings),
	}
	if t.node != nil {
		p.NodeName = t.node.Name
	}
	return p
}

// resolveNames ties each name to one machine: a described host first, then a Node, then a member.
func (v *survey) resolveNames(ctx context.Context) {
	var unknown []string
	for _, name := range v.cfg.names {
		i := slices.IndexFunc(v.machines, func(m *machine) bool { return m.Name == name })
		if i < 0 {
			i = slices.IndexFunc(v.machines, func(m *machine) bool { return m.nodeName() == strings.ToLower(name) })
		}
		if i >= 0 {
			v.addTarget(v.machines[i])
		} else if !slices.Contains(unknown, name) {
			unknown = append(unknown, name)
		}
	}
	if len(unknown) == 0 {
		return
	}
	members := v.memberList(ctx)
	for _, name := range unknown {
		v.refuse("", v.resolveMember(name, members))
	}
}

func (v *survey) addTarget(m *machine) {
	if !m.isTarget {
		m.isTarget = true
		v.targets = append(v.targets, &target{machine: m, members: map[string]etcdmember.Member{}})
	}
}

func (v *survey) resolveMember(name string, members []etcdmember.Member) error {
	var known []string
	for _, m := range v.machines {
		known = append(known, m.Name)
	}
	for _, member := range members {
		if known = append(known, member.Name); member.Name != name {
			continue
		}
		// Whoever names a member may not know that a whole Node would go with it.
		if i := slices.IndexFunc(v.machines, func(m *machine) bool { return m.etcdHost().Runs(member) }); i >= 0 {
			return invalidf("%s is the etcd member on %s; to remove that host, name it", name, v.machines[i].Name)
		}
		m := &machine{
			Host: Host{
				Name: name, Roles: []Role{RoleEtcd}, Layout: v.cfg.reset.Layout,
				Address: address.Host(cmp.Or(member.PeerURLs...)), EtcdPeerURLs: member.PeerURLs,
			},
			own: address.Set{}.With(member.PeerURLs...),
		}
		v.machines = append(v.machines, m)
		v.addTarget(m)
		return nil
	}
	return &UnknownNameError{Name: name, Near: text.Near(name, known)}
}

// orderTargets puts workers first. Of the others the dead go first, since their leaving only adds to
// what etcd tolerates, and the leader last, so that it hands over once.
func orderTargets(targets []*target) {
	rank := func(t *target) (rank int) {
		if !t.holdsClusterUp() {
			return -100
		}
		for _, m := range t.members {
			if !m.Healthy {
				rank -= 10
			}
			if m.Leader {
				rank += 2
			}
		}
		if t.isUnreachable() {
			rank--
		}
		return rank
	}
	slices.SortStableFunc(targets, func(a, b *target) int { return rank(a) - rank(b) })
}
