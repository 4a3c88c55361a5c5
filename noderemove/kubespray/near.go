package kubespray

import "strings"

// near returns up to three names that differ from name by case, a domain, or one or two
// neighbouring characters.
func near(name string, known []string) []string {
	var byDistance [3][]string
	short := func(s string) string {
		s, _, _ = strings.Cut(strings.ToLower(s), ".")
		return s
	}
	for _, other := range known {
		a, b := short(name), short(other)
		for a != "" && b != "" && a[0] == b[0] {
			a, b = a[1:], b[1:]
		}
		for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
			a, b = a[:len(a)-1], b[:len(b)-1]
		}
		if d := max(len(a), len(b)); d < min(len(byDistance), len(name)) {
			byDistance[d] = append(byDistance[d], other)
		}
	}
	for _, names := range byDistance {
		if len(names) > 0 {
			return names[:min(len(names), 3)]
		}
	}
	return nil
}
