package ansible

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
)

func TestEachPlaceBeatsThoseBeforeIt(t *testing.T) {
	places := []string{
		"default", "all:vars", "parent:vars", "child:vars", "a/group_vars/all", "b/group_vars/all", "play/group_vars/all",
		"a/group_vars/parent", "a/group_vars/child", "b/group_vars/parent", "play/group_vars/parent",
		"host line", "a/host_vars/h", "play/host_vars/h", "-e",
	}
	for n, strongest := range places {
		ini, files := "[parent:children]\nchild\n[child]\nh\n", "-- b/hosts --\n"
		o := sources("a/hosts", "b/hosts")
		o.PlaybookDir, o.Defaults = "play", &data.Map{}
		for _, place := range slices.Backward(places[:n+1]) {
			switch {
			case place == "default":
				o.Defaults.Set("v", data.Entry{Value: place})
			case place == "-e":
				o.ExtraVars = []string{"v=first", "v=-e"}
			case place == "host line":
				ini += "[child]\nh v='host line'\n"
			case strings.HasSuffix(place, ":vars"):
				ini += fmt.Sprintf("[%s]\nv=%[1]s\n", place)
			default:
				files += fmt.Sprintf("-- %s --\nv: %[1]s\n", place)
			}
		}
		ansibletest.Enter(t, files+"-- a/hosts --\n"+ini)
		wantVars(t, mustLoad(t, o), "h", map[string]any{"v": strongest})
	}
}

func TestGroupsOfOneDepthGoByPriorityThenName(t *testing.T) {
	ansibletest.Enter(t, `
-- hosts --
[b]
h
[a]
h
[c]
h
[a:vars]
ansible_group_priority=2
-- group_vars/a --
v: a
-- group_vars/b --
{v: b, w: b, ansible_group_priority: 9}
-- group_vars/c --
{v: c, w: c}
`)
	wantVars(t, mustLoad(t, sources("hosts")), "h", map[string]any{"v": "a", "w": "c"})
}

func TestWhichFilesOfGroupVarsCount(t *testing.T) {
	ansibletest.Enter(t, `
-- hosts --
h
[unused]
-- group_vars/unused.yml --
[broken
-- group_vars/all.yml --
hidden: 1
-- group_vars/all/a.yml --
v: 1
-- group_vars/all/b/c.json --
{
  "v": 2
}
-- group_vars/all/comment.yaml --
# nothing
-- group_vars/all/x.d/y.yml --
v: 3
-- group_vars/all/y~ --
v: 4
-- group_vars/all/z.yml.bak --
v: 5
-- host_vars/h.yml --
w: yml
-- host_vars/h.yaml --
w: yaml
`)
	inv := mustLoad(t, sources("hosts"))
	wantVars(t, inv, "h", map[string]any{"v": 2, "w": "yml", "hidden": nil})
	if v, _ := inv.Var("h", "v"); filepath.ToSlash(v.Pos.String()) != "group_vars/all/b/c.json:2" || v.Origin != FromInventory {
		t.Errorf("v is from %s, origin %d", v.Pos, v.Origin)
	}
}

func TestTemplatesAreEvaluatedOnDemand(t *testing.T) {
	chain := "v0: end\n"
	for i := range maxTemplateDepth + 1 {
		chain += fmt.Sprintf("v%d: '{{ v%d }}'\n", i+1, i)
	}
	ansibletest.Enter(t, `
-- hosts --
[g]
h.example.com
other ansible_host=192.0.2.1 own="{{ inventory_hostname }}"
-- token --
from a file
-- group_vars/all --
short: "{{ inventory_hostname_short }} {{ group_names | join }} {{ ansible_host }}"
peer: "{{ hostvars[groups['g'][1]].ansible_host }} {{ hostvars['other']['own'] }}"
looked_up: "{{ lookup('env', 'GREETING') }} {{ lookup('file', inventory_dir + '/token') }}"
folded: >
  {{ 6 * 7 }}
raw: !unsafe "{{ nope }}"
via_raw: "{{ raw }}"
map: {good: "{{ folded }}", bad: "{{ nope }}"}
item: "{{ map.good }}"
rescued: "{{ undefined | default('x') }}"
undefined: "{{ nope }}/data"
loop: "{{ pool | default('x') }}"
pool: "{{ loop }}"
fact: "{{ ansible_hostname | default('x') }}"
generated: "{{ lookup('password', '/x') }}"
`+chain)
	t.Setenv("GREETING", "{{ hello }}")
	inv := mustLoad(t, sources("hosts"))
	wantVars(t, inv, "h.example.com", map[string]any{
		"short": "h g h.example.com", "peer": "192.0.2.1 other", "looked_up": "{{ hello }} from a file",
		"via_raw": "{{ nope }}", "item": 42, "rescued": "x",
	})
	for name, want := range map[string]string{
		"undefined": "all:11: undefined: nope is not defined", "loop": "depends on itself", "generated": `"password" is not supported`,
		"fact": "ansible_hostname is only known to a running playbook", fmt.Sprint("v", maxTemplateDepth+1): "deeper than the limit",
	} {
		_, err := inv.Var("other", name)
		ansibletest.WantError(t, err, want)
	}
}

func TestMapsAreReplacedUnlessAnsibleCfgMergesThem(t *testing.T) {
	ansibletest.Enter(t, "-- hosts --\nall: {vars: {m: {a: 1}, v: '{{ m.a | d(0) }}'}, hosts: {h: {m: {b: 2}}}}")
	o := sources("hosts")
	wantVars(t, mustLoad(t, o), "h", map[string]any{"v": 0})
	o.MergeMaps = true
	wantVars(t, mustLoad(t, o), "h", map[string]any{"v": 1})
}

var extraVars = map[string]map[string]any{
	"a=1 b=false":             {"a": "1", "b": "false"},
	`a="x y" b='p=q' c=`:      {"a": "x y", "b": "p=q", "c": ""},
	"a={{ b | upper }} b=x":   {"a": "X"},
	`{"a": 1, "b": [false]}`:  {"a": 1, "b": []any{false}},
	"{a: no}":                 {"a": false},
	"@vars.yml":               {"a": true},
	"node=web:&db:!n1 b=~n.*": {"node": "web:&db:!n1", "b": "~n.*"},
}

func TestExtraVars(t *testing.T) {
	ansibletest.Enter(t, "-- vars.yml --\na: yes\n-- empty --\n-- list.yml --\n- a")
	for arg, want := range extraVars {
		wantVars(t, mustLoad(t, Options{ExtraVars: []string{arg}}), "", want)
	}
	for arg, want := range map[string]string{
		"node=a, b": "-e: word 2 is not name=value", "./vars.yml": "put @ before", "a='x": "not closed",
		"[1]": "is a list", "@list.yml": "list.yml:1", "@empty": "contains no variables", "@missing": "missing: ", "{a: 1": "not valid YAML",
	} {
		_, err := Load(t.Context(), input.New(), Options{ExtraVars: []string{arg}})
		ansibletest.WantError(t, err, want)
	}
}

func FuzzExtraVars(f *testing.F) {
	for arg := range extraVars {
		f.Add(arg)
	}
	f.Fuzz(func(t *testing.T, arg string) {
		var vars *data.Map
		ansibletest.WithinBudget(t, func(*input.Budget) { vars, _ = parsePairs(strings.TrimSpace(arg)) })
		for name := range vars.All() {
			if !strings.Contains(arg, name+"=") {
				t.Errorf("%q does not set %q", arg, name)
			}
		}
	})
}

func TestVault(t *testing.T) {
	ansibletest.Enter(t, "-- hosts --\nh\n-- right --\npw\n-- wrong --\npx\n-- script --\n#!/bin/sh\necho pw\n"+
		"-- sealed --\n"+ansibletest.VaultFile+"-- group_vars/all --\nuse: '{{ secret }}'\nsecret: "+ansibletest.VaultValue)
	o := sources("hosts")
	if _, err := mustLoad(t, o).Var("h", "use"); !errors.Is(err, ErrLocked) {
		t.Errorf("an inline value without a password: %v", err)
	}
	o.ExtraVars = []string{"@sealed"}
	_, err := Load(t.Context(), input.New(), o)
	ansibletest.WantError(t, err, "sealed: encrypted", "--vault-password-file")
	o.VaultPasswordFiles = []string{"wrong"}
	_, err = Load(t.Context(), input.New(), o)
	ansibletest.WantError(t, err, "sealed: the vault password is wrong")

	for _, c := range []struct{ files, passwords []string }{
		{files: []string{"wrong", "right"}}, {files: []string{"script"}}, {[]string{"wrong", "absent"}, []string{"px", "pw\n"}},
	} {
		o.VaultPasswordFiles, o.VaultPasswords = c.files, c.passwords
		wantVars(t, mustLoad(t, o), "h", map[string]any{"use": "hunter2", "bin_dir": "/opt/sealed"})
	}
}

const someConfig = `[defaults]
inventory = a.ini,
  /b.ini ; comment
Remote_User: deploy
private_key_file = keys/id
host_key_checking = True
vault_identity_list = dev@dev.pw, prod@prompt
[inventory]
ignore_patterns = ^old
[ssh_connection]
ssh_args = "-F ssh.cfg"
`

func TestSettingsComeFromTheEnvironmentThenTheFile(t *testing.T) {
	ansibletest.Enter(t, "-- ansible.cfg --\nbroken\n-- conf/ansible.cfg --\n"+someConfig)
	_, err := ReadSettings(t.Context(), input.New())
	ansibletest.WantError(t, err, "ansible.cfg:1")
	if err := os.Chmod(".", 0o777); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadSettings(t.Context(), input.New()); err != nil {
		t.Errorf("the file of a world-writable directory was read: %v", err)
	}

	t.Setenv("ANSIBLE_CONFIG", "conf")
	t.Setenv("ANSIBLE_HOST_KEY_CHECKING", "False")
	s, err := ReadSettings(t.Context(), input.New())
	if got := fmt.Sprint(s.Inventories, s.VaultIDs, s.ignores("older", false), err); got != "[conf/a.ini /b.ini] [dev@dev.pw prod@prompt] true <nil>" {
		t.Fatal(got)
	}
	wantVars(t, mustLoad(t, Options{Settings: Settings{Defaults: s.Defaults}}), "", map[string]any{
		"ansible_user": "deploy", "ansible_private_key_file": "conf/keys/id", "ansible_host_key_checking": "False", "ansible_ssh_args": "-F ssh.cfg",
	})
	t.Setenv("ANSIBLE_INVENTORY", "c.ini")
	if s, _ := ReadSettings(t.Context(), input.New()); !slices.Equal(s.Inventories, []string{"c.ini"}) {
		t.Errorf("with ANSIBLE_INVENTORY: %q", s.Inventories)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(someConfig)
	f.Add("[a\n=\n[inventory]\nignore_patterns=(")
	f.Fuzz(func(t *testing.T, text string) {
		ansibletest.WithinBudget(t, func(b *input.Budget) {
			if s, err := parseSettings(b, "file", text); err == nil && slices.Contains(s.Inventories, "") {
				t.Errorf("a blank inventory in %q", s.Inventories)
			}
		})
	})
}
