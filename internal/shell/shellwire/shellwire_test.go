package shellwire

import (
	"bytes"
	"testing"
	"testing/iotest"
)

func TestReadStopsAtTheEndMarkHoweverItIsSplit(t *testing.T) {
	mark := New("", "", nil).Mark
	stream := []byte("banner" + mark.begin() + "\ntext" + mark.end() + "255\n")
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
