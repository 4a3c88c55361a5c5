package text

import "testing"

func TestLineLeavesNothingThatATerminalObeys(t *testing.T) {
	for in, want := range map[string]string{
		"naïve 節點":        "naïve 節點",
		"a\nb\tc\n":       "a b c",
		"\x1b[2Jgone":     `\x1b[2Jgone`,
		"over\rwritten":   `over\rwritten`,
		"csi\u009b1m":     `csi\u009b1m`,
		"turned\u202eabc": `turned\u202eabc`,
		"raw\x9b":         "raw\ufffd",
	} {
		if got := Line(in); got != want {
			t.Errorf("Line(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestLinesKeepsLayout(t *testing.T) {
	if got, want := Lines("a\n  b\x07\n"), "a\n  b\\a\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSomeCountsWhatItLeavesOut(t *testing.T) {
	if got, want := Some([]string{"a", "b", "c"}, 2), "a, b and 1 more"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
