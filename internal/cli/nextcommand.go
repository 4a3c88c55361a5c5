package cli

import (
	"regexp"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/pflag"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// hidden stands for a value that may hold a secret.
const hidden = "..."

var secretWords = regexp.MustCompile(`(?i)pass|token|secret|bearer`)

// nextCommand is this command line for other targets. It leaves out the named flags, and whatever
// chose the targets or approved the plan, since both have changed with what the run has done.
func (a *app) nextCommand(targets []string, without []string, with ...string) string {
	without = append(without, "selector", "expect-plan", "kubeconfig", "context", "server")
	if a.expectPlan != "" { // skip_confirmation, wherever it was set, agreed to that plan alone
		without, with = append(without, "yes"), append([]string{"--yes=false"}, with...)
	}
	var args []string
	if a.cluster.config != nil {
		args = a.cluster.flags()
	}
	if len(a.cfg.Inventories) == 0 {
		for _, inventory := range a.inventories {
			args = append(args, "-i", inventory)
		}
	}
	namesGoInVariable := a.cfg.Playbook != ""
	a.given.Visit(func(flag *pflag.Flag) {
		if slices.Contains(without, flag.Name) {
			return
		}
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			if flag.Name == "extra-vars" {
				if value = shownVariables(value); value == "" {
					continue
				}
				// A file or a hidden value may set node, and only a later -e overrides that.
				namesGoInVariable = namesGoInVariable || value == hidden || strings.HasPrefix(value, "@")
			} else if (strings.HasPrefix(flag.Name, "ssh-") || flag.Name == "gate") && secretWords.MatchString(value) {
				value = hidden
			}
			args = append(args, spell(flag, value)...)
		}
	})
	if a.cfg.Playbook != "" {
		args = append(args, a.cfg.Playbook)
	}
	if namesGoInVariable {
		targets, args = nil, append(args, "-e", "node="+strings.Join(targets, ","))
	}
	return program + " " + text.Line(shellescape.QuoteCommand(slices.Concat(targets, args, with)))
}

func spell(flag *pflag.Flag, value string) []string {
	name := "--" + flag.Name
	switch {
	case flag.NoOptDefVal != "" && flag.NoOptDefVal == value:
		return []string{name}
	case flag.NoOptDefVal != "":
		return []string{name + "=" + value}
	case flag.Shorthand != "":
		name = "-" + flag.Shorthand
	}
	return []string{name, value}
}

// shownVariables returns an argument of -e without the variable node. Any variable that is not known
// to be harmless may be a password, or be used in one.
func shownVariables(arg string) string {
	if strings.HasPrefix(arg, "@") {
		return arg
	}
	harmless := strings.Fields("ansible_user ansible_port ansible_host ansible_become ansible_ssh_private_key_file ansible_private_key_file")
	var pairs []string
	for pair := range strings.FieldsSeq(arg) {
		switch name, _, isPair := strings.Cut(pair, "="); {
		case !isPair || name != "node" && option.Named(name) == nil && !slices.Contains(harmless, name):
			return hidden
		case name != "node":
			pairs = append(pairs, pair)
		}
	}
	return strings.Join(pairs, " ")
}

// nextCommands gives the commands that finish and that undo what a run has left unfinished.
func (a *app) nextCommands(interrupted bool) (lines []string) {
	var unfinished, undoable, finishing []string
	for _, t := range a.report.Targets {
		if !t.Complete {
			unfinished = append(unfinished, t.Name)
		}
		if t.CanUndo && !a.undo {
			undoable = append(undoable, t.Name)
		}
		// The Node may have gone although the step has failed, and its name with it.
		if hasStep(t, noderemove.StepDelete, noderemove.StatusFailed) {
			finishing = []string{"--ignore-missing"}
		}
	}
	toFinish := "To finish, fix any problem above and run:"
	if interrupted {
		toFinish = "To finish, run:"
	}
	if len(unfinished) > 0 {
		lines = append(lines, toFinish, "  "+a.nextCommand(unfinished, nil, finishing...))
	}
	if len(undoable) > 0 {
		lines = append(lines, "To put "+text.Line(text.Some(undoable, 10))+" back in service, run:",
			"  "+a.nextCommand(undoable, []string{"tags", "skip-tags", "drain-only", "reason"}, "--undo"))
	}
	if slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, " "+hidden) }) {
		lines = append(lines, "Replace "+hidden+" with the value that you gave, which may contain a secret.")
	}
	return lines
}
