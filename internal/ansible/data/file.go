package data

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// MaxDepth bounds the nesting of lists and maps, and so the stack.
const MaxDepth = 100

// ReadFile returns a file's bytes.
func ReadFile(ctx context.Context, b *input.Budget, path string) ([]byte, error) {
	raw, err := b.ReadFile(ctx, path)
	if err != nil {
		return nil, FileError(path, err)
	}
	return raw, nil
}

// ReadText returns a file's text, as [Clean] leaves it.
func ReadText(ctx context.Context, b *input.Budget, path string) (string, error) {
	raw, err := ReadFile(ctx, b, path)
	if err != nil {
		return "", err
	}
	return Clean(path, raw)
}

// DrawLine draws for splitting a line into words, and for the lists and maps that it may hold.
func DrawLine(b *input.Budget, line string) error {
	return cmp.Or(b.Fits(len(line)*input.ItemSize/2), b.Produce(len(line)+2*input.ItemSize*count(line, ",", "[", "{", "(")))
}

func count(text string, marks ...string) (n int) {
	for _, mark := range marks {
		n += strings.Count(text, mark)
	}
	return n
}

// FileError names the path once, in front.
func FileError(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return Pos{File: path}.Wrap(err)
}

// Clean returns a file's text without a byte order mark, carriage returns or trailing blanks.
func Clean(file string, raw []byte) (string, error) {
	raw, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), raw)
	if err != nil {
		return "", FileError(file, err)
	}
	if bytes.IndexByte(raw, '\r') >= 0 {
		raw = bytes.ReplaceAll(bytes.ReplaceAll(raw, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	if i := bytes.IndexByte(raw, 0); i >= 0 {
		return "", Pos{file, 1 + bytes.Count(raw[:i], []byte("\n"))}.Errorf("contains a NUL byte; save the file as UTF-8 text")
	}
	var b strings.Builder
	b.Grow(len(raw))
	for line := range bytes.Lines(raw) {
		b.Write(bytes.TrimRight(line, " \t\n\u00a0"))
		if line[len(line)-1] == '\n' {
			b.WriteByte('\n')
		}
	}
	return b.String(), nil
}
