package noderemove

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// memberTimeout is how long etcd's refusals are retried.
const memberTimeout = 45 * time.Second

func runsEtcd(_ *survey, t *target) bool { return t.machine.Has(topology.Etcd) }

func decideEtcd(v *survey, t *target) (Status, string) {
	var actions []string
	for _, c := range v.facts.Etcd {
		switch m, found := t.machine.Members[c.Name]; {
		case found && m.Leader:
			actions = append(actions, "transfer leadership, remove member "+m.String())
		case found:
			actions = append(actions, "remove member "+m.String())
		}
	}
	if len(actions) == 0 {
		return StatusAlreadyDone, "it is not a member"
	}
	return StatusPending, strings.Join(actions, "; ")
}

// leaveEtcd looks, takes one action, and looks again, until the member lists are without t. What an
// action returned decides nothing: a removal can fail and have taken effect.
func leaveEtcd(ctx context.Context, r *run, t *target) (string, error) {
	if err := correctEtcdManifests(ctx, r, t); err != nil {
		return "", err
	}
	var said string
	err := wait.Until(ctx, memberTimeout, wait.Pause, func(ctx context.Context) error {
		act, err := nextEtcdAction(ctx, r, t)
		if act != nil {
			if err = r.checkLock(ctx); err == nil { // a lost lock also ends ctx
				err = act()
			}
		}
		if err != nil && err.Error() != said && ctx.Err() == nil {
			said = err.Error()
			r.journal.progress(t.name, StepEtcd, "%s", said)
		}
		return err
	})
	return "removed " + strings.Join(slices.Sorted(slices.Values(text.Strings(slices.Collect(maps.Values(t.machine.Members))))), " and "), err
}

// nextEtcdAction judges every cluster before any changes. It returns nil once t is a member of none.
func nextEtcdAction(ctx context.Context, r *run, t *target) (next func() error, err error) {
	for _, c := range r.survey.facts.Etcd {
		planned, isMember := t.machine.Members[c.Name]
		if !isMember {
			continue
		}
		state, err := c.Status(ctx, planned.ID) // what remains does not depend on its own health
		if err != nil {
			return nil, err
		}
		if _, err := state.Without(planned.ID); err != nil { // its quorum also proves a leader
			return nil, c.Wrap(err)
		}
		if member, found := state.Member(planned.ID); found && next == nil {
			next = func() error { return c.Wrap(actOnMember(ctx, c, state, member)) }
		}
	}
	return next, nil
}

// actOnMember always returns an error, which says what the next look has to show.
func actOnMember(ctx context.Context, c *gather.Etcd, state etcdmember.Cluster, member etcdmember.Member) error {
	req := c.Request()
	req.Member = member.ID
	if !member.Leader {
		if err := c.Membership.Remove(ctx, req); err != nil {
			return fmt.Errorf("removing member %s: %w", member, err)
		}
		return fmt.Errorf("waiting for %s to leave the member list", member)
	}
	i := slices.IndexFunc(state.Members, func(m etcdmember.Member) bool {
		return m.Healthy && !m.Learner && !slices.ContainsFunc(req.Leaving, func(h etcdmember.Host) bool { return h.Runs(m) })
	})
	if i < 0 {
		return fmt.Errorf("%w: no healthy voting member remains that can take over from %s", etcdmember.ErrWouldLoseQuorum, member)
	}
	req.Successor = state.Members[i].ID
	if err := c.Membership.MoveLeader(ctx, req); err != nil {
		return fmt.Errorf("transferring leadership to %s: %w", state.Members[i], err)
	}
	return fmt.Errorf("waiting for %s to take over as leader", state.Members[i])
}

func evenEtcdHosts(v *survey, t *target) string {
	left := len(v.facts.Machines.Remaining().Where(func(m *topology.Machine) bool { return m.Described && m.Has(topology.Etcd) }))
	if !t.machine.Described || !t.is(StepEtcd, StatusDone) || left == 0 || left%2 != 0 {
		return ""
	}
	return fmt.Sprintf("The inventory is left with %d etcd hosts, and Kubespray's playbooks stop at an even number. "+
		"Until that changes, run them with -e ignore_assert_errors=true.", left)
}

// hasLeftEtcd asks the member lists, since etcd may have refused a step that has begun.
func hasLeftEtcd(v *survey, t *target) string {
	switch m, record := t.machine, t.machine.Record(); {
	case !m.Has(topology.Etcd) || m.Node != nil && !record.HasBegun(string(StepEtcd)) && (!record.Inherited || !m.WentPastDrain()):
	case len(v.facts.Etcd) == 0:
		return fmt.Sprintf("it may have left etcd, which cannot be asked (%v)", v.facts.EtcdErr)
	case len(m.Members) < len(v.facts.Etcd):
		return "it has left etcd"
	}
	return ""
}
