package kubespray

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
)

// Config has the settings of ansible-playbook's command line. As in Ansible, a
// variable overrides a field of Config, which overrides the environment and
// ansible.cfg. Printing a Config does not show secrets.
type Config struct {
	// Inventories are the arguments of -i. If there are none, ANSIBLE_INVENTORY and
	// ansible.cfg are used.
	Inventories []string
	// ExtraVars are the arguments of -e, as typed: name=value pairs, YAML or JSON, or @file.
	ExtraVars []string `json:"-"`
	// Options set options by the names of their variables, as flags do. Their text is never a template.
	// A value overrides the variable, and the items of a list are added to it.
	Options map[string][]string
	// Nodes are targets in addition to those in the extra variable node. Like that
	// variable, they can be patterns.
	Nodes []string
	// Playbook is the path of remove-node.yml, if one was named. The file itself is
	// not read, but the group_vars and host_vars next to its plays are. If it is
	// set, an inventory is required.
	Playbook string
	// Limit is a pattern, or @file, that narrows the targets.
	Limit    string
	Tags     []string
	SkipTags []string
	// Forks is how many workers are removed in parallel. It is 10 if zero.
	Forks int

	User           string
	Password       string `json:"-"`
	PrivateKeyFile string
	SSHCommonArgs  string `json:"-"`
	SSHExtraArgs   string `json:"-"`
	// Timeout limits the time to connect and log in.
	Timeout time.Duration

	// Become is -b. A login other than root uses sudo even without it, unless
	// ansible_become or ansible.cfg disables it. Become overrides ansible.cfg.
	Become         bool
	BecomeUser     string
	BecomePassword string `json:"-"`

	// VaultPasswordFiles each contain a password, or are programs that print one.
	VaultPasswordFiles []string
	// VaultIDs are the arguments of --vault-id: SOURCE or LABEL@SOURCE. A source is a password file,
	// a program, or "prompt". A program named *-client is run with --vault-id LABEL.
	VaultIDs []string
	// VaultPasswords are tried as well. Load asks no questions, so give the answer here for
	// each vault ID whose source is "prompt".
	VaultPasswords []string `json:"-"`

	// HostKeyChecking, if set, overrides every other setting, for jump hosts too.
	HostKeyChecking *executor.HostKeyChecking
	// ConfirmHostKey and Passphrase are those of [executor.SSHConfig].
	ConfirmHostKey func(ctx context.Context, host string, key ssh.PublicKey) (bool, error) `json:"-"`
	Passphrase     func(ctx context.Context, keyFile string) (string, error)               `json:"-"`
}

// String names the inventories. Extra variables are left out, since they may hold passwords.
func (c Config) String() string { return fmt.Sprintf("kubespray.Config%q", c.Inventories) }

// GoString keeps secrets out of %#v.
func (c Config) GoString() string { return c.String() }

// flagVars are the fields that stand in for a variable where the inventory sets none.
func (c Config) flagVars() *data.Map {
	vars := &data.Map{}
	set := func(given bool, name, flag string, value any) {
		if given {
			vars.Set(name, data.Entry{Value: value, Pos: data.Pos{File: flag}})
		}
	}
	set(c.User != "", "ansible_user", "--user", c.User)
	set(c.Password != "", "ansible_password", "--ask-pass", data.Verbatim(c.Password))
	set(c.PrivateKeyFile != "", "ansible_private_key_file", "--private-key", c.PrivateKeyFile)
	set(c.SSHCommonArgs != "", "ansible_ssh_common_args", "--ssh-common-args", c.SSHCommonArgs)
	set(c.SSHExtraArgs != "", "ansible_ssh_extra_args", "--ssh-extra-args", c.SSHExtraArgs)
	set(c.Timeout != 0, "ansible_timeout", "--timeout", c.Timeout.String())
	set(c.Become, "ansible_become", "--become", true)
	set(c.BecomeUser != "", "ansible_become_user", "--become-user", c.BecomeUser)
	set(c.BecomePassword != "", "ansible_become_password", "--ask-become-pass", data.Verbatim(c.BecomePassword))
	return vars
}

// playbookDir is where the plays are, which is where Ansible looks for a playbook's group_vars.
// Kubespray's remove-node.yml only imports them from playbooks/. It is empty if no file was named.
func (c Config) playbookDir() string {
	if extension := filepath.Ext(c.Playbook); extension != ".yml" && extension != ".yaml" {
		return ""
	}
	dir := filepath.Dir(c.Playbook)
	if _, err := os.Stat(filepath.Join(dir, "playbooks", "remove_node.yml")); err == nil {
		return filepath.Join(dir, "playbooks")
	}
	return dir
}
