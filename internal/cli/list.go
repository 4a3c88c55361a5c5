package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/kubespray"
)

func (a *app) list(ctx context.Context, inv *kubespray.Inventory) error {
	hosts, err := readInput(ctx, a.console, "the hosts' settings", func(context.Context) ([]kubespray.Host, error) { return inv.Hosts() })
	if err != nil {
		return err
	}
	warnings := inv.Warnings()
	for _, h := range hosts {
		warnings = append(warnings, h.Warnings...)
	}
	for _, warning := range warnings {
		a.console.print(a.console.err, a.console.err.paint(yellow, "Warning:")+" "+text.Line(warning))
	}
	if a.json() {
		return a.writeDocument(struct {
			Hosts []kubespray.Host `json:"hosts"`
		}{hosts})
	}
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tNODE\tROLES\tSSH")
	for _, h := range hosts {
		roles := cmp.Or(strings.Join(text.Strings(h.Roles), ","), "-")
		login := executor.SSHConfig{Host: h.Address, Port: h.Port, User: h.User}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", text.Line(h.Name), text.Line(h.NodeName), roles, text.Line(login.String()))
	}
	if a.verbosity > 0 {
		for _, h := range hosts {
			fmt.Fprintf(table, "\n%s\n", text.Line(h.Name))
			for _, name := range slices.Sorted(maps.Keys(h.Vars)) {
				fmt.Fprintf(table, "  %s\t%s  (%s)\n", name, text.Line(fmt.Sprint(h.Vars[name])), text.Line(h.Sources[name]))
			}
		}
	}
	_ = table.Flush()
	a.console.write(a.console.out, b.String())
	return nil
}

func (a *app) printTags() error {
	if a.json() {
		return a.writeDocument(map[string][]string{"tags": noderemove.Tags()})
	}
	a.console.write(a.console.out, strings.Join(noderemove.Tags(), "\n")+"\n")
	return nil
}
