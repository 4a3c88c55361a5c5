package ansible

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

const (
	maxNameLength = 255
	letters       = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

var (
	errTooManyHosts = fmt.Errorf("more hosts than the limit of %d; check the ranges", maxHosts)
	errLongName     = fmt.Errorf("a host name is longer than the limit of %d bytes", maxNameLength)
	errRange        = errors.New("a range must be [first:last] or [first:last:step], of numbers or of letters")

	bracketedWithPort = regexp.MustCompile(`^\[([^\[\]]*:.*:.*|[\d.]+)\]:(\d+)$`)
	nameWithPort      = regexp.MustCompile(`^((?:[^:\[\]]|\[[^\]]*\])+):(\d+)$`)
)

// cutPort splits host:2222 and [2001:db8::1]:2222. The port is nil if there is none.
func cutPort(s string) (name string, port any) {
	if !strings.Contains(s, ":") {
		return s, nil
	}
	for _, syntax := range []*regexp.Regexp{bracketedWithPort, nameWithPort} {
		if m := syntax.FindStringSubmatch(s); m != nil {
			if n, err := strconv.Atoi(m[2]); err == nil {
				return m[1], n
			}
		}
	}
	return s, nil
}

// checkHostName does not quote the name: what stands in its place may be a variable with a password.
func checkHostName(name string) error {
	switch {
	case strings.Contains(name, "="):
		return errors.New("found a variable where a host name is expected; put it after the name, or under [group:vars]")
	case name == "" || name[0] == '-' || strings.HasSuffix(name, ":"):
		return errors.New("a host name cannot be empty, start with - or end with a colon; is this YAML in an INI file?")
	case strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsGraphic(r) || unicode.IsSpace(r) || r == unicode.ReplacementChar || strings.ContainsRune(",]", r)
	}):
		return errors.New("a host name contains a space, a comma, a stray bracket or an invisible character; retype it")
	}
	return nil
}

// expandRanges writes out each [first:last:step] in a name.
func expandRanges(b *input.Budget, pattern string) ([]string, error) {
	if len(pattern) > maxNameLength {
		return nil, errLongName
	}
	head, rest, found := strings.Cut(pattern, "[")
	if !found {
		return []string{pattern}, nil
	}
	inside, rest, closed := strings.Cut(rest, "]")
	if !closed {
		return nil, errors.New("a [ is not closed")
	}
	items, err := rangeItems(inside)
	if err != nil {
		return nil, err
	}
	if err := b.Produce(len(items) * input.ItemSize); err != nil {
		return nil, err
	}
	tails, err := expandRanges(b, rest)
	if err != nil {
		return nil, err
	}
	if len(items)*len(tails) > maxHosts {
		return nil, errTooManyHosts
	}
	if err := b.Produce(len(items) * len(tails) * (input.ItemSize + len(pattern))); err != nil {
		return nil, err
	}
	var names []string
	for _, item := range items {
		for _, tail := range tails {
			names = append(names, head+item+tail)
		}
	}
	return names, nil
}

func rangeItems(inside string) ([]string, error) {
	bounds := strings.Split(inside, ":")
	if len(bounds) == 2 {
		bounds = append(bounds, "1")
	}
	if len(bounds) != 3 {
		return nil, errRange
	}
	width := 0
	if len(bounds[0]) > 1 && bounds[0][0] == '0' {
		if width = len(bounds[0]); len(bounds[1]) != width {
			return nil, errors.New("a range with leading zeros needs the same number of digits at both ends")
		}
	}
	format := func(i int) string { return fmt.Sprintf("%0*d", width, i) }
	first, last, step := natural("0"+bounds[0]), natural(bounds[1]), natural(bounds[2])
	if first < 0 && len(bounds[0]) == 1 && len(bounds[1]) == 1 {
		first, last = strings.Index(letters, bounds[0]), strings.Index(letters, bounds[1])
		format = func(i int) string { return letters[i : i+1] }
	}
	if first < 0 || last < 0 || step < 1 {
		return nil, errRange
	}
	if (last-first)/step >= maxHosts {
		return nil, errTooManyHosts
	}
	var items []string
	for i := first; i <= last; i += step {
		items = append(items, format(i))
	}
	return items, nil
}

// natural returns -1 for what is not a number. A number too large becomes 2^30-1.
func natural(s string) int {
	n, err := strconv.ParseUint(s, 10, 30)
	if errors.Is(err, strconv.ErrSyntax) {
		return -1
	}
	return int(n)
}
