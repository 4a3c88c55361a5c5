package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

const introduction = `Remove nodes from a Kubernetes cluster: cordon, drain, leave etcd, reset the
host and delete the Node. It shows a plan and asks first, and loses nothing that
you have not accepted. After a failure, the same command finishes the job.

Usage:
  %[1]s [NODE...] [flags]

Examples:
  %[1]s node5 -u deploy --check     # show the plan
  %[1]s node5 --node-powered-off    # a machine that is off

In place of ansible-playbook:
  %[1]s -i inventory.ini -b remove-node.yml -e node=node5
`

const conclusion = `
An option is also a variable: --reset-nodes=false is -e reset_nodes=false.
Exit codes: 0 done; 1 a step failed; 2 bad usage or input; 3 refused before any
change; 130 interrupted.
`

// commonGroups is how many groups the short help has: the common flags and the common options.
const commonGroups = 2

func help(groups []flagGroup, set *pflag.FlagSet, all bool) string {
	const column, width = 30, 80
	page, more := fmt.Sprintf(introduction, program), ""
	if !all {
		groups, more = groups[:commonGroups], "\n--help-all lists every flag and option."
	}
	for _, group := range groups {
		page += "\n" + group.title + ":\n"
		for _, row := range group.rows {
			term, meaning, usual := row.describe(set)
			if row.short == "" {
				term = "    " + term
			}
			if len(term) > column-4 {
				page, term = page+"  "+term+"\n", ""
			}
			if usual != "" {
				meaning += " (default: " + usual + ")"
			}
			page += text.Wrap(fmt.Sprintf("  %-*s%s", column-2, term, meaning), width) + "\n"
		}
	}
	return page + more + conclusion
}

// describe returns a flag as it is typed, what it means, and its default unless that is off or empty.
func (r flagRow) describe(set *pflag.FlagSet) (term, meaning, usual string) {
	flag := set.Lookup(r.name())
	term = strings.TrimPrefix("-"+r.short+", --"+strings.Join(r.spellings(), ", --"), "-, ")
	value, meaning := pflag.UnquoteUsage(flag)
	if flag.NoOptDefVal == "" {
		term += " " + value
	}
	if usual = cmp.Or(r.unset, flag.DefValue); slices.Contains([]string{"false", "0", "[]"}, usual) {
		usual = ""
	}
	return term, meaning, usual
}
