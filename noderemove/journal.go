package noderemove

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// journal tells what a run does: as events while it runs, and as the report afterwards.
type journal struct {
	handlers []func(Event)
	log      *slog.Logger
	emitting sync.Mutex

	started time.Time
	changed atomic.Bool

	mu       sync.Mutex
	findings []Finding
	// latest has the message of each target's most recent event.
	latest map[string]string
	// Only control-plane and etcd hosts add to these, and they go one at a time.
	references []Reference
	followUps  []string
}

func newJournal(cfg *config) *journal {
	return &journal{handlers: cfg.handlers, log: cfg.log, started: time.Now(), latest: map[string]string{}}
}

func (j *journal) emit(e Event) {
	j.emitting.Lock()
	defer j.emitting.Unlock()
	e.Time, e.Message = time.Now(), text.Line(e.Message)
	j.mu.Lock()
	j.latest[e.Node] = e.Message
	j.mu.Unlock()
	level := slog.LevelInfo
	if e.Kind == EventProgress {
		level = slog.LevelDebug
	} else if e.Err != nil || e.Kind == EventWarning {
		level = slog.LevelWarn
	}
	j.log.Log(context.Background(), level, e.String(), "node", e.Node, "step", e.Step)
	for _, handle := range j.handlers {
		handle(e)
	}
}

func (j *journal) doing(node string) string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.latest[node]
}

func (j *journal) progress(node string, step Step, format string, args ...any) {
	j.emit(Event{Kind: EventProgress, Node: node, Step: step, Message: fmt.Sprintf(format, args...)})
}

func (j *journal) retrying(node string, step Step, err error) {
	j.emit(Event{Kind: EventRetrying, Node: node, Step: step, Message: err.Error(), Err: err})
}

// warn also keeps the finding for the report.
func (j *journal) warn(node string, step Step, f Finding) {
	f.Node = node
	j.mu.Lock()
	known := slices.Contains(j.findings, f) // a step that is tried again finds the same
	if !known {
		j.findings = append(j.findings, f)
	}
	if j.mu.Unlock(); known {
		return
	}
	j.emit(Event{Kind: EventWarning, Node: node, Step: step, Message: f.String(), Finding: &f})
}

// note keeps a finding of the checks. Those about a target are in the plan and its report already.
func (j *journal) note(f Finding) {
	if f.Node == "" {
		j.warn("", StepCheck, f)
	} else {
		j.findings = append(j.findings, f)
	}
}

func (j *journal) found() []Finding {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.findings)
}

// timed runs do between the events of its start and its end.
func (j *journal) timed(node string, step Step, do func() (string, error)) (StepState, error) {
	j.emit(Event{Kind: EventStarted, Node: node, Step: step})
	start := time.Now()
	detail, err := do()
	state := StepState{Step: step, Status: StatusDone, Detail: text.Line(detail), Duration: time.Since(start)}
	if err != nil {
		state.Status, state.Detail = StatusFailed, text.Line(err.Error())
	}
	j.emit(Event{Kind: EventFinished, Node: node, Step: step, Status: state.Status, Message: state.Detail, Duration: state.Duration, Err: err})
	return state, err
}

func (j *journal) waitingFor(node string, step Step, noun string) func(drain.Progress) {
	return func(p drain.Progress) {
		message := fmt.Sprintf("%d of %s left", p.Left, text.Count(p.Total, noun))
		// What holds the drain up matters more than what is merely slow.
		first := slices.IndexFunc(p.Blockers, func(b drain.Blocker) bool { return b.Cause != drain.CauseTerminating && b.Cause != drain.CauseCritical })
		if len(p.Blockers) > 0 {
			message += ": " + p.Blockers[max(0, first)].String()
		}
		if len(p.Blockers) > 1 {
			message += fmt.Sprintf(", and %d more", len(p.Blockers)-1)
		}
		j.emit(Event{Kind: EventProgress, Node: node, Step: step, Message: message, Progress: &p})
	}
}
