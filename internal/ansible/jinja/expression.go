package jinja

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// The functions below are Jinja's grammar, from the loosest binding to the tightest.

func (p *parser) expression() Template {
	then := p.disjunction()
	if !p.take("if") {
		return then
	}
	condition, otherwise := p.disjunction(), constant(noElse)
	if p.take("else") {
		otherwise = p.expression()
	}
	return choose(condition, then, otherwise)
}

func (p *parser) disjunction() Template { return p.logical("or", p.conjunction) }
func (p *parser) conjunction() Template { return p.logical("and", p.negation) }

func (p *parser) logical(operator string, operand func() Template) Template {
	left := operand()
	if !p.take(operator) {
		return left
	}
	right := p.logical(operator, operand)
	return func(s Scope) (any, error) {
		v, err := left.defined(s)
		if err != nil || truthy(v) == (operator == "or") {
			return v, err
		}
		return right(s)
	}
}

func (p *parser) negation() Template {
	if p.take("not") {
		return negate(p.negation())
	}
	left := p.binary(0)
	switch operator := p.token.text; {
	case p.take("not"):
		p.expect("in")
		return negate(operate("in", left, p.binary(0)))
	case slices.ContainsFunc([]string{"==", "!=", "<", "<=", ">", ">=", "in"}, p.take):
		return operate(operator, left, p.binary(0))
	}
	return left
}

func negate(t Template) Template { return choose(t, constant(false), constant(true)) }

var binaryLevels = [][]string{{"+", "-"}, {"~"}, {"*", "//", "%"}}

func (p *parser) binary(level int) Template {
	if level == len(binaryLevels) {
		return p.filtered()
	}
	left := p.binary(level + 1)
	for {
		operator := p.token.text
		if !slices.ContainsFunc(binaryLevels[level], p.take) {
			return left
		}
		left = operate(operator, left, p.binary(level+1))
	}
}

func (p *parser) filtered() Template {
	t := p.signed()
	for {
		switch {
		case p.take("|"):
			name := p.name()
			for p.take(".") { // a collection's prefix, as in ansible.builtin.default
				name = p.name()
			}
			t = applyFilter(name, t, p.arguments())
		case p.take("is"):
			if p.take("not") {
				t = negate(applyTest(p.name(), t))
			} else {
				t = applyTest(p.name(), t)
			}
		default:
			return t
		}
	}
}

func (p *parser) signed() Template {
	if p.take("-") {
		return operate("-", constant(0), p.signed())
	}
	t := p.primary()
	for {
		switch {
		case p.take("["):
			t = p.subscript(t)
		case !p.take("."):
			return t
		case p.token.kind == number:
			t = operate("[]", t, constant(p.integer()))
		default:
			if name := p.name(); p.at("(") {
				t = applyMethod(name, t, p.arguments())
			} else {
				t = operate("[]", t, constant(name))
			}
		}
	}
}

func (p *parser) subscript(t Template) Template {
	from, to := constant(0), constant(math.MaxInt)
	if !p.at(":") {
		if from = p.expression(); p.take("]") {
			return operate("[]", t, from)
		}
	}
	if p.expect(":"); !p.at("]") {
		to = p.expression()
	}
	p.expect("]")
	return call("a slice", function{2, 2, slice}, t, arguments{list: []Template{from, to}})
}

func (p *parser) primary() Template {
	switch t := p.token; {
	case t.kind == quoted:
		p.advance()
		// Ansible leaves backslashes in {{ }} alone, so that '\1' reaches regex_replace.
		return constant(strings.NewReplacer(`\'`, `'`, `\"`, `"`).Replace(t.text))
	case t.kind == number:
		return constant(p.integer())
	case p.take("("):
		inner := p.expression()
		p.expect(")")
		return inner
	case p.take("["):
		var items []Template
		p.commaSeparated("]", func() { items = append(items, p.expression()) })
		return func(s Scope) (any, error) { return evaluate(s, items) }
	}
	switch name := p.name(); {
	case name == "true" || name == "True":
		return constant(true)
	case name == "false" || name == "False":
		return constant(false)
	case name == "none" || name == "None":
		return constant(nil)
	case p.at("("):
		return applyFunction(name, p.arguments())
	default:
		return func(s Scope) (any, error) { return s.Get(name) }
	}
}

func (p *parser) integer() int {
	n, err := strconv.Atoi(p.token.text)
	if err != nil || strings.HasPrefix(p.rest, ".") && len(p.rest) > 1 && '0' <= p.rest[1] && p.rest[1] <= '9' {
		p.unexpected("a whole number")
	}
	p.advance()
	return n
}

type arguments struct {
	list  []Template
	named map[string]Template
}

// take removes the argument at this place or with this name, or returns usual. Take the last first.
func (a *arguments) take(place int, name string, usual Template) Template {
	if t, ok := a.named[name]; ok {
		delete(a.named, name)
		return t
	}
	if place >= 0 && place == len(a.list)-1 {
		usual, a.list = a.list[place], a.list[:place]
	}
	return usual
}

func (p *parser) arguments() (args arguments) {
	if !p.take("(") {
		return args
	}
	args.named = map[string]Template{}
	p.commaSeparated(")", func() {
		if next := strings.TrimSpace(p.rest); p.token.kind != word || !strings.HasPrefix(next, "=") || strings.HasPrefix(next, "==") {
			args.list = append(args.list, p.expression())
			return
		}
		name := p.name()
		p.expect("=")
		args.named[name] = p.expression()
	})
	return args
}

func (p *parser) commaSeparated(end string, item func()) {
	for p.err == nil && !p.take(end) {
		if item(); !p.at(end) {
			p.expect(",")
		}
	}
}
