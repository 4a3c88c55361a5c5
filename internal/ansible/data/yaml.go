package data

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// Parse reads a document as Ansible does: as JSON if it is that, and else as YAML 1.1.
func Parse(b *input.Budget, file, text string) (any, error) {
	if IsJSON(text) {
		return parseJSON(b, file, text)
	}
	release, err := b.Borrow(treeSize(text))
	if err != nil {
		return nil, FileError(file, err)
	}
	defer release()
	text = expandTabs(text)
	var value any
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return value, nil
		} else if err != nil {
			return nil, syntaxError(file, text, err)
		}
		r := yamlReader{budget: b, file: file, anchored: map[*yaml.Node]anchored{}}
		next, err := r.value(doc.Content[0], 0)
		switch {
		case err != nil:
			return nil, err
		case next != nil && value != nil:
			return nil, Pos{file, doc.Line}.Errorf("a second YAML document starts here; remove the ---")
		case next != nil:
			value = next
		}
	}
}

// treeSize estimates the memory of the YAML library, which builds a whole tree and cannot be
// interrupted. Each node needs one of a few marks in the text.
func treeSize(text string) int {
	const node = 200
	return 4*len(text) + node*(2*count(text, ": ", ":\n", ":\t", ",", "?", "{")+count(text, "- ", "-\n", "-\t", "[", "#"))
}

// IsJSON reports whether text is one JSON object.
func IsJSON(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

var yamlProblem = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)

// yamlSlips are causes of syntax errors that are hard to see, or that the library does not name.
var yamlSlips = []struct {
	sign   *regexp.Regexp
	remedy string
}{
	{regexp.MustCompile(`^ *\t`), "indented with a tab among lines with spaces; use spaces"},
	{regexp.MustCompile(`(^ *|[:-])\x{a0}`), "a no-break space is used instead of a plain space; retype it"},
	{regexp.MustCompile("^```"), "a Markdown fence; remove the lines with ```"},
	{regexp.MustCompile(`^\s*/[/*]`), "a comment must start with #"},
}

var tabIndent, spaceIndent = regexp.MustCompile(`(?m)^\t+`), regexp.MustCompile(`(?m)^ [ \t]*[^#\s]`)

// expandTabs accepts a file that is indented with tabs throughout. Among lines that are indented
// with spaces, a tab's width would be a guess.
func expandTabs(text string) string {
	if !strings.Contains(text, "\n\t") || spaceIndent.MatchString(text) {
		return text
	}
	return tabIndent.ReplaceAllStringFunc(text, strings.NewReplacer("\t", "  ").Replace)
}

func syntaxError(file, text string, err error) error {
	at, problem := Pos{File: file}, err.Error()
	if m := yamlProblem.FindStringSubmatch(problem); m != nil {
		at.Line, _ = strconv.Atoi(m[1])
		problem = m[2]
	}
	if strings.HasPrefix(problem, "unknown anchor") {
		// The library quotes the name, which may be a password that starts with a star.
		problem = "a value starts with * but names no anchor"
	}
	// The library's line can be off by one or two, in either direction.
	number := 0
	for line := range strings.Lines(text) {
		if number++; number < at.Line-2 || number > at.Line+2 {
			continue
		}
		for _, slip := range yamlSlips {
			if slip.sign.MatchString(line) {
				return Pos{file, number}.Errorf("not valid YAML: %s", slip.remedy)
			}
		}
	}
	return at.Errorf("not valid YAML: %s; check the indentation and quotes here and just below", problem)
}

type yamlReader struct {
	file     string
	anchored map[*yaml.Node]anchored
	budget   *input.Budget
	// size is the bytes drawn so far. An alias counts as a copy, since each use is evaluated by itself.
	size int
}

func (r *yamlReader) draw(bytes int, at Pos) error {
	r.size += bytes
	return at.Wrap(r.budget.Produce(bytes))
}

type anchored struct {
	value any
	size  int
}

func (r *yamlReader) value(n *yaml.Node, depth int) (value any, err error) {
	at := Pos{r.file, n.Line}
	if depth > MaxDepth {
		return nil, at.Errorf("nested deeper than the limit of %d levels", MaxDepth)
	}
	before := r.size
	if err := r.draw(input.ItemSize+len(n.Value), at); err != nil {
		return nil, err
	}
	switch n.Kind {
	case yaml.AliasNode:
		target, done := r.anchored[n.Alias]
		if !done {
			return nil, at.Errorf("an alias refers to a key or to the value that contains it; write the value in full")
		}
		return target.value, r.draw(target.size, at)
	case yaml.MappingNode:
		value, err = r.mapping(n, depth)
	case yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			if list[i], err = r.value(item, depth+1); err != nil {
				return nil, err
			}
		}
		value = list
	default:
		value, err = scalar(n, at)
	}
	if n.Anchor != "" {
		r.anchored[n] = anchored{value, r.size - before}
	}
	return value, err
}

func (r *yamlReader) mapping(n *yaml.Node, depth int) (*Map, error) {
	own, merged := &Map{}, &Map{}
	for i := 0; i < len(n.Content); i += 2 {
		key := n.Content[i]
		at := Pos{r.file, key.Line}
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		if key.Kind != yaml.ScalarNode {
			return nil, at.Errorf("a key must be text; a value that starts with {{ needs quotes around it")
		}
		if err := r.draw(input.ItemSize+len(key.Value), at); err != nil {
			return nil, err
		}
		if strings.HasPrefix(key.Value, "\u00a0") || strings.Contains(key.Value, ":\u00a0") {
			return nil, at.Errorf("a no-break space is used where YAML needs a plain space; retype it")
		}
		if key.Anchor != "" {
			r.anchored[key] = anchored{key.Value, len(key.Value)}
		}
		value, err := r.value(n.Content[i+1], depth+1)
		if err != nil {
			return nil, err
		}
		if key.Tag != "!!merge" {
			own.Set(key.Value, Entry{value, at})
			continue
		}
		bases, isList := value.([]any)
		if !isList {
			bases = []any{value}
		}
		// The first of several bases wins.
		for j := len(bases) - 1; j >= 0; j-- {
			base, ok := bases[j].(*Map)
			if !ok {
				return nil, at.Errorf("<< needs a map, and this is %s", Kind(bases[j]))
			}
			merged.Update(base)
		}
	}
	if merged.Len() == 0 {
		return own, nil
	}
	merged.Update(own)
	return merged, nil
}
