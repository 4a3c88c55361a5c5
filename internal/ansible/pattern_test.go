package ansible

import (
	"slices"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/ansibletest"
)

func patternInventory(t testing.TB) *Inventory {
	inv, err := fromText("[web]\nn1\nn2\nn10\n[db]\nd1\nn2\n[sub]\ns1\n[web:children]\nsub\n[odd]\ndb\n2001:db8::1\n[empty]\n")
	if err != nil {
		t.Fatal(err)
	}
	return inv
}

var patterns = map[string]string{
	"n1": "n1", "n2, n1,n2,": "n2 n1", "n1:d1": "n1 d1", "n1 d1": "n1 d1", "2001:db8::1": "2001:db8::1",
	"web": "n1 n2 n10 s1", "db": "db", "n?": "n1 n2", "d*": "d1 n2 db", "n[!1]*": "n2", "~n1": "n1 n10", "~(?:s|d)1$": "d1 s1",
	"web[0]": "n1", "web[-1]": "s1", "web[0:1]": "n1 n2", "web[2:]": "n10 s1",
	"web:&n?": "n1 n2", "!n1,web": "n2 n10 s1", "sub:!empty": "s1",
}

func TestSelect(t *testing.T) {
	inv := patternInventory(t)
	for pattern, want := range patterns {
		if got, err := inv.Select(pattern); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, %v; want %q", pattern, got, err, want)
		}
	}
}

func TestAPatternThatCouldTakeTheWrongHostsIsRefused(t *testing.T) {
	inv := patternInventory(t)
	for pattern, want := range map[string]string{
		"n1,typo": `"typo" matches no host`, "web:!typo": `"typo" matches no host`, "N1": "matches no host",
		"n[1:3]": "matches no host", "web[9]": "matches no host", "empty": "matches no host", "web:!": "matches no host",
		"!n1": "would select all other hosts", "&web": "would select all other hosts",
		",": "no host is named", "~": "not a regular expression", "~(": "not a regular expression",
	} {
		_, err := inv.Select(pattern)
		ansibletest.WantError(t, err, want)
	}
}

func TestLimitOnlyNarrows(t *testing.T) {
	ansibletest.Enter(t, "-- retry --\nd1\nn2\n")
	inv := patternInventory(t)
	for limit, want := range map[string]string{"all": "n1 d1", "web": "n1", "!n1": "d1", "@retry": "d1"} {
		if got, err := inv.Limit(t.Context(), []string{"n1", "d1"}, limit); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, %v; want %q", limit, got, err, want)
		}
	}
}

func FuzzPattern(f *testing.F) {
	for pattern := range patterns {
		f.Add(pattern)
	}
	inv := patternInventory(f)
	f.Fuzz(func(t *testing.T, pattern string) {
		var hosts []string
		ansibletest.WithinBudget(t, func(b *input.Budget) {
			inv.budget = b
			hosts, _ = inv.Select(pattern)
		})
		for i, name := range hosts {
			if inv.hosts[name] == nil || slices.Index(hosts, name) != i {
				t.Errorf("%q selects %q", pattern, hosts)
			}
		}
	})
}
