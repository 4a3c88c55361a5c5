// Package manual keeps the README and docs/ true to the code.
package manual

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "write the generated tables and lists anew")

// WantFile compares a generated file, or writes it if the test was run with -update.
func WantFile(t *testing.T, path, want string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if read(t, path) != want {
		t.Errorf("%s is out of date: run this package's tests with -update", path)
	}
}

// WantGenerated is WantFile for the part of a page between two comments that have this name.
func WantGenerated(t *testing.T, path, name, want string) {
	t.Helper()
	begin, end := "<!-- begin: "+name+" -->\n", "<!-- end: "+name+" -->\n"
	before, rest, begins := strings.Cut(read(t, path), begin)
	_, after, ends := strings.Cut(rest, end)
	if !begins || !ends {
		t.Fatalf("%s has no place for the %s", path, name)
	}
	WantFile(t, path, before+begin+want+end+after)
}

// Row returns a row of a table.
func Row(cells ...string) string {
	return regexp.MustCompile(`  +`).ReplaceAllString("| "+strings.Join(cells, " | ")+" |\n", " ")
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}
