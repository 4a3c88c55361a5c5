package cause

import (
	"slices"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/manual"
)

func TestTheManualHasTheTableOfErrorCodes(t *testing.T) {
	table := manual.Row("Error code", "Cause and remedy") + "|---|---|\n"
	var explained []string
	for _, cause := range causes {
		if cause.meaning != "" {
			table, explained = table+manual.Row("`"+cause.code+"`", cause.meaning), append(explained, cause.code)
		}
		if !slices.Contains(explained, cause.code) {
			t.Errorf("the first row of %s does not say what it means", cause.code)
		}
	}
	manual.WantGenerated(t, "../../docs/findings.md", "error codes", table)
}
