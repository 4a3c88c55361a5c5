package data

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
)

// bare drops order and positions.
func bare(v any) any {
	switch v := v.(type) {
	case *Map:
		m := map[string]any{}
		for key, e := range v.All() {
			m[key] = bare(e.Value)
		}
		return m
	case []any:
		list := []any{}
		for _, item := range v {
			list = append(list, bare(item))
		}
		return list
	}
	return v
}

var literals = map[string]any{
	"22": 22, `"22"`: "22", "True": true, "true": "true", "yes": "yes", "None": nil, "": "",
	"010": "010", "00": 0, "0x10": 16, "1_000": 1000, "-5": -5, "1.10": 1.1, "1e3": 1000.0,
	"10.0.0.1": "10.0.0.1", "360s": "360s", "99999999999999999999": "99999999999999999999",
	"5 # note": 5, "abc # note": "abc # note", "'a' # note": "a", `"a" b`: `"a" b`, `"open`: `"open`,
	`"a\"b\d\n"`: "a\"b\\d\n", "(1)": 1, "1,2": []any{1, 2}, `["a", 'b',]`: []any{"a", "b"}, "[a]": "[a]",
	`{"a": {"b": 1}}`: map[string]any{"a": map[string]any{"b": 1}}, `{"a": true}`: `{"a": true}`, "{{ x }}": "{{ x }}",
}

func TestLiteralTypesAsPythonDoes(t *testing.T) {
	for text, want := range literals {
		if got := bare(Literal(text, Pos{})); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v, want %#v", text, got, want)
		}
	}
}

var yamlValues = map[string]any{
	"yes": true, "Off": false, "oFF": "oFF", "n": "n", `"yes"`: "yes", "~": nil, "": nil,
	"010": 8, "08": "08", "0o10": "0o10", "0x1F": 31, "1_000": 1000, "1:30": 90, "1.10": 1.1, "1e3": "1e3", "1.0e+3": 1000.0,
	"2001:0:0:0:0:0:0:1": "2001:0:0:0:0:0:0:1", "2024-01-02": "2024-01-02",
	"!!str 5": "5", "!unsafe '{{ x }}'": Verbatim("{{ x }}"), "!vault abc": Vaulted("abc"),
	"{a: 1, a: 2}": map[string]any{"a": 2},
	"{a: 0, <<: [{a: 1, b: 1}, {b: 2, c: 2}]}": map[string]any{"a": 0, "b": 1, "c": 2},
	"[&x {a: 1}, *x]":                          []any{map[string]any{"a": 1}, map[string]any{"a": 1}},
	"\n\ta:\n\t\tb: 1":                         map[string]any{"a": map[string]any{"b": 1}},
	"1\n---\n# nothing more":                   1,
}

func TestParseFollowsYAML11(t *testing.T) {
	for text, want := range yamlValues {
		got, err := Parse(input.New(), "f", "key: "+text)
		if err != nil || !reflect.DeepEqual(bare(got), map[string]any{"key": want}) {
			t.Errorf("%s: got %#v, %v; want %#v", text, bare(got), err, want)
		}
	}
}

const someJSON = `{
	"z": 1e3,
	"a": [7, null, {"__ansible_unsafe": "{{"}, {"__ansible_vault": "v"}, "\ud83d\ude00"]
}`

func TestJSONKeepsOrderLinesAndTags(t *testing.T) {
	got, err := Parse(input.New(), "f", someJSON)
	want := &Map{}
	want.Set("z", Entry{1000.0, Pos{"f", 2}})
	want.Set("a", Entry{[]any{7, nil, Verbatim("{{"), Vaulted("v"), "😀"}, Pos{"f", 3}})
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
}

func aliasBomb() string {
	bomb := "a0: &a0 [x, x]\n"
	for i := range 60 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	return bomb
}

var badYAML = map[string]string{
	"a: 1\nb: {{ x }}":         "f:2: a key must be text",
	"a:\n  b: 1\n\tc: 2":       "f:3: not valid YAML: indented with a tab",
	"a: 1\n---\nb: 2":          "f:2: a second YAML document",
	"// note\n{\n \"a\": 1\n}": "f:1: not valid YAML: a comment must start with #",
	"a: &a [*a]":               "f:1: an alias refers",
	"a: {<<: 5}":               "f:1: << needs a map",
	"a: 1\nb: 'hunter2":        "f:2: not valid YAML",
	"password: *hunter2":       "names no anchor",
	"password: !hunter2":       "f:1: unknown YAML tag",
	"a:\n\u00a0\u00a0b: 1":     "f:2: a no-break space",
	aliasBomb():                "input budget",
	nested("a: ", ""):          "deeper than the limit",
	nested(`{"a": `, "}\n"):    "deeper than the limit",
}

func nested(before, after string) string {
	return before + strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1) + after
}

func TestBadYAMLIsNamedAndNotQuoted(t *testing.T) {
	for text, want := range badYAML {
		_, err := Parse(input.New(), "f", text)
		if ansibletest.WantError(t, err, want); strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%v quotes a value", err)
		}
	}
}

func TestCleanReadsWhatEditorsSave(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("é\r\nb\r\n")
	for _, raw := range []string{"é\nb\n", "\ufeffé\r\nb\r\n", "é \t\rb\r", utf16} {
		if got, err := Clean("f", []byte(raw)); got != "é\nb\n" || err != nil {
			t.Errorf("%q: got %q, %v", raw, got, err)
		}
	}
	_, err := Clean("f", []byte("a\nb\x00"))
	ansibletest.WantError(t, err, "f:2", "UTF-8")
}

func TestDenseDocumentsAreRefusedByTheBudget(t *testing.T) {
	for _, text := range []string{"a: [" + strings.Repeat("1,", 100_000) + "]", `{"a": [` + strings.Repeat("1,", 300_000) + "1]}"} {
		_, err := Parse(ansibletest.SmallBudget(), "f", text)
		ansibletest.WantError(t, err, "f:", "input budget")
	}
}

func TestALongMapKeepsItsOrderAndFindsEveryKey(t *testing.T) {
	m := &Map{}
	for i := range 6 * shortMap {
		m.Set(strconv.Itoa(i%(3*shortMap)), Entry{Value: i})
	}
	place := 0
	for key := range m.All() {
		if e, _ := m.Get(key); key != strconv.Itoa(place) || e.Value != place+3*shortMap {
			t.Errorf("%s is at %d, with %v", key, place, e.Value)
		}
		place++
	}
	if _, found := m.Get("other"); found || place != 3*shortMap {
		t.Errorf("it has %d keys; other: %t", place, found)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(someJSON)
	for text := range yamlValues {
		f.Add("key: " + text)
	}
	for text := range badYAML {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ansibletest.WithinBudget(t, func(b *input.Budget) {
			if _, err := Parse(b, "file", text); err != nil && !strings.HasPrefix(err.Error(), "file:") {
				t.Errorf("%v does not name the file", err)
			}
		})
	})
}

func FuzzLiteral(f *testing.F) {
	for text := range literals {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ansibletest.WithinBudget(t, func(b *input.Budget) {
			if DrawLine(b, text) != nil {
				return
			}
			if s, ok := Literal(text, Pos{}).(string); ok && s != text && !strings.ContainsAny(text, `"'`) {
				t.Errorf("%q, which has no quotes, became %q", text, s)
			}
		})
	})
}
