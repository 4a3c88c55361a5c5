package noderemove

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/approval"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// target is a machine that is to go, with its steps.
type target struct {
	*survey
	name    string
	machine *topology.Machine
	node    *record.Keeper
	// removal has every step of the table, and undoing those of an undo, if there is one.
	removal, undoing []step
	// preview is what the drain would do, and previewed when the cluster was last asked about its losses.
	preview   drain.Preview
	previewed time.Time
	// moves is [drain.Request.Moves].
	moves map[string]error

	// current is the step that runs. stopped means that no further one will.
	current Step
	stopped bool
	// rereadHosts lets the remaining hosts be read once more after the drain.
	rereadHosts sync.Once
}

func (v *survey) newTarget(m *topology.Machine) *target {
	t := &target{survey: v, name: m.Name, machine: m, node: v.records.Keep(m.Node)}
	for _, row := range v.cfg.steps {
		s := row.new()
		*s.base() = baseStep{target: t, row: row}
		if !v.cfg.undo && v.cfg.includes(row) {
			s.base().state = decideStep(s)
		}
		t.removal = append(t.removal, s)
	}
	if v.cfg.undo {
		t.planUndo()
	}
	return t
}

// steps are those that the plan lists.
func (t *target) steps() []step {
	if t.cfg.undo {
		return listed(t.undoing)
	}
	return listed(t.removal)
}

func listed(steps []step) []step {
	return slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return s.base().is(unlisted) })
}

func states(steps []step) (all []StepState) {
	for _, s := range steps {
		all = append(all, s.base().state)
	}
	return all
}

func areComplete(steps []step) bool {
	return !slices.ContainsFunc(steps, func(s step) bool { return s.base().is(StatusPending, StatusFailed) })
}

// anyStep reports whether a step with one of the traits has one of the statuses.
func (t *target) anyStep(traits trait, statuses ...Status) bool {
	return slices.ContainsFunc(t.removal, func(s step) bool { return s.base().row.has(traits) && s.base().is(statuses...) })
}

func (t *target) will(traits trait) bool  { return t.anyStep(traits, StatusPending) }
func (t *target) did(traits trait) bool   { return t.anyStep(traits, StatusDone) }
func (t *target) skips(traits trait) bool { return t.anyStep(traits, StatusSkipped) }

// hasBegun reports whether this run has begun a step with one of the traits.
func (t *target) hasBegun(traits trait) bool {
	return slices.ContainsFunc(t.removal, func(s step) bool { return s.base().row.has(traits) && s.base().begun })
}

// isTouched reports whether this run has begun any step.
func (t *target) isTouched() bool {
	return slices.ContainsFunc(t.steps(), func(s step) bool { return s.base().begun })
}

// now is the machine with its Node as it was last seen, for decisions that depend on the Node's state.
func (t *target) now() *topology.Machine {
	m := *t.machine
	m.Node = t.node.Node()
	return &m
}

func (t *target) progress(format string, args ...any) {
	t.run.journal.progress(t.name, t.current, format, args...)
}

func (t *target) retrying(err error) {
	t.run.journal.emit(Event{Kind: EventRetrying, Node: t.name, Step: t.current, Message: err.Error(), Err: err})
}

func (t *target) warn(findings ...Finding) { t.run.journal.warn(t.name, t.current, findings...) }

func (t *target) public() Target {
	p := Target{Name: t.name, Address: t.machine.Address, Roles: hostOf(t.machine).Roles, Steps: states(t.steps()), Drain: t.preview}
	if node := t.machine.Node; node != nil {
		p.NodeName, p.NodeUID, p.ProviderID, p.Labels = node.Name, node.UID, node.Spec.ProviderID, maps.Clone(node.Labels)
		if r, _ := record.On(node); r.IsCurrent(node) {
			p.InProgress = &Origin{User: r.User, Reason: r.Reason, Started: r.Started}
		}
	}
	for _, s := range t.removal {
		s.show(&p)
	}
	return p
}

func (t *target) scope() approval.Scope {
	shown := t.public()
	var pending []string
	for _, s := range shown.Steps {
		if s.Status == StatusPending {
			pending = append(pending, string(s.Step))
		}
	}
	return approval.ScopeOf(t.machine, pending, shown.Reset.Paths, shown.Moves)
}
