package noderemove

import (
	"context"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

// replacementsStep waits until the workloads of the evicted pods are as ready as they were.
type replacementsStep struct{ baseStep }

func (s *replacementsStep) applies() bool { return s.cfg.On(option.WaitForReplacements) }

func (s *replacementsStep) decide() (Status, string) {
	if s.now().WasDrained() {
		return StatusAlreadyDone, "by an earlier run"
	}
	timeout := s.cfg.Time(option.DrainTimeout)
	return StatusPending, fmt.Sprintf("wait up to %gs until the workloads have as many ready pods as before", timeout.Seconds())
}

// prepare stores the workloads on the Node. A later run finds the pods gone, and would otherwise have nothing to wait for.
func (s *replacementsStep) prepare(ctx context.Context) error {
	if !s.will(evicts) {
		return nil
	}
	workloads, err := record.Workloads[drain.Workload](s.node)
	if err != nil {
		return err
	}
	present, err := wait.Within(ctx, wait.CallTimeout, s.pods.Workloads, s.drainRequest())
	if err != nil {
		return err
	}
	// The first count holds: a later one lacks the pods that have been evicted since.
	for _, w := range present {
		if !slices.Contains(text.Strings(workloads), w.String()) {
			workloads = append(workloads, w)
		}
	}
	return record.SetWorkloads(ctx, s.node, workloads)
}

func (s *replacementsStep) act(ctx context.Context) (string, error) {
	workloads, err := record.Workloads[drain.Workload](s.node)
	if err != nil {
		return "", err
	}
	req := s.drainRequest()
	req.NoWait, req.Progress = false, s.waitingFor("workload")
	limited, cancel := context.WithTimeout(ctx, s.cfg.Time(option.DrainTimeout))
	defer cancel()
	err = s.pods.WaitForReplacements(limited, req, workloads)
	if err != nil && ctx.Err() == nil {
		return "", fmt.Errorf("%w; make room for the pods and run again, or uncordon the Node, or continue without wait_for_replacements", err)
	}
	return text.Count(len(workloads), "workload") + " ready", err
}
