package text

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/mitchellh/go-wordwrap"
)

var (
	paintCode = regexp.MustCompile("\x1b\\[[0-9]+m")
	// margin is what a wrapped line hangs under: all but its last column, or its indentation and bullet.
	margin = regexp.MustCompile(`^(.{0,50}\S  +| *([-!*] )?)`)
)

// Unpainted returns s without the codes that set its colors.
func Unpainted(s string) string { return paintCode.ReplaceAllString(s, "") }

// Columns returns how wide s is on a terminal.
func Columns(s string) int { return utf8.RuneCountInString(Unpainted(s)) }

// Wrap breaks lines between words, but not within a command. A width of zero leaves them alone.
func Wrap(lines string, width int) string {
	var out []string
	for line := range strings.SplitSeq(lines, "\n") {
		before, command := CutCommand(line)
		if width == 0 || Columns(line) <= width || before == "" {
			out = append(out, line)
			continue
		}
		label := margin.FindString(before)
		indent := max(Columns(label), 2)
		rest := wordwrap.WrapString(before[len(label):], uint(max(width-indent, 10)))
		out = append(out, label+strings.ReplaceAll(rest, "\n", "\n"+strings.Repeat(" ", indent)))
		if command != "" {
			out = append(out, strings.Repeat(" ", indent+2)+command)
		}
	}
	return strings.Join(out, "\n")
}
