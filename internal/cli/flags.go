package cli

import (
	"cmp"
	"errors"
	"math"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/noderemove/kubespray"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

const help = `Take nodes out of a Kubernetes cluster: cordon, drain, leave etcd, reset the
host and delete the Node. It shows a plan and asks before it changes anything.
After a failure or an interruption, the same command finishes the job.

It accepts the arguments of Kubespray's remove-node.yml. With an inventory it
needs only SSH; without one it uses your kubeconfig.

Options are variables, given with -e or in the inventory. The common ones:
  skip_confirmation=true         do not ask
  reset_nodes=false              leave the host alone, and do not log in to it
  allow_ungraceful_removal=true  go on after a failed drain, as for a dead node
  drain_timeout=360s             how long each try of the drain may take
--list-hosts -v shows those in force, with their values.

Exit codes: 0 done; 1 a step failed; 2 bad usage or input; 3 refused before any
change; 130 interrupted.`

const examples = `  # In place of ansible-playbook
  noderemove -i inventory.ini -b remove-node.yml -e node=node5,node6

  # Without an inventory; first only the plan
  noderemove node5 --kubeconfig admin.conf -u deploy --check

  # A machine that is dead
  noderemove node5 -e reset_nodes=false -e allow_ungraceful_removal=true`

// flags is the command line. What Ansible has too goes straight into cfg.
type flags struct {
	cfg kubespray.Config

	check, listHosts                      bool
	askPass, askBecomePass, askVaultPass  bool
	passwordFile, becomePasswordFile      string
	kubeconfig, kubeContext               string
	output, hostKeyChecking, becomeMethod choice
	timeoutSeconds                        uint
	verbosity                             int
}

// choice is a flag with a fixed set of values.
type choice struct {
	value  string
	values []string
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.values, value) {
		return errors.New("use " + strings.Join(c.values, " or "))
	}
	c.value = value
	return nil
}

var hostKeyPolicies = map[string]*executor.HostKeyChecking{
	"strict":     new(executor.HostKeyStrict),
	"accept-new": new(executor.HostKeyAcceptNew),
	"off":        new(executor.HostKeyOff),
}

// otherSpellings are those that ansible-playbook accepts.
var otherSpellings = map[string]string{
	"inventory-file":     "inventory",
	"key-file":           "private-key",
	"ask-vault-password": "ask-vault-pass",
	"vault-pass-file":    "vault-password-file",
	"conn-pass-file":     "connection-password-file",
	"become-pass-file":   "become-password-file",
}

func (a *app) command() *cobra.Command {
	cmd := &cobra.Command{
		Use:           "noderemove [NODE...]",
		Short:         "Take nodes out of a Kubernetes cluster",
		Long:          help,
		Example:       examples,
		Version:       version(),
		Args:          cobra.ArbitraryArgs,
		SilenceErrors: true,
		SilenceUsage:  true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.Equal(args, []string{"help"}) {
				return cmd.Help()
			}
			if err := cmp.Or(refuseBlanks(cmd.Flags()), a.takeArguments(args)); err != nil {
				return err
			}
			a.started = true
			return a.run(cmd.Context())
		},
		ValidArgsFunction: a.completeHosts,
	}
	cmd.SetUsageTemplate(strings.ReplaceAll(cmd.UsageTemplate(), ".FlagUsages ", ".FlagUsagesWrapped 80 "))
	a.define(cmd.Flags())
	tags := append([]string{"pre-remove", "etcd", "reset", "post-remove"}, reset.Tags()...)
	for name, values := range map[string][]string{
		"output": a.output.values, "host-key-checking": a.hostKeyChecking.values, "tags": tags, "skip-tags": tags,
	} {
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
	return cmd
}

func (f *flags) define(set *pflag.FlagSet) {
	f.output = choice{value: "text", values: []string{"text", "json"}}
	f.hostKeyChecking.values = []string{"strict", "accept-new", "off"}
	f.becomeMethod.values = []string{"sudo"}
	set.SortFlags = false
	set.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if usual, ok := otherSpellings[name]; ok {
			name = usual
		}
		return pflag.NormalizedName(name)
	})

	set.StringArrayVarP(&f.cfg.Inventories, "inventory", "i", nil, "inventory `PATH`: file, directory or script")
	set.StringArrayVarP(&f.cfg.ExtraVars, "extra-vars", "e", nil, "set `VARS`: name=value, JSON or @file")
	set.StringVar(&f.kubeconfig, "kubeconfig", "", "reach the cluster with this `FILE`")
	set.StringVar(&f.kubeContext, "context", "", "`NAME` of the kubeconfig's context")
	set.BoolVarP(&f.check, "check", "C", false, "show the plan and change nothing")
	set.BoolVar(&f.listHosts, "list-hosts", false, "list the hosts and connect to nothing")
	set.StringVarP(&f.cfg.Limit, "limit", "l", "", "narrow the targets to this `PATTERN`")
	set.StringSliceVarP(&f.cfg.Tags, "tags", "t", nil, "run only these `TAGS`: pre-remove, etcd, reset, post-remove, or those of the reset")
	set.StringSliceVar(&f.cfg.SkipTags, "skip-tags", nil, "leave these `TAGS` out")
	set.IntVarP(&f.cfg.Forks, "forks", "f", 10, "remove `N` workers at a time")
	set.VarP(&f.output, "output", "o", "`FORMAT`: text or json")
	set.CountVarP(&f.verbosity, "verbose", "v", "show long lists; -vv adds logs")

	set.StringVarP(&f.cfg.User, "user", "u", "", "log in as this `USER`")
	set.StringVar(&f.cfg.PrivateKeyFile, "private-key", "", "log in with this key `FILE`")
	set.BoolVarP(&f.askPass, "ask-pass", "k", false, "ask for the SSH password")
	set.StringVar(&f.passwordFile, "connection-password-file", "", "`FILE` with the SSH password")
	set.StringVar(&f.cfg.SSHCommonArgs, "ssh-common-args", "", "ssh's own `ARGS`, such as '-J bastion'")
	set.Var(&f.hostKeyChecking, "host-key-checking", "`POLICY`: strict, accept-new or off")
	set.UintVarP(&f.timeoutSeconds, "timeout", "T", 0, "`SECONDS` to connect (default 10)")
	set.BoolVarP(&f.cfg.Become, "become", "b", false, "use sudo, whatever ansible.cfg says")
	set.StringVar(&f.cfg.BecomeUser, "become-user", "", "`USER` to become (default root)")
	set.BoolVarP(&f.askBecomePass, "ask-become-pass", "K", false, "ask for the sudo password")
	set.StringVar(&f.becomePasswordFile, "become-password-file", "", "`FILE` with the sudo password")
	set.StringArrayVar(&f.cfg.VaultPasswordFiles, "vault-password-file", nil, "`FILE` with the vault's password")
	set.BoolVarP(&f.askVaultPass, "ask-vault-pass", "J", false, "ask for the vault's password")

	// These are common in old command lines, and change nothing here.
	set.Var(&f.becomeMethod, "become-method", "")
	set.BoolP("diff", "D", false, "")
	set.Bool("flush-cache", false, "")
	for _, name := range []string{"become-method", "diff", "flush-cache"} {
		_ = set.MarkHidden(name)
	}
}

// takeArguments sorts the playbook from the nodes, and checks what pflag cannot.
func (f *flags) takeArguments(args []string) error {
	for _, arg := range args {
		name := filepath.Base(arg)
		switch extension := filepath.Ext(name); {
		case extension != ".yml" && extension != ".yaml" && !strings.HasPrefix(name, "kubernetes_sigs.kubespray."):
			f.cfg.Nodes = append(f.cfg.Nodes, arg)
		case slices.Contains([]string{"remove-node.yml", "remove_node.yml", "kubernetes_sigs.kubespray.remove_node"}, name):
			f.cfg.Playbook = arg
		default:
			return usagef("%q is another playbook, and this command stands in for remove-node.yml only", arg)
		}
	}
	switch {
	case f.cfg.Playbook != "" && len(f.cfg.Nodes) > 0:
		// To Ansible that word was a playbook, so it must not turn into a target.
		return usagef("unexpected argument %q: beside a playbook, name the targets with -e node=A,B", f.cfg.Nodes[0])
	case f.cfg.Forks < 1:
		return usagef("--forks must be at least 1")
	case f.timeoutSeconds > math.MaxInt32:
		return usagef("--timeout is too large")
	case f.askPass && f.passwordFile != "", f.askBecomePass && f.becomePasswordFile != "":
		return usagef("a password is either asked for or read from a file, not both")
	}
	f.cfg.Timeout = time.Duration(f.timeoutSeconds) * time.Second
	f.cfg.HostKeyChecking = hostKeyPolicies[f.hostKeyChecking.value]
	return nil
}

// refuseBlanks catches a shell variable that was never set. Taken for an absent flag, it would widen
// the removal, or aim it at whatever cluster the environment names.
func refuseBlanks(set *pflag.FlagSet) error {
	for _, name := range []string{"inventory", "kubeconfig", "context", "limit", "tags", "skip-tags"} {
		flag := set.Lookup(name)
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok && len(list.GetSlice()) > 0 {
			values = list.GetSlice()
		} else if ok {
			values = []string{""}
		}
		if flag.Changed && slices.ContainsFunc(values, func(v string) bool { return strings.TrimSpace(v) == "" }) {
			return usagef("--%s is blank", name)
		}
	}
	return nil
}

func (f *flags) json() bool { return f.output.value == "json" }

func (f *flags) completeHosts(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if inv, err := kubespray.Load(cmd.Context(), f.cfg); err == nil {
		hosts, _ := inv.Hosts()
		for _, host := range hosts {
			names = append(names, host.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
