package ansible

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
)

func sources(paths ...string) Options { return Options{Settings: Settings{Inventories: paths}} }

func mustLoad(t *testing.T, o Options) *Inventory {
	t.Helper()
	inv, err := Load(t.Context(), input.New(), o)
	if err != nil {
		t.Fatal(err)
	}
	return inv
}

func fromText(text string) (*Inventory, error) { return fromTextWithin(input.New(), text) }

func fromTextWithin(b *input.Budget, text string) (*Inventory, error) {
	inv := newInventory(b)
	if err := inv.readText("f", text); err != nil {
		return nil, err
	}
	return inv, inv.reconcile()
}

func wantMembers(t *testing.T, inv *Inventory, group, want string) {
	t.Helper()
	if got := strings.Join(inv.Members(group), " "); got != want {
		t.Errorf("%s has %q, want %q", group, got, want)
	}
}

func wantVars(t *testing.T, inv *Inventory, host string, want map[string]any) {
	t.Helper()
	for name, value := range want {
		if got, err := inv.Var(host, name); err != nil || !reflect.DeepEqual(got.Value, value) {
			t.Errorf("%s of %s is %#v, %v; want %#v", name, host, got.Value, err, value)
		}
	}
}

var oneInventory = map[string]string{
	"INI": `
; comment
stray
[top:children]
nodes  # comment
[nodes:vars]
zone = a
[nodes]
n[01:02]:2222	rack=7
[2001:db8::1]:2200
[top]
boss
`,
	"YAML": `# comment
all:
  hosts:
    stray: ""
  children:
    top:
      children:
        nodes:
          vars: {zone: a}
          hosts:
            n[01:02]:2222: {rack: 7}
            "[2001:db8::1]:2200":
      hosts: boss
      misplaced: {hosts: {}}
`,
	"JSON in the layout of YAML": `{"ungrouped": {"hosts": {"stray": null}}, "top": {"hosts": {"boss": {}}, "children": {"nodes":
		{"vars": {"zone": "a"}, "hosts": {"n[01:02]:2222": {"rack": 7}, "[2001:db8::1]:2200": null}}}}}`,
	"the output of --list": `{"_meta": {"hostvars": {"n02": {"rack": 7, "ansible_port": 2222}, "2001:db8::1": {"ansible_port": 2200}, "gone": {}}},
		"all": {"children": ["ungrouped", "top", "empty"]}, "ungrouped": ["stray"], "top": {"hosts": ["boss"], "children": ["nodes"]},
		"nodes": {"hosts": ["n01", "n02", "2001:db8::1"], "vars": {"zone": "a"}}}`,
}

func TestEveryFormatReadsAlikeWhateverItsNameAndLineEnds(t *testing.T) {
	ansibletest.Enter(t, "")
	for format, text := range oneInventory {
		t.Run(format, func(t *testing.T) {
			for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", " \t\r\n")} {
				// Executable, as every file is on a Windows disk.
				if err := os.WriteFile("hosts.yaml", []byte(saved), 0o700); err != nil {
					t.Fatal(err)
				}
				inv := mustLoad(t, sources("hosts.yaml"))
				wantMembers(t, inv, "all", "stray boss n01 n02 2001:db8::1")
				wantMembers(t, inv, "top", "boss n01 n02 2001:db8::1")
				wantMembers(t, inv, "ungrouped", "stray")
				wantVars(t, inv, "n02", map[string]any{"ansible_port": 2222, "rack": 7, "zone": "a"})
				wantVars(t, inv, "2001:db8::1", map[string]any{"ansible_port": 2200})
			}
		})
	}
}

func TestHostLinesAreSplitAsAShellWould(t *testing.T) {
	inv, err := fromText(`h a="22" b='"22"' c=a\ b d="a\"b\n" e= f=x=y g='-o P="ssh -W %h:%p"' h=a#b i=1`)
	if err != nil {
		t.Fatal(err)
	}
	wantVars(t, inv, "h", map[string]any{
		"a": 22, "b": "22", "c": "a b", "d": `a"b\n`, "e": "", "f": "x=y", "g": `-o P="ssh -W %h:%p"`, "h": "a", "i": nil,
	})
}

func TestRanges(t *testing.T) {
	for pattern, want := range map[string]string{
		"n[08:10]": "n08 n09 n10", "[a:c]x": "ax bx cx", "n[1:5:2]": "n1 n3 n5", "n[:2]": "n0 n1 n2",
		"n[3:1]": "", "r[1:2]n[a:b]": "r1na r1nb r2na r2nb",
	} {
		if got, err := expandRanges(input.New(), pattern); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, %v; want %q", pattern, got, err, want)
		}
	}
}

func deepGroups() (text string) {
	for i := range maxGroupDepth + 1 {
		text += fmt.Sprintf("[g%d:children]\ng%d\n[g%[2]d]\n", i, i+1)
	}
	return text
}

var badInventories = map[string]string{
	"[g]\nh ansible_password=my hunter2": "f:2: word 3",
	"[g]\nansible_password=hunter2":      "f:2: found a variable where a host name is expected",
	"[g]\nh a='hunter2":                  "f:2: a quote is not closed",
	"[g]\nh a={{ x }}":                   "f:2: word 3",
	"[g]\nh ; note":                      "f:2: word 2",
	"[g]\nh a=“x”":                       "f:2: typographic quotes",
	"[g]\nh\u200b":                       "f:2: a host name contains",
	"[g]\nh:":                            "f:2: a host name cannot",
	"[g]\n[g:vars]\nhunter2":             "f:3: a line under [g:vars]",
	"[g]\n[g:children]\nh a=1":           "f:3: a line under [g:children]",
	"[g]\n[gg:vars]\na=1":                `f:2: the group "gg" is never declared`,
	"[g:children]\ntypo":                 `f:2: the group "typo" is never declared`,
	"[g:child]":                          "f:1: [g:child] is not a valid section",
	"[kube node]":                        "f:1: a section is",
	"[kube_node\nh":                      "f:1: a [ is not closed",
	"[a:children]\nb\n[b:children]\na":   "f:1: groups are children of each other (a in b in a)",
	"[a:children]\nall":                  "children of each other",
	"n[1:9999999999999999999999]":        "f:1: more hosts than the limit",
	"n[1:999][1:999]":                    "f:1: more hosts than the limit",
	"n[01:100]":                          "f:1: a range with leading zeros",
	"n[1-3]":                             "f:1: a range must be",
	"n[1:3:0]":                           "f:1: a range must be",
	deepGroups():                         "deeper than the limit",

	"g:\n  hosts:\n    - a":                   "f:2: hosts of g is a list",
	"g:\n  hosts:\n    a\n    b":              "f:2: hosts of g is text",
	"g:\n  hosts:\n  a:":                      `f:3: Ansible would skip "a"`,
	"g:\n  hosts:\n    a:\n    user: hunter2": "f:4: a host of g is text",
	"```ini\n[g]\nh\n```":                     "f:1: not valid YAML: a Markdown fence",
	"// note\n{\"g\": [\"a\"]}":               "f:1: not valid YAML: a comment must start with #",
	"g:\n  hosts:\u00a0a\n  vars: {}":         "f:2: not valid YAML: a no-break space",
	"- a":                                     "f:1: the inventory is a list",
	"plugin: aws_ec2":                         "f:1: inventory plugins need Ansible",
	`{"g": {"hosts": ["a", 5]}}`:              "f:1: hosts of g must be names",
	`{"g": {"hosts": ["a"], "host": ["b"]}}`:  `correct "host"`,
	`{"g": {"hosts": ["a"]`:                   "not valid YAML",
}

func TestAFileThatHalfParsesIsRefusedWithoutQuotingAPassword(t *testing.T) {
	for text, want := range badInventories {
		_, err := fromText(text)
		if ansibletest.WantError(t, err, want); strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%v quotes a value", err)
		}
	}
}

func TestHostLinesThatMultiplyAreRefusedByTheBudget(t *testing.T) {
	var groups strings.Builder
	for i := range 10_000 {
		fmt.Fprintf(&groups, "[g%d]\nh\n", i)
	}
	for _, text := range []string{groups.String(), strings.Repeat("n[1:9999] a=1 b=2\n", 10), strings.Repeat("n[1:9999][2:1]\n", 100)} {
		_, err := fromTextWithin(ansibletest.SmallBudget(), text)
		ansibletest.WantError(t, err, "f:", "input budget")
	}
}

func TestADirectoryIsReadInOrderWithoutItsClutter(t *testing.T) {
	ansibletest.Enter(t, `
-- inv/10-hosts.ini --
a x=1
-- inv/20/more --
all: {hosts: {a: {x: 2}, b: }}
-- inv/group_vars/all.yml --
y: 3
-- inv/credentials/key --
secret
-- inv/README.md --
words of a readme
-- inv/.hidden --
c
-- inv/old~ --
d
-- only/inventory.ini --
e
-- empty/README.md --
`)
	o := sources("inv/")
	o.IgnoreExtensions = []string{".orig"}
	inv := mustLoad(t, o)
	wantMembers(t, inv, "all", "a b")
	wantVars(t, inv, "a", map[string]any{"x": 2, "y": 3})

	o = sources("inv", "only", "f,g:22")
	o.IgnoreExtensions = []string{".ini"}
	inv = mustLoad(t, o)
	wantMembers(t, inv, "all", "a b e f g")
	if at, _ := inv.Declared("a"); !strings.Contains(at.File, "more") {
		t.Errorf("a is from %s, though .ini is ignored", at)
	}
	for source, want := range map[string]string{"empty": "contains no inventory", "nowhere": "nowhere: ", " ": "blank"} {
		_, err := Load(t.Context(), input.New(), sources(source))
		ansibletest.WantError(t, err, want)
	}
}

const scripts = `
-- meta --
#!/bin/sh
[ "$1" = --list ] && echo '{"g": ["a"], "_meta": {"hostvars": {"a": {"x": 1}}}}'
-- plain --
#!/bin/sh
if [ "$1" = --list ]; then echo '{"g": {"hosts": ["b"]}}'; else echo "{\"x\": \"$1 $2\"}"; fi
-- failing --
#!/bin/sh
echo 'no state file' >&2; exit 3
-- chatty --
#!/bin/sh
echo 'hello {}'
-- endless --
#!/bin/sh
exec cat /dev/zero
-- orphan --
#!/no/such/python
`

func TestScripts(t *testing.T) {
	ansibletest.Enter(t, scripts)
	inv := mustLoad(t, sources("meta", "plain"))
	wantMembers(t, inv, "g", "a b")
	wantVars(t, inv, "a", map[string]any{"x": 1})
	wantVars(t, inv, "b", map[string]any{"x": "--host b"})
	for script, want := range map[string]string{
		"failing": "exit status 3): no state file", "chatty": "not one JSON object", "endless": "input budget", "orphan": "cannot be run",
	} {
		_, err := Load(t.Context(), input.New(), sources(script))
		ansibletest.WantError(t, err, script+": ", want)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := runScript(ctx, input.New(), "meta", "--list"); !errors.Is(err, context.Canceled) {
		t.Errorf("after cancellation: %v", err)
	}
}

func FuzzInventory(f *testing.F) {
	for _, text := range oneInventory {
		f.Add(text)
	}
	for text := range badInventories {
		f.Add(text)
	}
	f.Add("all:\n  vars: {a: &a xy, b: '{{ a }}{{ a }}', c: '{{ b | list | join(b) }}', d: [*a, *a, {e: '{{ c }}'}], f: '{{ hostvars.n1.d[2].e }}'}\n  hosts: n[1:9]")
	f.Fuzz(func(t *testing.T, text string) {
		ansibletest.WithinBudget(t, func(b *input.Budget) {
			inv, err := fromTextWithin(b, text)
			if err != nil {
				return
			}
			all := inv.Members("all")
			if len(all) != len(inv.hosts) {
				t.Errorf("all has %d of %d hosts", len(all), len(inv.hosts))
			}
			if strings.Contains(text, "lookup") { // it could open any file
				return
			}
			// The product reads a fixed number of variables on each host.
			defined := inv.Definitions()
			for _, host := range all {
				for _, d := range defined[:min(len(defined), 20)] {
					if _, err := inv.Var(host, d.Name); errors.Is(err, input.ErrBudget) {
						return
					}
				}
			}
		})
	})
}
