package kubespray

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func mustAccess(t *testing.T, cfg Config, name string) access {
	t.Helper()
	inv := mustLoad(t, cfg)
	a, err := inv.access(inv.describe(name, inv.readHost(name)))
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestVariablesBeatFlagsWhichBeatAnsibleCfg(t *testing.T) {
	ansibletest.Enter(t, `
-- ansible.cfg --
[defaults]
remote_user = cfg
remote_port = 2200
-- hosts --
[kube_node]
plain
own:2222 ansible_host=2001:db8::1 ansible_ssh_user=var ansible_ssh_private_key_file=/own ansible_ssh_pass=1234
-- host_vars/own --
ansible_become_pass: `+ansibletest.VaultValue)
	cfg := extra()
	cfg.User, cfg.Password, cfg.BecomePassword, cfg.PrivateKeyFile, cfg.Timeout = "flag", "{{ login", "sudo", "/flag", time.Minute
	cfg.VaultPasswords = []string{ansibletest.VaultPassword}
	for host, want := range map[string]string{
		"plain": "flag@plain:2200 /flag 1m0s {{ login sudo",
		"own":   "var@[2001:db8::1]:2222 /own 1m0s 1234 hunter2",
	} {
		a := mustAccess(t, cfg, host)
		if got := fmt.Sprintf("%s %s %s %s %s", a.ssh, a.ssh.KeyFiles[0], a.ssh.Timeout, a.ssh.Password, a.sudo.Password); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWhoUsesSudo(t *testing.T) {
	ansibletest.Enter(t, cluster+"-- off.cfg --\n[privilege_escalation]\nbecome=False\n")
	for _, c := range []struct {
		vars, config string
		flag         bool
		want         *executor.SudoConfig
	}{
		{want: &executor.SudoConfig{}},
		{vars: "ansible_become_user=ops", want: &executor.SudoConfig{User: "ops"}},
		{vars: "ansible_become=no ansible_become_method=su", flag: true},
		{config: "off.cfg"},
		{config: "off.cfg", flag: true, want: &executor.SudoConfig{}},
		{vars: "ansible_user=root ansible_become_method=su ansible_become_pass={{x}}", want: &executor.SudoConfig{}},
	} {
		t.Setenv("ANSIBLE_CONFIG", c.config)
		cfg := extra(c.vars)
		cfg.Become = c.flag
		if got := mustAccess(t, cfg, "w1").sudo; (got == nil) != (c.want == nil) || got != nil && !reflect.DeepEqual(got, c.want) {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestAHostNamedBastionIsTheWayToAllOthers(t *testing.T) {
	ansibletest.Enter(t, `
-- hosts --
bastion ansible_host=192.0.2.1 ansible_user=gate ansible_port=2200
[kube_node]
behind ansible_ssh_private_key_file=/key ansible_ssh_extra_args="-o StrictHostKeyChecking=accept-new"
direct ansible_ssh_common_args=
jumped ansible_ssh_common_args="-o ProxyJump=me@{{ hostvars.bastion.ansible_host }}0"
piped ansible_ssh_common_args='-o ProxyCommand="ssh -W %h:%p -i ~/key me@gateway"'
named ansible_host=192.0.2.9 ansible_ssh_common_args='-o ProxyCommand="ssh -W 192.0.2.9:22 gateway {{ inventory_hostname }}"'
`)
	c := connector{mustLoad(t, extra())}
	for host, want := range map[string]string{"behind": "192.0.2.1", "bastion": "", "direct": "", "jumped": "192.0.2.10", "piped": "gateway", "named": "gateway"} {
		if got := strings.Join(c.JumpHosts(noderemove.Host{Name: host, Address: cmp.Or(map[string]string{"named": "192.0.2.9"}[host], host)}), " "); got != want {
			t.Errorf("%s goes through %q, want %q", host, got, want)
		}
	}
	jump := mustAccess(t, extra(), "behind").ssh.Jump[0]
	if got := fmt.Sprintf("%s %s %s", jump, jump.KeyFiles[0], jump.HostKeyChecking); got != "gate@192.0.2.1:2200 /key accept-new" {
		t.Error(got)
	}
}

func TestAnExplicitHostKeyPolicyBeatsAnsibleCfg(t *testing.T) {
	ansibletest.Enter(t, cluster+`
-- ansible.cfg --
[defaults]
host_key_checking = False
[ssh_connection]
ssh_args = -o UserKnownHostsFile=/dev/null -J gateway
`)
	cfg := extra()
	if ssh := mustAccess(t, cfg, "w1").ssh; ssh.HostKeyChecking != executor.HostKeyOff || ssh.Jump[0].HostKeyChecking != executor.HostKeyOff {
		t.Error("ansible.cfg did not turn checking off")
	}
	cfg.HostKeyChecking = new(executor.HostKeyStrict)
	if ssh := mustAccess(t, cfg, "w1").ssh; ssh.HostKeyChecking != executor.HostKeyStrict || slices.Contains(ssh.KnownHostsFiles, "/dev/null") {
		t.Errorf("got %s with %q", ssh.HostKeyChecking, ssh.KnownHostsFiles)
	}
}

func TestWithoutAnInventorySSHConfigIsMatchedByNodeName(t *testing.T) {
	ansibletest.Enter(t, "-- .ssh/config --\nHost node5\n  HostName 192.0.2.5\n  Port 2222\n")
	inv := mustLoad(t, Config{User: "deploy"})
	for name, want := range map[string]string{"node5": "deploy@192.0.2.5:2222", "node6": "deploy@198.51.100.1"} {
		a, err := inv.access(noderemove.Host{Name: name, Address: "198.51.100.1"})
		if err != nil || !strings.HasPrefix(a.ssh.String(), want) {
			t.Errorf("%s: got %s, %v; want %s", name, a.ssh, err, want)
		}
	}
}

func TestConnect(t *testing.T) {
	ansibletest.Enter(t, "-- hosts --\nhere ansible_connection=local ansible_become=false\nbroken ansible_user={{x}}\n")
	c := connector{mustLoad(t, extra())}
	_, err := c.Connect(t.Context(), noderemove.Host{Name: "broken", Address: "127.0.0.1"})
	wantInvalid(t, err, "hosts:2", "ansible_user")

	local, err := c.Connect(t.Context(), noderemove.Host{Name: "here", Address: "here"})
	if err != nil {
		t.Fatal(err)
	}
	if result, err := local.Run(t.Context(), executor.Command{Script: "echo hello"}); err != nil || string(result.Stdout) != "hello\n" {
		t.Errorf("got %q, %v", result.Stdout, err)
	}
}
