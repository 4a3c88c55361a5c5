package data

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxFileSize bounds a file, and the output of a script.
	MaxFileSize = 32 << 20
	// MaxYAMLSize is lower, because the YAML library needs a hundred times a text's size in memory.
	MaxYAMLSize = 8 << 20
	// MaxDepth bounds the nesting of lists and maps.
	MaxDepth = 100
	// MaxAliased bounds the values that one file's YAML aliases stand for.
	MaxAliased = 1_000_000
)

// ReadFile returns a file's bytes, within [MaxFileSize].
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, FileError(path, err)
	}
	defer f.Close()
	return ReadAll(path, f)
}

// ReadAll reads r to its end, within [MaxFileSize].
func ReadAll(name string, r io.Reader) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if err != nil {
		return nil, FileError(name, err)
	}
	if len(raw) > MaxFileSize {
		return nil, Pos{File: name}.Errorf("larger than the limit of %d MiB; split it", MaxFileSize>>20)
	}
	return raw, nil
}

// FileError names the path once, in front.
func FileError(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return Pos{File: path}.Errorf("%w", err)
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Clean returns a file's text without a byte order mark, carriage returns or trailing blanks.
func Clean(file string, raw []byte) (string, error) {
	raw, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), raw)
	if err != nil {
		return "", FileError(file, err)
	}
	var b strings.Builder
	b.Grow(len(raw))
	at := Pos{File: file}
	for line := range strings.Lines(lineEnds.Replace(string(raw))) {
		at.Line++
		if strings.ContainsRune(line, 0) {
			return "", at.Errorf("holds a NUL byte; save the file as UTF-8 text")
		}
		b.WriteString(strings.TrimRight(line, " \t\n\u00a0"))
		if strings.HasSuffix(line, "\n") {
			b.WriteByte('\n')
		}
	}
	return b.String(), nil
}

// ExpandHome replaces a leading ~ with the user's home directory.
func ExpandHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		if home, err := os.UserHomeDir(); err == nil {
			return home + path[1:]
		}
	}
	return path
}
