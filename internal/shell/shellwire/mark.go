package shellwire

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
)

// Mark is a random word that a program prints, on both streams, before and after its script.
type Mark string

func (m Mark) begin() string { return string(m) + "-begin" }
func (m Mark) end() string   { return string(m) + "-end-" }

// Output is one stream of a program.
type Output struct {
	// Text is what the script wrote or, if it never began, all that was written.
	Text         []byte
	Began, Ended bool
	Status       int
}

// Cut finds the script's part of a stream.
func (m Mark) Cut(stream []byte) Output {
	_, rest, began := bytes.Cut(stream, []byte(m.begin()+"\n"))
	if !began {
		return Output{Text: stream}
	}
	text, rest, _ := bytes.Cut(rest, []byte(m.end()))
	digits, _, whole := bytes.Cut(rest, []byte("\n"))
	status, err := strconv.Atoi(string(digits))
	return Output{Text: text, Began: true, Ended: whole && err == nil, Status: status}
}

// Read reads a stream until the script has ended or the stream has. It does not wait for a child
// that the script left in the background and that holds the stream open.
func (m Mark) Read(r io.Reader) Output {
	var stream []byte
	chunk, end := make([]byte, 32<<10), []byte(m.end())
	for {
		n, err := r.Read(chunk)
		fresh := max(0, len(stream)-len(end)-len("255\n"))
		stream = append(stream, chunk[:n]...)
		if err != nil || bytes.Contains(stream[fresh:], end) {
			if out := m.Cut(stream); out.Ended || err != nil {
				return out
			}
		}
	}
}

// Frame returns the stream that a program prints for a script's text and status.
func (m Mark) Frame(text []byte, status int) []byte {
	return fmt.Appendf(nil, "%s\n%s%s%d\n", m.begin(), text, m.end(), status)
}
