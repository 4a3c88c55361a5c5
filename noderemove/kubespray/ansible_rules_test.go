package kubespray

import (
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
)

func TestAnINIFileBesideAnotherInventoryIsSkippedWithAWarning(t *testing.T) {
	ansibletest.Enter(t, "-- inv/hosts --\n[kube_control_plane]\ncp1\n-- inv/inventory.ini --\n[kube_node]\nw9\n")
	cfg := Config{Inventories: []string{"inv"}}
	warnings := mustLoad(t, cfg).Warnings()
	if got := summary(mustList(t, cfg)); got != "cp1[control-plane]" || len(warnings) != 1 || !strings.Contains(warnings[0], "inventory.ini") {
		t.Errorf("got %s with %q", got, warnings)
	}
	t.Setenv("ANSIBLE_INVENTORY_IGNORE", ".orig")
	if got := summary(mustList(t, cfg)); got != "cp1[control-plane] w9[worker]" {
		t.Errorf("with a list of extensions that lacks .ini: %s", got)
	}
}

func TestAValueEncryptedWithSOPSIsAnErrorOnlyIfItIsNeeded(t *testing.T) {
	const sealed = "ENC[AES256_GCM,data:aGk=,iv:aGk=,tag:aGk=,type:str]\n"
	ansibletest.Enter(t, cluster+"-- group_vars/all/secrets.sops.yaml --\nansible_user: "+sealed+"token: "+sealed+
		"-- host_vars/w2.sops.yml --\nansible_port: "+sealed+"-- sealed.yml --\nall: {}\nsops:\n  mac: "+sealed)
	wantInvalid(t, planError(t, extra("node=w1")), "secrets.sops.yaml:1", "SOPS", "sops -d", "-e ansible_user=VALUE")
	wantInvalid(t, planError(t, extra("node=w1 ansible_user={{ token | d('x') }}")), "secrets.sops.yaml:2", "SOPS")
	if err := planError(t, extra("node=w2 ansible_user=ops")); err != nil {
		t.Error(err)
	}
	t.Setenv("ANSIBLE_VARS_ENABLED", "host_group_vars,community.sops.sops")
	wantInvalid(t, planError(t, extra("node=w2 ansible_user=ops")), "w2.sops.yml:1", "SOPS")
	wantInvalid(t, planError(t, Config{Inventories: []string{"sealed.yml"}}), "SOPS", "-i <(sops -d FILE)")
}

func TestAnEmptyOptionalValueIsUnset(t *testing.T) {
	for _, name := range []string{"access_ip", "etcd_access_address", "ansible_become", "ansible_timeout", "reset_grace_period"} {
		for _, empty := range []string{"", "''", "'{{ none }}'"} {
			ansibletest.Enter(t, cluster+"-- host_vars/cp1.yml --\n"+name+": "+empty)
			wantVars(t, mustList(t, extra())[0], map[string]any{name: nil, "etcd_peer_url": "https://198.51.100.11:2380"})
		}
	}
	ansibletest.Enter(t, cluster+"-- host_vars/cp1.yml --\nansible_user:\nip:")
	cfg := extra()
	cfg.User = "flag"
	wantVars(t, mustList(t, cfg)[0], map[string]any{"ansible_user": "flag", "etcd_peer_url": nil})
}

func TestAnAddressThatDependsOnFactsIsLeftToTheCluster(t *testing.T) {
	for _, template := range []string{
		"ansible_all_ipv4_addresses | ansible.utils.ipaddr('192.0.2.0/24') | first",
		"ansible_facts.interfaces | selectattr('type', 'eq', 'ether') | map(attribute='address') | first",
		"(nic | combine({'a': 1.5})).address",
		"hostvars[inventory_hostname]['ansible_' + 'eth0'].ipv4.address | ipv4",
		"lookup('vars', 'ansible_' + 'eth0').ipv4.address",
	} {
		ansibletest.Enter(t, cluster+"-- host_vars/cp1.yml --\nnic: '{{ ansible_eth0 }}'\nip: \"{{ "+template+" }}\"")
		wantVars(t, mustList(t, extra())[0], map[string]any{"ip": nil, "etcd_peer_url": nil})
	}
	wantInvalid(t, planError(t, extra("node=w1 ip={{ '192.0.2.0/24' | ipaddr(5) }}")), "ipaddr is not supported")
}

func TestALookupMayHaveADefault(t *testing.T) {
	ansibletest.Enter(t, cluster+"-- group_vars/all --\nansible_user: \"{{ lookup('env', 'NODEREMOVE_TEST_USER', default='ops') }}\"")
	wantVars(t, mustList(t, extra())[0], map[string]any{"ansible_user": "ops"})
	t.Setenv("NODEREMOVE_TEST_USER", "ci")
	wantVars(t, mustList(t, extra())[0], map[string]any{"ansible_user": "ci"})
}

func TestALimitMayNameLocalhost(t *testing.T) {
	ansibletest.Enter(t, cluster)
	cfg := extra("node=w1,w2")
	for _, cfg.Limit = range []string{"w1,localhost", "127.0.0.1,w1", "!w2:!localhost"} {
		wantTargets(t, cfg, "w1")
	}
	cfg.Limit = "localhost"
	wantInvalid(t, planError(t, cfg), "matches none")
	wantInvalid(t, planError(t, extra("node=localhost")), "matches no host")
}

func TestAnExtraVariableIsNeverAdvisedForWhatDiffersByHost(t *testing.T) {
	for file, settings := range map[string][]string{
		"host_vars/w1.yml": {"ansible_host: '{{ undefined_name }}'", "ansible_port: '{{ x }}'", "etcd_data_dir: /var/lib", "ansible_connection: winrm"},
		"group_vars/all":   {"ansible_host: '{{ inventory_hostname }}.{{ x }}'", "bin_dir: '{{ disk }}/bin'", "ip: ENC[AES256_GCM,data:aGk=]"},
	} {
		for _, setting := range settings {
			ansibletest.Enter(t, cluster+"-- "+file+" --\n"+setting)
			if err := planError(t, extra("node=w1")); err == nil || strings.Contains(err.Error(), " -e") {
				t.Errorf("%s: %v", setting, err)
			}
		}
	}
	wantInvalid(t, planError(t, extra("node=w1 drain_timeout={{ x }}")), "-e drain_timeout=VALUE")
}

func TestTagsInAnsibleCfgGetAWarning(t *testing.T) {
	ansibletest.Enter(t, cluster+"-- ansible.cfg --\n[tags]\nskip = reset\n")
	if got := mustLoad(t, extra()).Warnings(); len(got) != 1 || !strings.Contains(got[0], "ansible.cfg:2") {
		t.Errorf("got %q", got)
	}
}

func TestFilesAsOtherProgramsSaveThem(t *testing.T) {
	ansibletest.Enter(t, cluster+"-- .ssh/config --\nHost cp1 192.0.2.11\r  Port 2200\r")
	h := mustList(t, extra(`{"drain_timeout": 600.0}`))[0]
	if wantVars(t, h, map[string]any{"drain_timeout": 600}); h.Port != 2200 {
		t.Errorf("the port is %d", h.Port)
	}
}
