package noderemove

import (
	"context"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// decideVolumes waits behind a machine that is off, too: the taint that frees its volumes is read
// from the Node, and would be lost with it.
func decideVolumes(v *survey, t *target) (Status, string) {
	switch {
	case t.machine.WasDrained() && !v.cfg.poweredOff:
		return StatusAlreadyDone, "by an earlier run"
	case v.cfg.allowUngraceful:
		return StatusSkipped, "allow_ungraceful_removal"
	}
	return StatusPending, fmt.Sprintf("wait up to %gs for them to detach", v.cfg.volumeTimeout.Seconds())
}

func waitForVolumes(ctx context.Context, r *run, t *target) (string, error) {
	req := r.survey.drainRequest(t)
	req.NoWait, req.Progress = false, r.journal.waitingFor(t.name, StepVolumes, "volume")
	if err := wait.DoWithin(ctx, r.cfg.volumeTimeout, r.parts.drainer.WaitForVolumes, req); err != nil || r.parts.drainer == drain.Drainer(r.parts.pods) {
		return "", err
	}
	left, err := wait.Within(ctx, wait.CallTimeout, r.parts.pods.Volumes, req)
	if err == nil && len(left) > 0 {
		err = fmt.Errorf("the drainer reported success, but these are still attached: %s", text.Some(left, 5))
	}
	return "", err
}
