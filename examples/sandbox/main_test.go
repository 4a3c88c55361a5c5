package main

import (
	"strings"
	"testing"
)

func TestSandboxShowsAFindingASurgeAnUndoARefusalAMoveAndARemoval(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Fatalf("%v, after:\n%s", err, &out)
	}
	rest := out.String()
	for _, want := range []string{
		"simulated  the API server", "[all-replicas] default/shop-0", "first: default/shop-0", "w1, w2 (cordoned)\n", "back in service", "w1, w2\n",
		"orders:    runs on w1", "Refused:", "[last-copy]", "--move-volumes",
		"Remove 2 hosts", "to w2:/data/orders", "w1 move: done", "w1 drain: done", "w1 delete: done", "cp1 etcd: done", "cp1 reset: done",
		"Nodes now: cp2, cp3, w2\n", "etcd now:  cp2, cp3, and it accepts writes", "orders:    runs on w2",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, &out)
		}
	}
}
