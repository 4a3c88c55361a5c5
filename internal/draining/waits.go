package draining

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/cause"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

// ChoosesPodsToAwait reports whether the user has asked for a wait.
func (t Target) ChoosesPodsToAwait() bool {
	return t.Options.On(option.DrainHonorMarks) || t.Options.IsSet(option.DrainWaitSelector)
}

// evictsUnfinishedPods is what allow_ungraceful_removal means for a wait that the user has asked for.
// It does not accept the loss of work that is waited for by default.
func (t Target) evictsUnfinishedPods() bool {
	return t.Options.On(option.AllowUngraceful) && t.ChoosesPodsToAwait()
}

// AwaitPods lets unfinished work end, while the other pods keep running.
func (t Target) AwaitPods(ctx context.Context) (_ string, err error) {
	timeout, ungraceful := t.Options.Time(option.DrainWaitTimeout), t.evictsUnfinishedPods()
	var spent time.Duration
	if ungraceful { // a caller who runs in short slices would otherwise never get past the wait
		if spent, err = t.Node.Since(ctx, record.WaitStarted); err != nil {
			return "", err
		}
	}
	req := t.Request()
	req.Progress = t.waitingFor("pod")
	err = wait.DoWithin(ctx, timeout-spent, t.Client.WaitForPods, req)
	switch {
	case !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil:
		return "", err
	case !ungraceful:
		return "", fmt.Errorf("pods have not finished within drain_wait_timeout (%s): %w; run again to wait longer, "+
			"or evict them with --accept %s unless drain_wait_selector or drain_honor_marks chooses them",
			timeout, err, finding.JobLosesWork)
	}
	t.Warn(finding.New("pods-left", "allow_ungraceful_removal: pods that have not finished within drain_wait_timeout are evicted: %v", err))
	return "some have not finished", nil
}

// AwaitReplacements waits until the stored workloads are as ready as they were.
func (t Target) AwaitReplacements(ctx context.Context) (string, error) {
	workloads, err := t.Node.Workloads()
	if err != nil {
		return "", err
	}
	if len(workloads) == 0 {
		return "there are none to wait for", nil
	}
	req := t.Request()
	req.RequireCordon = false // the tags may have chosen this step alone
	req.NoWait, req.Progress, req.Warn = false, t.waitingFor("workload"), t.Warn
	limited, cancel := context.WithTimeout(ctx, t.Options.Time(option.DrainTimeout))
	defer cancel()
	err = t.Client.WaitForReplacements(limited, req, workloads)
	if cause.IsBlockedBy(err, drain.CauseReplacement) && errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return "", fmt.Errorf("%w; fix that and run again, or undo the removal, "+
			"or go on without them with wait_for_replacements=false", err)
	}
	if err != nil {
		return "", err
	}
	// The Node may stay drained for weeks, and its removal must not wait for counts as old as that.
	return text.Count(len(workloads), "workload") + " ready", t.Node.ForgetWorkloads(ctx)
}

// AwaitVolumes waits until they are detached.
func (t Target) AwaitVolumes(ctx context.Context) error {
	req := t.Request()
	req.NoWait, req.Progress = false, t.waitingFor("volume")
	if err := wait.DoWithin(ctx, t.Options.Time(option.VolumeDetachTimeout), t.Drainer.WaitForVolumes, req); err != nil {
		return err
	}
	left, err := wait.Within(ctx, wait.CallTimeout, t.Client.Volumes, req)
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("the drainer reported success, but these are still attached: %s", text.Some(left, 5))
	}
	return err
}
