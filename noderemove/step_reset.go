package noderemove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/pin"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

const (
	// resetTries lets a reset outlast a network restart or a short reboot.
	resetTries     = 5
	reconnectPause = 5 * time.Second
)

func resetRights(v *survey) []kube.Right {
	if !v.cfg.resets() {
		return nil
	}
	return []kube.Right{{Verb: "list", Resource: "persistentvolumes"}}
}

type resetStep struct {
	baseStep
	inspection reset.Inspection
	// isClean means that the resetter has found nothing to do. isStranger means that it has found no sign
	// that a host without a Node ever belonged to this cluster.
	isClean, isStranger bool
	result              reset.Result
	// host is the host as it was last identified. It may have rebooted since the plan.
	host *kubeadm.Host
	// mayHaveActed is false as long as the host is known to be unchanged.
	mayHaveActed bool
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

func (s *resetStep) decide() (Status, string) {
	switch m := s.machine; {
	case s.cfg.On(option.PoweredOff):
		return StatusSkipped, "node_powered_off"
	case !s.cfg.On(option.ResetNodes):
		return StatusSkipped, "reset_nodes=false"
	case m.Unreached:
		return StatusSkipped, "the host does not answer, and has no Node"
	case s.isStranger:
		return StatusAlreadyDone, "the host has no CA of this cluster"
	case m.Clean && m.Node != nil, s.isClean:
		return StatusAlreadyDone, "by an earlier run"
	}
	return StatusPending, "profile " + s.cfg.Text(option.ResetProfile)
}

// evictedHostPaths are those of the pods that the drain has yet to evict.
func (t *target) evictedHostPaths(ctx context.Context) (map[string]string, error) {
	if !t.will(evicts) {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	return clusterfacts.PodHostPaths(ctx, t.session.Client, t.machine.Node.Name)
}

func (t *target) recordHostPaths(ctx context.Context) error {
	pods, err := t.evictedHostPaths(ctx)
	if len(pods) == 0 {
		return err
	}
	return t.node.AddHostPaths(ctx, pods)
}

func (s *resetStep) request(volumes clusterfacts.Volumes, hostPaths map[string]string) (req reset.Request, err error) {
	m := s.machine
	req = reset.Request{
		Host: s.name, Options: s.cfg.resetOptions(m.Layout), WipeEtcd: m.Has(topology.Etcd),
		EtcdCAs: s.facts.EtcdCAs(), ClusterCA: s.facts.Cluster.CA,
	}
	if m.Host != nil {
		req.MachineID, req.BootID, req.WipeEtcd = m.Host.MachineID, cmp.Or(s.host, m.Host).BootID, m.OwnsEtcd
	}
	// A Node stays Ready for a while after a reset has stopped its kubelet.
	req.NodeAlive = m.IsReady() && !s.mayHaveActed && !m.WasMarked()
	for _, volume := range volumes.On(m.Node) {
		req.Volumes = append(req.Volumes, reset.Volume{Name: volume.Name, Path: volume.Path})
	}
	for _, pods := range []map[string]string{s.node.Record().HostPaths, hostPaths} {
		for _, path := range slices.Sorted(maps.Keys(pods)) {
			req.Volumes = append(req.Volumes, reset.Volume{Name: pods[path], Path: path, OfPod: true})
		}
	}
	req.Executor, err = s.session.Hosts.Executor(m)
	return req, err
}

func (s *resetStep) inspect(ctx context.Context) error {
	hostPaths, err := s.evictedHostPaths(ctx)
	if err != nil {
		return err
	}
	req, err := s.request(s.volumes, hostPaths)
	if err != nil {
		return err
	}
	inspection, err := wait.Within(ctx, wait.CallTimeout, s.resetter.Inspect, req)
	// A host that has left has no CA. It gets a deeper reset only if the first one has left a proof there.
	m := s.machine
	s.isStranger = m.Clean && !inspection.FormerMember
	if s.isStranger && errors.Is(err, reset.ErrRefused) {
		return nil
	}
	// With no host to ask, the resetter's word is all there is.
	s.isClean = (m.Clean || m.Node == nil && s.cfg.connector == nil) && len(inspection.Leftovers) == 0
	if !s.isStranger && !s.isClean {
		s.inspection = inspection
	}
	return err
}

func (s *resetStep) show(out *Target) { out.Reset = s.inspection }

func (s *resetStep) check(out *verdict) {
	m := s.machine
	out.warn(s.inspection.Findings...)
	if s.cfg.IsSet(option.EtcdSnapshotPath) && s.anyWill(leavesEtcd) && s.isThisMachine() {
		out.refuse(reason.Invalid("this program runs on %s, so the snapshot would leave every Secret on a removed host; "+
			"run it on another machine, or without etcd_snapshot_path", s.name))
	}
	if m.Clean && m.Host != nil && m.Host.HasEtcdState() {
		out.warn(finding.New("foreign-etcd", "it has etcd files, but no CA that shows which cluster they belong to, so they are kept"))
	}
	if !s.is(StatusSkipped) || !s.will(deletesNode) {
		return
	}
	when, what, how := "so", "its kubelet can register again", "run on the host: "+kubeadm.StopKubeletByHand
	if m.IsUnreachable() {
		when = "so if it comes back"
	}
	if m.IsControlPlane() {
		what, how = what+" and its API server is still running", how+" && "+kubeadm.StopPodsByHand
	}
	if m.Distribution() != nil {
		how = m.Distribution().Cleanup
	}
	out.warn(finding.New("not-reset", "it is not reset, %s %s", when, what).WithRemedy("to prevent that, %s", how))
}

func (s *resetStep) isThisMachine() bool {
	m := s.machine
	if m.Host != nil {
		return pin.IsThisMachine(m.Host.MachineID, m.Host.BootID)
	}
	return m.Node != nil && pin.IsThisMachine(m.Node.Status.NodeInfo.MachineID, m.Node.Status.NodeInfo.BootID)
}

// guard identifies the host for the caller's hooks, and asks etcd once more before its data is wiped.
func (s *resetStep) guard(ctx context.Context) error {
	if len(s.cfg.before) > 0 {
		if err := s.identifyHost(ctx); err != nil && !isDisconnection(err) {
			return err
		}
	}
	if !s.machine.Has(topology.Etcd) {
		return nil
	}
	for _, c := range s.facts.Etcd {
		state, err := c.SettledStatus(ctx)
		if err != nil || !state.HasQuorum {
			return cmp.Or(err, c.Wrap(etcdmember.ErrQuorumLost))
		}
		if i := slices.IndexFunc(state.Members, s.machine.EtcdHost().Runs); i >= 0 {
			return reason.Outdated("it runs etcd member %s", state.Members[i])
		}
	}
	return nil
}

func (s *resetStep) identifyHost(ctx context.Context) error {
	if s.machine.Host == nil {
		return nil
	}
	now, err := s.session.ReadAgain(ctx, s.facts, s.machine)
	if err == nil {
		s.host = now.Host
	}
	return err
}

func isDisconnection(err error) bool {
	return errors.Is(err, executor.ErrConnectionLost) || errors.Is(err, executor.ErrUnreachable) || errors.Is(err, pin.ErrChanged)
}

func (s *resetStep) act(ctx context.Context) (string, error) {
	err := s.resetWithRetries(ctx)
	if err == nil {
		s.node.Require(func() error { return nil }) // no pod can start there any more, so the cordon no longer matters
		if opts := s.cfg.resetOptions(s.machine.Layout); len(opts.Tags)+len(opts.SkipTags) == 0 {
			err = s.node.Set(ctx, record.HostReset)
		}
		return "", err
	}
	if earlier, _ := record.On(s.machine.Node); !s.mayHaveActed && !earlier.HasBegun(string(s.row.name)) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), wait.GracePeriod)
		defer cancel()
		_ = s.node.WithdrawStep(ctx, string(s.row.name)) // if this fails, an undo is refused, which is safe
	}
	return "", err
}

func (s *resetStep) resetWithRetries(ctx context.Context) error {
	for try := 1; ; try++ {
		err := s.resetOnce(ctx)
		switch {
		case !isDisconnection(err) || ctx.Err() != nil:
			return err
		case try == resetTries:
			return reason.Mark(err, ErrGaveUp)
		}
		s.retrying(err)
		if err := cmp.Or(wait.Sleep(ctx, reconnectPause), s.run.held.Check(ctx)); err != nil {
			return err
		}
	}
}

func (s *resetStep) resetOnce(ctx context.Context) error {
	if err := s.identifyHost(ctx); err != nil {
		return err
	}
	// A volume may have been made during the drain.
	volumes, err := wait.Within(ctx, wait.CallTimeout, clusterfacts.VolumePaths, s.session.Client)
	if err != nil {
		return err
	}
	req, err := s.request(volumes, nil)
	if err != nil {
		return err
	}
	req.ConfirmedPaths = s.run.plan.confirmed[s.name].Paths
	req.Progress = func(action string) {
		s.mayHaveActed = true
		s.progress("%s", action)
	}
	result, err := wait.Within(ctx, req.Options.Timeout(), s.resetter.Reset, req)
	s.mayHaveActed = s.mayHaveActed || !errors.Is(err, reset.ErrRefused)
	s.warn(result.Findings...)
	s.result.Deleted, s.result.FollowUps = append(s.result.Deleted, result.Deleted...), result.FollowUps
	if err != nil {
		return err
	}
	req.NodeAlive, req.Progress = false, nil
	after, err := wait.Within(ctx, wait.CallTimeout, s.resetter.Inspect, req)
	if err == nil && len(after.Leftovers) > 0 {
		return fmt.Errorf("the host still has: %s", text.Some(after.Leftovers, 10))
	}
	return err
}

func (s *resetStep) summarize(out *summary) {
	out.say(s.holds(), "its host is reset")
	out.say(!s.holds() && s.passed() != "", "its host is partly reset")
	out.DeletedPaths = slices.Compact(slices.Sorted(slices.Values(s.result.Deleted)))

	kind, rotate := "worker", "rotate the Secrets that its pods used, and delete the bootstrap token with which it joined"
	if s.machine.IsControlPlaneOrEtcd() {
		kind, rotate = "control-plane or etcd host", "rotate the CAs, the service account key, the encryption keys and every Secret"
	}
	switch {
	case s.is(StatusDone):
		out.leftToDo = append(out.leftToDo, s.result.FollowUps...)
		out.leave("Before a removed %s leaves your control, wipe its disks, from which deleted files can be recovered. If you cannot, %s.",
			kind, rotate)
	case s.is(StatusSkipped) && s.did(deletesNode|leavesEtcd):
		out.leave("%s was not reset, so it still has its keys to the cluster. Wipe its disks before it leaves your control. If you cannot, %s.",
			s.name, rotate)
	}
}

func (s *resetStep) passed() string {
	if s.mayHaveActed || s.isOnRecord() {
		return "the reset of its host has begun"
	}
	return ""
}
