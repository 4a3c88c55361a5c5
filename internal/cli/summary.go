package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// finish says how the command ended: what has happened, what went wrong, and what to do next.
func (a *app) finish(code int, err error) {
	c, problems := a.console, a.problemsOf(err)
	ran := a.report != nil && (a.report.Changed || err == nil)
	switch {
	case a.json() && (a.report != nil || err != nil):
		report := cmp.Or(a.report, &noderemove.Report{Targets: []noderemove.TargetReport{}})
		a.writeLine(outcome{Kind: "report", Report: *report, ExitCode: code, Errors: problems})
	case ran && len(a.report.Targets) == 0:
		c.print(c.out, "\nNothing to do: no Node matches.")
	case ran:
		c.print(c.out, "\n"+a.summary())
	}
	var refused []finding.Finding
	var next []string
	for _, p := range problems {
		if code != exitInterrupted {
			c.print(c.err, c.err.paint(red, "Error:")+" "+p.describe(a.verbosity > 0))
		}
		if line := advice[p.Code]; line != "" && p.Losses == nil && !slices.Contains(next, line) {
			next = append(next, line)
		}
		refused = append(refused, p.Losses...)
	}
	switch {
	case code == exitInterrupted && ran:
		next = []string{"Interrupted."}
	case code == exitInterrupted:
		next = []string{"Interrupted. Nothing was changed."}
	case code == exitRefused && !errors.Is(err, noderemove.ErrNotConfirmed):
		next = append(next, "Nothing was changed.")
	}
	if len(refused) > 0 {
		next = append(next, "To accept "+text.Count(len(refused), "loss")+", add: "+finding.Flag(refused))
	}
	if ran && (err != nil || a.drainOnly) {
		next = append(next, a.nextCommands(code == exitInterrupted)...)
	}
	for _, line := range next {
		c.write(c.err, line+"\n") // a command must not be wrapped
	}
}

// advice puts the remedies for some error codes in terms of flags, which the library does not know.
var advice = map[string]string{
	"host-key": "To trust new hosts without being asked, give --host-key-checking=accept-new.",
	"plan-outdated": "The cluster, the targets, their steps, the options or the losses have changed.\n" +
		"To read the new plan, give --check in place of any --expect-plan.",
}

// describe gives the whole text of a cause only if details are asked for.
func (p problem) describe(details bool) string {
	message := p.Message
	if blocked, ok := errors.AsType[*drain.BlockedError](p.err); ok && !details {
		message = strings.Replace(message, " (context deadline exceeded)", " in time", 1)
		for _, blocker := range blocked.Blockers { // the scheduler adds what preemption could not do
			sentence, _, _ := strings.Cut(text.Line(blocker.Detail), ". ")
			message = strings.Replace(message, text.Line(blocker.Detail), sentence, 1)
		}
	}
	if p.Losses != nil {
		where, _, _ := strings.Cut(message, "nobody has accepted")
		message = where + "nobody has accepted " + text.Count(len(p.Losses), "loss") + ":\n" + strings.Join(finding.InFull(p.Losses), "\n")
	}
	if p.Code != "other" && p.Code != "invalid" {
		message = "[" + p.Code + "] " + message
	}
	return text.Lines(message)
}

// verdicts have the names first and then the time.
var verdicts = map[noderemove.Operation]struct{ done, nothing, stopped string }{
	noderemove.OperationRemove: {"Removed %s in %s.", "%[1]s had already been removed.", "The removal of %s stopped after %s."},
	noderemove.OperationDrain:  {"Drained %s in %s.", "%[1]s had nothing to drain.", "The drain of %s stopped after %s."},
	noderemove.OperationUndo:   {"Put %s back in service in %s.", "%[1]s had no changes to undo.", "The undo of %s stopped after %s."},
}

func (a *app) summary() string {
	out, report, words := a.console.out, a.report, verdicts[a.report.Operation]
	var done, unfinished, states, lines []string
	wasReset := false
	for _, t := range report.Targets {
		if t.Complete {
			done = append(done, t.Name)
		} else {
			unfinished, states = append(unfinished, t.Name), append(states, t.Name+": "+t.State)
		}
		wasReset = wasReset || t.Complete && hasStep(t, noderemove.StepReset, noderemove.StatusDone)
	}
	switch {
	case len(a.cfg.Tags)+len(a.cfg.SkipTags) > 0:
		words.done = "Ran the chosen steps on %s in %s."
	case !report.Changed:
		words.done = "Nothing to do: " + words.nothing
	}
	verdict := func(c colour, format string, names []string) {
		if len(names) > 0 {
			lines = append(lines, out.paint(c, text.Line(fmt.Sprintf(format, text.Some(names, 10), seconds(report.Duration)))))
		}
	}
	section := func(heading, bullet string, items []string) {
		if len(items) > 0 {
			lines = append(lines, "", heading)
		}
		for _, item := range items {
			lines = append(lines, text.Lines(bullet+item))
		}
	}
	verdict(green, words.done, done)
	verdict(red, words.stopped, unfinished)
	if codes := slices.Compact(slices.Sorted(slices.Values(a.newCodes))); len(codes) > 0 {
		lines = append(lines, out.paint(yellow, "The run had findings that the plan had not: ")+
			text.Line(strings.Join(codes, ", "))+". See above.")
	}
	losses := finding.Where(report.Findings, finding.Finding.IsLoss)
	isOpen := func(f finding.Finding) bool {
		return len(unfinished) > 0 && slices.Contains(unfinished, cmp.Or(f.Node, unfinished[0]))
	}
	section(out.paint(red, "Losses:"), "", finding.InFull(slices.DeleteFunc(slices.Clone(losses), isOpen)))
	section(out.paint(red, "Losses, as far as the run got:"), "", finding.InFull(finding.Where(losses, isOpen)))
	section(out.paint(bold, "State now:"), "  - ", states)
	section(out.paint(bold, "Left to do:"), "  - ", report.FollowUps)
	if wasReset {
		lines = append(lines, "", "To use a host again, join it as a new node and run on it: systemctl enable kubelet")
	}
	return strings.Join(lines, "\n")
}

func hasStep(t noderemove.TargetReport, step noderemove.Step, status noderemove.Status) bool {
	return slices.ContainsFunc(t.Steps, func(s noderemove.StepState) bool { return s.Step == step && s.Status == status })
}
