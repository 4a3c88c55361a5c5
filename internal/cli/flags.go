package cli

import (
	"cmp"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/kubespray"
)

// flags is the command line. What Ansible has too goes straight into cfg.
type flags struct {
	cfg kubespray.Config

	check, listHosts, listTags           bool
	askPass, askBecomePass, askVaultPass bool
	passwordFile, becomePasswordFile     string
	undo, drainOnly, helpAll             bool
	selector, expectPlan, gate           string
	kubeconfig, kubeContext, server      string
	output, hostKeyChecking              string
	timeoutSeconds                       uint
	verbosity                            int
}

// flagRow is one flag. Parsing, prefixes, completion and the help all come from these rows.
type flagRow struct {
	// names are the long name, then any other spellings, separated by blanks.
	names, short string
	to           binder
	// help has the name of the flag's value in backquotes.
	help string
	// unset describes the default, if the flag's initial value does not.
	unset string
	// ansible marks a flag of ansible-playbook. Only these can be shortened to a prefix, so a flag
	// of our own never changes what a prefix means.
	ansible bool
	// notBlank catches a shell variable that was never set. Taken for an absent flag, it would
	// widen the removal, or aim it at whatever cluster the environment names.
	notBlank bool
	// refused means that the flag is an error, and help is the reason.
	refused bool
	// only are the values that the flag takes, and suggest some that a shell completes.
	only, suggest []string
}

type flagGroup struct {
	title string
	rows  []flagRow
}

func (f *flags) table() []flagGroup {
	f.cfg.Forks, f.output = 10, "text"
	return f.withOptions([]flagGroup{{"Common flags", []flagRow{
		{names: "inventory inventory-file", short: "i", to: repeated(&f.cfg.Inventories), ansible: true, notBlank: true,
			help: "inventory `PATH`: a file, directory or script", unset: "from ansible.cfg"},
		{names: "extra-vars", short: "e", to: repeated(&f.cfg.ExtraVars), ansible: true, help: "set `VARS`: name=value, JSON or @file"},
		{names: "kubeconfig", to: single(&f.kubeconfig), notBlank: true, help: "reach the cluster with this `FILE`",
			unset: "over SSH with an inventory, else $KUBECONFIG"},
		{names: "context", to: single(&f.kubeContext), notBlank: true, help: "`NAME` of the kubeconfig's context",
			unset: "the current one"},
		{names: "user", short: "u", to: single(&f.cfg.User), ansible: true, help: "log in to hosts as this `USER`", unset: "as ssh would"},
		{names: "check", short: "C", to: toggle(&f.check), ansible: true, help: "show the plan and change nothing"},
		{names: "drain-only", to: toggle(&f.drainOnly), help: "cordon, drain and wait for volumes, then stop"},
		{names: "undo", to: toggle(&f.undo), help: "put the targets back in service"},
		{names: "output", short: "o", to: single(&f.output), only: []string{"text", "json"}, help: "`FORMAT`: text or json"},
		{names: "verbose", short: "v", to: counted(&f.verbosity), ansible: true, help: "show every pod, path and message; -vv adds logs"},
	}}, {"Targets and steps", []flagRow{
		{names: "selector", to: single(&f.selector), notBlank: true, help: "choose the targets by a `SELECTOR` of Node labels"},
		{names: "expect-plan", to: single(&f.expectPlan), notBlank: true,
			help: "run only the plan with this `DIGEST`, which --check prints"},
		{names: "gate", to: single(&f.gate), notBlank: true,
			help: "wait until this `COMMAND` succeeds, before each cordon and each point of no return"},
		{names: "server", to: single(&f.server), notBlank: true, help: "`URL` of the API server", unset: "from the kubeconfig"},
		{names: "limit", short: "l", to: single(&f.cfg.Limit), ansible: true, notBlank: true, help: "narrow the targets to this `PATTERN`"},
		{names: "list-hosts", to: toggle(&f.listHosts), ansible: true, help: "list the hosts without connecting"},
		{names: "tags", short: "t", to: commaList(&f.cfg.Tags), ansible: true, notBlank: true, suggest: noderemove.Tags(),
			help: "run only the steps with these `TAGS`", unset: "all"},
		{names: "skip-tags", to: commaList(&f.cfg.SkipTags), ansible: true, notBlank: true, suggest: noderemove.Tags(),
			help: "skip the steps with these `TAGS`"},
		{names: "list-tags", to: toggle(&f.listTags), ansible: true, help: "list the tags without connecting"},
		{names: "forks", short: "f", to: bind((*pflag.FlagSet).IntVarP, &f.cfg.Forks), ansible: true, help: "remove `N` workers at a time"},
	}}, {"Logging in to hosts", []flagRow{
		{names: "private-key key-file", to: single(&f.cfg.PrivateKeyFile), ansible: true, help: "log in with this key `FILE`",
			unset: "the agent and ~/.ssh/id_*"},
		{names: "ask-pass", short: "k", to: toggle(&f.askPass), ansible: true, help: "ask for the SSH password"},
		{names: "connection-password-file conn-pass-file", to: single(&f.passwordFile), ansible: true,
			help: "`FILE` with the SSH password"},
		{names: "ssh-common-args", to: single(&f.cfg.SSHCommonArgs), ansible: true, help: "`ARGS` as for ssh, such as '-J bastion'"},
		{names: "ssh-extra-args", to: single(&f.cfg.SSHExtraArgs), ansible: true, help: "more `ARGS` as for ssh"},
		{names: "host-key-checking", to: single(&f.hostKeyChecking), only: []string{"strict", "accept-new", "off"},
			help: "`POLICY`: strict, accept-new or off", unset: "ask on a terminal, else strict"},
		{names: "timeout", short: "T", to: bind((*pflag.FlagSet).UintVarP, &f.timeoutSeconds), ansible: true,
			help: "`SECONDS` to connect", unset: "10"},
		{names: "become", short: "b", to: toggle(&f.cfg.Become), ansible: true, help: "use sudo, regardless of ansible.cfg"},
		{names: "become-user", to: single(&f.cfg.BecomeUser), ansible: true, help: "`USER` to become", unset: "root"},
		{names: "ask-become-pass", short: "K", to: toggle(&f.askBecomePass), ansible: true, help: "ask for the sudo password"},
		{names: "become-password-file become-pass-file", to: single(&f.becomePasswordFile), ansible: true,
			help: "`FILE` with the sudo password"},
	}}, {"Ansible Vault", []flagRow{
		{names: "ask-vault-pass ask-vault-password", short: "J",
			to: toggle(&f.askVaultPass), ansible: true, help: "ask for the vault password"},
		{names: "vault-id", to: repeated(&f.cfg.VaultIDs), ansible: true, notBlank: true,
			help: "`[LABEL@]SOURCE` of a vault password: a file, a script, or prompt"},
		{names: "vault-password-file vault-pass-file", to: repeated(&f.cfg.VaultPasswordFiles), ansible: true,
			help: "`FILE` with the vault password"},
	}}, {"Flags of ansible-playbook that have no effect here", []flagRow{
		{names: "connection", short: "c", to: single(new(string)), ansible: true,
			only: []string{"ssh", "smart", "paramiko", "paramiko_ssh", "ansible.builtin.ssh"},
			help: "the `PLUGIN` must be one for SSH; for this machine alone, set ansible_connection=local"},
		{names: "become-method", to: single(new(string)), ansible: true, only: []string{"sudo", "ansible.builtin.sudo"},
			help: "the `METHOD` must be sudo; without sudo, log in as root"},
		{names: "diff", short: "D", to: toggle(new(bool)), ansible: true, help: "the plan shows what changes"},
		{names: "flush-cache", to: toggle(new(bool)), ansible: true, help: "no facts are cached"},
		{names: "force-handlers", to: toggle(new(bool)), ansible: true, help: "there are no handlers"},
		{names: "module-path", short: "M", to: repeated(new([]string)), ansible: true, help: "no module is loaded from `PATH`"},
		{names: "scp-extra-args", to: single(new(string)), ansible: true, help: "scp is not run, so it gets no `ARGS`"},
		{names: "sftp-extra-args", to: single(new(string)), ansible: true, help: "sftp is not run, so it gets no `ARGS`"},
	}}, {"Flags of ansible-playbook that are refused", []flagRow{
		{names: "list-tasks", to: toggle(new(bool)), ansible: true, refused: true, help: "there are no tasks; --check shows the steps"},
		{names: "start-at-task", to: single(new(string)), ansible: true, refused: true,
			help: "there is no `TASK` to start at; run the same command again, and it skips what is done"},
		{names: "step", to: toggle(new(bool)), ansible: true, refused: true,
			help: "the plan is confirmed as a whole; use --tags to run a part of it"},
		{names: "syntax-check", to: toggle(new(bool)), ansible: true, refused: true,
			help: "no playbook is read; --list-hosts checks the inventory"},
	}}, {"Other flags", []flagRow{
		{names: "dry-run", to: toggle(&f.check), help: "the same as --check"},
		{names: "help", short: "h", to: toggle(new(bool)), ansible: true, help: "show the common flags"},
		{names: "help-all", to: toggle(&f.helpAll), help: "show every flag"},
		{names: "version", to: toggle(new(bool)), ansible: true, help: "show the version"},
	}}})
}

// shorterFlags are other names for the flags of options.
var shorterFlags = map[*option.Row]flagRow{
	option.SkipConfirmation: {names: "yes ", short: "y"},
	option.AcceptLosses:     {names: "accept "},
}

// withOptions gives every option a flag. Their groups come after the first of the table.
func (f *flags) withOptions(table []flagGroup) []flagGroup {
	f.cfg.Options = map[string][]string{}
	var groups []flagGroup
	for _, o := range option.Rows() {
		row := shorterFlags[o]
		row.names += o.Flag()
		row.to, row.help, row.unset = valueOf(&optionValue{o, f.cfg.Options}), o.Help, cmp.Or(o.IfUnset, o.Default)
		i := slices.IndexFunc(groups, func(g flagGroup) bool { return g.title == o.Group })
		if i < 0 {
			i, groups = len(groups), append(groups, flagGroup{title: o.Group})
		}
		groups[i].rows = append(groups[i].rows, row)
	}
	return slices.Insert(table, 1, groups...)
}

var hostKeyPolicies = map[string]*executor.HostKeyChecking{
	"strict":     new(executor.HostKeyStrict),
	"accept-new": new(executor.HostKeyAcceptNew),
	"off":        new(executor.HostKeyOff),
}

// takeArguments sorts the playbook from the nodes, and checks what pflag cannot.
func (f *flags) takeArguments(args []string) error {
	for _, arg := range args {
		name := filepath.Base(arg)
		_, notBoolean := option.ResetNodes.Kind.Parse(arg)
		switch extension := filepath.Ext(name); {
		case notBoolean == nil && len(f.cfg.Options) > 0: // in --reset-nodes false, the flag is true
			return usagef("%q would be taken for a node; join a flag and its value with =, as in --reset-nodes=false", arg)
		case extension != ".yml" && extension != ".yaml" && !strings.HasPrefix(name, "kubernetes_sigs.kubespray."):
			f.cfg.Nodes = append(f.cfg.Nodes, arg)
		case slices.Contains([]string{"remove-node.yml", "remove_node.yml", "kubernetes_sigs.kubespray.remove_node"}, name):
			f.cfg.Playbook = arg
		default:
			return usagef("%q is another playbook, and this command replaces only remove-node.yml", arg)
		}
	}
	switch {
	case f.cfg.Playbook != "" && len(f.cfg.Nodes) > 0:
		// To Ansible that word was a playbook, so it must not turn into a target.
		return usagef("unexpected argument %q: with a playbook, name the targets with -e node=A,B", f.cfg.Nodes[0])
	case f.listHosts && f.selector != "":
		return usagef("--list-hosts does not connect to the cluster, so it cannot use --selector; use --check to see what matches")
	case f.cfg.Forks < 1:
		return usagef("--forks must be at least 1")
	case f.timeoutSeconds > math.MaxInt32:
		return usagef("--timeout is too large")
	case f.askPass && f.passwordFile != "", f.askBecomePass && f.becomePasswordFile != "":
		return usagef("a password is either asked for or read from a file, not both")
	}
	f.cfg.Timeout = time.Duration(f.timeoutSeconds) * time.Second
	f.cfg.HostKeyChecking = hostKeyPolicies[f.hostKeyChecking]
	return nil
}

func (f *flags) json() bool { return f.output == "json" }
