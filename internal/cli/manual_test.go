package cli

import (
	"cmp"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/kubespray"
)

// optionRow is a row of a table in docs/options.md. Its keys are the headings of the columns.
type optionRow map[string]string

// names returns the words in backquotes.
func (r optionRow) names(column string) (names []string) {
	for _, groups := range regexp.MustCompile("`(.+?)`").FindAllStringSubmatch(r[column], -1) {
		names = append(names, groups[1])
	}
	return names
}

func readOptionRows(t *testing.T) (rows []optionRow) {
	t.Helper()
	page, err := os.ReadFile("../../docs/options.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, table := range regexp.MustCompile(`(?m)(^\|.*\n)+`).FindAllString(string(page), -1) {
		lines := strings.Split(strings.TrimSpace(table), "\n")
		headings := strings.Split(lines[0], "|")
		for _, line := range lines[2:] {
			row, cells := optionRow{}, strings.Split(line, "|")
			if len(cells) != len(headings) {
				t.Fatalf("this row has the wrong number of cells: %s", line)
			}
			for i, cell := range cells {
				row[strings.TrimSpace(headings[i])] = strings.TrimSpace(cell)
			}
			rows = append(rows, row)
		}
	}
	return rows
}

// wantColumn checks that a column has each of the names once, and no other.
func wantColumn(t *testing.T, rows []optionRow, column string, names []string) {
	t.Helper()
	inCode, onPage := sets.New(names...), sets.New[string]()
	for _, row := range rows {
		for _, name := range row.names(column) {
			if onPage.Has(name) {
				t.Errorf("%s is on the page twice", name)
			}
			onPage.Insert(name)
		}
	}
	if !inCode.Equal(onPage) {
		t.Errorf("only in the code: %q; only on the page: %q", sets.List(inCode.Difference(onPage)), sets.List(onPage.Difference(inCode)))
	}
}

// wantDefault compares a default that is a value. The page may word a description in its own way.
func wantDefault(t *testing.T, row optionRow, name, usual string) {
	t.Helper()
	if usual = cmp.Or(usual, "none"); !strings.Contains(usual, " ") && row["Default"] != usual {
		t.Errorf("the default of %s is %s, but the page says %s", name, usual, row["Default"])
	}
}

func TestOptionsPageHasEveryVariable(t *testing.T) {
	rows := readOptionRows(t)
	var names []string
	for _, option := range kubespray.Options() {
		names = append(names, option.Name)
		for _, row := range rows {
			if !slices.Contains(row.names("Variable"), option.Name) {
				continue
			}
			wantDefault(t, row, option.Name, option.Default)
			method := strings.ReplaceAll(strings.TrimSuffix(option.Name, "_seconds"), "_", "")
			if !strings.EqualFold(row["Builder method"], "`"+method+"`") {
				t.Errorf("%s has the wrong builder method %s", option.Name, row["Builder method"])
			}
		}
	}
	wantColumn(t, rows, "Variable", names)
}

func TestOptionsPageHasEveryFlag(t *testing.T) {
	rows, table, cmd := readOptionRows(t), rowsOf(new(flags).table()), &cobra.Command{}
	table.define(cmd)
	var names []string
	for _, flag := range table {
		for _, spelling := range flag.spellings() {
			names = append(names, "--"+spelling)
		}
		if flag.short != "" {
			names = append(names, "-"+flag.short)
		}
		usual := strings.TrimPrefix(cmp.Or(flag.unset, cmd.Flags().Lookup(flag.name()).DefValue), "[]")
		if flag.name() == "verbose" && usual == "0" { // a counter, which users see as a switch
			usual = "false"
		}
		for _, row := range rows {
			if _, hasDefault := row["Default"]; hasDefault && slices.Contains(row.names("Flag"), "--"+flag.name()) {
				wantDefault(t, row, "--"+flag.name(), usual)
			}
		}
	}
	wantColumn(t, rows, "Flag", names)
}

func TestOptionsPageHasEveryBuilderMethod(t *testing.T) {
	builder := reflect.TypeFor[*noderemove.Builder]()
	var names []string
	for method := range builder.Methods() {
		if method.Type.NumOut() == 1 && method.Type.Out(0) == builder { // Build, Start and Match set nothing
			names = append(names, method.Name)
		}
	}
	wantColumn(t, readOptionRows(t), "Builder method", names)
}
