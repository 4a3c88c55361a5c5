package noderemove

import (
	"context"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// waitStep lets chosen pods finish, while the others keep running.
type waitStep struct{ baseStep }

func (s *waitStep) applies() bool { return s.draining().ChoosesPodsToAwait() }

func (s *waitStep) decide() (Status, string) {
	switch {
	case s.now().WasDrained():
		return StatusAlreadyDone, "by an earlier run"
	case s.draining().Request().NoWait:
		return StatusSkipped, "its kubelet cannot report that a pod has finished"
	}
	return StatusPending, fmt.Sprintf("wait up to %gs for the chosen pods to finish", s.cfg.Time(option.DrainWaitTimeout).Seconds())
}

func (s *waitStep) act(ctx context.Context) (string, error) { return s.draining().AwaitPods(ctx) }
