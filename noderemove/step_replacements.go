package noderemove

import (
	"context"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/internal/option"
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
	return s.draining().AwaitReplacements(ctx)
}
