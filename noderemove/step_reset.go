package noderemove

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// resetTries lets a reset outlast a network restart or a short reboot.
const resetTries = 5

func (r *run) resetHost(ctx context.Context, t *target) (string, error) {
	if t.has(RoleEtcd) {
		if err := r.checkNoLongerAMember(ctx, t); err != nil {
			return "", err
		}
	}
	for try := 1; ; try++ {
		err := r.resetOnce(ctx, t)
		cutOff := errors.Is(err, executor.ErrConnectionLost) || errors.Is(err, executor.ErrUnreachable)
		if !cutOff || try == resetTries || ctx.Err() != nil {
			return "", err
		}
		r.retrying(t, StepReset, err)
		if err := retry.Sleep(ctx, reconnectPause); err != nil {
			return "", err
		}
	}
}

func (r *run) resetOnce(ctx context.Context, t *target) error {
	if err := r.checkStillTheSameHost(ctx, t); err != nil {
		return err
	}
	req, err := r.resetRequest(t)
	if err != nil {
		return err
	}
	req.Progress = func(action string) { r.progress(t.Name, StepReset, "%s", action) }
	result, err := within(ctx, resetTimeout, func(ctx context.Context) (reset.Result, error) { return r.resetter.Reset(ctx, req) })
	for _, warning := range result.Warnings {
		r.warnAbout(t, StepReset, "%s", warning)
	}
	if err != nil {
		return err
	}
	after, err := r.inspect(ctx, t)
	if err == nil && len(after.Leftovers) > 0 {
		return fmt.Errorf("the host still has: %s", text.Some(after.Leftovers, 10))
	}
	return err
}

// checkStillTheSameHost is needed because a connection that was opened anew may lead elsewhere.
func (r *run) checkStillTheSameHost(ctx context.Context, t *target) error {
	if t.facts == nil {
		return nil
	}
	now, err := r.hosts.freshFacts(ctx, t.Host)
	if err != nil || sameBoot(now, t.facts) {
		return err
	}
	if now.MachineID != t.facts.MachineID || !now.Addresses.HasAny(t.facts.Addresses...) {
		return doubt("another machine now answers at %s", t.Address)
	}
	// It has rebooted, or it is a clone, which shares a bridge's address at most.
	for _, other := range r.machines {
		if other != t.machine && (other.hasBootID(now) || now.Addresses.HasAny(other.own...) && !t.facts.Addresses.HasAny(other.own...)) {
			return doubt("the machine of %s now answers at %s", other.Name, t.Address)
		}
	}
	return nil
}
