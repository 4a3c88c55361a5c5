package draining

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/cause"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

// StoreWorkloads notes on the Node how many ready pods each workload has. A later run finds the pods
// gone, and would otherwise have nothing to wait for.
func (t Target) StoreWorkloads(ctx context.Context) error {
	req := t.Request()
	if req.NoWait {
		return nil
	}
	stored, err := record.Workloads[drain.Workload](t.Node)
	if err != nil {
		return err
	}
	present, err := wait.Within(ctx, wait.CallTimeout, t.Client.Workloads, req)
	if err != nil {
		return err
	}
	// The first count holds: a later one lacks the pods that have been evicted since.
	workloads := slices.DeleteFunc(slices.Clone(stored), func(w drain.Workload) bool { return slices.Contains(req.Stranded, w.String()) })
	known := text.Strings(stored)
	for _, w := range present {
		if !slices.Contains(known, w.String()) {
			workloads = append(workloads, w)
		}
	}
	if slices.Equal(workloads, stored) {
		return nil
	}
	return record.SetWorkloads(ctx, t.Node, workloads)
}

// AwaitReplacements waits until the stored workloads are as ready as they were.
func (t Target) AwaitReplacements(ctx context.Context) (string, error) {
	workloads, err := record.Workloads[drain.Workload](t.Node)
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
