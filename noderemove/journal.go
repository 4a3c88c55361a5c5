package noderemove

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// journal tells what a run does: as events while it runs, and as the report afterwards.
type journal struct {
	handlers []func(Event)
	log      *slog.Logger
	emitting sync.Mutex

	started time.Time
	checked bool
	changed atomic.Bool
	// Only control-plane and etcd hosts add to these, and they go one at a time.
	references []Reference
	followUps  []string
}

func newJournal(cfg config) *journal {
	return &journal{handlers: cfg.handlers, log: cfg.log, started: time.Now()}
}

// startClock leaves out the time that a person took to answer.
func (j *journal) startClock() { j.started = time.Now() }

func (j *journal) emit(e Event) {
	j.emitting.Lock()
	defer j.emitting.Unlock()
	e.Time, e.Message = time.Now(), text.Line(e.Message)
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

func (j *journal) progress(node string, step Step, format string, args ...any) {
	j.emit(Event{Kind: EventProgress, Node: node, Step: step, Message: fmt.Sprintf(format, args...)})
}

func (j *journal) retrying(t *target, step Step, err error) {
	j.emit(Event{Kind: EventRetrying, Node: t.Name, Step: step, Message: err.Error(), Err: err})
}

// warnAbout also keeps the warning for the report.
func (j *journal) warnAbout(t *target, step Step, format string, args ...any) {
	t.warn(format, args...)
	j.emit(Event{Kind: EventWarning, Node: t.Name, Step: step, Message: t.warnings[len(t.warnings)-1]})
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

func (r *run) report() *Report {
	report := &Report{Changed: r.changed.Load(), Duration: time.Since(r.started), References: r.references}
	if !r.checked {
		for _, t := range r.plan.Targets {
			report.Targets = append(report.Targets, TargetReport{Name: t.Name, Steps: slices.Clone(t.Steps)})
		}
		return report
	}
	for _, t := range r.targets {
		complete := !slices.ContainsFunc(t.steps, func(s StepState) bool { return s.Status == StatusPending || s.Status == StatusFailed })
		report.Targets = append(report.Targets, TargetReport{Name: t.Name, Complete: complete, Steps: t.steps, Warnings: t.warnings})
		switch {
		case !complete || !r.cfg.chooses(tagPostRemove):
		case t.described:
			report.FollowUps = append(report.FollowUps, "Take "+t.Name+" out of the inventory.")
		case r.err() != nil:
			report.FollowUps = append(report.FollowUps, "Leave "+t.Name+" out of the next run: it is gone, and its name with it.")
		}
	}
	for _, ref := range r.references {
		if !ref.Corrected {
			report.FollowUps = append(report.FollowUps, "In "+ref.String()+".")
		}
	}
	report.FollowUps = append(report.FollowUps, r.followUps...)
	for i, line := range report.FollowUps {
		report.FollowUps[i] = text.Line(line)
	}
	return report
}
