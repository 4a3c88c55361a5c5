package reset

import (
	"path"
	"slices"
	"strings"
)

// isInside reports whether p is dir or lies below it. Both are clean and absolute.
func isInside(p, dir string) bool {
	return p == dir || isBelow(p, dir)
}

func isBelow(p, dir string) bool {
	return p != dir && (dir == "/" || strings.HasPrefix(p, dir) && p[len(dir)] == '/')
}

func isInsideAny(p string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return isInside(p, dir) })
}

func isBelowAny(p string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return isBelow(p, dir) })
}

func inside(dir string, paths []string) []string {
	return where(paths, func(p string) bool { return isBelow(p, dir) })
}

// outermost sorts paths, and drops those that another one holds.
func outermost(paths []string) []string {
	sorted := slices.Compact(slices.Sorted(slices.Values(paths)))
	return slices.DeleteFunc(slices.Clone(sorted), func(p string) bool {
		for ; p != path.Dir(p); p = path.Dir(p) {
			if _, found := slices.BinarySearch(sorted, path.Dir(p)); found {
				return true
			}
		}
		return false
	})
}

// matchesAny reports whether a name matches one of the patterns, which blanks separate.
func matchesAny(name, patterns string) bool {
	for pattern := range strings.FieldsSeq(patterns) {
		if matched, _ := path.Match(pattern, name); matched { // the patterns are constants
			return true
		}
	}
	return false
}

// where returns the items that pass the test, in a new slice.
func where[T any](items []T, test func(T) bool) (passed []T) {
	for _, item := range items {
		if test(item) {
			passed = append(passed, item)
		}
	}
	return passed
}

// convert returns the results of a function for each item.
func convert[From, To any](items []From, to func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, to(item))
	}
	return converted
}
