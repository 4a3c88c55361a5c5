package noderemove

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// CustomStep is a step that you add, such as destroying the machine. It appears
// in the plan, the events and the report like any other, and hooks are called
// around it.
type CustomStep struct {
	// Name must differ from that of every other step.
	Name Step
	// Before is the step that it precedes: one of the library's steps of a node, or a CustomStep that
	// was added earlier. Empty means [StepDelete]. The tags choose it together with that step,
	// and Name is not a tag. It also runs on a target that does not have that step, such as [StepEtcd]
	// on a worker.
	//
	// If it comes after the drain, the Node is first marked as drained, and the
	// removal can no longer be undone. A step that destroys the machine belongs
	// after the reset, unless there is none: a later run can then finish without
	// the machine.
	Before Step
	// Run does the work. A later run may call it again, so it must be safe to repeat. It may be
	// called for several targets at once. A panic in it is the step's error.
	Run func(context.Context, Target) error
	// Inspect, if set, tells the plan what Run would do, or that it is already
	// done. It must change nothing. Build calls it, and so does Run before any
	// change. Its error refuses the removal.
	Inspect func(context.Context, Target) (detail string, done bool, err error)
	// Timeout is the deadline of Run. Zero means 30 minutes.
	Timeout time.Duration

	_ [0]func() // fields may be added
}

const customStepTimeout = 30 * time.Minute

// WithStep adds a step to the removal of each target.
func (b *Builder) WithStep(s CustomStep) *Builder {
	b.cfg.customSteps = append(b.cfg.customSteps, s)
	return b
}

// WithCheck adds a check, which must change nothing. It is called for each target in Build, and
// again in Run before any change, once the library's own checks have passed. Its error refuses the
// removal, and is retryable unless it wraps [ErrPermanent]. It has two minutes. It is not called for
// a target that [Builder.IgnoreMissing] treats as already removed.
func (b *Builder) WithCheck(check func(context.Context, Target) error) *Builder {
	b.cfg.checks = append(b.cfg.checks, check)
	return b
}

// Hook is called before or after a step of a node, once that step's safety
// checks have passed. Its error, or its panic, stops the removal of that node.
// Hooks of different nodes may run at the same time.
type Hook func(ctx context.Context, at HookPoint) error

// HookPoint says where a [Hook] is called.
type HookPoint struct {
	Target Target
	Step   Step
}

// addCustomSteps puts the caller's steps into this plan's table.
func (c *config) addCustomSteps() (errs []error) {
	c.steps = slices.Clone(steps)
	place := func(name Step) int {
		return slices.IndexFunc(c.steps, func(row stepRow) bool { return row.name == name })
	}
	isDrain := func(row stepRow) bool { return row.has(evicts) }
	for i, custom := range c.customSteps {
		at := place(cmp.Or(custom.Before, StepDelete))
		switch name := custom.Name; {
		case strings.TrimSpace(string(name)) == "":
			errs = append(errs, fmt.Errorf("WithStep: step number %d has no name", i+1))
		case text.Line(string(name)) != string(name):
			errs = append(errs, fmt.Errorf("WithStep: the name %q has control characters, or spaces around it", name))
		case place(name) >= 0 || slices.Contains([]Step{StepConfirm, StepLock, StepCheck, StepSnapshot}, name):
			errs = append(errs, fmt.Errorf("WithStep: the name %q is used twice", name))
		case custom.Run == nil:
			errs = append(errs, fmt.Errorf("WithStep: the step %q has no Run function", name))
		case custom.Timeout < 0:
			errs = append(errs, fmt.Errorf("WithStep: the step %q has a negative Timeout", name))
		case at < 0:
			errs = append(errs, fmt.Errorf("WithStep: the step %q is to run before %q, which is not a step of a node", name, custom.Before))
		default:
			c.steps = slices.Insert(c.steps, at, custom.row(c.steps[at], slices.ContainsFunc(c.steps[:at], isDrain)))
		}
	}
	return errs
}

func (custom CustomStep) row(next stepRow, isAfterDrain bool) stepRow {
	row := stepRow{
		name: custom.Name, tag: next.tag, goesWith: cmp.Or(next.goesWith, next.name), traits: next.traits & allTargetsFirst,
		new: func() step { return &customStep{custom: custom} },
	}
	if isAfterDrain {
		row.traits |= recorded | afterDrain
	}
	return row
}

type customStep struct {
	baseStep
	custom CustomStep
	// detail and done are what Inspect has said.
	detail string
	done   bool
}

func (s *customStep) decide() (Status, string) {
	if s.done {
		return StatusAlreadyDone, s.detail
	}
	return StatusPending, s.detail
}

func (s *customStep) inspect(ctx context.Context) error {
	if s.custom.Inspect == nil {
		return nil
	}
	var detail string
	var done bool
	err := s.ask(ctx, "inspecting the step "+string(s.row.name), func(ctx context.Context, target Target) (err error) {
		detail, done, err = s.custom.Inspect(ctx, target)
		return err
	})
	if err == nil { // otherwise the call may still be running
		s.detail, s.done = text.Line(detail), done
	}
	return err
}

func (s *customStep) act(ctx context.Context) (string, error) {
	target := s.public()
	slow := func() { s.progress("waiting for the step to end") }
	run := func(ctx context.Context) error { return s.custom.Run(ctx, target) }
	return "", wait.ForCaller(ctx, cmp.Or(s.custom.Timeout, customStepTimeout), slow, run)
}

// askCaller lets the caller's steps describe themselves, and then makes the caller's checks.
func (v *survey) askCaller(ctx context.Context, refusals *problems) {
	wait.ForEach(v.cfg.forks, v.targets, func(t *target) {
		if v.cfg.undo || t.machine.Missing {
			return
		}
		refusals.refuse(t.name, t.inspectAll(ctx, true))
		for _, check := range v.cfg.checks {
			refusals.refuse(t.name, t.ask(ctx, "a check refused it", check))
		}
	})
}

func (t *target) ask(ctx context.Context, what string, call func(context.Context, Target) error) error {
	target := t.public()
	if err := wait.ForCaller(ctx, wait.CallTimeout, func() {}, func(ctx context.Context) error { return call(ctx, target) }); err != nil {
		return fmt.Errorf("%s: %w", what, err)
	}
	return nil
}

func (t *target) callHooks(ctx context.Context, hooks []Hook, what string) error {
	for _, hook := range hooks {
		at := HookPoint{Target: t.public(), Step: t.current}
		slow := func() { t.progress("waiting for %s", what) }
		if err := wait.ForCaller(ctx, t.cfg.hookTimeout, slow, func(ctx context.Context) error { return hook(ctx, at) }); err != nil {
			return fmt.Errorf("%s failed: %w", what, err)
		}
	}
	return nil
}
