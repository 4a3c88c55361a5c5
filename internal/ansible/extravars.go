package ansible

import (
	"context"
	"strings"
	"unicode"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

var extraFlag = data.Pos{File: "-e"}

// readExtraVars reads one -e: name=value pairs, a YAML or JSON map, or @file.
func (inv *Inventory) readExtraVars(ctx context.Context, arg string) (err error) {
	var vars *data.Map
	switch arg = strings.TrimSpace(arg); {
	case arg == "":
	case arg == "@":
		err = extraFlag.Errorf("@ needs a file name")
	case arg[0] == '@':
		if vars, err = inv.readVarsFile(ctx, input.ExpandHome(arg[1:])); vars == nil && err == nil {
			err = data.Pos{File: arg[1:]}.Errorf("contains no variables; add some, or remove this -e argument")
		}
	case arg[0] == '{' || arg[0] == '[':
		vars, err = inv.parseMap(extraFlag.File, arg, "the argument", "variables")
		for name, e := range vars.All() {
			vars.Set(name, data.Entry{Value: e.Value, Pos: extraFlag})
		}
	default:
		vars, err = parsePairs(arg)
	}
	for name, e := range vars.All() {
		if old, ok := inv.extra.Get(name); ok && inv.mergeMaps {
			e.Value = inv.merge(old.Value, e.Value)
		}
		inv.extra.Set(name, e)
	}
	return err
}

func parsePairs(arg string) (*data.Map, error) {
	vars := &data.Map{}
	for n := 1; arg != ""; n++ {
		word, closed := firstWord(arg)
		if !closed {
			return nil, extraFlag.Errorf("a quote or {{ is not closed")
		}
		arg = strings.TrimSpace(arg[len(word):])
		name, value, ok := strings.Cut(word, "=")
		if !ok || !variableName.MatchString(name) {
			return nil, extraFlag.Errorf("word %d is not name=value; "+
				"write a list without spaces (node=a,b), quote a value that contains spaces, "+
				"and put @ before a file name", n)
		}
		if last := len(value) - 1; last > 0 && value[0] == value[last] && (value[0] == '"' || value[0] == '\'') {
			value = value[1:last]
		}
		vars.Set(name, data.Entry{Value: data.Unescape(value), Pos: extraFlag})
	}
	return vars, nil
}

var templateEnds = map[string]string{"{{": "}}", "{%": "%}"}

// firstWord ends at the first blank outside quotes and template tags.
func firstWord(s string) (word string, closed bool) {
	for rest := s; rest != ""; {
		end, isTag := templateEnds[rest[:min(2, len(rest))]]
		closed = true
		switch c := rest[0]; {
		case c < unicode.MaxASCII && unicode.IsSpace(rune(c)):
			return s[:len(s)-len(rest)], true
		case c == '"' || c == '\'':
			_, rest, closed = data.CutQuoted(rest)
		case isTag:
			_, rest, closed = strings.Cut(rest, end)
		case c == '\\' && len(rest) > 1:
			rest = rest[2:]
		default:
			rest = rest[1:]
		}
	}
	return s, closed
}
