//go:build e2e

package lab

import (
	"os"
	"path/filepath"
	"strings"
)

// CodeBlock returns the first code block of a language in a page of the manual, so that a test
// tries what the manual says.
func (l *Lab) CodeBlock(page, language string) string {
	l.tb.Helper()
	content, err := os.ReadFile(filepath.Join(Root(), page))
	_, rest, opened := strings.Cut(string(content), "```"+language+"\n")
	block, _, closed := strings.Cut(rest, "```")
	if !opened || !closed {
		l.tb.Fatalf("%s has no %s block: %v", page, language, err)
	}
	return block
}
