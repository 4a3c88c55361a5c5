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

func (s *waitStep) applies() bool { return s.choosesPodsToAwait() }

func (t *target) choosesPodsToAwait() bool {
	return t.cfg.On(option.DrainHonorMarks) || t.cfg.IsSet(option.DrainWaitSelector)
}

// evictsUnfinishedPods is what allow_ungraceful_removal means for a wait that the user has asked for.
// It does not accept the loss of work that is waited for by default.
func (t *target) evictsUnfinishedPods() bool {
	return t.cfg.On(option.AllowUngraceful) && t.choosesPodsToAwait()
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

func (s *waitStep) act(ctx context.Context) (string, error) { return s.awaitPods(ctx) }

func (t *target) awaitPods(ctx context.Context) (_ string, err error) {
	timeout, ungraceful := t.cfg.Time(option.DrainWaitTimeout), t.evictsUnfinishedPods()
	var spent time.Duration
	if ungraceful { // a caller who runs in short slices would otherwise never get past the wait
		if spent, err = t.node.Since(ctx, record.WaitStarted); err != nil {
			return "", err
		}
	}
	req := t.drainRequest()
	req.Progress = t.waitingFor("pod")
	err = wait.DoWithin(ctx, timeout-spent, t.pods.WaitForPods, req)
	switch {
	case !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil:
		return "", err
	case !ungraceful:
		return "", fmt.Errorf("pods have not finished within drain_wait_timeout (%s): %w; run again to wait longer, "+
			"or evict them with --accept %s unless drain_wait_selector or drain_honor_marks chooses them",
			timeout, err, finding.JobLosesWork)
	}
	t.warn(finding.New("pods-left", "allow_ungraceful_removal: pods that have not finished within drain_wait_timeout are evicted: %v", err))
	return "some have not finished", nil
}
