package kubespray

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

const cluster = `
-- hosts --
[kube_control_plane]
cp1 ansible_host=192.0.2.11 ip=198.51.100.11
[etcd:children]
kube_control_plane
[kube_node]
cp1
w[1:2]
[other]
db
[all:vars]
ansible_user=deploy
`

func extra(vars ...string) Config { return Config{Inventories: []string{"hosts"}, ExtraVars: vars} }

func mustLoad(t testing.TB, cfg Config) *Inventory {
	t.Helper()
	inv, err := Load(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	return inv
}

func mustList(t testing.TB, cfg Config) []Host {
	t.Helper()
	hosts, err := mustLoad(t, cfg).Hosts()
	if err != nil {
		t.Fatal(err)
	}
	return hosts
}

func planError(t *testing.T, cfg Config) error {
	inv, err := Load(t.Context(), cfg)
	if err == nil {
		_, err = inv.NewPlan()
	}
	return err
}

func wantInvalid(t *testing.T, err error, parts ...string) {
	t.Helper()
	if ansibletest.WantError(t, err, parts...); !errors.Is(err, noderemove.ErrInvalid) {
		t.Errorf("%v is no ErrInvalid", err)
	}
}

func wantVars(t *testing.T, h Host, want map[string]any) {
	t.Helper()
	for name, value := range want {
		if !reflect.DeepEqual(h.Vars[name], value) {
			t.Errorf("%s of %s is %#v, want %#v", name, h.Name, h.Vars[name], value)
		}
	}
}

func summary(hosts []Host) string {
	var lines []string
	for _, h := range hosts {
		lines = append(lines, fmt.Sprint(h.Name, h.Roles))
	}
	return strings.Join(lines, " ")
}

func TestTheListingHasTypedValuesAndTheirSources(t *testing.T) {
	ansibletest.Enter(t, cluster+`
-- group_vars/k8s_cluster.yml --
kube_config_dir: /srv/k8s
kube_override_hostname: "{{ inventory_hostname | upper }}.example.com"
kube_apiserver_ip: "{{ subnet | ansible.utils.ipaddr(1) }}"
flush_iptables: "no"
`)
	hosts := mustList(t, extra("drain_retries=0 drain_timeout=6m reset_keep_paths=/a,/b"))
	if got := summary(hosts); got != "cp1[control-plane etcd worker] w1[worker] w2[worker]" {
		t.Fatal(got)
	}
	cp1 := hosts[0]
	wantVars(t, cp1, map[string]any{
		"drain_retries": 0, "drain_timeout": "6m", "drain_grace_period": 300, "flush_iptables": false, "reset_profile": "kubespray",
		"reset_keep_paths": []string{"/a", "/b"}, "kube_cert_dir": "/srv/k8s/ssl", "etcd_peer_url": "https://198.51.100.11:2380",
		"deploy_container_engine": true, "kube_apiserver_ip": nil,
	})
	if got := fmt.Sprintln(cp1.Sources["flush_iptables"], cp1.Sources["ip"], cp1.Sources["drain_retries"], cp1.Sources["bin_dir"]); got != "group_vars/k8s_cluster.yml:4 hosts:2 -e default\n" {
		t.Error(got)
	}
	cp1.Vars = nil
	const want = `{"name":"cp1","nodeName":"cp1.example.com","roles":["control-plane","etcd","worker"],"address":"192.0.2.11","port":22,"user":"deploy","vars":null}`
	if got, _ := json.Marshal(cp1); string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestOldGroupNamesGetTheRolesAndVariablesOfTheNewOnes(t *testing.T) {
	ansibletest.Enter(t, `
-- hosts --
[kube-master]
m
[kube-node]
n
[calico-rr]
r
[etcd]
m
-- group_vars/etcd --
bin_dir: /etcd
-- group_vars/k8s_cluster --
bin_dir: /cluster
-- group_vars/kube_node --
bin_dir: /node
-- kubespray/playbooks/group_vars/calico_rr --
bin_dir: "/{{ playbook_dir | basename }}"
-- kubespray/playbooks/remove_node.yml --
-- kubespray/group_vars/kube_node --
bin_dir: /unread
`)
	cfg := extra()
	cfg.Playbook = "kubespray/remove-node.yml"
	hosts := mustList(t, cfg)
	if got := summary(hosts); got != "m[control-plane etcd] n[worker] r[]" {
		t.Fatal(got)
	}
	for i, want := range []string{"/cluster", "/node", "/playbooks"} {
		wantVars(t, hosts[i], map[string]any{"bin_dir": want})
	}
}

func TestAGroupListedAsAHostIsAHostWithAWarning(t *testing.T) {
	ansibletest.Enter(t, "-- hosts --\n[kube_control_plane]\ncp1\n[etcd]\nkube_control_plane\netcd\n")
	if got := summary(mustList(t, extra())); got != "cp1[control-plane] kube_control_plane[etcd] etcd[etcd]" {
		t.Error(got)
	}
	if got := mustLoad(t, extra()).Warnings(); len(got) != 1 || !strings.HasPrefix(got[0], "hosts:4: kube_control_plane is listed as a host") {
		t.Errorf("warnings: %q", got)
	}
}

func TestAHostIsListedThoughItsConnectionCannotBeWorkedOut(t *testing.T) {
	for setting, want := range map[string]string{
		"ansible_ssh_common_args='-J {{ gateway }}'": "gateway is not defined",
		"ansible_private_key_file={{ key }}":         "key is not defined",
		"ansible_ssh_common_args=-F missing":         "missing",
	} {
		ansibletest.Enter(t, cluster+setting)
		h := mustList(t, extra())[0]
		if h.Address != "192.0.2.11" || h.User != "deploy" || len(h.Warnings) != 1 || !strings.Contains(h.Warnings[0], want) {
			t.Errorf("%s: got %s@%s with %q", setting, h.User, h.Address, h.Warnings)
		}
	}
	for _, vars := range []string{"ansible_user={{ x }}", "bin_dir={{ x }}", "ansible_become=ture"} {
		_, err := mustLoad(t, extra(vars)).Hosts()
		wantInvalid(t, err, "-e: ")
	}
}

func TestAMistypedVariableIsAnError(t *testing.T) {
	for _, c := range []struct{ inventory, extra, want string }{
		{"", "reset_node=false", "-e: reset_node would have no effect; did you mean reset_nodes?"},
		{"", `{"allow-ungraceful-removal": true}`, "did you mean allow_ungraceful_removal?"},
		{"", "Serial=1", "did you mean serial?"},
		{"", "dry_run=false", "did you mean --check?"},
		{"", "check_mode=yes", "did you mean --check?"},
		{"", "drain_only=true", "did you mean --drain-only?"},
		{"Bin_Dir=/opt", "", "hosts:12: Bin_Dir would have no effect; did you mean bin_dir?"},
		{"reset_node=false", "", "did you mean reset_nodes?"},
		{"dry_run=true", "", "did you mean --check?"},
	} {
		ansibletest.Enter(t, cluster+c.inventory+"\n")
		wantInvalid(t, planError(t, extra("node=w1", c.extra)), c.want)
	}
	wantInvalid(t, planError(t, Config{Options: map[string][]string{"reset_node": {"false"}}}), "no option")
}

func TestTheVariablesOfOtherRolesAreNoMistake(t *testing.T) {
	ansibletest.Enter(t, cluster+"reset_notes=unrelated\nSerial=CZ2931\ndry_run=false\n-- vars.yml --\nrack: 7\n")
	const playbooks = "kube_version=1.34 drain_nodes=false ignore_assert_errors=yes ansible_python_interpreter=/bin/python3"
	if err := planError(t, extra("node=w1 region=eu team=shop", playbooks)); err != nil {
		t.Error(err)
	}
	withoutInventory := Config{ExtraVars: []string{"node=w1", "@vars.yml", playbooks}}
	if err := planError(t, withoutInventory); err != nil {
		t.Errorf("without an inventory: %v", err)
	}
	withoutInventory.ExtraVars[1] = "rack=7"
	wantInvalid(t, planError(t, withoutInventory), "rack is not an option")
}

func TestTheZeroInventoryRefuses(t *testing.T) {
	var inv Inventory
	_, listErr := inv.Hosts()
	_, planErr := inv.NewPlan()
	if inv.Found() || inv.Warnings() != nil || listErr == nil || planErr == nil {
		t.Errorf("got %v and %v", listErr, planErr)
	}
}

func TestANodeNameThatDependsOnTheCloud(t *testing.T) {
	ansibletest.Enter(t, cluster+`
-- group_vars/all --
kube_override_hostname: >-
  {%- if cloud is defined and cloud in [ 'aws' ] -%}
  {%- else -%}
  {{ inventory_hostname }}.lan
  {%- endif -%}
`)
	for vars, want := range map[string]string{"": "cp1.lan", "cloud=aws": "cp1"} {
		if got := mustList(t, extra(vars))[0].NodeName; got != want {
			t.Errorf("with %q: got %s, want %s", vars, got, want)
		}
	}
}

func TestTargets(t *testing.T) {
	ansibletest.Enter(t, cluster)
	for want, cfg := range map[string]Config{
		"w2 w1":  {ExtraVars: []string{"node=cp1", `{"node": ["w2", "w1"]}`}},
		"db w1":  {ExtraVars: []string{"node=w1"}, Nodes: []string{"db"}},
		"w2":     {ExtraVars: []string{"node={{ groups.kube_node | last }}"}},
		"cp1 w2": {Nodes: []string{"kube_node"}, Limit: "!w1"},
	} {
		cfg.Inventories = []string{"hosts"}
		if got := strings.Join(mustLoad(t, cfg).targets, " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestABlankOrUnknownTargetNeverFallsBackToAGroup(t *testing.T) {
	ansibletest.Enter(t, cluster+"node=all\n")
	for vars, want := range map[string]string{
		"nodes=w1": "no target is named", "node=": "node is blank", "node=,": "node is blank", "node=' '": "node is blank",
		`{"node": []}`: "does not name any host", `{"node": null}`: "does not name any host", "node={{ unset }}": "unset is not defined",
		"node=w1,ww2": `"ww2" matches no host of the inventory; did you mean w2`, "node=w3": "--list-hosts shows",
		"node=node/etcd": `"node/etcd" matches no host`, "node=node/": "matches no host", "node=[]": "does not name any host", "node=!w1": "all other hosts",
		"node=w1:!w1": "no host is left", "node=w1, w2": "word 2",
	} {
		wantInvalid(t, planError(t, extra(vars)), want)
	}
	unknown, _ := errors.AsType[*noderemove.UnknownNameError](planError(t, extra("node=CP1")))
	if unknown == nil || !slices.Contains(unknown.Near, "cp1") {
		t.Errorf("got %#v", unknown)
	}
	cfg := extra("node=w1")
	cfg.Limit = "w2"
	wantInvalid(t, planError(t, cfg), "--limit: it matches none of w1")
}

func TestWhereTheInventoryComesFrom(t *testing.T) {
	ansibletest.Enter(t, cluster+"-- empty --\n-- conf/ansible.cfg --\n[defaults]\ninventory=../hosts\n")
	playbook := Config{Playbook: "remove-node.yml", Nodes: []string{"w1"}}
	wantInvalid(t, planError(t, playbook), "remove-node.yml needs an inventory")
	wantInvalid(t, planError(t, Config{Inventories: []string{"empty"}, Nodes: []string{"w1"}}), "matches no host")
	if hosts := mustList(t, Config{Inventories: []string{"empty"}}); hosts == nil || len(hosts) > 0 {
		t.Errorf("an inventory without hosts lists %#v", hosts)
	}
	t.Setenv("ANSIBLE_CONFIG", "conf")
	if !mustLoad(t, playbook).Found() {
		t.Error("ansible.cfg's inventory was not found")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Load(ctx, playbook); !errors.Is(err, context.Canceled) || errors.Is(err, noderemove.ErrInvalid) {
		t.Errorf("after cancellation: %v", err)
	}
}

func TestNoSecretIsListedOrPrinted(t *testing.T) {
	ansibletest.Enter(t, cluster+"ansible_ssh_pass=hunter2\n-- group_vars/all --\nansible_become_pass: "+ansibletest.VaultValue)
	cfg := extra("node=w1 ansible_sudo_pass=hunter2")
	cfg.Password, cfg.BecomePassword, cfg.SSHCommonArgs = "hunter2", "hunter2", "-o ProxyCommand='sshpass -p hunter2 ssh -W %h:%p gw'"
	inv := mustLoad(t, cfg)
	builder, err := inv.NewPlan()
	if err != nil {
		t.Fatal(err)
	}
	for _, v := range []any{cfg, &cfg, inv, builder, mustList(t, cfg)} {
		asJSON, _ := json.Marshal(v)
		if shown := fmt.Sprintf("%v %+[1]v %#[1]v %s", v, asJSON); strings.Contains(shown, "hunter2") {
			t.Errorf("%T shows a password: %s", v, shown)
		}
	}
}

func TestControlCharactersInAFileDoNotReachTheTerminal(t *testing.T) {
	ansibletest.Enter(t, "-- hosts --\n[g\x1bc:vars]\n")
	wantInvalid(t, planError(t, extra()), `[g\x1bc]`)
}

func BenchmarkList5000Hosts(b *testing.B) {
	ini, yaml := &strings.Builder{}, &strings.Builder{}
	ini.WriteString("[kube_control_plane]\nnode[0:2]\n[etcd:children]\nkube_control_plane\n[kube_node]\n")
	yaml.WriteString("kube_control_plane: {hosts: 'node[0:2]'}\netcd: {children: kube_control_plane}\nkube_node:\n  hosts:\n")
	for i := range 5000 {
		fmt.Fprintf(ini, "node%d ansible_host=10.1.%d.%d ip=10.2.%[2]d.%[3]d\n", i, i/256, i%256)
		fmt.Fprintf(yaml, "    node%d:\n      ansible_host: 10.1.%d.%d\n      ip: 10.2.%[2]d.%[3]d\n", i, i/256, i%256)
	}
	for format, text := range map[string]fmt.Stringer{"INI": ini, "YAML": yaml} {
		b.Run(format, func(b *testing.B) {
			ansibletest.Enter(b, "-- hosts --\n"+text.String()+`-- group_vars/k8s_cluster.yml --
kube_cert_dir: "{{ kube_config_dir }}/ssl"
ansible_ssh_common_args: "-o ProxyJump={{ ansible_user | default('deploy') }}@gateway"
`)
			b.ReportAllocs()
			for b.Loop() {
				hosts := mustList(b, extra())
				if _, err := json.Marshal(hosts); err != nil || len(hosts) != 5000 {
					b.Fatal(len(hosts), err)
				}
			}
		})
	}
}
