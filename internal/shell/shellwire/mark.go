package shellwire

import (
	"bytes"
	"io"
	"slices"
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

// Splitter finds the script's part of the stream that is written to it.
type Splitter struct {
	Mark Mark
	// To, if set, gets the script's output as it arrives, in place of Output.Text. Its errors are ignored.
	To io.Writer
	// Began, if set, is closed when the script begins.
	Began chan struct{}

	out Output
	// held may turn out to be a mark.
	held []byte
}

// Write implements [io.Writer]. It never fails.
func (s *Splitter) Write(p []byte) (int, error) {
	if s.out.Ended {
		return len(p), nil
	}
	rest := p
	if len(s.held) > 0 {
		rest = slices.Concat(s.held, p)
	}
	if !s.out.Began {
		_, after, began := bytes.Cut(rest, []byte(s.Mark.begin()+"\n"))
		if !began {
			s.held = append(s.held, p...)
			return len(p), nil
		}
		rest, s.out.Began = after, true
		if s.Began != nil {
			close(s.Began)
		}
	}
	end := []byte(s.Mark.end())
	at := startOf(rest, end)
	if s.To != nil && at > 0 {
		_, _ = s.To.Write(rest[:at])
	} else {
		s.out.Text = append(s.out.Text, rest[:at]...)
	}
	s.held = append(s.held[:0], rest[at:]...)
	if digits, whole := bytes.CutPrefix(s.held, end); whole && bytes.Contains(digits, []byte("\n")) {
		digits, _, _ = bytes.Cut(digits, []byte("\n"))
		status, err := strconv.Atoi(string(digits))
		s.out.Status, s.out.Ended = status, err == nil
	}
	return len(p), nil
}

// startOf returns where the word starts in data, or may start if data goes on.
func startOf(data, word []byte) int {
	if at := bytes.Index(data, word); at >= 0 {
		return at
	}
	at := max(0, len(data)-len(word))
	for !bytes.HasPrefix(word, data[at:]) {
		at++
	}
	return at
}

// Output returns what has been found so far.
func (s *Splitter) Output() Output {
	if !s.out.Began {
		return Output{Text: s.held}
	}
	return s.out
}

// Consume reads a stream until the script has ended or the stream has. It does not wait for a child
// that the script left in the background and that holds the stream open.
func (s *Splitter) Consume(r io.Reader) Output {
	chunk := make([]byte, 32<<10)
	for {
		n, err := r.Read(chunk)
		_, _ = s.Write(chunk[:n])
		if err != nil || s.out.Ended {
			return s.Output()
		}
	}
}

// Cut finds the script's part of a whole stream.
func (m Mark) Cut(stream []byte) Output {
	return (&Splitter{Mark: m}).Consume(bytes.NewReader(stream))
}
