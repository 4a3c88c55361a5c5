package noderemove

import (
	"context"
	"fmt"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// Step is a part of a removal. Later versions may add steps.
type Step string

// The steps of the run as a whole. Their events and errors have no node name,
// except for some from a check.
const (
	StepConfirm  Step = "confirm"
	StepLock     Step = "lock"
	StepCheck    Step = "check"
	StepSnapshot Step = "snapshot"
)

// The steps of each node, in their order.
const (
	StepCordon        Step = "cordon"
	StepWait          Step = "wait"
	StepDrain         Step = "drain"
	StepVolumes       Step = "volumes"
	StepReplacements  Step = "replacements"
	StepLoadBalancers Step = "load-balancers"
	StepRedirect      Step = "redirect"
	StepAPIServer     Step = "api-server"
	StepEtcd          Step = "etcd"
	StepReferences    Step = "references"
	StepReset         Step = "reset"
	StepDelete        Step = "delete"
)

// Status is the state of a step.
type Status string

// The states. A plan uses only the first three.
const (
	StatusPending     Status = "pending"      // it has work to do; in a report, it never started
	StatusAlreadyDone Status = "already-done" // it was already done before this run
	StatusSkipped     Status = "skipped"      // it does not apply, or an option skips it
	StatusDone        Status = "done"
	StatusFailed      Status = "failed"
)

// EventKind says what an event is about. Later versions may add kinds.
type EventKind string

// The kinds of event.
const (
	EventStarted  EventKind = "started"  // a step has begun
	EventProgress EventKind = "progress" // Message says what it does or waits for
	EventRetrying EventKind = "retrying" // an attempt failed, and another follows
	EventFinished EventKind = "finished" // Status is the outcome; a step with no work has only this event
	EventWarning  EventKind = "warning"
)

// Event is one piece of a run's progress.
type Event struct {
	Time time.Time `json:"time"`
	Kind EventKind `json:"kind"`
	// Node is the target's name, and empty for a step of the run as a whole.
	Node string `json:"node,omitempty"`
	Step Step   `json:"step"`
	// Message is one line for people, safe to print on a terminal.
	Message string `json:"message,omitempty"`
	// Status and Duration are set when a step has finished.
	Status   Status        `json:"status,omitempty"`
	Duration time.Duration `json:"durationNanos,omitempty"`
	// Progress is set while the step waits for pods or volumes.
	Progress *drain.Progress `json:"progress,omitempty"`
	// Finding is set in a warning. Message has its text.
	Finding *Finding `json:"finding,omitempty"`
	// Err is set when a step or an attempt has failed. Message has its text.
	Err error `json:"-"`
}

// String returns a line for a log, such as "w1 drain: done in 1.2s: 4 pods evicted".
func (e Event) String() string {
	line := string(e.Kind)
	switch {
	case e.Kind == EventProgress:
		return text.Line(fmt.Sprintf("%s %s: %s", e.Node, e.Step, e.Message))
	case e.Status == StatusDone || e.Status == StatusFailed:
		line = fmt.Sprintf("%s in %s", e.Status, e.Duration.Round(time.Millisecond))
	case e.Kind == EventFinished:
		line = string(e.Status)
	}
	if e.Message != "" {
		line += ": " + e.Message
	}
	return text.Line(fmt.Sprintf("%s %s: %s", e.Node, e.Step, line))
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
