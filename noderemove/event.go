package noderemove

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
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

// longestSilence is how long a step may wait before the run repeats what it waits for.
const longestSilence = 25 * time.Second

// journal tells what a run does: as events while it runs, and as the report afterwards.
type journal struct {
	handlers []func(Event)
	panicked func(Event, error)
	log      *slog.Logger
	emitting sync.Mutex

	started time.Time
	changed atomic.Bool

	mu       sync.Mutex
	findings []Finding
	// latest has each target's most recent event, apart from repetitions.
	latest map[string]Event
}

func newJournal(log *slog.Logger, handlers []func(Event), panicked func(Event, error)) *journal {
	return &journal{handlers: handlers, panicked: panicked, log: log, started: time.Now(), latest: map[string]Event{}}
}

func (j *journal) emit(e Event) {
	e.Time, e.Message = time.Now(), text.Line(e.Message)
	j.mu.Lock()
	j.latest[e.Node] = e
	j.mu.Unlock()
	j.deliver(e)
}

func (j *journal) deliver(e Event) {
	j.emitting.Lock()
	defer j.emitting.Unlock()
	e.Time = time.Now()
	level := slog.LevelInfo
	if e.Kind == EventProgress {
		level = slog.LevelDebug
	} else if e.Err != nil || e.Kind == EventWarning {
		level = slog.LevelWarn
	}
	j.log.Log(context.Background(), level, e.String(), "node", e.Node, "step", e.Step)
	for i, handle := range j.handlers {
		if err := wait.WithoutPanic(func() error { handle(e); return nil }); err != nil {
			j.handlers[i] = func(Event) {}
			j.panicked(e, fmt.Errorf("an event handler failed: %w", err))
		}
	}
}

func (j *journal) latestOf(node string) Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.latest[node]
}

func (j *journal) progress(node string, step Step, format string, args ...any) {
	j.emit(Event{Kind: EventProgress, Node: node, Step: step, Message: fmt.Sprintf(format, args...)})
}

// warn tells of the findings that are new, and keeps them for the report.
func (j *journal) warn(node string, step Step, findings ...Finding) {
	for _, f := range finding.Add(nil, node, findings...) {
		if j.add(f) {
			j.emit(Event{Kind: EventWarning, Node: node, Step: step, Message: f.String(), Finding: &f})
		}
	}
}

// keep is warn for the findings of the checks. The plan has just shown those about a target.
func (j *journal) keep(findings []Finding) {
	for _, f := range findings {
		if f.Node == "" {
			j.warn("", StepCheck, f)
		} else {
			j.add(f)
		}
	}
}

func (j *journal) add(f Finding) (isNew bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if slices.ContainsFunc(j.findings, f.IsSameAs) {
		return false
	}
	j.findings = append(j.findings, f)
	return true
}

// timed runs do between the events of its start and its end.
func (j *journal) timed(node string, step Step, do func() (string, error)) (StepState, error) {
	j.emit(Event{Kind: EventStarted, Node: node, Step: step})
	start := time.Now()
	stop := wait.InBackground(context.Background(), func(ctx context.Context) { j.breakSilence(ctx, node, step) })
	detail, err := do()
	stop()
	state := StepState{Step: step, Status: StatusDone, Detail: text.Line(detail), Duration: time.Since(start)}
	if err != nil {
		state.Status, state.Detail = StatusFailed, text.Line(err.Error())
	}
	j.emit(Event{
		Kind: EventFinished, Node: node, Step: step, Status: state.Status, Message: state.Detail, Duration: state.Duration, Err: err,
	})
	return state, err
}

// breakSilence repeats a step's last words, so that a log shows that the run is alive.
func (j *journal) breakSilence(ctx context.Context, node string, step Step) {
	for pause := longestSilence; wait.Sleep(ctx, pause) == nil; {
		last := j.latestOf(node)
		silence := time.Since(last.Time)
		if pause = longestSilence - silence; pause <= 0 {
			message := fmt.Sprintf("%s (for %s now)", cmp.Or(last.Message, "waiting for the step to end"), silence.Round(time.Second))
			j.deliver(Event{Kind: EventProgress, Node: node, Step: step, Message: message, Progress: last.Progress})
			pause = longestSilence
		}
	}
}
