package shellwire

import (
	"bufio"
	"bytes"
	"io"
	"testing"
	"testing/iotest"
)

func FuzzProgramSurvivesEncoding(f *testing.F) {
	f.Add("name", "echo 'a' \"b\" \\ %s\n"+lastLine, []byte("-\x00\xff7\n"))
	f.Add("", "", []byte(nil))
	f.Fuzz(func(t *testing.T, name, script string, stdin []byte) {
		inner := New(name, script, stdin)
		wrapper, input := inner.Sudo("it's", "pass'word'")
		r := bufio.NewReader(bytes.NewReader(append(New(name, wrapper, input).Encode(), "rest"...)))
		got, err := Decode(r)
		if err == nil {
			got, err = got.WithoutSudo()
		}
		rest, _ := io.ReadAll(r)
		if err != nil || got.Name != name || got.Script != script || !bytes.Equal(got.Stdin, stdin) || got.Mark != inner.Mark || string(rest) != "rest" {
			t.Errorf("got %+v, then %q, %v", got, rest, err)
		}
	})
}

func TestReadStopsAtTheEndMarkHoweverItIsSplit(t *testing.T) {
	mark := New("", "", nil).Mark
	stream := append([]byte("banner"), mark.Frame([]byte("text"), 255)...)
	r := bytes.NewReader(append(stream, "later"...))
	out := (&Splitter{Mark: mark}).Consume(iotest.OneByteReader(r))
	if !out.Ended || out.Status != 255 || string(out.Text) != "text" || r.Len() != len("later") {
		t.Errorf("got %+v with %d bytes unread", out, r.Len())
	}
	for n := range len(stream) {
		if out := (&Splitter{Mark: mark}).Consume(bytes.NewReader(stream[:n])); out.Ended {
			t.Errorf("a stream cut after %d bytes has status %d", n, out.Status)
		}
	}
}
