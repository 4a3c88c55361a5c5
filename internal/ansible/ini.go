package ansible

import (
	"cmp"
	"errors"
	"regexp"
	"strings"
	"unicode"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
)

var (
	sectionLine  = regexp.MustCompile(`^\[([^:\]\s]+)(?::(\w+))?\]\s*(?:#.*)?$`)
	childLine    = regexp.MustCompile(`^([^:\]\s=]+)\s*(?:#.*)?$`)
	variableName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.\-/]*$`)
)

type iniReader struct {
	inv     *Inventory
	group   *group
	section string
	// undeclared are groups that only :vars or :children have named so far.
	undeclared map[string]bool
}

func (inv *Inventory) readINI(file, text string) error {
	r := iniReader{inv: inv, group: inv.groups["ungrouped"], undeclared: map[string]bool{}}
	at := data.Pos{File: file}
	for line := range strings.Lines(text) {
		at.Line++
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		if err := data.DrawLine(inv.budget, line); err != nil {
			return at.Wrap(err)
		}
		if err := r.line(line, at); err != nil {
			return err
		}
	}
	for _, g := range inv.groupOrder {
		if r.undeclared[g.name] {
			return g.at.Errorf("the group %q is never declared; correct the name, or add a line [%s]", g.name, g.name)
		}
	}
	return nil
}

func (r *iniReader) line(line string, at data.Pos) error {
	if line[0] == '[' {
		if m := sectionLine.FindStringSubmatch(line); m != nil {
			return r.startSection(m[1], m[2], at)
		}
		if strings.HasSuffix(line, "]") && !strings.Contains(line, "=") {
			return at.Errorf("a section is [group], [group:vars] or [group:children], without spaces")
		}
	}
	switch r.section {
	case "vars":
		vars := &data.Map{}
		if !setINIVariable(vars, line, at) {
			return at.Errorf("a line under [%s:vars] must be name=value", r.group.name)
		}
		return cmp.Or(at.Wrap(r.inv.budget.Produce(entrySize)), r.group.setVars(vars))
	case "children":
		m := childLine.FindStringSubmatch(line)
		if m == nil {
			return at.Errorf("a line under [%s:children] must be one group's name", r.group.name)
		}
		r.mention(m[1])
		return r.inv.addChild(r.group, m[1], at)
	}
	return r.hostLine(line, at)
}

func (r *iniReader) startSection(name, section string, at data.Pos) error {
	r.mention(name)
	r.section = section
	switch section {
	case "", "hosts", "children":
		delete(r.undeclared, name)
	case "vars":
	default:
		return at.Errorf("[%s:%s] is not a valid section; write :vars or :children", name, section)
	}
	r.group = r.inv.group(name, at)
	return nil
}

func (r *iniReader) mention(name string) {
	if r.inv.groups[name] == nil {
		r.undeclared[name] = true
	}
}

func (r *iniReader) hostLine(line string, at data.Pos) error {
	words, err := splitHostLine(line)
	if err != nil {
		return at.Wrap(err)
	}
	vars := &data.Map{}
	for i, word := range words[1:] {
		if !setINIVariable(vars, word, at) {
			return at.Errorf("word %d of this host line is not name=value; put no spaces around =, quote a value that contains spaces "+
				"or {{ }}, and start a comment with #", i+2)
		}
	}
	return r.inv.addHosts(r.group, words[0], vars, at)
}

func setINIVariable(vars *data.Map, assignment string, at data.Pos) bool {
	name, value, ok := strings.Cut(assignment, "=")
	if name = strings.TrimSpace(name); !ok || !variableName.MatchString(name) {
		return false
	}
	vars.Set(name, data.Entry{Value: data.Literal(strings.TrimSpace(value), at), Pos: at})
	return true
}

// splitHostLine splits as Python's shlex does, where # starts a comment even inside a word.
func splitHostLine(line string) ([]string, error) {
	var (
		words           []string
		word            strings.Builder
		quote           rune
		inWord, escaped bool
	)
	for _, r := range line {
		if r == '#' && quote == 0 && !escaped {
			break
		}
		switch {
		case escaped:
			if escaped = false; quote != 0 && r != quote && r != '\\' {
				word.WriteByte('\\')
			}
			word.WriteRune(r)
		case r == '\\' && quote != '\'':
			escaped, inWord = true, true
		case quote != 0 && r == quote:
			quote = 0
		case quote != 0:
			word.WriteRune(r)
		case r == '"' || r == '\'':
			quote, inWord = r, true
		case strings.ContainsRune("“”‘’", r):
			return nil, errors.New("typographic quotes are not valid quotes; replace them with plain quotes")
		case !unicode.IsSpace(r):
			inWord = true
			word.WriteRune(r)
		case inWord:
			words, inWord = append(words, word.String()), false
			word.Reset()
		}
	}
	if quote != 0 || escaped {
		return nil, errors.New("a quote is not closed, or the line ends in a backslash; each host must be on one line")
	}
	if inWord {
		words = append(words, word.String())
	}
	return words, nil
}
