package address

import "testing"

func TestSetComparesExactly(t *testing.T) {
	set := Set{}.With("10.0.0.2", "2001:DB8:0:0::1", "Node1.Example.", "127.0.0.1", "localhost", "")
	for other, want := range map[string]bool{
		"https://10.0.0.2:2380":      true,
		"10.0.0.2:22":                true,
		"::ffff:10.0.0.2":            true,
		"https://10.0.0.21:2380":     false,
		"110.0.0.2":                  false,
		"https://[2001:db8::1]:2380": true,
		"[2001:db8::0001]":           true,
		"2001:db8::1:2380":           false,
		"node1.example:6443":         true,
		"node1":                      false,
		"https://127.0.0.1:6443":     false,
		"":                           false,
	} {
		if got := set.Has(other); got != want {
			t.Errorf("Has(%q) = %v, want %v", other, got, want)
		}
	}
}
