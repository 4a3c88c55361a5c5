package jinja

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
)

type tokenKind int

const (
	endOfText tokenKind = iota
	tagEnd
	word
	number
	sign
	quoted
)

// tokenSyntax has one group for each kind from tagEnd to sign.
var tokenSyntax = regexp.MustCompile(`^(?:(-?[}%]\})|([A-Za-z_]\w*)|(\d+)|([=!<>]=|//|[-+*/%~|.,:()\[\]{}<>=]))`)

type token struct {
	kind tokenKind
	text string
}

// parser keeps its first error and then sees only the end of the text, so that the grammar's
// functions need not pass errors along.
type parser struct {
	rest   string
	token  token
	tokens int
	err    error
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
	p.rest, p.token = "", token{}
}

func (p *parser) unexpected(want string) {
	p.fail("the template is malformed or uses unsupported syntax: expected %s", want)
}

func (p *parser) countToken() {
	if p.tokens++; p.tokens > MaxTokens {
		p.fail("the template is longer than the limit of %d tokens", MaxTokens)
	}
}

func (p *parser) advance() {
	p.rest = strings.TrimLeftFunc(p.rest, unicode.IsSpace)
	p.token = token{}
	if p.countToken(); p.rest == "" {
		return
	}
	if p.rest[0] == '"' || p.rest[0] == '\'' {
		inside, rest, closed := data.CutQuoted(p.rest)
		p.token, p.rest = token{quoted, inside}, rest
		if !closed {
			p.unexpected("a closing quote")
		}
		return
	}
	for kind, text := range tokenSyntax.FindStringSubmatch(p.rest) {
		if kind > 0 && text != "" {
			p.token, p.rest = token{tokenKind(kind), text}, p.rest[len(text):]
			return
		}
	}
	p.unexpected("a name, number or operator")
}

// at reports whether the next token is this keyword or sign.
func (p *parser) at(text string) bool {
	return p.token.text == text && (p.token.kind == word || p.token.kind == sign)
}

func (p *parser) take(text string) bool {
	if !p.at(text) {
		return false
	}
	p.advance()
	return true
}

func (p *parser) expect(text string) {
	if !p.take(text) {
		p.unexpected(text)
	}
}

func (p *parser) name() string {
	t := p.token
	if t.kind != word {
		p.unexpected("a name")
	}
	p.advance()
	return t.text
}
