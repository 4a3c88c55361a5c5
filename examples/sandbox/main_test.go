package main

import (
	"strings"
	"testing"
)

func TestSandboxShowsAFindingASurgeAnUndoAndARemoval(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	rest := out.String()
	for _, want := range []string{
		"simulated  the API server", "[all-replicas] default/shop-0", "first: default/shop-0", "w1, w2 (cordoned)\n", "Undo the removal", "w1, w2\n",
		"Remove 2 hosts", "w1 drain: done", "w1 delete: done", "cp1 etcd: done", "cp1 reset: done",
		"Nodes now: cp2, cp3, w2\n", "etcd now:  cp2, cp3, and it accepts writes",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, &out)
		}
	}
}
