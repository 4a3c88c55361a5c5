package finding

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/manual"
)

const page = "../../docs/findings.md"

func TestTheManualHasTheTableOfCodes(t *testing.T) {
	content, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	tables := map[string][]Kind{}
	for subject, kinds := range map[string][]Kind{
		"the drain": drainKinds, "the removal": slices.Concat(removalKinds, moveKinds),
		"control planes": controlPlaneKinds, "the reset": resetKinds,
	} {
		for _, kind := range kinds {
			if name := "notices about " + subject; kind.Severity == Notice {
				tables[name] = append(tables[name], kind)
			}
		}
	}
	for _, kind := range Kinds() {
		if kind.Severity == Loss {
			tables["losses"] = append(tables["losses"], kind)
		}
	}
	marked := regexp.MustCompile(`<!-- generated: (.*) -->\n(\|.*\n)*`)
	want := marked.ReplaceAllStringFunc(string(content), func(old string) string {
		name := marked.FindStringSubmatch(old)[1]
		table := "<!-- generated: " + name + " -->\n| Code | Meaning |\n|---|---|\n"
		for _, kind := range tables[name] {
			table += fmt.Sprintf("| `%s` | %s |\n", kind.Code, kind.Meaning)
		}
		delete(tables, name)
		return table
	})
	for name := range tables {
		t.Errorf("the page has no table of %s", name)
	}
	manual.WantFile(t, page, want)
}
