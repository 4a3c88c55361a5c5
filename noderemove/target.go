package noderemove

import (
	"maps"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/announce"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// target is a machine that is to go, and what has been decided about it.
type target struct {
	name    string
	machine *topology.Machine
	steps   []StepState
	// drains means that the run evicts its pods.
	drains bool

	preview                   drain.Preview
	inspection                reset.Inspection
	volumes                   clusterfacts.Volumes
	previewErr, inspectionErr error

	// What a run has done to it so far.
	cordonedHere, recorded, waitedOut, refreshed, marked, announced bool
	phase                                                           announce.Phase
	// resetBegan means that the resetter was called, and resetActed that it has reported an action.
	resetBegan, resetActed bool
	// uncordoned is somebody else's doing, and undone that of uncordon_on_failure.
	uncordoned, undone bool
	workloads          []drain.Workload
	nodeHasGone        bool
	// mustBeRead means that the connection to the host has failed since it was last identified.
	mustBeRead bool
	exit       apiServerExit
	// irreversible means that a step has begun which cannot be undone.
	irreversible, stopped bool
	excludedAt            time.Time
}

func (t *target) state(step Step) *StepState {
	if i := slices.IndexFunc(t.steps, func(s StepState) bool { return s.Step == step }); i >= 0 {
		return &t.steps[i]
	}
	return nil
}

func (t *target) is(step Step, status Status) bool {
	s := t.state(step)
	return s != nil && s.Status == status
}

func (t *target) pending(step Step) bool { return t.is(step, StatusPending) }

func (t *target) drainNode() drain.Node {
	return drain.Node{Name: t.machine.Node.Name, UID: t.machine.Node.UID}
}

func (t *target) public() Target {
	p := Target{
		Name: t.name, Address: t.machine.Address, Roles: hostOf(t.machine).Roles, Steps: slices.Clone(t.steps),
		InProgress: inProgress(t.machine), Drain: t.preview, Reset: t.inspection,
	}
	if node := t.machine.Node; node != nil {
		p.NodeName, p.NodeUID, p.ProviderID, p.Labels = node.Name, node.UID, node.Spec.ProviderID, maps.Clone(node.Labels)
	}
	return p
}
