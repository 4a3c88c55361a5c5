package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// stream is standard output or standard error.
type stream struct {
	io.Writer
	box *outbox
	// terminal means that a person reads it, and smart that it obeys escape sequences.
	terminal, smart, coloured bool
	// size returns zeros if it is not known.
	size func() (width, height int)
}

func newStream(f *os.File, box *outbox) stream {
	fd := int(f.Fd())
	s := stream{Writer: queued{box, f}, box: box, terminal: term.IsTerminal(fd)}
	s.smart = s.terminal && os.Getenv("TERM") != "" && os.Getenv("TERM") != "dumb"
	s.coloured = s.smart && os.Getenv("NO_COLOR") == ""
	s.size = func() (int, int) {
		width, height, _ := term.GetSize(fd)
		return max(width, 0), max(height, 0)
	}
	return s
}

type colour string

const (
	bold   colour = "1"
	faint  colour = "2"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
)

func (s stream) paint(c colour, words string) string {
	if !s.coloured {
		return words
	}
	return "\x1b[" + string(c) + "m" + words + "\x1b[0m"
}

// A reader that is this many bytes behind misses progress, or new pictures of the footer.
const (
	maxBacklog       = 1 << 20
	maxFooterBacklog = 4 << 10
)

// console prints lines that stay, above a footer that is redrawn in place. Only flush waits for a reader.
type console struct {
	out, err stream
	dropped  atomic.Int64

	mu     sync.Mutex
	footer []string
	drawn  int
	// While a question is open, held has what is to be printed after it.
	asking   bool
	held     []func()
	heldSize atomic.Int64
}

func newConsole(out, err *os.File) *console {
	outBox, errBox := &outbox{}, &outbox{}
	// Streams that go to one place keep their order. Otherwise neither waits for the other's reader.
	outInfo, _ := out.Stat()
	errInfo, _ := err.Stat()
	if os.SameFile(outInfo, errInfo) {
		errBox = outBox
	}
	return &console{out: newStream(out, outBox), err: newStream(err, errBox)}
}

// hasRoom is asked before each line of progress or log, which have no bound. It counts those that it refuses.
func (c *console) hasRoom(to stream) bool {
	room := to.box.backlog()+int(c.heldSize.Load()) < maxBacklog
	if !room {
		c.dropped.Add(1)
	}
	return room
}

// logWriter writes log lines to standard error while there is room.
type logWriter struct{ console *console }

func (w logWriter) Write(line []byte) (int, error) {
	if w.console.hasRoom(w.console.err) {
		w.console.write(w.console.err, string(line))
	}
	return len(line), nil
}

// flush waits for the readers without a deadline, as the run is over and holds nothing.
func (c *console) flush() {
	if n := c.dropped.Load(); n > 0 {
		c.print(c.err, "The output was read too slowly, so it is missing "+text.Count(int(n), "line")+" of progress or log.")
	}
	notice := time.AfterFunc(noticeAfter, func() {
		if c.out.box != c.err.box {
			c.print(c.err, "The command has ended, and is waiting for its standard output to be read.")
		}
	})
	_ = c.out.box.flush() // a reader that has gone does not change the outcome
	notice.Stop()
	_ = c.err.box.flush()
}

// print writes whole lines, wrapped to the width of a terminal.
func (c *console) print(to stream, lines string) {
	width, _ := to.size()
	c.write(to, text.Wrap(strings.TrimSuffix(lines, "\n"), width)+"\n")
}

// write is print for text that must stay as it is.
func (c *console) write(to stream, s string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	put := func() { _, _ = io.WriteString(to, s) }
	if c.asking {
		c.held = append(c.held, put)
		c.heldSize.Add(int64(len(s)))
		return
	}
	c.draw(nil)
	put()
	c.draw(c.footer)
}

func (c *console) setFooter(lines []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.footer = lines; !c.asking && (len(lines) == 0 || c.out.box.backlog() < maxFooterBacklog) {
		c.draw(lines)
	}
}

// draw replaces the footer on the screen. Its lines must not wrap or scroll away, or they could
// not be erased.
func (c *console) draw(lines []string) {
	if c.drawn == 0 && len(lines) == 0 {
		return
	}
	width, height := c.out.size()
	if room := max(height-2, 1); height > 0 && len(lines) > room {
		lines = append(lines[:room-1:room-1], fmt.Sprintf("  and %d more lines", len(lines)-room+1))
	}
	var b strings.Builder
	if c.drawn > 0 {
		fmt.Fprintf(&b, "\r\x1b[%dA\x1b[J", c.drawn)
	}
	for _, line := range lines {
		// Turning the terminal's own wrapping off covers characters that are two columns wide.
		b.WriteString("\x1b[?7l" + shorten(line, width) + "\x1b[?7h\n")
	}
	c.drawn = len(lines)
	_, _ = io.WriteString(c.out, b.String())
}

// pauseFor shows a question, and holds other output back until resume is called.
func (c *console) pauseFor(question string) (resume func(lineEnded bool)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.draw(nil)
	c.asking = true
	_, _ = io.WriteString(c.err, question)
	return func(lineEnded bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !lineEnded {
			_, _ = io.WriteString(c.err, "\n")
		}
		for _, put := range c.held {
			put()
		}
		c.asking, c.held = false, nil
		c.heldSize.Store(0)
		c.draw(c.footer)
	}
}

func (c *console) interrupted() {
	c.print(c.err, c.err.paint(yellow, "Stopping. Press Ctrl-C again to stop immediately."))
}

func shorten(line string, width int) string {
	if width < 4 || text.Columns(line) <= width {
		return line
	}
	return string([]rune(text.Unpainted(line))[:width-3]) + "..."
}
