package main

import (
	"strings"
	"testing"
)

func TestOnlyWhatStaysOnTheScreenIsDrawnAndTextStaysText(t *testing.T) {
	lines := screen("plan <w1>\r\n\x1b[?7lspinner\x1b[?7h\r\n\r\x1b[1A\x1b[J\x1b[32m✓\x1b[0m drain\r\n")
	picture := svg(lines)
	if len(lines) != 2 || !strings.Contains(picture, ">plan &lt;w1&gt;<") || !strings.Contains(picture, `#3fb950">✓</tspan> drain`) {
		t.Errorf("%q:\n%s", lines, picture)
	}
}
