package noderemove

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/handover"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

const snapshotTimeout = 30 * time.Minute

type etcdStep struct {
	correctingStep
	// mayHaveLeft means that etcd was asked to remove a member, and has not shown that it refused.
	mayHaveLeft bool
}

func (s *etcdStep) applies() bool { return s.machine.Has(topology.Etcd) }

func (s *etcdStep) decide() (Status, string) {
	if work := s.handover().DescribeLeaving(); work != "" {
		return StatusPending, work
	}
	return StatusAlreadyDone, "it is not a member"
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

func (s *etcdStep) act(ctx context.Context) (_ string, err error) {
	if err := s.editor().CorrectEtcdManifests(ctx); err != nil {
		return "", err
	}
	s.mayHaveLeft, err = s.handover().LeaveEtcd(ctx, s.run.held.Check)
	members := text.Strings(slices.Collect(maps.Values(s.machine.Members)))
	return "removed " + strings.Join(slices.Sorted(slices.Values(members)), " and "), err
}

func (s *etcdStep) summarize(out *summary) {
	s.correctingStep.summarize(out)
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

// leadershipStep spares a drained host's reboot the seconds in which etcd would have no leader.
type leadershipStep struct{ baseStep }

func (s *leadershipStep) applies() bool { return s.cfg.drainOnly && s.machine.Has(topology.Etcd) }

func (s *leadershipStep) decide() (Status, string) {
	if len(s.machine.Members) == 0 {
		return StatusSkipped, "etcd was not asked"
	}
	return StatusPending, "if it is etcd's leader, transfer the leadership"
}

// prepare counts the members again, since a drain takes no lock. Of two at once, one sees the other's cordon.
func (s *leadershipStep) prepare(ctx context.Context) error {
	facts, err := s.session.Gather(ctx)
	if err != nil {
		return err
	}
	losses := finding.Where(handover.DuringReboot(facts), Finding.IsLoss)
	if err := s.consent.Judge(losses); err != nil {
		return err
	}
	s.run.journal.warn("", StepCheck, losses...)
	return nil
}

func (s *leadershipStep) act(ctx context.Context) (string, error) {
	return "", s.handover().GiveUpLeadership(ctx)
}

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
