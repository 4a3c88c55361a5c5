package noderemove

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func waitsForPods(v *survey, _ *target) bool {
	return v.cfg.honorMarks || selector(v.cfg.waitSelector) != nil
}

func decideWait(v *survey, t *target) (Status, string) {
	switch {
	case t.machine.WasDrained():
		return StatusAlreadyDone, "by an earlier run"
	case v.drainRequest(t).NoWait:
		return StatusSkipped, "its kubelet cannot report that a pod has finished"
	}
	return StatusPending, fmt.Sprintf("wait up to %gs for the chosen pods to finish", v.cfg.waitTimeout.Seconds())
}

func waitForPods(ctx context.Context, r *run, t *target) (string, error) {
	spent, err := timeSpent(ctx, r, t, topology.WaitStartedAnnotation, r.cfg.allowUngraceful)
	if err != nil {
		return "", err
	}
	req := r.survey.drainRequest(t)
	req.Progress = r.journal.waitingFor(t.name, StepWait, "pod")
	err = wait.DoWithin(ctx, r.cfg.waitTimeout-spent, r.parts.pods.WaitForPods, req)
	switch {
	case !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil:
		return "", err
	case !r.cfg.allowUngraceful:
		return "", fmt.Errorf("pods have not finished within drain_wait_timeout (%s): %w", r.cfg.waitTimeout, err)
	}
	t.waitedOut = true
	r.journal.warn(t.name, StepWait, finding.New("pods-left", "allow_ungraceful_removal: pods that have not finished within drain_wait_timeout are evicted: %v", err))
	return "some have not finished", nil
}
