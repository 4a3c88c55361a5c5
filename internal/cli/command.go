package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/noderemove/kubespray"
)

// kubectl runs these two files for "kubectl noderemove" and for its completion.
const pluginFile, completerFile = "kubectl-noderemove", "kubectl_complete-noderemove"

var (
	startedAs = strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe")
	// program is what the user types to run this command. Help and advice use it.
	program = programName()
)

func programName() string {
	if startedAs == pluginFile || startedAs == completerFile {
		return "kubectl noderemove"
	}
	return "noderemove"
}

func (a *app) command() *cobra.Command {
	groups := a.table()
	rows := rowsOf(groups)
	cmd := &cobra.Command{
		Use:           "noderemove [NODE...]",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: program},
		Version:       kube.Version(),
		Args:          cobra.ArbitraryArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.helpAll || slices.Equal(args, []string{"help"}) {
				return cmd.Help()
			}
			if err := cmp.Or(rows.check(cmd.Flags()), a.takeArguments(args)); err != nil {
				return err
			}
			a.started, a.given = true, cmd.Flags()
			if a.listTags {
				return a.printTags()
			}
			return a.run(cmd.Context())
		},
		ValidArgsFunction: a.completeHosts,
	}
	rows.define(cmd)
	subcommandHelp := cmd.HelpFunc()
	cmd.SetHelpFunc(func(asked *cobra.Command, args []string) {
		if asked != cmd {
			subcommandHelp(asked, args)
			return
		}
		fmt.Fprint(cmd.OutOrStdout(), help(groups, cmd.Flags(), a.helpAll))
	})
	if startedAs == completerFile {
		cmd.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	return cmd
}

func (f *flags) completeHosts(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if inv, err := kubespray.Load(cmd.Context(), f.cfg); err == nil {
		hosts, _ := inv.Hosts()
		for _, host := range hosts {
			names = append(names, host.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
