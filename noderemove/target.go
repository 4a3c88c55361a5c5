package noderemove

import (
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// target is a machine that is to go, and what has been decided about it.
type target struct {
	name    string
	machine *topology.Machine
	steps   []StepState

	preview                   drain.Preview
	inspection                reset.Inspection
	previewErr, inspectionErr error

	// What a run has done to it so far.
	cordonedHere, labelledHere, beyondDrain, stopped bool
	excludedAt                                       time.Time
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

func (t *target) public(findings []Finding) Target {
	p := Target{
		Name: t.name, Address: t.machine.Address, Roles: hostOf(t.machine).Roles, Steps: slices.Clone(t.steps),
		Drain: t.preview, Reset: t.inspection, Warnings: warningsAbout(t.name, findings),
	}
	if node := t.machine.Node; node != nil {
		p.NodeName = node.Name
	}
	return p
}
