// Picture turns what the command wrote to a terminal into an SVG of that terminal's final state.
// `lab picture` uses it to make docs/run.svg.
package main

import (
	"fmt"
	"html"
	"io"
	"log"
	"os"
	"regexp"
	"strconv"
	"strings"
)

const columns, cellWidth, lineHeight, margin = 80, 8.4, 19, 18

var (
	// The command erases its live lines by moving up and clearing the rest of the screen.
	erase    = regexp.MustCompile(`\x1b\[(\d+)A\x1b\[J`)
	paint    = regexp.MustCompile(`\x1b\[(\d+)m([^\x1b]*)\x1b\[0m`)
	wrapping = strings.NewReplacer("\r", "", "\x1b[?7l", "", "\x1b[?7h", "")
	styles   = map[string]string{"1": `font-weight="bold"`, "2": `fill="#8b949e"`, "31": `fill="#ff7b72"`, "32": `fill="#3fb950"`, "33": `fill="#d29922"`}
)

func main() {
	written, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(svg(screen(string(written))))
}

func screen(written string) (lines []string) {
	for line := range strings.Lines(wrapping.Replace(written)) {
		for _, match := range erase.FindAllStringSubmatch(line, -1) {
			up, _ := strconv.Atoi(match[1])
			lines = lines[:max(0, len(lines)-up)]
		}
		lines = append(lines, strings.TrimSuffix(erase.ReplaceAllString(line, ""), "\n"))
	}
	return lines
}

func svg(lines []string) string {
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%d" font-family="ui-monospace, Menlo, Consolas, monospace" font-size="14" fill="#e6edf3">`+"\n",
		columns*cellWidth+2*margin, len(lines)*lineHeight+2*margin)
	b.WriteString(`<rect width="100%" height="100%" rx="8" fill="#0d1117"/>` + "\n")
	for i, line := range lines {
		line = paint.ReplaceAllStringFunc(html.EscapeString(line), func(painted string) string {
			parts := paint.FindStringSubmatch(painted)
			return "<tspan " + styles[parts[1]] + ">" + parts[2] + "</tspan>"
		})
		fmt.Fprintf(&b, `<text x="%d" y="%d" xml:space="preserve" style="white-space:pre">%s</text>`+"\n", margin, margin+(i+1)*lineHeight-5, line)
	}
	return b.String() + "</svg>\n"
}
