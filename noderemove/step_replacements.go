package noderemove

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/cause"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

// replacementsStep waits until the workloads of the evicted pods are as ready as they were.
type replacementsStep struct{ baseStep }

// applies spares the removal of a dead node a wait that it has not asked for.
func (s *replacementsStep) applies() bool {
	isUngraceful := s.cfg.On(option.AllowUngraceful) || s.cfg.On(option.PoweredOff)
	return s.cfg.On(option.WaitForReplacements) && (s.cfg.IsSet(option.WaitForReplacements) || !isUngraceful)
}

func (s *replacementsStep) decide() (Status, string) {
	if s.now().WasDrained() {
		return StatusAlreadyDone, "by an earlier run"
	}
	timeout := s.cfg.Time(option.DrainTimeout)
	return StatusPending, fmt.Sprintf("wait up to %gs until the workloads have as many ready pods as before", timeout.Seconds())
}

func (s *replacementsStep) act(ctx context.Context) (string, error) {
	workloads, err := record.Workloads[drain.Workload](s.node)
	if err != nil {
		return "", err
	}
	if len(workloads) == 0 {
		return "there are none to wait for", nil
	}
	req := s.drainRequest()
	req.RequireCordon = false // the tags may have chosen this step alone
	req.NoWait, req.Progress, req.Warn = false, s.waitingFor("workload"), s.warn
	limited, cancel := context.WithTimeout(ctx, s.cfg.Time(option.DrainTimeout))
	defer cancel()
	err = s.pods.WaitForReplacements(limited, req, workloads)
	if cause.IsBlockedBy(err, drain.CauseReplacement) && errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return "", fmt.Errorf("%w; fix that and run again, or undo the removal, "+
			"or go on without them with wait_for_replacements=false", err)
	}
	if err != nil {
		return "", err
	}
	// The Node may stay drained for weeks, and its removal must not wait for counts as old as that.
	return text.Count(len(workloads), "workload") + " ready", s.node.ForgetWorkloads(ctx)
}
