package jinja

import (
	"reflect"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
)

type vars map[string]any

func (v vars) Get(key string) (any, error) {
	if value, ok := v[key]; ok {
		return value, nil
	}
	return Undefined{Name: key}, nil
}

type scope struct {
	vars
	budget *input.Budget
}

func (scope) Lookup(plugin, term string) (string, error) {
	if term == "UNSET" {
		return "", Undefined{Name: term}
	}
	return plugin + ":" + term, nil
}

func (s scope) Budget() *input.Budget { return s.budget }

var big = strings.Repeat("x", 1<<20)

func render(b *input.Budget, source string) (any, error) {
	t, err := Parse(b, source)
	if err != nil {
		return nil, err
	}
	return t(scope{vars{
		"name": "Node-1.example.com", "n": 7, "empty": "", "null": nil, "list": []any{"a", "b", "c"},
		"map": vars{"a": vars{"b": "deep"}}, "big": big,
	}, b})
}

var good = map[string]any{
	"{{ n }}": 7, "/opt/{{ n }}/bin": "/opt/7/bin", "{ not a tag }": "{ not a tag }", "{{ true }}!": "True!",
	"{{ '}}' }}": "}}", "a {#- note -#} b": "ab", "a {{- n -}} b": "a7b", "{{\u00a0n\u00a0}}": 7,

	"{{ missing | default(22) }}": 22, "{{ missing.a[0] | d('x') }}": "x", "{{ missing | d(other) | d(1) }}": 1,
	"{{ n | default(missing) }}": 7, "{{ empty | default('x') }}": "", "{{ null | default('x') }}": nil,
	"{{ empty | default('x', true) }}": "x", "{{ empty | ansible.builtin.default('x', boolean=true) }}": "x",
	"{{ list[9] | d }}": "", "{{ ('a' if false) | d('b') }}": "b", "-{{ 'a' if false }}": "-",

	"{{ map.a['b'] }}": "deep", "{{ list[-1] }}{{ list.0 }}": "ca", "{{ list[1:] }}": []any{"b", "c"}, "{{ name[:-12] }}": "Node-1",
	"{{ map.get('z', 3) }}": 3, "{{ [n] + [1] }}": []any{7, 1}, "{{ 'a' ~ n + 'b' }}": "a7b",
	"{{ 1 + n * 2 }}": 15, "{{ -n // 2 }}": -4, "{{ -n % 2 }}": 1,

	"{{ 'a' in list and 'z' not in map }}": true, "{{ not n > 7 }}": true, "{{ 1 == true }}": true, "{{ empty or 'x' }}": "x",
	"{{ missing is defined and missing }}": false, "{{ null is not none }}": false,
	"{{ 'a' if n == 1 else 'b' if n == 7 else 'c' }}":                  "b",
	"{% if n < 1 %}a{% elif n < 9 %}\nb{% else %}c{% endif %}":         "b",
	"ssh{% if missing is defined %} -i {{ missing }}{% endif %}":       "ssh",
	"{%- if n -%}\n  x\n{%- else -%}\n{{ n | ipaddr(1) }}{%- endif %}": "x",

	"{{ name.split('.')[0] | lower }}": "node-1", "{{ name | replace('-', '_') | split('.') | first }}": "Node_1",
	`{{ name | regex_replace('^(\w+)-(\d).*', '\2\1') }}`: "1Node", "{{ list | join(',') }}": "a,b,c", "{{ list | length }}": 3,
	"{{ '2001:db8::1' | ansible.utils.ipwrap }}": "[2001:db8::1]", "{{ '/a/b' | dirname }}{{ '/a/b' | basename }}": "/ab",
	"{{ '22' | int + 1 }}": 23, "{{ 'no' | bool | ternary(1, 2) }}": 2, "{{ 'YQ==' | b64decode | upper }}": "A",
	"{{ 'a b' | quote }}": "'a b'", "{{ lookup('ansible.builtin.env', 'HO' + 'ME') }}": "env:HOME",
	"{{ lookup('env', 'UNSET') }}": "", "{{ lookup('env', 'UNSET', default=n) }}": 7, "{{ lookup('env', 'A', default=n) }}": "env:A",
	"{{ lookup('vars', 'n') }}": 7, "{{ missing | d(default_value=1) }}": 1, "{{ empty | d(n == 7, true) }}": true,
}

func TestTemplates(t *testing.T) {
	for source, want := range good {
		if got, err := render(ansibletest.SmallBudget(), source); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v, %v; want %#v", source, got, err, want)
		}
	}
}

var bad = map[string]string{
	"{{ missing }}/etcd":                    "missing is not defined",
	"{{ missing }}":                         "missing is not defined",
	"{{ null }}/etcd":                       "empty cannot be used as text",
	"/{{ list }}":                           "a list cannot be used as text",
	"{{ n | ipaddr | default('x') }}":       "the filter ipaddr is not supported",
	"{{ '10' | int(0, 16) }}":               "with these arguments is not supported",
	"{{ 'flase' | bool }}":                  "neither true nor false",
	"{{ name | int }}":                      "not a number",
	"{{ n + name }}":                        "cannot apply +",
	"{{ n // 0 }}":                          "division by zero",
	"{{ 1.5 }}":                             "a whole number",
	"{{ name | regex_replace('.*', 'x') }}": "could differ",
	"{{ n":                                  "expected }}",
	"{% for x in list %}{% endfor %}":       "only if is supported",
	"{% if n %}":                            "no {% endif %}",
	"{% endif %}":                           "no {% if %}",
	strings.Repeat("{{ big }}", 20):         "input budget",
	"{{ big | replace('x', big) }}":         "input budget",
	"{{ big | list }}":                      "input budget",
	"{{ big[0] | d('x') }}":                 "input budget",
	"{{ big | split('x') }}":                "input budget",
	"{{ big | regex_replace('x*y|x') }}":    "input budget",
	"{{ list | join(d=',') }}":              "with these arguments is not supported",
	"{{ " + strings.Repeat("(", 3000):       "longer than the limit",
}

func TestWhatCannotBeComputedExactlyIsAnError(t *testing.T) {
	for source, want := range bad {
		_, err := render(ansibletest.SmallBudget(), source)
		ansibletest.WantError(t, err, want)
	}
}

func FuzzTemplate(f *testing.F) {
	for source := range good {
		f.Add(source)
	}
	for source := range bad {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		ansibletest.WithinBudget(t, func(b *input.Budget) {
			got, err := render(b, source)
			if _, undefined := got.(Undefined); err == nil && (undefined || !Is(source) && got != source) {
				t.Errorf("%q gave %#v", source, got)
			}
		})
	})
}
