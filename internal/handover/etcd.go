package handover

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// memberTimeout is how long etcd's refusals are retried.
const memberTimeout = 45 * time.Second

// membership is a target's place in one etcd cluster.
type membership struct {
	cluster *gather.Etcd
	state   etcdmember.Cluster
	member  etcdmember.Member
}

// memberships returns those that the target still has. If it leaves, each cluster must be able to do without it.
func (t Target) memberships(ctx context.Context, leaves bool) (all []membership, err error) {
	for _, c := range t.Facts.Etcd {
		planned, isMember := t.Machine.Members[c.Name]
		if !isMember {
			continue
		}
		state, err := c.Status(ctx, planned.ID) // what remains does not depend on its own health
		if err != nil {
			return nil, err
		}
		if _, err := state.Without(planned.ID); err != nil && leaves { // its quorum also proves a leader
			return nil, c.Wrap(err)
		}
		if member, found := state.Member(planned.ID); found {
			all = append(all, membership{c, state, member})
		}
	}
	return all, nil
}

// AwaitQuorum waits until every cluster could do without the target.
func (t Target) AwaitQuorum(ctx context.Context) error {
	return wait.Until(ctx, memberTimeout, wait.Pause, func(ctx context.Context) error {
		_, err := t.memberships(ctx, true)
		return err
	})
}

// MemberAnswers reports whether any member of the target's is healthy now.
func (t Target) MemberAnswers(ctx context.Context) (bool, error) {
	for _, c := range t.Facts.Etcd {
		if planned, isMember := t.Machine.Members[c.Name]; isMember {
			state, err := c.Status(ctx)
			if member, _ := state.Member(planned.ID); err != nil || member.Healthy {
				return member.Healthy, err
			}
		}
	}
	return false, nil
}

// CheckHasLeft fails unless every cluster has a quorum, and no member on the target.
func (t Target) CheckHasLeft(ctx context.Context) error {
	for _, c := range t.Facts.Etcd {
		state, err := c.SettledStatus(ctx)
		if err != nil || !state.HasQuorum {
			return cmp.Or(err, c.Wrap(etcdmember.ErrQuorumLost))
		}
		if i := slices.IndexFunc(state.Members, t.Machine.EtcdHost().Runs); i >= 0 {
			return reason.Outdated("it runs etcd member %s", state.Members[i])
		}
	}
	return nil
}

// DescribeLeaving says what LeaveEtcd would do, or returns "" if the target is not a member.
func (t Target) DescribeLeaving() string {
	var actions []string
	for _, c := range t.Facts.Etcd {
		switch m, found := t.Machine.Members[c.Name]; {
		case found && m.Leader:
			actions = append(actions, "transfer leadership, remove member "+m.String())
		case found:
			actions = append(actions, "remove member "+m.String())
		}
	}
	return strings.Join(actions, "; ")
}

// LeaveEtcd looks, takes one action, and looks again, until the member lists are without the target. What an action
// returned decides nothing: a removal can fail and have taken effect. It calls guard before each action.
func (t Target) LeaveEtcd(ctx context.Context, guard func(context.Context) error) (mayHaveLeft bool, err error) {
	err = wait.UntilTelling(ctx, memberTimeout, wait.Pause, t.Progress, func(ctx context.Context, _ func(string)) error {
		left, err := t.memberships(ctx, true)
		if err != nil || len(left) == 0 {
			return err
		}
		if err := guard(ctx); err != nil {
			return err
		}
		m := left[0]
		if m.member.Leader {
			return m.cluster.Wrap(t.moveLeader(ctx, m))
		}
		mayHaveLeft = true
		return m.cluster.Wrap(m.remove(ctx))
	})
	if err != nil && mayHaveLeft {
		left, _ := t.memberships(ctx, true)
		mayHaveLeft = len(left) < len(t.Machine.Members)
	}
	return mayHaveLeft, err
}

// GiveUpLeadership returns once the target leads no cluster in which another member can take over.
func (t Target) GiveUpLeadership(ctx context.Context) error {
	return wait.UntilTelling(ctx, memberTimeout, wait.Pause, t.Progress, func(ctx context.Context, _ func(string)) error {
		all, err := t.memberships(ctx, false)
		for _, m := range all {
			if m.member.Leader && len(t.successors(m)) > 0 {
				return m.cluster.Wrap(t.moveLeader(ctx, m))
			}
		}
		return err
	})
}

// remove always returns an error, which says what the next look has to show. So does moveLeader.
func (m membership) remove(ctx context.Context) error {
	req := m.cluster.Request()
	req.Member = m.member.ID
	if err := m.cluster.Membership.Remove(ctx, req); err != nil {
		return fmt.Errorf("removing member %s: %w", m.member, err)
	}
	return fmt.Errorf("waiting for %s to leave the member list", m.member)
}

func (t Target) moveLeader(ctx context.Context, m membership) error {
	successors := t.successors(m)
	if len(successors) == 0 {
		return fmt.Errorf("%w: no healthy voting member remains that can take over from %s", etcdmember.ErrWouldLoseQuorum, m.member)
	}
	req := m.cluster.Request()
	req.Member, req.Successor = m.member.ID, successors[0].ID
	if err := m.cluster.Membership.MoveLeader(ctx, req); err != nil {
		return fmt.Errorf("transferring leadership to %s: %w", successors[0], err)
	}
	return fmt.Errorf("waiting for %s to take over as leader", successors[0])
}

// successors are the healthy voters that stay. Those on a cordoned Node come last.
func (t Target) successors(m membership) []etcdmember.Member {
	var inService, cordoned []etcdmember.Member
	for _, other := range m.state.Members {
		switch {
		case !other.Healthy || other.Learner || len(t.Facts.Targets.Running(other)) > 0:
		case t.Facts.Machines.Running(other).Any((*topology.Machine).IsCordoned):
			cordoned = append(cordoned, other)
		default:
			inService = append(inService, other)
		}
	}
	return append(inService, cordoned...)
}
