package data

import (
	"cmp"
	"errors"
	"regexp"
	"regexp/syntax"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// ErrRegexp is an expression that does not compile.
var ErrRegexp = errors.New("not a regular expression in RE2 syntax")

// Regexp compiles an expression, and returns about how many steps it takes for each byte of text.
func Regexp(b *input.Budget, expression string) (re *regexp.Regexp, steps int, err error) {
	// The parser writes out a class such as \pL, which has hundreds of ranges.
	if err := b.Fits(4 * input.ItemSize * (len(expression) + 100*count(expression, `\p`, `\P`))); err != nil {
		return nil, 0, err
	}
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, 0, ErrRegexp
	}
	steps = instructions(parsed)
	if err := cmp.Or(b.Fits(8*input.ItemSize*steps), b.Produce(8*steps)); err != nil {
		return nil, 0, err
	}
	if re, err = regexp.Compile(expression); err != nil {
		return nil, 0, ErrRegexp
	}
	return re, steps, nil
}

func instructions(re *syntax.Regexp) int {
	n := 1 + len(re.Rune)/2
	for _, sub := range re.Sub {
		n += instructions(sub)
	}
	return n * max(1, re.Min, re.Max)
}
