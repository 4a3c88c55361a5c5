// Package jinja evaluates the part of Jinja that inventories use for paths, names and addresses.
//
// A general engine would want every variable up front, and would render what it does not know as
// empty text. This one asks for a variable when it is used, and whatever it cannot compute exactly
// is an error. Templates may be passwords, so errors quote names and never literals.
package jinja

import (
	"cmp"
	"errors"
	"strings"
	"unicode"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// MaxTokens limits the tokens in a template, and with that its nesting and the
// stack.
const MaxTokens = 2000

// ErrUnsupported is a filter, test or function that this package does not have.
var ErrUnsupported = errors.New("not supported")

// Object is a map whose values are computed on demand. A value is nil, a bool, an int, a float64,
// a string, a []any, an Object or an [Undefined].
type Object interface {
	Get(key string) (any, error)
}

// Scope gives a template its variables and its lookup function.
type Scope interface {
	Object
	// Lookup returns an [Undefined] error for an environment variable that is not set.
	Lookup(plugin, term string) (string, error)
	// Budget is what the texts and lists that a template makes are drawn from.
	Budget() *input.Budget
}

// Undefined stands for a name that has no value. It is an error as soon as it is used, except by
// default() and "is defined".
type Undefined struct{ Name string }

func (u Undefined) Error() string { return u.Name + " is not defined" }

// noElse is the value of "a if false": undefined to default(), and else empty text.
var noElse = Undefined{}

// Template is a parsed template. One that is a single expression keeps that expression's type.
type Template func(Scope) (any, error)

// Is reports whether s holds template syntax.
func Is(s string) bool { return nextTag(s) >= 0 }

func nextTag(s string) int {
	for i := 0; i+1 < len(s); i++ {
		if s[i] == '{' && (s[i+1] == '{' || s[i+1] == '%' || s[i+1] == '#') {
			return i
		}
	}
	return -1
}

// Parse reads a template.
func Parse(b *input.Budget, source string) (t Template, err error) {
	p := &parser{rest: source}
	t, end := p.block()
	if end != "" {
		p.fail("{%% %s %%} has no {%% if %%}", end)
	}
	return t.defined, cmp.Or(b.Produce(len(source)+input.ItemSize*p.tokens), p.err)
}

// block reads up to the end of the source, or to an elif, else or endif, which it names.
func (p *parser) block() (t Template, end string) {
	var parts []Template
	for p.rest != "" && p.err == nil && end == "" {
		text, tag := p.text()
		if text != "" {
			parts = append(parts, constant(text))
		}
		switch tag {
		case "{{":
			p.advance()
			parts = append(parts, p.expression())
			p.closeTag("}}")
		case "{#":
			p.countToken()
			comment, rest, closed := strings.Cut(p.rest, "#}")
			if p.rest = rest; !closed {
				p.fail("{# is not closed")
			}
			p.trimAfter(strings.HasSuffix(comment, "-"), true)
		case "{%":
			p.advance()
			switch word := p.name(); word {
			case "if":
				parts = append(parts, p.ifBlock())
			case "elif", "else", "endif":
				end = word
			default:
				p.fail("of the {%% %%} statements, only if is supported")
			}
		}
	}
	if len(parts) == 1 {
		return parts[0], end
	}
	return concat(parts), end
}

// text reads plain text and the opening of the tag that follows it.
func (p *parser) text() (text, tag string) {
	i := nextTag(p.rest)
	if i < 0 {
		text, p.rest = p.rest, ""
		return text, ""
	}
	text, tag, p.rest = p.rest[:i], p.rest[i:i+2], p.rest[i+2:]
	if rest, trim := strings.CutPrefix(p.rest, "-"); trim {
		text, p.rest = strings.TrimRightFunc(text, unicode.IsSpace), rest
	}
	return text, tag
}

func (p *parser) closeTag(mark string) {
	if p.token.kind != tagEnd || !strings.HasSuffix(p.token.text, mark) {
		p.unexpected(mark)
	}
	p.trimAfter(strings.HasPrefix(p.token.text, "-"), mark == "%}")
}

// trimAfter drops the white space after a tag. Ansible turns on Jinja's trim_blocks.
func (p *parser) trimAfter(all, newline bool) {
	if all {
		p.rest = strings.TrimLeftFunc(p.rest, unicode.IsSpace)
	} else if newline {
		p.rest = strings.TrimPrefix(p.rest, "\n")
	}
}

func (p *parser) ifBlock() Template {
	condition := p.expression()
	p.closeTag("%}")
	then, end := p.block()
	otherwise := constant("")
	switch end {
	case "elif":
		return choose(condition, then, p.ifBlock())
	case "else":
		p.closeTag("%}")
		otherwise, end = p.block()
	}
	if end != "endif" {
		p.fail("{%% if %%} has no {%% endif %%}")
	}
	p.closeTag("%}")
	return choose(condition, then, otherwise)
}

func constant(v any) Template {
	return func(Scope) (any, error) { return v, nil }
}

func choose(condition, then, otherwise Template) Template {
	return func(s Scope) (any, error) {
		v, err := condition.defined(s)
		if err != nil {
			return nil, err
		}
		if truthy(v) {
			return then(s)
		}
		return otherwise(s)
	}
}

func concat(parts []Template) Template {
	return func(s Scope) (any, error) {
		values, err := evaluate(s, parts)
		if err != nil {
			return nil, err
		}
		return join(s.Budget(), values, "")
	}
}

// defined evaluates t, and makes an undefined result an error.
func (t Template) defined(s Scope) (any, error) {
	v, err := t(s)
	if u, ok := v.(Undefined); ok && u == noElse {
		return "", nil
	} else if ok {
		return nil, u
	}
	return v, err
}

func evaluate(s Scope, parts []Template) ([]any, error) {
	if err := s.Budget().Err(); err != nil {
		return nil, err
	}
	values := make([]any, len(parts))
	for i, part := range parts {
		var err error
		if values[i], err = part.defined(s); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// orUndefined turns the error of a variable that uses an undefined one back into a value, since
// default() covers that case too.
func orUndefined(v any, err error) (any, error) {
	if u, ok := errors.AsType[Undefined](err); ok {
		return u, nil
	}
	return v, err
}
