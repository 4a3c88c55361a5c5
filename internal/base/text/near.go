package text

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Near returns up to three known names that differ from name by a typo or by a
// domain. A name that differs only in its number is left out: that is another
// machine, not a misspelling.
func Near(name string, known []string) []string {
	const longestName = 253
	if len(name) > longestName {
		return nil
	}
	distance := func(other string) int {
		if DifferByDomain(name, other) {
			return 0
		}
		return levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(other))
	}
	near := slices.DeleteFunc(slices.Clone(known), func(other string) bool {
		return other == "" || distance(other) > min(2, max(1, len(name)/2)) || differByNumber(name, other)
	})
	slices.SortFunc(near, func(a, b string) int { return cmp.Or(distance(a)-distance(b), strings.Compare(a, b)) })
	near = slices.Compact(near)
	return near[:min(3, len(near))]
}

var digits = regexp.MustCompile(`\d+`)

func differByNumber(a, b string) bool {
	return !strings.EqualFold(a, b) && strings.EqualFold(digits.ReplaceAllString(a, "0"), digits.ReplaceAllString(b, "0"))
}

// DifferByDomain reports whether one name is the other with a domain added.
func DifferByDomain(a, b string) bool {
	return strings.HasPrefix(a, b+".") || strings.HasPrefix(b, a+".")
}
