package noderemove

import (
	"context"
	"fmt"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// loadBalancersStep gives external load balancers time to drop the Node.
type loadBalancersStep struct{ baseStep }

func (s *loadBalancersStep) delay() time.Duration { return s.cfg.Time(option.LoadBalancerDelay) }
func (s *loadBalancersStep) applies() bool        { return s.delay() > 0 }

func (s *loadBalancersStep) decide() (Status, string) {
	return StatusPending, fmt.Sprintf("wait until it has been excluded from them for %s", s.delay())
}

// prepare sets the label, so that the delay passes during the drain. It leaves that to act if a load
// balancer may have no other node to use until the pods have moved.
func (s *loadBalancersStep) prepare(ctx context.Context) error {
	isNeeded, err := wait.Within(ctx, wait.CallTimeout, s.pods.HoldsLocalTraffic, s.draining().Request())
	if (isNeeded || err != nil) && s.isPending() {
		return ctx.Err()
	}
	return s.node.Exclude(ctx)
}

func (s *loadBalancersStep) act(ctx context.Context) (string, error) {
	if err := s.node.Exclude(ctx); err != nil {
		return "", err
	}
	left := s.delay() - s.node.ExcludedFor()
	if left > 0 {
		s.progress("waiting %s for load balancers to drop it", left.Round(time.Second))
	}
	return "", wait.Sleep(ctx, left)
}
