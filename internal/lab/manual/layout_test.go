package manual_test

import (
	"go/parser"
	"go/token"
	"path"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/kubenoderemove/kube-noderemove/"

// rows returns the row of each package that the table in docs/architecture.md names.
func rows(t *testing.T) map[string]int {
	t.Helper()
	named := map[string]int{}
	page := files(t, ".md")["docs/architecture.md"]
	for _, line := range regexp.MustCompile("(?m)^\\| (\\d) \\| (`.*?`) \\|").FindAllStringSubmatch(page, -1) {
		for name := range strings.SplitSeq(line[2], ", ") {
			named[strings.Trim(name, "`")], _ = strconv.Atoi(line[1])
		}
	}
	return named
}

func TestEachPackageKeepsToItsRow(t *testing.T) {
	named := rows(t)
	// The simulated cluster is built from the project's own test helpers, which may import anything.
	const helpers = 6
	named["internal/lab"], named["noderemove/noderemovetest"], named["examples"] = helpers, helpers, helpers
	rowOf := func(dir string) int {
		for above := dir; above != "."; above = path.Dir(above) {
			if row, found := named[above]; found {
				return row
			}
		}
		t.Fatalf("the table of packages in docs/architecture.md has no row for %s", dir)
		return 0
	}
	for name, source := range files(t, ".go") {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		row := rowOf(path.Dir(name))
		for _, spec := range file.Imports {
			imported, isOurs := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if isOurs && rowOf(imported) > row {
				t.Errorf("%s is in row %d, but imports %s from row %d", name, row, imported, rowOf(imported))
			}
		}
	}
}
