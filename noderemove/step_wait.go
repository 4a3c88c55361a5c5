package noderemove

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

// waitStep lets chosen pods finish, while the others keep running.
type waitStep struct{ baseStep }

func (s *waitStep) applies() bool {
	return s.cfg.On(option.DrainHonorMarks) || s.cfg.IsSet(option.DrainWaitSelector)
}

func (s *waitStep) decide() (Status, string) {
	switch {
	case s.now().WasDrained():
		return StatusAlreadyDone, "by an earlier run"
	case s.drainRequest().NoWait:
		return StatusSkipped, "its kubelet cannot report that a pod has finished"
	}
	return StatusPending, fmt.Sprintf("wait up to %gs for the chosen pods to finish", s.cfg.Time(option.DrainWaitTimeout).Seconds())
}

func (s *waitStep) act(ctx context.Context) (_ string, err error) {
	timeout, ungraceful := s.cfg.Time(option.DrainWaitTimeout), s.cfg.On(option.AllowUngraceful)
	var spent time.Duration
	if ungraceful { // a caller who runs in short slices would otherwise never get past the wait
		if spent, err = s.node.Since(ctx, record.WaitStarted); err != nil {
			return "", err
		}
	}
	req := s.drainRequest()
	req.Progress = s.waitingFor("pod")
	err = wait.DoWithin(ctx, timeout-spent, s.pods.WaitForPods, req)
	switch {
	case !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil:
		return "", err
	case !ungraceful:
		return "", fmt.Errorf("pods have not finished within drain_wait_timeout (%s): %w", timeout, err)
	}
	s.warn(finding.New("pods-left", "allow_ungraceful_removal: pods that have not finished within drain_wait_timeout are evicted: %v", err))
	return "some have not finished", nil
}
