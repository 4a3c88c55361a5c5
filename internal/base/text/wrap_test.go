package text

import "testing"

func TestWrappedLinesHangUnderTheirText(t *testing.T) {
	for line, want := range map[string]string{
		"fits in twenty":                 "fits in twenty",
		"one two three four five six":    "one two three four\n  five six",
		"  - one two three four five":    "  - one two three\n    four five",
		"drain  one two three four":      "drain  one two three\n       four",
		"/a/path/that/is/never/broken x": "/a/path/that/is/never/broken\n  x",
	} {
		if got := Wrap(line, 20); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}

func TestACommandIsNotWrapped(t *testing.T) {
	const command = "kubectl -n default delete pvc data && kubectl delete pv data"
	want := "  - To give up the data,\n    run:\n      " + command
	if got := Wrap("  - To give up the data, run: "+command, 26); got != want || Wrap(got, 26) != want {
		t.Errorf("got:\n%s", got)
	}
}
