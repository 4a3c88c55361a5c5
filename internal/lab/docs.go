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
	return l.CodeBlocks(page, language)[0]
}

// CodeBlocks returns all of them. There must be one.
func (l *Lab) CodeBlocks(page, language string) []string {
	l.tb.Helper()
	content, err := os.ReadFile(filepath.Join(Root(), page))
	blocks := strings.Split(string(content), "```"+language+"\n")[1:]
	if len(blocks) == 0 {
		l.tb.Fatalf("%s has no %s block: %v", page, language, err)
	}
	for i := range blocks {
		blocks[i], _, _ = strings.Cut(blocks[i], "```")
	}
	return blocks
}
