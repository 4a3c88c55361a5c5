package noderemove

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// Report says what a run did. It marshals to JSON.
type Report struct {
	// Changed is false if the run ended before its first change.
	Changed   bool          `json:"changed"`
	Duration  time.Duration `json:"durationNanos"`
	Operation Operation     `json:"operation,omitempty"`
	// Version is that of this library, and Digest that of the plan.
	Version string `json:"version,omitempty"`
	Digest  string `json:"digest,omitempty"`
	// ClusterUID is that of the Namespace kube-system. It is empty if the user may not read that.
	ClusterUID types.UID `json:"clusterUID,omitempty"`
	// Origin is zero if the run ended before it had reached the cluster.
	Origin Origin `json:"origin,omitzero"`
	// Targets are in the order of removal.
	Targets    []TargetReport `json:"targets"`
	References []Reference    `json:"references,omitempty"`
	// FollowUps are what is left to do by hand, including references that were not
	// corrected.
	FollowUps []string `json:"followUps,omitempty"`
	// Findings are the losses, each with how it was accepted, and the notices.
	Findings []Finding `json:"findings,omitempty"`
}

// TargetReport says what a run did to one target.
type TargetReport struct {
	Name string `json:"name"`
	// NodeUID and MachineID identify what was removed, as far as they are known.
	NodeUID   types.UID `json:"nodeUID,omitempty"`
	MachineID string    `json:"machineID,omitempty"`
	// Complete means that no step failed or is pending.
	Complete bool `json:"complete"`
	// State is a sentence for people that describes the target's state after the
	// run.
	State string `json:"state,omitempty"`
	// CanUndo means that there is something for [Builder.Undo] to revert, and that
	// it is not too late.
	CanUndo bool        `json:"canUndo"`
	Steps   []StepState `json:"steps"`
	// MovedVolumes have moved off it, in this run or an earlier one.
	MovedVolumes []VolumeMove `json:"movedVolumes,omitempty"`
	// Evicted are the running pods that this run has evicted.
	Evicted []drain.Pod `json:"evicted,omitempty"`
	// DeletedPaths are those that the reset deleted, or from which it deleted the cluster's files.
	DeletedPaths []string `json:"deletedPaths,omitempty"`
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

// Origin says who began a removal or a drain, and why.
type Origin struct {
	// User is the Kubernetes user, with the login and the machine that ran the program.
	User    string    `json:"user,omitempty"`
	Reason  string    `json:"reason,omitempty"`
	Started time.Time `json:"started"`
}

// String returns words such as "by alice at 2026-01-02 15:04:05 UTC (reason: a new rack)".
func (o Origin) String() string {
	s := "by " + cmp.Or(o.User, "an unknown user") + " at " + o.Started.UTC().Format("2006-01-02 15:04:05 MST")
	if o.Reason != "" {
		s += " (reason: " + o.Reason + ")"
	}
	return text.Cut(text.Line(s), 2*option.MaxReason)
}

// summary collects what the steps of a target have to say when the run has ended.
type summary struct {
	TargetReport
	clauses, leftToDo []string
	references        []Reference
}

// say adds a clause to the sentence about the target's state, if it holds.
func (s *summary) say(holds bool, clause string) {
	if holds {
		s.clauses = append(s.clauses, clause)
	}
}

// leave adds a sentence to what is left to do.
func (s *summary) leave(format string, args ...any) {
	s.leftToDo = append(s.leftToDo, fmt.Sprintf(format, args...))
}

func (t *target) summary() *summary {
	identity, complete := t.run.plan.confirmed[t.name], areComplete(t.steps())
	s := &summary{TargetReport: TargetReport{
		Name: t.name, NodeUID: identity.NodeUID, MachineID: identity.MachineID,
		Complete: complete, CanUndo: t.canUndo(), Steps: states(t.steps()),
	}}
	for _, step := range t.removal {
		step.summarize(s)
	}
	switch {
	case t.machine.Missing || complete && t.anyStep(deletesNode, StatusDone, StatusAlreadyDone):
		s.State = "It has left the cluster."
	case t.isUndone() && t.node.Record().Tainted:
		s.State = "The changes to it have been undone, except for the taint " + corev1.TaintNodeOutOfService + "."
	case t.isUndone():
		s.State = "The changes to it have been undone."
	case t.undoing != nil:
		s.State = "Some changes to it have not been undone."
	case !t.isTouched() && !t.node.HasRecord() && t.machine.Node != nil:
		s.State = "It has not been changed."
	default:
		sentence := cmp.Or(text.And(s.clauses), "its Node is still in service")
		s.State = strings.ToUpper(sentence[:1]) + sentence[1:] + "."
	}
	return s
}

func (r *run) report() *Report {
	report := &Report{
		Operation: r.cfg.operation(), Version: kube.Version(), Digest: r.plan.Digest, ClusterUID: r.clusterUID, Origin: r.origin,
		Changed: r.journal.changed.Load(), Duration: time.Since(r.journal.started), Findings: r.journal.findings,
	}
	if r.survey == nil {
		for _, t := range r.plan.Targets {
			report.Targets = append(report.Targets, TargetReport{Name: t.Name, Steps: slices.Clone(t.Steps)})
		}
		return report
	}
	for _, t := range r.survey.targets {
		s := t.summary()
		for _, ref := range s.references {
			if !ref.Corrected {
				s.leave("In %s.", ref)
			}
		}
		report.Targets, report.References = append(report.Targets, s.TargetReport), append(report.References, s.references...)
		for _, line := range s.leftToDo {
			if !slices.Contains(report.FollowUps, text.Line(line)) {
				report.FollowUps = append(report.FollowUps, text.Line(line))
			}
		}
	}
	return report
}
