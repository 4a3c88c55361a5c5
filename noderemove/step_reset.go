package noderemove

import (
	"context"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/resetting"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

func resetRights(v *survey) []kube.Right {
	if !v.cfg.resets() {
		return nil
	}
	return []kube.Right{{Verb: "list", Resource: "persistentvolumes"}}
}

type resetStep struct {
	baseStep
	host resetting.Host
}

func (c *config) resetOptions(layout reset.Layout) reset.Options {
	opts := reset.Options{
		Layout: layout, Profile: reset.Profile(c.Text(option.ResetProfile)), SkipTags: resetTagsAmong(c.skipTags),
		KeepPaths: c.List(option.ResetKeepPaths), KeepRuntime: c.On(option.ResetKeepRuntime),
		KeepNetwork: !c.On(option.ResetRestartNetwork), FlushFirewall: c.On(option.FlushIptables),
	}
	if c.IsSet(option.ResetGracePeriod) {
		opts.GracePeriod = new(c.Time(option.ResetGracePeriod))
	}
	if !c.selects(tagReset) {
		opts.Tags = resetTagsAmong(c.tags)
	}
	return opts
}

func (s *resetStep) resetting() resetting.Target {
	return resetting.Target{
		Session: s.session, Facts: s.facts, Machine: s.machine, Node: s.node, Resetter: s.resetter,
		Options: s.cfg.resetOptions(s.machine.Layout), Progress: s.progress, Retrying: s.retrying, Warn: s.warn,
	}
}

func (s *resetStep) decide() (Status, string) {
	switch m := s.machine; {
	case s.cfg.On(option.PoweredOff):
		return StatusSkipped, "node_powered_off"
	case !s.cfg.On(option.ResetNodes):
		return StatusSkipped, "reset_nodes=false"
	case m.Unreached:
		return StatusSkipped, "the host does not answer, and has no Node"
	case s.host.IsStranger:
		return StatusAlreadyDone, "the host has no CA of this cluster"
	case m.Clean && m.Node != nil, s.host.IsClean:
		return StatusAlreadyDone, "by an earlier run"
	}
	return StatusPending, "profile " + s.cfg.Text(option.ResetProfile)
}

func (s *resetStep) inspect(ctx context.Context) error {
	return s.host.Inspect(ctx, s.resetting(), s.volumes, s.will(evicts))
}

func (s *resetStep) show(out *Target) { out.Reset = s.host.Inspection }

func (s *resetStep) check(out *verdict) {
	m := s.machine
	out.warn(s.host.Inspection.Findings...)
	if s.cfg.IsSet(option.EtcdSnapshotPath) && s.anyWill(leavesEtcd) && m.IsThisMachine() {
		out.refuse(reason.Invalid("this program runs on %s, so the snapshot would leave every Secret on a removed host; "+
			"run it on another machine, or without etcd_snapshot_path", s.name))
	}
	if m.Clean && m.Host != nil && m.Host.HasEtcdState() {
		out.warn(finding.New("foreign-etcd", "it has etcd files, but no CA that shows which cluster they belong to, so they are kept"))
	}
	if s.is(StatusSkipped) && s.will(deletesNode) {
		out.warn(resetting.NoticeIfSkipped(m))
	}
}

// guard identifies the host for the caller's hooks, and asks etcd once more before its data is wiped.
func (s *resetStep) guard(ctx context.Context) error {
	if len(s.cfg.before) > 0 {
		if err := s.host.Identify(ctx, s.resetting()); err != nil && !resetting.IsDisconnection(err) {
			return err
		}
	}
	if !s.machine.Has(topology.Etcd) {
		return nil
	}
	return s.handover().CheckHasLeft(ctx)
}

func (s *resetStep) act(ctx context.Context) (string, error) {
	err := s.host.Reset(ctx, s.resetting(), s.run.plan.confirmed[s.name].Paths, s.run.held.Check)
	if err == nil {
		s.node.Require(func() error { return nil }) // no pod can start there any more, so the cordon no longer matters
		if opts := s.cfg.resetOptions(s.machine.Layout); len(opts.Tags)+len(opts.SkipTags) == 0 {
			err = s.node.Set(ctx, record.HostReset)
		}
		return "", err
	}
	if earlier, _ := record.On(s.machine.Node); !s.host.MayHaveChanged && !earlier.HasBegun(string(s.row.name)) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), wait.GracePeriod)
		defer cancel()
		_ = s.node.WithdrawStep(ctx, string(s.row.name)) // if this fails, an undo is refused, which is safe
	}
	return "", err
}

func (s *resetStep) summarize(out *summary) {
	out.say(s.holds(), "its host is reset")
	out.say(!s.holds() && s.passed() != "", "its host is partly reset")
	out.DeletedPaths = slices.Compact(slices.Sorted(slices.Values(s.host.Result.Deleted)))
	switch {
	case s.is(StatusDone):
		out.leftToDo = append(out.leftToDo, s.host.Result.FollowUps...)
		out.leave("%s", resetting.AdviceOnKeys(s.machine, true))
	case s.is(StatusSkipped) && s.did(deletesNode|leavesEtcd):
		out.leave("%s", resetting.AdviceOnKeys(s.machine, false))
	}
}

func (s *resetStep) passed() string {
	if s.host.MayHaveChanged || s.isOnRecord() {
		return "the reset of its host has begun"
	}
	return ""
}
