package noderemove

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// Operation is what a plan does to its targets. Later versions may add operations.
type Operation string

// The operations.
const (
	OperationRemove Operation = "remove"
	OperationDrain  Operation = "drain" // see [Builder.DrainOnly]
	OperationUndo   Operation = "undo"  // see [Builder.Undo]
)

// DrainOnly cordons and drains the targets, waits for their volumes, and stops
// there, as before a reboot. It does not log in to any host, unless that is the
// only way to reach the API server. [Builder.Undo] puts the Nodes back in
// service. A [CustomStep] runs only if its Before names one of the steps that
// remain. The default is false.
func (b *Builder) DrainOnly(on bool) *Builder {
	b.cfg.drainOnly = on
	return b
}

// Undo makes a plan that puts the targets back in service, as they were before
// the first run. It reads what to revert from the Nodes, so it works in any
// process and is safe to repeat. Evicted pods do not move back. Your own steps,
// checks and hooks are not called.
//
// Build fails with [ErrCannotUndo] once a target has left etcd, or its reset or
// a [CustomStep] after the drain has begun.
func (b *Builder) Undo(on bool) *Builder {
	b.cfg.undo = on
	return b
}

// Reason says why the targets are removed. It appears in the Node's Events and
// conditions, in other operators' plans and in the report. It is truncated to
// 512 bytes.
func (b *Builder) Reason(why string) *Builder {
	b.cfg.reason = text.Cut(text.Line(why), maxReason)
	return b
}

const maxReason = 512

func (c *config) operation() Operation {
	switch {
	case c.undo:
		return OperationUndo
	case c.drainOnly:
		return OperationDrain
	}
	return OperationRemove
}

func (c *config) removes() bool { return c.operation() == OperationRemove }

func (c *config) badOperation() error {
	switch {
	case c.undo && c.drainOnly:
		return errors.New("a plan cannot both drain and undo: choose one of the two")
	case !c.removes() && len(c.tags)+len(c.skipTags) > 0:
		return fmt.Errorf("tags select the steps of a removal; do not use them to %s", c.operation())
	}
	return nil
}

// chooseSteps narrows the table of steps to those of the operation.
func (c *config) chooseSteps() {
	switch c.operation() {
	case OperationDrain:
		c.steps = slices.DeleteFunc(slices.Clone(c.steps), func(s step) bool { return s.tag != tagPreRemove })
	case OperationUndo:
		c.steps, c.customSteps, c.checks, c.before, c.after = c.undoSteps(), nil, nil, nil, nil
		c.anyErrorsFatal, c.uncordonOnFailure, c.failsOnWarnings = false, false, false
	case OperationRemove:
	}
}
