package noderemove

import (
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// Report says what a run did. It marshals to JSON.
type Report struct {
	// Changed is false if the run ended before its first change.
	Changed   bool          `json:"changed"`
	Duration  time.Duration `json:"durationNanos"`
	Operation Operation     `json:"operation,omitempty"`
	// Origin is zero if the run ended before it had reached the cluster.
	Origin Origin `json:"origin,omitzero"`
	// Targets are in the order of removal.
	Targets    []TargetReport `json:"targets"`
	References []Reference    `json:"references,omitempty"`
	// FollowUps are what is left to do by hand, including references that were not
	// corrected.
	FollowUps []string `json:"followUps,omitempty"`
	// Findings contain every warning of the run and its targets. They include what the plan
	// predicted for each drain and reset, which no Warnings field of the report repeats.
	Findings []Finding `json:"findings,omitempty"`
}

// TargetReport says what a run did to one target.
type TargetReport struct {
	Name string `json:"name"`
	// Complete means that no step failed or is pending.
	Complete bool `json:"complete"`
	// State is a sentence for people that describes the target's state after the
	// run.
	State string `json:"state,omitempty"`
	// CanUndo means that there is something for [Builder.Undo] to revert, and that
	// it is not too late.
	CanUndo bool        `json:"canUndo"`
	Steps   []StepState `json:"steps"`
}

// StepState is a step of one target, in a plan or a report.
type StepState struct {
	Step   Step   `json:"step"`
	Status Status `json:"status"`
	// Detail tells people what the step will do or did, why it is skipped, or why
	// it failed.
	Detail   string        `json:"detail,omitempty"`
	Duration time.Duration `json:"durationNanos,omitempty"`
}

func (r *run) report() *Report {
	j := r.journal
	report := &Report{Operation: r.cfg.operation(), Origin: r.origin, Changed: j.changed.Load(), Duration: time.Since(j.started), References: j.references, Findings: j.found()}
	if r.survey == nil {
		for _, t := range r.plan.Targets {
			report.Targets = append(report.Targets, TargetReport{Name: t.Name, Steps: slices.Clone(t.Steps)})
		}
		return report
	}
	var followUps []string
	for _, t := range r.survey.targets {
		report.Targets = append(report.Targets, TargetReport{
			Name: t.name, Complete: t.complete(), State: r.stateOf(t), CanUndo: r.canUndo(t), Steps: t.steps,
		})
		report.Findings = append(report.Findings, r.foreseen(t, report.Findings)...)
		followUps = append(followUps, r.cleanupLeftToDo(t)...)
		for _, s := range r.cfg.steps {
			if s.leftToDo != nil {
				followUps = append(followUps, s.leftToDo(r.survey, t))
			}
		}
		switch {
		case !t.complete() || !r.cfg.runs(StepDelete):
		case t.machine.Described:
			followUps = append(followUps, "Remove "+t.name+" from the inventory.")
		case r.problems.err() != nil && !r.cfg.ignoreMissing:
			followUps = append(followUps, "Leave "+t.name+" out of the next run: it has been removed, so its name is no longer known.")
		}
	}
	for _, ref := range j.references {
		if !ref.Corrected {
			followUps = append(followUps, "In "+ref.String()+".")
		}
	}
	said := map[string]bool{}
	for _, line := range append(followUps, j.followUps...) {
		if line = text.Line(line); line != "" && !said[line] {
			report.FollowUps, said[line] = append(report.FollowUps, line), true
		}
	}
	return report
}
