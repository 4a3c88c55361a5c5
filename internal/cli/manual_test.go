package cli

import (
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/manual"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

const optionsPage = "../../docs/options.md"

func TestTheManualHasTheTableOfOptions(t *testing.T) {
	set := new(app).command().Flags()
	var tables string
	for _, group := range new(flags).table() {
		column, rows := "Flag", ""
		for _, row := range group.rows {
			term, meaning, usual := row.describe(set)
			if o, isOption := set.Lookup(row.name()).Value.(*optionValue); isOption {
				column, term = "Variable", o.Name
				if len(row.spellings()) > 1 {
					term += ", --" + row.name()
				}
				if o.InDigest {
					meaning += "†"
				}
			}
			rows += manual.Row("`"+strings.ReplaceAll(term, ", ", "`, `")+"`", usual, meaning)
		}
		tables += "\n## " + group.title + "\n\n" + manual.Row(column, "Default", "Meaning") + "|---|---|---|\n" + rows
	}
	manual.WantGenerated(t, optionsPage, "options", tables+"\n")
}

// The page says that an option's method is its name in Go's spelling, so it lists only the others.
func TestOptionsPageHasEveryBuilderMethod(t *testing.T) {
	page, err := os.ReadFile(optionsPage)
	if err != nil {
		t.Fatal(err)
	}
	builder := reflect.TypeFor[*noderemove.Builder]()
	for method := range builder.Methods() {
		isOption := slices.ContainsFunc(option.Rows(), func(o *option.Row) bool {
			return strings.EqualFold(method.Name, strings.ReplaceAll(strings.TrimSuffix(o.Name, "_seconds"), "_", ""))
		})
		isSetter := method.Type.NumOut() == 1 && method.Type.Out(0) == builder
		if isSetter && !isOption && !strings.Contains(string(page), "`"+method.Name+"`") {
			t.Errorf("the page lacks %s", method.Name)
		}
	}
}
