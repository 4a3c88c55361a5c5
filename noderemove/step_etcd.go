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
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

const (
	// memberTimeout is how long etcd's refusals are retried.
	memberTimeout   = 45 * time.Second
	snapshotTimeout = 30 * time.Minute
)

type etcdStep struct {
	baseStep
	corrections
	// mayHaveLeft is set from a request to remove a member until etcd shows that it has not done so.
	mayHaveLeft bool
}

func (s *etcdStep) applies() bool { return s.machine.Has(topology.Etcd) }

func (s *etcdStep) decide() (Status, string) {
	var actions []string
	for _, c := range s.facts.Etcd {
		switch m, found := s.machine.Members[c.Name]; {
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

func (s *etcdStep) check(out *verdict) {
	switch {
	case len(s.machine.Members) == 0 || !s.is(StatusSkipped):
	case s.will(needsNoMember):
		out.refuse(fmt.Errorf("%w: it is still an etcd member, so its host and the settings that refer to it must be kept; "+
			"include the tag etcd", ErrDependedOn))
	case s.will(deletesNode):
		out.warn(finding.New("stays-in-etcd", "the tags skip etcd, so it remains an etcd member").WithRemedy("include the tag etcd"))
	}
}

// act looks, takes one action, and looks again, until the member lists are without the target. What
// an action returned decides nothing: a removal can fail and have taken effect.
func (s *etcdStep) act(ctx context.Context) (string, error) {
	// An edit restarts another host's etcd, which three members tolerate and the two that remain would not.
	// A member with data ignores the setting.
	manifests := slices.DeleteFunc(s.facts.ReferencesTo(s.machine), func(ref topology.Reference) bool {
		return ref.Change.Kind != references.EtcdManifest || !s.corrects(ref)
	})
	if err := s.correct(ctx, s.target, manifests); err != nil {
		return "", err
	}
	var said string
	err := wait.Until(ctx, memberTimeout, wait.Pause, func(ctx context.Context) error {
		left, err := s.memberships(ctx)
		if err == nil && len(left) > 0 {
			err = s.actOn(ctx, left[0])
		}
		if err != nil && err.Error() != said && ctx.Err() == nil {
			said = err.Error()
			s.progress("%s", said)
		}
		return err
	})
	if err != nil && s.mayHaveLeft {
		left, _ := s.memberships(ctx)
		s.mayHaveLeft = len(left) < len(s.machine.Members)
	}
	members := text.Strings(slices.Collect(maps.Values(s.machine.Members)))
	return "removed " + strings.Join(slices.Sorted(slices.Values(members)), " and "), err
}

// membership is a target's place in one etcd cluster.
type membership struct {
	cluster *gather.Etcd
	state   etcdmember.Cluster
	member  etcdmember.Member
}

// memberships returns those that the target still has. It fails if any cluster could not do without it.
func (t *target) memberships(ctx context.Context) (all []membership, err error) {
	for _, c := range t.facts.Etcd {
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
		if member, found := state.Member(planned.ID); found {
			all = append(all, membership{c, state, member})
		}
	}
	return all, nil
}

// actOn always returns an error, which says what the next look has to show.
func (s *etcdStep) actOn(ctx context.Context, m membership) error {
	if err := s.run.checkLock(ctx); err != nil { // a lost lock also ends ctx
		return err
	}
	req := m.cluster.Request()
	req.Member = m.member.ID
	if m.member.Leader {
		return m.cluster.Wrap(m.handOver(ctx, req))
	}
	s.mayHaveLeft = true
	if err := m.cluster.Membership.Remove(ctx, req); err != nil {
		return m.cluster.Wrap(fmt.Errorf("removing member %s: %w", m.member, err))
	}
	return m.cluster.Wrap(fmt.Errorf("waiting for %s to leave the member list", m.member))
}

func (m membership) handOver(ctx context.Context, req etcdmember.Request) error {
	i := slices.IndexFunc(m.state.Members, func(other etcdmember.Member) bool {
		return other.Healthy && !other.Learner && !slices.ContainsFunc(req.Leaving, func(h etcdmember.Host) bool { return h.Runs(other) })
	})
	if i < 0 {
		return fmt.Errorf("%w: no healthy voting member remains that can take over from %s", etcdmember.ErrWouldLoseQuorum, m.member)
	}
	successor := m.state.Members[i]
	req.Successor = successor.ID
	if err := m.cluster.Membership.MoveLeader(ctx, req); err != nil {
		return fmt.Errorf("transferring leadership to %s: %w", successor, err)
	}
	return fmt.Errorf("waiting for %s to take over as leader", successor)
}

func (s *etcdStep) summarize(out *summary) {
	out.references = append(out.references, s.corrections...)
	out.say(s.holds(), "it has left etcd")
	out.say(s.isPending(), "it is still an etcd member")
	out.say(s.is(StatusFailed), "it may still be an etcd member")
	left := len(s.facts.Machines.Remaining().Where(func(m *topology.Machine) bool { return m.Described && m.Has(topology.Etcd) }))
	if s.machine.Described && s.is(StatusDone) && left > 0 && left%2 == 0 {
		out.leave("The inventory is left with %d etcd hosts, and Kubespray's playbooks stop at an even number. "+
			"Until that changes, run them with -e ignore_assert_errors=true.", left)
	}
}

// passed asks the member lists, since etcd may have refused a step that has begun.
func (s *etcdStep) passed() string {
	switch {
	case s.mayHaveLeft || s.is(StatusDone):
		return "it has left etcd"
	case !s.applies() || s.machine.Node != nil && !s.isOnRecord():
		return ""
	case len(s.facts.Etcd) == 0:
		return fmt.Sprintf("it may have left etcd, which cannot be asked (%v)", s.facts.EtcdErr)
	case len(s.machine.Members) < len(s.facts.Etcd):
		return "it has left etcd"
	}
	return ""
}

func (s *etcdStep) checkUndo(out *verdict) { s.warnThatSettingsStay(out) }

func (r *run) saveSnapshot(ctx context.Context) error {
	path := r.cfg.Text(option.EtcdSnapshotPath)
	if path == "" || !r.survey.anyWill(leavesEtcd) {
		return nil
	}
	_, err := r.journal.timed("", StepSnapshot, func() (string, error) {
		return path, wait.DoWithin(ctx, snapshotTimeout, r.survey.facts.Etcd[0].SaveSnapshot, path)
	})
	return err
}
