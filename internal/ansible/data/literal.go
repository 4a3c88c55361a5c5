package data

import (
	"regexp"
	"strconv"
	"strings"
)

// Literal types a value from an INI file: as a Python literal if it is one, and else as it stands.
func Literal(s string, at Pos) any {
	p := literalParser{rest: s, at: at}
	items, comma, ok := p.items("", 0)
	switch {
	case !ok || len(items) == 0:
		return s
	case comma:
		return items
	}
	return items[0]
}

var (
	pythonWord  = regexp.MustCompile(`^[-+]?[\w.]+([eE][-+]\d+)?`)
	pythonInt   = regexp.MustCompile(`^[-+]?(0+|[1-9][\d_]*|0[xXoObB]\w+)$`)
	pythonFloat = regexp.MustCompile(`^[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)$`)
)

type literalParser struct {
	rest string
	at   Pos
}

// take consumes a mark. The empty mark is the end of the text, or a comment.
func (p *literalParser) take(mark string) (ok bool) {
	p.rest = strings.TrimLeft(p.rest, " \t")
	if mark == "" {
		return p.rest == "" || p.rest[0] == '#'
	}
	p.rest, ok = strings.CutPrefix(p.rest, mark)
	return ok
}

func (p *literalParser) items(end string, depth int) (items []any, comma, ok bool) {
	items = []any{}
	for !p.take(end) {
		item, ok := p.value(depth + 1)
		if !ok {
			return nil, false, false
		}
		items = append(items, item)
		if !p.take(",") {
			return items, comma, p.take(end)
		}
		comma = true
	}
	return items, comma, true
}

func (p *literalParser) value(depth int) (any, bool) {
	switch {
	case depth > MaxDepth || p.take(""):
		return nil, false
	case p.take("["):
		items, _, ok := p.items("]", depth)
		return items, ok
	case p.take("("):
		items, comma, ok := p.items(")", depth)
		if len(items) == 1 && !comma {
			return items[0], ok
		}
		return items, ok
	case p.take("{"):
		return p.dict(depth)
	case p.rest[0] == '"' || p.rest[0] == '\'':
		s, rest, ok := CutQuoted(p.rest)
		p.rest = rest
		return Unescape(s), ok
	case !strings.ContainsAny(p.rest[:1], "TFN+-.0123456789"):
		return nil, false
	}
	word := pythonWord.FindString(p.rest)
	p.rest = p.rest[len(word):]
	switch {
	case word == "True" || word == "False":
		return word == "True", true
	case word == "None":
		return nil, true
	case pythonInt.MatchString(word):
		n, err := strconv.ParseInt(word, 0, 0)
		return int(n), err == nil
	case pythonFloat.MatchString(word):
		f, err := strconv.ParseFloat(word, 64)
		return f, err == nil
	}
	return nil, false
}

func (p *literalParser) dict(depth int) (any, bool) {
	m := &Map{}
	for !p.take("}") {
		key, ok := p.value(depth + 1)
		name, isText := Text(key)
		if !ok || !isText || !p.take(":") {
			return nil, false
		}
		value, ok := p.value(depth + 1)
		if !ok {
			return nil, false
		}
		m.Set(name, Entry{value, p.at})
		if !p.take(",") {
			return m, p.take("}")
		}
	}
	return m, true
}

// CutQuoted splits s, which starts with a quote, into what the quotes hold and what follows them.
func CutQuoted(s string) (inside, rest string, closed bool) {
	for i := 1; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case s[0]:
			return s[1:i], s[i+1:], true
		}
	}
	return "", "", false
}

// Unescape decodes backslash escapes. As in Python, an unknown one stays as it is.
func Unescape(s string) string {
	var b strings.Builder
	for {
		i := strings.IndexByte(s, '\\')
		if i < 0 || i == len(s)-1 {
			return b.String() + s
		}
		b.WriteString(s[:i])
		quote := byte('"')
		if s[i+1] == '\'' {
			quote = '\''
		}
		r, _, rest, err := strconv.UnquoteChar(s[i:], quote)
		if err != nil {
			r, rest = '\\', s[i+1:]
		}
		b.WriteRune(r)
		s = rest
	}
}
