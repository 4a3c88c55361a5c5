package noderemove

import "time"

// Report says what a run did. It marshals to JSON.
type Report struct {
	// Changed is false if the run ended before its first change.
	Changed  bool          `json:"changed"`
	Duration time.Duration `json:"durationNanos"`
	// Targets are in the order of removal.
	Targets    []TargetReport `json:"targets"`
	References []Reference    `json:"references,omitempty"`
	// FollowUps are what is left to do by hand, uncorrected references included.
	FollowUps []string `json:"followUps,omitempty"`
}

// TargetReport says what a run did to one target.
type TargetReport struct {
	Name string `json:"name"`
	// Complete means that no step failed or is pending.
	Complete bool        `json:"complete"`
	Steps    []StepState `json:"steps"`
	Warnings []string    `json:"warnings,omitempty"`
}

// StepState is a step of one target, in a plan or a report.
type StepState struct {
	Step   Step   `json:"step"`
	Status Status `json:"status"`
	// Detail tells people what the step will do or did, why it is left out, or why it failed.
	Detail   string        `json:"detail,omitempty"`
	Duration time.Duration `json:"durationNanos,omitempty"`
}
