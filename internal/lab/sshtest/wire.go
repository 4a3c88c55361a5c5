package sshtest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/shell/shellwire"
)

const lastLine = "} # end\n"

// decode reads what [shellwire.Program.Encode] wrote, and no more.
func decode(r *bufio.Reader) (shellwire.Program, error) {
	var fields []string
	for line := ""; line != lastLine; {
		var err error
		if line, err = r.ReadString('\n'); err != nil {
			return shellwire.Program{}, fmt.Errorf("reading a program: %w", err)
		}
		if parts := strings.Split(line, "'"); len(parts) == 3 && len(fields) < 4 {
			field, err := strconv.Unquote(`"` + parts[1] + `"`)
			if err != nil {
				return shellwire.Program{}, fmt.Errorf("reading a program: %w", err)
			}
			fields = append(fields, field)
		}
	}
	if len(fields) < 4 {
		return shellwire.Program{}, errors.New("reading a program: it has no script")
	}
	p := shellwire.Program{Mark: shellwire.Mark(fields[0]), Name: fields[1], Script: fields[2]}
	if fields[3] != "" {
		p.Stdin = []byte(fields[3])
	}
	return p, nil
}

// withoutSudo undoes [shellwire.Program.Sudo]. Any other program is returned as it is.
func withoutSudo(p shellwire.Program) (shellwire.Program, error) {
	if !strings.Contains(p.Script, shellwire.SudoBanner) {
		return p, nil
	}
	_, inner, _ := bytes.Cut(p.Stdin, []byte("\n"))
	return decode(bufio.NewReader(bytes.NewReader(inner)))
}

// frame returns the stream that a program prints for a script's text and status.
func frame(mark shellwire.Mark, text []byte, status int) []byte {
	return fmt.Appendf(nil, "%s-begin\n%s%[1]s-end-%[3]d\n", mark, text, status)
}
