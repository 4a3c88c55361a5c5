package noderemove

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

const (
	pageWidth = 79
	// fewItems is where a list is cut short, unless details are asked for.
	fewItems = 5
)

var headlines = map[Operation]string{
	OperationRemove: "Remove %s from %s (%s)",
	OperationDrain:  "Drain %s of %s (%s)",
	OperationUndo:   "Put %s back in service in %s (%s)",
}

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
	line := strings.TrimRight(label+text.Line(fmt.Sprintf(format, args...)), " ")
	pg.WriteString(text.Wrap(line, pageWidth) + "\n")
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

// noticesOn names every object. Of many notices with one code, it spells out only the first.
func (pg *page) noticesOn(node string) {
	for _, group := range finding.ByCode(finding.On(pg.notices, node)) {
		var others []string
		for i, f := range group {
			if i == 0 || len(group) <= finding.Few || pg.details || f.Object == "" {
				pg.line("  - ", "[%s] %s", f.Code, f)
			} else {
				others = append(others, f.Object)
			}
		}
		if len(others) > 0 {
			pg.line("    ", "Likewise: %s", strings.Join(others, ", "))
		}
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
	pg.line("", headlines[cmp.Or(p.Operation, OperationRemove)], text.Count(len(p.Targets), "host"), cluster, text.Count(p.Nodes, "Node"))
	if p.Selector != "" {
		pg.line("", "The selector %s matches %d of %s.", p.Selector, p.Matched, text.Count(p.Nodes, "Node"))
	}
	if len(pg.losses) > 0 {
		pg.WriteString("\nLosses\n" + text.Wrap(strings.Join(finding.InFull(pg.losses), "\n"), pageWidth) + "\n")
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
	isLeftOnHost := func(ref Reference) bool { return !ref.Corrected && ref.Host != "" }
	if !p.cfg.On(option.UpdateSurvivors) && slices.ContainsFunc(p.References, isLeftOnHost) {
		pg.line("  ", "With --update-survivors, the run corrects most files on the hosts itself.")
	}
	if len(finding.On(pg.notices, "")) > 0 {
		pg.WriteString("\nThe whole run\n")
		pg.noticesOn("")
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
	pg.noticesOn(t.Name)
}

func (pg *page) isLost(pod string) bool {
	return slices.ContainsFunc(pg.losses, func(f Finding) bool { return f.Object == "Pod "+pod })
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
