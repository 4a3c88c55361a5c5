package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// Gate holds a target back until it returns nil. It is called again after any error, unless the error
// wraps [ErrPermanent]. The error's text is shown as progress.
type Gate func(ctx context.Context, at GatePoint) error

// GatePoint says where a [Gate] is called.
type GatePoint struct {
	Target Target
	// Step is [StepGate] before the cordon, and [StepLastGate] before the point of no return.
	Step Step
	// Progress lets a gate that takes long say what it waits for.
	Progress func(string)
}

// WithGate adds a gate, which must open before each target's cordon, and again before its point of no
// return. Targets then go one at a time, unless [Builder.Serial] says otherwise.
func (b *Builder) WithGate(gate Gate) *Builder {
	b.cfg.gates = append(b.cfg.gates, gate)
	return b
}

// GateTimeout limits each wait for a gate.
func (b *Builder) GateTimeout(d time.Duration) *Builder { return b.set(option.GateTimeout, d.String()) }

const gatePause = 5 * time.Second

// placeGates follows the caller's steps into the table, since one of them may be the point of no return.
func (c *config) placeGates() error {
	last := slices.IndexFunc(c.steps, func(row stepRow) bool { return row.tag == tagGate })
	if first := slices.IndexFunc(c.steps, func(row stepRow) bool { return row.has(afterDrain) }); first < last {
		row := c.steps[last]
		c.steps = slices.Insert(slices.Delete(c.steps, last, last+1), first, row)
	}
	if len(c.gates) > 0 && !c.undo && !c.IsSet(option.Serial) {
		c.Values = c.With(option.Serial, "1") // A gate can hold a pool only between its nodes.
	}
	if slices.ContainsFunc(c.gates, func(gate Gate) bool { return gate == nil }) {
		return errors.New("WithGate was given nil")
	}
	return nil
}

// gateStep waits for the caller's gates before the cordon.
type gateStep struct{ baseStep }

func (s *gateStep) applies() bool { return len(s.cfg.gates) > 0 }

// decide lets a removal that is under way go on. What the gate waits for may need the drain to end first.
func (s *gateStep) decide() (Status, string) {
	if s.node.Record().IsCurrent(s.node.Node()) {
		return StatusAlreadyDone, "by an earlier run"
	}
	return s.pending()
}

func (s *gateStep) pending() (Status, string) {
	return StatusPending, fmt.Sprintf("wait up to %gs for the gate to open", s.cfg.Time(option.GateTimeout).Seconds())
}

func (s *gateStep) act(ctx context.Context) (string, error) {
	target, timeout := s.public(), s.cfg.Time(option.GateTimeout)
	err := wait.UntilTelling(ctx, timeout, gatePause, s.progress, func(ctx context.Context, say func(string)) error {
		if err := s.node.Refresh(ctx); errors.Is(err, ErrPlanOutdated) { // an undo ends the wait
			return wait.Final{Err: err}
		}
		at := GatePoint{Target: target, Step: s.row.name, Progress: say}
		for _, gate := range s.cfg.gates {
			switch err := wait.ForCaller(ctx, timeout, func() {}, func(ctx context.Context) error { return gate(ctx, at) }); {
			case errors.Is(err, ErrPermanent):
				return wait.Final{Err: err}
			case err != nil:
				return err
			}
		}
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("the gate did not open: %w", err)
	}
	return "", nil
}

// lastGateStep waits for them again before the point of no return.
type lastGateStep struct{ gateStep }

func (s *lastGateStep) applies() bool { return s.gateStep.applies() && s.cfg.runs(afterDrain) }

func (s *lastGateStep) decide() (Status, string) {
	// The later steps know whether it is too late, so the answer has to wait until they exist.
	if len(s.removal) == len(s.cfg.steps) && s.machine.Node != nil && s.checkCanUndo() != nil {
		return StatusAlreadyDone, "an earlier run has passed the point of no return"
	}
	return s.pending()
}

func (s *lastGateStep) guard(ctx context.Context) error {
	if err := s.guardService(ctx); err != nil {
		return err
	}
	return s.guardPointOfNoReturn(ctx)
}
