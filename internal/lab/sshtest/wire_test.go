package sshtest

import (
	"bufio"
	"bytes"
	"io"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/shell/shellwire"
)

func FuzzProgramSurvivesEncoding(f *testing.F) {
	f.Add("name", "echo 'a' \"b\" \\ %s\n"+lastLine, []byte("-\x00\xff7\n"))
	f.Add("", "", []byte(nil))
	f.Fuzz(func(t *testing.T, name, script string, stdin []byte) {
		inner := shellwire.New(name, script, stdin)
		wrapper, input := inner.Sudo("it's", "pass'word'")
		r := bufio.NewReader(bytes.NewReader(append(shellwire.New(name, wrapper, input).Encode(), "rest"...)))
		got, err := decode(r)
		if err == nil {
			got, err = withoutSudo(got)
		}
		rest, _ := io.ReadAll(r)
		if err != nil || got.Name != name || got.Script != script || !bytes.Equal(got.Stdin, stdin) || got.Mark != inner.Mark || string(rest) != "rest" {
			t.Errorf("got %+v, then %q, %v", got, rest, err)
		}
	})
}
