package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mitchellh/go-wordwrap"
	"github.com/spf13/pflag"

	"github.com/kubenoderemove/kube-noderemove/noderemove/kubespray"
)

const introduction = `Remove nodes from a Kubernetes cluster: cordon, drain, leave etcd, reset the
host and delete the Node. It shows a plan and asks before it changes anything.
After a failure or an interruption, the same command finishes the job.

It accepts the arguments of Kubespray's remove-node.yml. With an inventory it
needs only SSH; without one it uses your kubeconfig.

Usage:
  %[1]s [NODE...] [flags] [-e VARIABLE=VALUE]...

Examples:
  # Instead of ansible-playbook
  %[1]s -i inventory.ini -b remove-node.yml -e node=node5,node6

  # Without an inventory, and only show the plan
  %[1]s node5 --kubeconfig admin.conf -u deploy --check

  # A dead machine
  %[1]s node5 -e reset_nodes=false -e allow_ungraceful_removal=true
`

const conclusion = `
Give variables with -e or in the inventory. --list-hosts -v shows their values,
and those of the variables that describe a host, such as bin_dir. A flag or
variable that shows no default is off or empty.

Exit codes: 0 done; 1 a step failed; 2 bad usage or input; 3 refused before any
change; 130 interrupted.
`

// help puts the common flags and the common variables before the rest of each.
func help(groups []flagGroup, set *pflag.FlagSet) string {
	var flags, variables []string
	for _, group := range groups {
		section := "\n" + group.title + ":\n"
		for _, row := range group.rows {
			section += row.describe(set.Lookup(row.name()))
		}
		flags = append(flags, section)
	}
	title := ""
	for _, option := range kubespray.Options() {
		if option.Group != title {
			title = option.Group
			variables = append(variables, "\n"+title+":\n")
		}
		variables[len(variables)-1] += helpEntry(option.Name, option.Help, option.Default)
	}
	sections := slices.Concat(flags[:1], variables[:1], flags[1:], variables[1:])
	return fmt.Sprintf(introduction, program) + strings.Join(sections, "") + conclusion
}

func (r flagRow) describe(flag *pflag.Flag) string {
	term := "    "
	if r.short != "" {
		term = "-" + r.short + ", "
	}
	term += "--" + strings.Join(r.spellings(), ", --")
	value, meaning := pflag.UnquoteUsage(flag)
	if flag.NoOptDefVal == "" {
		term += " " + value
	}
	usual := flag.DefValue
	if slices.Contains([]string{"false", "0", "[]"}, usual) {
		usual = ""
	}
	return helpEntry(term, meaning, cmp.Or(r.unset, usual))
}

func helpEntry(term, meaning, usual string) string {
	const column, width = 30, 80
	if usual != "" {
		meaning += " (default: " + usual + ")"
	}
	newLine := "\n" + strings.Repeat(" ", column)
	if term = fmt.Sprintf("%-*s", column, "  "+term+"  "); len(term) > column {
		term = strings.TrimRight(term, " ") + newLine
	}
	return term + strings.ReplaceAll(wordwrap.WrapString(meaning, width-column), "\n", newLine) + "\n"
}
