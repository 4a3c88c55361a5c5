package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// finish says how the command ended.
func (a *app) finish(code int, err error) {
	c := a.console
	ran := a.report != nil && (a.report.Changed || err == nil)
	switch {
	case a.json() && (a.report != nil || err != nil):
		a.writeLine(newOutcome(a.report, code, err))
	case ran && len(a.report.Targets) == 0:
		c.print(c.out, "\nNothing to do: no Node matches.")
	case ran:
		c.write(c.out, "\n"+stepTimes(a.report))
		c.print(c.out, "\n"+closing(c.out, a.report, len(a.cfg.Tags)+len(a.cfg.SkipTags) > 0))
	}
	if err != nil && code != exitInterrupted {
		c.print(c.err, c.err.paint(red, "Error:")+" "+text.Lines(err.Error()))
	}
	for _, line := range advice(code, err, ran) {
		c.print(c.err, line)
	}
	if ran && (err != nil || a.drainOnly) {
		for _, line := range a.nextCommands() {
			c.write(c.err, line+"\n") // a command must not be wrapped
		}
	}
}

// advice puts remedies in terms of flags, which the library does not know.
func advice(code int, err error, changed bool) (lines []string) {
	if errors.Is(err, executor.ErrUnknownHostKey) {
		lines = append(lines, "To trust new hosts without being asked, give --host-key-checking=accept-new.")
	}
	switch {
	case code == exitInterrupted && changed:
		lines = append(lines, "Interrupted.")
	case code == exitInterrupted:
		lines = append(lines, "Interrupted. Nothing was changed.")

	case code == exitRefused && !errors.Is(err, noderemove.ErrNotConfirmed):
		lines = append(lines, "Nothing was changed.")
	}
	return lines
}

// stepTimes is a table with a row for each target, and a column for each step that applied to any.
func stepTimes(report *noderemove.Report) string {
	var steps []noderemove.Step
	for _, target := range report.Targets {
		next := 0
		for _, s := range target.Steps {
			if i := slices.Index(steps, s.Step); i >= 0 {
				next = i + 1
			} else if s.Status != noderemove.StatusSkipped {
				steps = slices.Insert(steps, next, s.Step)
				next++
			}
		}
	}
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, step := range steps {
		fmt.Fprintf(table, "\t%s", step)
	}
	for _, target := range report.Targets {
		fmt.Fprintf(table, "\n%s", text.Line(target.Name))
		for _, step := range steps {
			cell := "-"
			if i := slices.IndexFunc(target.Steps, func(s noderemove.StepState) bool { return s.Step == step }); i >= 0 {
				cell = stepTime(target.Steps[i])
			}
			fmt.Fprintf(table, "\t%s", cell)
		}
	}
	_ = table.Flush()
	return b.String() + "\n"
}

func stepTime(s noderemove.StepState) string {
	switch s.Status {
	case noderemove.StatusDone:
		return seconds(s.Duration)
	case noderemove.StatusAlreadyDone:
		return "earlier"
	case noderemove.StatusSkipped:
		return "-"
	}
	return string(s.Status)
}

// verdicts have the names first and then the time.
var verdicts = map[noderemove.Operation]struct{ done, nothing, stopped string }{
	noderemove.OperationRemove: {"Removed %s in %s.", "Nothing to do: %[1]s had already been removed.", "The removal of %s stopped after %s."},
	noderemove.OperationDrain:  {"Drained %s in %s.", "Nothing to do: %[1]s had nothing to drain.", "The drain of %s stopped after %s."},
	noderemove.OperationUndo:   {"Undid the changes to %s in %s.", "Nothing to do: %[1]s had no changes to undo.", "The undo of %s stopped after %s."},
}

func closing(out stream, report *noderemove.Report, tagged bool) string {
	var removed, partly, unfinished, states []string
	warnings := text.Strings(finding.On(report.Findings, ""))
	for _, target := range report.Targets {
		name := text.Line(target.Name)
		switch {
		case !target.Complete:
			unfinished, states = append(unfinished, name), append(states, name+": "+target.State)
		case tagged:
			partly = append(partly, name)
		default:
			removed = append(removed, name)
		}
		for _, warning := range finding.On(report.Findings, target.Name) {
			warnings = append(warnings, name+": "+warning.String())
		}
	}
	var lines []string
	verdict := func(c colour, format string, names []string) {
		if len(names) > 0 {
			lines = append(lines, out.paint(c, fmt.Sprintf(format, text.Some(names, 10), seconds(report.Duration))))
		}
	}
	words := verdicts[report.Operation]
	if report.Changed {
		verdict(green, words.done, removed)
	} else {
		verdict(green, words.nothing, removed)
	}
	verdict(green, "Ran the chosen steps on %s in %s.", partly)
	verdict(red, words.stopped, unfinished)
	list := func(heading string, items []string) {
		if len(items) > 0 {
			lines = append(lines, "", heading)
		}
		for _, item := range items {
			lines = append(lines, "  - "+text.Line(item))
		}
	}
	list(out.paint(bold, "State now:"), states)
	list(out.paint(yellow, "Warnings:"), warnings)
	list(out.paint(bold, "Left to do:"), report.FollowUps)
	return strings.Join(lines, "\n")
}
