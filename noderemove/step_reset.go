package noderemove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/pin"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

const (
	// resetTries lets a reset outlast a network restart or a short reboot.
	resetTries     = 5
	reconnectPause = 5 * time.Second
	resetTimeout   = 30 * time.Minute
	// podGroups is how many grace periods a reset may wait for, one after another.
	podGroups = 3
)

func resetRights(v *survey) []kube.Right {
	if !v.cfg.resets() {
		return nil
	}
	return []kube.Right{{Verb: "list", Resource: "persistentvolumes"}}
}

func decideReset(v *survey, t *target) (Status, string) {
	switch {
	case v.cfg.poweredOff:
		return StatusSkipped, "node_powered_off"
	case !v.cfg.resetNodes:
		return StatusSkipped, "reset_nodes=false"
	case t.machine.Unreached:
		return StatusSkipped, "the host does not answer, and has no Node"
	case t.machine.Clean && t.machine.Node != nil:
		return StatusAlreadyDone, "by an earlier run"
	case t.machine.Clean:
		return StatusAlreadyDone, "the host has no CA of this cluster"
	}
	return StatusPending, "profile " + string(v.cfg.reset.Profile)
}

func (p *parts) volumePaths(ctx context.Context) (clusterfacts.Volumes, error) {
	volumes, err := wait.Within(ctx, wait.CallTimeout, clusterfacts.VolumePaths, p.session.Client)
	if err != nil {
		return nil, fmt.Errorf("reading the PersistentVolumes, whose directories the reset must keep: %w", err)
	}
	return volumes, nil
}

func (v *survey) resetRequest(p *parts, t *target) (req reset.Request, err error) {
	m := t.machine
	req = reset.Request{Host: t.name, Options: v.cfg.resetOptions(m.Layout), WipeEtcd: m.Has(topology.Etcd), EtcdCAs: v.facts.EtcdCAs()}
	if m.Host != nil {
		req.MachineID, req.BootID, req.WipeEtcd = m.Host.MachineID, m.Host.BootID, m.OwnsEtcd
	}
	// A Node stays Ready for a while after a reset has stopped its kubelet.
	req.NodeAlive = m.IsReady() && !t.resetBegan && !m.WasMarked()
	for _, volume := range t.volumes.On(m.Node) {
		req.Volumes = append(req.Volumes, reset.Volume{Name: volume.Name, Path: volume.Path})
	}
	req.Executor, err = p.session.Hosts.Executor(m)
	return req, err
}

func (v *survey) inspect(ctx context.Context, p *parts, t *target) (reset.Inspection, error) {
	req, err := v.resetRequest(p, t)
	if err != nil {
		return reset.Inspection{}, err
	}
	return wait.Within(ctx, wait.CallTimeout, p.resetter.Inspect, req)
}

// guardReset asks etcd once more before its data is wiped, whatever the steps before it found.
func guardReset(ctx context.Context, r *run, t *target) error {
	if err := guardAfterDrain(ctx, r, t); err != nil {
		return err
	}
	// The library's own resetter checks the machine in each command. The caller's code may not.
	if t.machine.Host != nil && (r.cfg.resetter != nil || len(r.cfg.wrapResetter) > 0 || r.cfg.hasCallersCode()) {
		if err := r.parts.session.ReadSameHost(ctx, r.survey.facts, t.machine); err != nil && !isDisconnection(err) {
			return err
		} else if err != nil {
			t.mustBeRead = true
		}
	}
	if !t.machine.Has(topology.Etcd) {
		return nil
	}
	for _, c := range r.survey.facts.Etcd {
		state, err := c.SettledStatus(ctx)
		if err != nil || !state.HasQuorum {
			return cmp.Or(err, c.Wrap(etcdmember.ErrQuorumLost))
		}
		if i := slices.IndexFunc(state.Members, t.machine.EtcdHost().Runs); i >= 0 {
			return outdated("it runs etcd member %s", state.Members[i])
		}
	}
	return nil
}

func isDisconnection(err error) bool {
	return errors.Is(err, executor.ErrConnectionLost) || errors.Is(err, executor.ErrUnreachable) || errors.Is(err, pin.ErrChanged)
}

func resetHost(ctx context.Context, r *run, t *target) (_ string, err error) {
	defer func() {
		if err != nil {
			withdrawReset(ctx, r, t)
		}
	}()
	for try := 1; ; try++ {
		err := resetOnce(ctx, r, t)
		switch {
		case err == nil && t.machine.Node != nil && r.cfg.hasCallersCode() && r.cfg.resetsWhole():
			if err := r.parts.setMetadata(ctx, t, nil, map[string]*string{topology.ResetAnnotation: now()}); !kube.IsGone(err) {
				return "", err
			}
			return "", nil
		case !isDisconnection(err) || ctx.Err() != nil:
			return "", err
		case try == resetTries:
			return "", reason.Mark(err, ErrGaveUp)
		}
		t.mustBeRead = true
		r.journal.retrying(t.name, StepReset, err)
		if err := cmp.Or(wait.Sleep(ctx, reconnectPause), r.checkLock(ctx)); err != nil {
			return "", err
		}
	}
}

func resetOnce(ctx context.Context, r *run, t *target) (err error) {
	if t.mustBeRead && t.machine.Host != nil {
		if err := r.parts.session.ReadSameHost(ctx, r.survey.facts, t.machine); err != nil {
			return err
		}
	}
	if t.volumes, err = r.parts.volumePaths(ctx); err != nil { // a volume may have been made during the drain
		return err
	}
	req, err := r.survey.resetRequest(r.parts, t)
	if err != nil {
		return err
	}
	t.resetBegan, req.Progress = true, func(action string) {
		t.resetActed = true
		r.journal.progress(t.name, StepReset, "%s", action)
	}
	grace := max(r.cfg.resetGrace, req.Options.Layout.StopGracePeriod)
	result, err := wait.Within(ctx, resetTimeout+podGroups*grace, r.parts.resetter.Reset, req)
	for _, f := range finding.Add(nil, t.name, result.Findings...) {
		r.journal.warn(t.name, StepReset, f)
	}
	if _, own := r.parts.resetter.(*reset.Shell); own || err != nil { // the library's own resetter ends by reading the host back
		return err
	}
	after, err := r.survey.inspect(ctx, r.parts, t)
	if err == nil && len(after.Leftovers) > 0 {
		return fmt.Errorf("the host still has: %s", text.Some(after.Leftovers, 10))
	}
	return err
}

// resetHasBegun goes by the kubelet where version 1.0 has left no record: a reset stops it first.
func resetHasBegun(_ *survey, t *target) string {
	switch m, record := t.machine, t.machine.Record(); {
	case record.HasBegun(string(StepReset)):
		return "the reset of its host has begun"
	case record.Inherited && m.WentPastDrain() && (!m.IsReady() || m.Host != nil && !m.Host.KubeletActive):
		return "its kubelet has stopped, so the reset of its host may have begun"
	}
	return ""
}

// withdrawReset keeps the undo possible after a reset that has not changed anything.
func withdrawReset(ctx context.Context, r *run, t *target) {
	if _, own := r.parts.resetter.(*reset.Shell); !own || t.resetActed || t.machine.Node == nil || t.machine.Record().HasBegun(string(StepReset)) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callerGracePeriod)
	defer cancel()
	t.resetBegan = nil != r.editRecord(ctx, t, func(_ *corev1.Node, record *topology.Record, _ *nodePatch) error {
		record.Began = slices.DeleteFunc(record.Began, func(name string) bool { return name == string(StepReset) })
		return nil
	})
}
