package noderemove

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/handover"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/remaining"
)

const (
	pageWidth = 79
	// fewItems is where a list is cut short, unless details are asked for.
	fewItems = 5
)

// String returns the plan as an operator should see it before confirming. It is
// safe to print on a terminal.
func (p *Plan) String() string { return p.print(false) }

// Details is String with every pod, finding, reset action, path and reference.
func (p *Plan) Details() string { return p.print(true) }

type page struct {
	strings.Builder
	details         bool
	losses, notices []Finding
}

// line is wrapped so that what follows the label stays in its column.
func (pg *page) line(label, format string, args ...any) {
	pg.lines(strings.TrimRight(label+text.Line(fmt.Sprintf(format, args...)), " "))
}

func (pg *page) list(label, title string, items []string) {
	most := fewItems
	if pg.details {
		most = len(items)
	}
	if len(items) > 0 {
		pg.line(label, "%s: %s", title, text.Some(items, most))
	}
}

func (pg *page) lines(lines ...string) {
	for _, line := range lines {
		pg.WriteString(text.Wrap(line, pageWidth) + "\n")
	}
}

func (p *Plan) print(details bool) string {
	pg := &page{
		details: details, losses: finding.Where(p.Findings, Finding.IsLoss),
		notices: slices.DeleteFunc(slices.Clone(p.Findings), Finding.IsLoss),
	}
	cluster := strings.TrimSpace("cluster " + p.ClusterName)
	if p.Server != "" {
		cluster += " at " + p.Server
	}
	headline := operations[cmp.Or(p.Operation, OperationRemove)].headline
	pg.line("", headline, text.Count(len(p.Targets), "host"), cluster, text.Count(p.Nodes, "Node"))
	if p.Selector != "" {
		pg.line("", "The selector %s matches %d of %s.", p.Selector, p.Matched, text.Count(p.Nodes, "Node"))
	}
	if len(pg.losses) > 0 {
		pg.lines("", "Losses")
		pg.lines(finding.InFull(pg.losses)...)
	}
	for _, t := range p.Targets {
		pg.target(t)
	}
	for _, change := range p.Etcd {
		pg.WriteString("\n")
		pg.line("", "etcd (%s)", change.Name)
		pg.line("  now    ", "%s", handover.Describe(change.Before, true))
		pg.line("  after  ", "%s", handover.Describe(change.After, false))
	}
	if len(p.References) > 0 {
		pg.lines("", "Settings that refer to a target")
		pg.lines(remaining.Overview(p.References, details)...)
	}
	isLeftOnHost := func(ref Reference) bool { return !ref.Corrected && ref.Host != "" }
	if !p.cfg.On(option.UpdateSurvivors) && slices.ContainsFunc(p.References, isLeftOnHost) {
		pg.line("  ", "With --update-survivors, the run corrects most files on the hosts itself.")
	}
	if general := finding.On(pg.notices, ""); len(general) > 0 {
		pg.lines("", "The whole run")
		pg.lines(finding.Notices(general, details)...)
	}
	pg.line("\n", "Plan: %s, %s, %s.",
		text.Count(len(p.Targets), "host"), text.Count(len(pg.losses), "loss"), text.Count(len(pg.notices), "notice"))
	return pg.String()
}

func (pg *page) target(t Target) {
	about := []string{cmp.Or(strings.Join(text.Strings(t.Roles), ", "), "no role")}
	if t.Address != "" && t.Address != t.Name {
		about = append(about, t.Address)
	}
	if t.NodeName != "" && t.NodeName != t.Name {
		about = append(about, "Node "+t.NodeName)
	}
	pg.WriteString("\n")
	pg.line("", "%s (%s)", t.Name, strings.Join(about, "; "))
	if t.InProgress != nil {
		pg.line("  ", "A removal or drain is in progress. It was started %s.", t.InProgress)
	}
	width := 0
	for _, s := range t.Steps {
		width = max(width, len(s.Step))
	}
	below := strings.Repeat(" ", width+4)
	for _, s := range t.Steps {
		label := fmt.Sprintf("  %-*s  ", width, s.Step)
		switch {
		case s.Status != StatusPending:
			pg.line(label, "(%s)", strings.TrimSuffix(strings.ReplaceAll(string(s.Status), "-", " ")+": "+s.Detail, ": "))
		case s.Step == StepDrain:
			pg.line(label, "%s; %s", text.Count(len(t.Drain.Pods), "pod"), s.Detail)
			pg.list(below, "get their replacement first", text.Strings(t.Drain.Surge))
			pg.list(below, "are allowed to finish first", text.Strings(t.Drain.Awaited))
			pg.list(below, "will not be recreated", slices.DeleteFunc(text.Strings(t.Drain.Unmanaged), pg.isLost))
			pg.list(below, "lose their emptyDir data", text.Strings(t.Drain.EmptyDir))
			if pg.details {
				pg.list(below, "evicts", text.Strings(t.Drain.Pods))
			}
		case s.Step == StepReset && len(t.Reset.Paths) == 0: // a swapped resetter may work by other means
			pg.line(label, "%s", cmp.Or(text.Some(t.Reset.Actions, fewItems), s.Detail))
		case s.Step == StepReset:
			pg.line(label, "%s; deletes up to %s", s.Detail, text.Count(len(t.Reset.Paths), "path"))
			pg.list(below, "found on the host", t.Reset.HostPaths)
			if pg.details {
				for _, action := range t.Reset.Actions {
					pg.line(below+"- ", "%s", action)
				}
				for _, path := range t.Reset.Paths {
					pg.WriteString(below + "deletes " + text.Line(path) + "\n")
				}
			}
		default:
			pg.line(label, "%s", s.Detail)
		}
	}
	pg.lines(finding.Notices(finding.On(pg.notices, t.Name), pg.details)...)
}

func (pg *page) isLost(pod string) bool {
	return slices.ContainsFunc(pg.losses, func(f Finding) bool { return f.Object == "Pod "+pod })
}
