package main

import (
	"strings"
	"testing"
)

func TestSandboxRemovesAWorkerAndTheLeadingControlPlane(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	rest := out.String()
	for _, want := range []string{
		"simulated  the API server", "Remove 2 hosts", "w1 drain: done", "w1 delete: done", "cp1 etcd: done", "cp1 reset: done",
		"Nodes now: cp2, cp3, w2\n", "etcd now:  cp2, cp3, and it takes writes",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, &out)
		}
	}
}
