package noderemove

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

const (
	pageWidth = 79
	// fewItems is where a list is cut short, unless details are asked for.
	fewItems = 5
)

var headlines = map[Operation]string{
	OperationRemove: "Remove %s from %s (%s)",
	OperationDrain:  "Drain %s of %s (%s)",
	OperationUndo:   "Undo the removal of %s from %s (%s)",
}

// String returns the plan as an operator should see it before confirming. It is
// safe to print on a terminal.
func (p *Plan) String() string { return p.print(false) }

// Details is String with every pod, finding, reset action, path and reference.
func (p *Plan) Details() string { return p.print(true) }

type page struct {
	strings.Builder
	details  bool
	findings []Finding
}

// line wraps what follows the label so that it stays in its column.
func (pg *page) line(label, format string, args ...any) {
	wrapped := wordwrap.WrapString(text.Line(fmt.Sprintf(format, args...)), uint(max(20, pageWidth-len(label))))
	pg.WriteString(strings.TrimRight(label+strings.ReplaceAll(wrapped, "\n", "\n"+strings.Repeat(" ", len(label))), " ") + "\n")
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

// warnings shows each with the code of its finding, losses first. Many of one code are folded.
func (pg *page) warnings(indent, node string) {
	findings := finding.On(pg.findings, node)
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	for _, group := range finding.ByCode(findings) {
		code := strings.TrimPrefix("["+group[0].Code+"] ", "[] ")
		if len(group) > finding.Few && !pg.details && group[0].Object != "" {
			pg.warning(indent, code+finding.Fold(group))
			continue
		}
		for _, f := range group {
			pg.warning(indent, code+f.String())
		}
	}
}

func (pg *page) warning(indent, sentence string) {
	before, command := text.CutCommand(sentence)
	if pg.line(indent+"! ", "%s", before); command != "" {
		pg.WriteString(indent + "    " + command + "\n")
	}
}

func (p *Plan) print(details bool) string {
	pg := &page{details: details, findings: p.Findings}
	cluster := strings.TrimSpace("cluster " + p.ClusterName)
	if p.Server != "" {
		cluster += " at " + p.Server
	}
	pg.line("", headlines[cmp.Or(p.Operation, OperationRemove)], text.Count(len(p.Targets), "host"), cluster, text.Count(p.Nodes, "Node"))
	if p.Selector != "" {
		pg.line("", "The selector %s matches %d of %s.", p.Selector, p.Matched, text.Count(p.Nodes, "Node"))
	}
	for _, t := range p.Targets {
		pg.target(t)
	}
	for _, change := range p.Etcd {
		pg.WriteString("\n")
		pg.line("", "etcd (%s)", change.Name)
		pg.line("  now    ", "%s", describeEtcd(change.Before, true))
		pg.line("  after  ", "%s", describeEtcd(change.After, false))
	}
	pg.references(p.References)
	if len(finding.On(p.Findings, "")) > 0 {
		pg.WriteString("\n")
		pg.warnings("", "")
	}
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
			pg.list(below, "will not be recreated", text.Strings(t.Drain.Unmanaged))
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
	pg.warnings("  ", t.Name)
}

func describeEtcd(c etcdmember.Cluster, withLeader bool) string {
	var members []string
	for _, m := range c.Members {
		var notes []string
		if m.Leader && withLeader {
			notes = append(notes, "leader")
		}
		if m.Learner {
			notes = append(notes, "learner")
		}
		if !m.Healthy {
			notes = append(notes, "UNHEALTHY")
		}
		members = append(members, strings.TrimSuffix(fmt.Sprintf("%s (%s)", m, strings.Join(notes, ", ")), " ()"))
	}
	return fmt.Sprintf("%s; tolerates %s", strings.Join(members, ", "), text.Count(max(0, c.Tolerates()), "failure"))
}

func (pg *page) references(refs []Reference) {
	if len(refs) == 0 {
		return
	}
	pg.WriteString("\nSettings that refer to a target\n")
	for _, group := range []struct {
		label     string
		corrected bool
	}{{"  corrected  ", true}, {"  by hand    ", false}} {
		var places []string
		for _, ref := range refs {
			place := strings.TrimPrefix(ref.Host+":"+ref.Place, ":")
			switch {
			case ref.Corrected != group.corrected:
			case pg.details:
				pg.line(group.label, "%s", ref)
			case !slices.Contains(places, place):
				places = append(places, place)
			}
		}
		if len(places) > 0 {
			pg.line(group.label, "%s", text.Some(places, fewItems))
		}
	}
}
