package noderemove

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func waitsForReplacements(v *survey, _ *target) bool { return v.cfg.waitForReplacements }

func decideReplacements(v *survey, t *target) (Status, string) {
	if t.machine.WasDrained() {
		return StatusAlreadyDone, "by an earlier run"
	}
	return StatusPending, fmt.Sprintf("wait up to %gs until the workloads have as many ready pods as before", v.cfg.drainTimeout.Seconds())
}

// recordWorkloads comes before the first eviction. A later run finds the pods gone, and would
// otherwise have nothing to wait for.
func recordWorkloads(ctx context.Context, r *run, t *target) error {
	workloads, err := wait.Within(ctx, wait.CallTimeout, r.parts.pods.Workloads, r.survey.drainRequest(t))
	if err != nil {
		return err
	}
	if recorded := t.machine.Node.Annotations[topology.WorkloadsAnnotation]; recorded != "" && !t.cordonedHere {
		if err := json.Unmarshal([]byte(recorded), &t.workloads); err != nil {
			return reason.Mark(fmt.Errorf("the Node's annotation %s cannot be read; remove it: %w", topology.WorkloadsAnnotation, err), ErrPermanent)
		}
	}
	// The first count holds: a later one lacks the pods that have been evicted since.
	for _, w := range workloads {
		if !slices.Contains(text.Strings(t.workloads), w.String()) {
			t.workloads = append(t.workloads, w)
		}
	}
	record, err := json.Marshal(t.workloads)
	if err != nil {
		return err
	}
	return r.parts.setMetadata(ctx, t, nil, map[string]*string{topology.WorkloadsAnnotation: new(string(record))})
}

func waitForReplacements(ctx context.Context, r *run, t *target) (string, error) {
	req := r.survey.drainRequest(t)
	req.NoWait, req.Progress = false, r.journal.waitingFor(t.name, StepReplacements, "workload")
	limited, cancel := context.WithTimeout(ctx, r.cfg.drainTimeout)
	defer cancel()
	err := r.parts.pods.WaitForReplacements(limited, req, t.workloads)
	if err != nil && ctx.Err() == nil {
		return "", fmt.Errorf("%w; make room for the pods and run again, or uncordon the Node, or continue without wait_for_replacements", err)
	}
	return text.Count(len(t.workloads), "workload") + " ready", err
}
