package kubespray

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/sshconfig"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// bastion is the host that, by its name alone, makes Kubespray reach all others through it.
const bastion = "bastion"

// connector reaches each host with that host's variables.
type connector struct{ inv *Inventory }

func (c connector) Connect(ctx context.Context, host noderemove.Host) (executor.Executor, error) {
	// The host's settings may be in a named pipe, or depend on a command.
	a, err := wait.For(ctx, func() (access, error) { return c.inv.access(host) })
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, invalid(err)
	}
	var login executor.Executor = executor.Local{}
	if !a.local {
		if login, err = executor.NewSSH(a.ssh); err != nil {
			return nil, invalid(fmt.Errorf("%s: %w", host.Name, err))
		}
	}
	if a.sudo == nil {
		return login, nil
	}
	return executor.Sudo(login, *a.sudo), nil
}

// JumpHosts cannot know what a ProxyCommand does, so each word of it that could name another
// machine counts.
func (c connector) JumpHosts(host noderemove.Host) (hosts []string) {
	defer c.inv.budget.Start()()
	v := c.inv.read(host.Name, loginVars, connectionVars)
	cfg, err := c.inv.sshConfig(host, v)
	if err != nil || isLocal(v) {
		return nil
	}
	for _, jump := range cfg.Jump {
		hosts = append(hosts, jump.Host)
	}
	itself := address.Set{}.With(host.Name, cfg.Host)
	for _, word := range strings.Fields(cfg.ProxyCommand) {
		word = strings.Trim(word[strings.LastIndex(word, "@")+1:], `"'`)
		if word != "" && word != "ssh" && word[0] != '-' && !strings.ContainsAny(word, "%=/") && !itself.Has(word) {
			hosts = append(hosts, word)
		}
	}
	return hosts
}

// access is how to run commands on a host.
type access struct {
	local bool
	ssh   executor.SSHConfig
	// sudo is nil if commands run as the login user.
	sudo *executor.SudoConfig
}

var sshConnections = []string{"", "ssh", "smart", "paramiko", "paramiko_ssh"}

func plugin(v values, name string) string {
	return strings.TrimPrefix(v.text(name), "ansible.builtin.")
}

func isLocal(v values) bool { return plugin(v, "ansible_connection") == "local" }

func loginIsRoot(cfg executor.SSHConfig, v values) bool {
	if isLocal(v) || cfg.User == "" {
		return os.Geteuid() == 0
	}
	return cfg.User == "root"
}

func (inv *Inventory) access(host noderemove.Host) (a access, err error) {
	defer inv.budget.Start()()
	v := inv.read(host.Name, loginVars, connectionVars, passwordVars)
	if a.ssh, err = inv.sshConfig(host, v); err != nil {
		return a, err
	}
	if a.local = isLocal(v); !a.local {
		if !slices.Contains(sshConnections, plugin(v, "ansible_connection")) {
			return a, v.unsupported("ansible_connection", host.Name, "ssh and local are")
		}
		if err := v["ansible_password"].err; err != nil {
			return a, err
		}
		a.ssh.Password = v.text("ansible_password")
	}
	becomeUser := v.text("ansible_become_user")
	switch method := plugin(v, "ansible_become_method"); {
	case loginIsRoot(a.ssh, v) && (v.isFalse("ansible_become") || becomeUser == "" || becomeUser == "root"):
		// For root this runs no sudo, and only completes PATH.
		a.sudo = &executor.SudoConfig{}
	case v.isFalse("ansible_become"):
	case method != "" && method != "sudo":
		return a, v.unsupported("ansible_become_method", host.Name, "sudo, or a login as root, is")
	default:
		a.sudo = &executor.SudoConfig{User: becomeUser, Password: v.text("ansible_become_password")}
		err = v["ansible_become_password"].err
	}
	return a, err
}

func (v values) unsupported(name, host, supported string) error {
	return v[name].Pos.Errorf("%s is %q for %s, and only %s supported; change it there", name, v.text(name), host, supported)
}

// sshConfig is a host's login, without its password. v holds loginVars and connectionVars.
func (inv *Inventory) sshConfig(host noderemove.Host, v values) (executor.SSHConfig, error) {
	if err := v.need(loginVars, connectionVars); err != nil {
		return executor.SSHConfig{}, err
	}
	cfg := login(cmp.Or(host.Address, host.Name), v)
	cfg.Timeout, cfg.ConfirmHostKey, cfg.Passphrase = v.duration("ansible_timeout"), inv.cfg.ConfirmHostKey, inv.cfg.Passphrase
	if isLocal(v) {
		return cfg, nil
	}
	viaBastion := inv.behindBastion(host.Name)
	if viaBastion {
		own := inv.read(bastion, loginVars, []variable{keyFileVar})
		if err := own.need(loginVars); err != nil {
			return cfg, err
		}
		jump := login(cmp.Or(own.text("ansible_host"), bastion), own)
		jump.KeyFiles = slices.Compact(slices.Concat(cfg.KeyFiles, jump.KeyFiles))
		cfg.Jump = []executor.SSHConfig{jump}
	}
	cfg, err := inv.applySSHOptions(cfg, host, v)
	if err == nil && viaBastion {
		// Kubespray never checks the bastion's key. Here it is checked as the host's is.
		cfg.Jump[0].HostKeyChecking = cmp.Or(cfg.Jump[0].HostKeyChecking, cfg.HostKeyChecking)
		if cfg.Jump[0].KnownHostsFiles == nil {
			cfg.Jump[0].KnownHostsFiles = cfg.KnownHostsFiles
		}
	}
	return cfg, err
}

// behindBastion is false for a host with its own ansible_ssh_common_args, even blank ones: they
// replace the default that holds Kubespray's ProxyCommand.
func (inv *Inventory) behindBastion(host string) bool {
	_, declared := inv.ansible.Declared(bastion)
	args, _ := inv.ansible.Var(host, "ansible_ssh_common_args")
	return declared && host != bastion && args.Origin <= ansible.FromDefaults
}

func login(address string, v values) executor.SSHConfig {
	return executor.SSHConfig{
		Host:     address,
		Port:     v.number("ansible_port"),
		User:     v.text("ansible_user"),
		KeyFiles: v.texts("ansible_private_key_file"),
	}
}

// applySSHOptions completes cfg from the arguments that Ansible would pass to ssh, and from ssh's files.
func (inv *Inventory) applySSHOptions(cfg executor.SSHConfig, host noderemove.Host, v values) (executor.SSHConfig, error) {
	env := sshconfig.Env{Cache: inv.sshFiles, Budget: inv.budget, HostKeyChecking: inv.cfg.HostKeyChecking}
	if env.HostKeyChecking == nil && v.isFalse("ansible_host_key_checking") {
		env.HostKeyChecking = new(executor.HostKeyOff)
	}
	argVars := []string{"ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args"}
	args := strings.Join(v.texts(argVars...), " ")

	// An address from the cluster matches no Host block, so a block that gives the Node's name a HostName wins.
	if _, declared := inv.ansible.Declared(host.Name); !declared && !v.chosen("ansible_host") {
		byName := cfg
		byName.Host = host.Name
		if applied, err := sshconfig.Apply(byName, args, env); err == nil && !strings.EqualFold(applied.Host, host.Name) {
			cfg = byName
		}
	}
	cfg, err := sshconfig.Apply(cfg, args, env)
	if err != nil {
		where := ""
		for _, name := range argVars {
			if v.text(name) != "" {
				where += fmt.Sprintf(", with %s from %s", name, v[name].Pos)
			}
		}
		return cfg, fmt.Errorf("the SSH settings of %s%s: %w", host.Name, where, err)
	}
	// Kubespray's ansible.cfg hides known_hosts, which would defeat a caller who asks for checking.
	if inv.cfg.HostKeyChecking != nil && slices.Index(cfg.KnownHostsFiles, "/dev/null") == 0 {
		cfg.KnownHostsFiles = nil
	}
	return cfg, nil
}
