package noderemove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/wait"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

const (
	// resetTries lets a reset outlast a network restart or a short reboot.
	resetTries     = 5
	reconnectPause = 5 * time.Second
	resetTimeout   = 30 * time.Minute
)

func decideReset(v *survey, t *target) (Status, string) {
	switch {
	case v.cfg.poweredOff:
		return StatusSkipped, "node_powered_off"
	case !v.cfg.resetNodes:
		return StatusSkipped, "reset_nodes=false"
	case t.machine.Clean:
		return StatusAlreadyDone, "the host holds no CA of this cluster"
	}
	return StatusPending, "profile " + string(v.cfg.reset.Profile)
}

func (v *survey) resetRequest(p *parts, t *target) (reset.Request, error) {
	host, err := p.session.Hosts.Executor(t.machine)
	return reset.Request{Host: t.name, Executor: host, Options: v.cfg.resetOptions(t.machine.Layout), WipeEtcd: !t.machine.ForeignEtcd}, err
}

func (v *survey) inspect(ctx context.Context, p *parts, t *target) (reset.Inspection, error) {
	req, err := v.resetRequest(p, t)
	if err != nil {
		return reset.Inspection{}, err
	}
	return retry.Within(ctx, retry.CallTimeout, p.resetter.Inspect, req)
}

// guardReset asks etcd once more before its data is wiped, whatever the steps before it found.
func guardReset(ctx context.Context, r *run, t *target) error {
	if err := guardAfterDrain(ctx, r, t); err != nil || !t.machine.Has(topology.Etcd) {
		return err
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

func resetHost(ctx context.Context, r *run, t *target) (string, error) {
	for try := 1; ; try++ {
		err := resetOnce(ctx, r, t)
		cutOff := errors.Is(err, executor.ErrConnectionLost) || errors.Is(err, executor.ErrUnreachable)
		if !cutOff || try == resetTries || ctx.Err() != nil {
			return "", err
		}
		r.journal.retrying(t.name, StepReset, err)
		if err := wait.Sleep(ctx, reconnectPause); err != nil {
			return "", err
		}
	}
}

func resetOnce(ctx context.Context, r *run, t *target) error {
	if t.machine.Host != nil { // a connection that was opened anew may lead elsewhere
		now, err := r.parts.session.Hosts.FreshFacts(ctx, t.machine)
		if err == nil {
			err = r.survey.facts.Machines.CheckStillTheSameHost(t.machine, now)
		}
		if err != nil {
			return err
		}
	}
	req, err := r.survey.resetRequest(r.parts, t)
	if err != nil {
		return err
	}
	req.Progress = func(action string) { r.journal.progress(t.name, StepReset, "%s", action) }
	result, err := retry.Within(ctx, resetTimeout, r.parts.resetter.Reset, req)
	for _, warning := range result.Warnings {
		r.journal.warn(t.name, StepReset, finding("reset", "%s", warning))
	}
	if err != nil {
		return err
	}
	after, err := r.survey.inspect(ctx, r.parts, t)
	if err == nil && len(after.Leftovers) > 0 {
		return fmt.Errorf("the host still has: %s", text.Some(after.Leftovers, 10))
	}
	return err
}
