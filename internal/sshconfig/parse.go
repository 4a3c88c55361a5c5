package sshconfig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/anmitsu/go-shlex"
)

// line is one option with at least one argument. Its key is in lower case.
type line struct {
	key   string
	args  []string
	where string
	// included holds the files that an Include names.
	included [][]line
}

// parseLine returns a line without a key for a blank or a comment.
func parseLine(s, where string) (line, error) {
	s = strings.TrimSpace(s)
	if s == "" || s[0] == '#' {
		return line{}, nil
	}
	end := strings.IndexAny(s+" ", " \t=")
	l := line{key: strings.ToLower(s[:end]), where: where}
	value := strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(s[end:]), "="))
	switch {
	case !l.counts() && l.key != "host" && l.key != "match" && l.key != "include":
		return line{}, nil
	case l.key == "proxycommand" && value != "":
		l.args = []string{value}
	default:
		var closed bool
		if l.args, closed = splitWords(value); !closed {
			return l, fmt.Errorf("%s: %s: a quote is not closed", where, l.key)
		}
	}
	if len(l.args) == 0 {
		return l, fmt.Errorf("%s: %s has no value", where, l.key)
	}
	return l, nil
}

// splitWords follows ssh rather than a shell: a backslash before an ordinary character stays, as in
// DOMAIN\user, and a word that begins with # starts a comment.
func splitWords(s string) (words []string, closed bool) {
	for {
		if s = strings.TrimLeft(s, " \t"); s == "" || s[0] == '#' {
			return words, true
		}
		var word []byte
		var quote byte
		for ; s != "" && (quote != 0 || (s[0] != ' ' && s[0] != '\t')); s = s[1:] {
			switch c := s[0]; {
			case c == '\\' && len(s) > 1 && strings.IndexByte(`\'" `, s[1]) >= 0:
				s = s[1:]
				word = append(word, s[0])
			case quote == 0 && (c == '"' || c == '\''):
				quote = c
			case quote != 0 && c == quote:
				quote = 0
			default:
				word = append(word, c)
			}
		}
		if quote != 0 {
			return nil, false
		}
		words = append(words, string(word))
	}
}

// source is a configuration file, with the directory in which its relative Includes are found.
type source struct {
	path, includes string
	required       bool
}

const (
	mostIncludeDepth = 16
	mostFileSize     = 16 << 20
)

// read parses files itself because ssh_config libraries refuse "Match final", which Red Hat's
// system-wide file has.
func (e Env) read(src source, depth int) ([]line, error) {
	if lines, ok := e.Cache.files.Load(src); ok {
		return lines.([]line), nil
	}
	if depth > mostIncludeDepth {
		return nil, fmt.Errorf("%s: Include leads in a circle", src.path)
	}
	if info, err := os.Stat(src.path); err == nil && info.Size() > mostFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", src.path, mostFileSize>>20)
	}
	content, err := os.ReadFile(src.path)
	if err != nil && (src.required || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission)) {
		return nil, fmt.Errorf("ssh configuration: %w", err)
	}
	var lines []line
	for i, s := range strings.Split(strings.TrimPrefix(string(content), "\ufeff"), "\n") {
		l, err := parseLine(s, fmt.Sprintf("%s:%d", src.path, i+1))
		if err == nil && l.key == "include" {
			l.included, err = e.include(l, src, depth)
		}
		if err != nil {
			return nil, err
		}
		if l.key != "" {
			lines = append(lines, l)
		}
	}
	e.Cache.files.Store(src, lines)
	return lines, nil
}

func (e Env) include(l line, from source, depth int) (files [][]line, err error) {
	for _, pattern := range l.args {
		if pattern = e.expandHome(pattern); !filepath.IsAbs(pattern) {
			pattern = filepath.Join(from.includes, pattern)
		}
		paths, err := filepath.Glob(pattern)
		if err != nil {
			return nil, fmt.Errorf("%s: include: %w", l.where, err)
		}
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				continue
			}
			lines, err := e.read(source{path: path, includes: from.includes}, depth+1)
			if err != nil {
				return nil, err
			}
			files = append(files, lines)
		}
	}
	return files, nil
}

const (
	flagsWithValue = "BbcDEeFIiJLlmOoPpQRSWw"
	flagsAlone     = "1246AaCfGgKkMNnqsTtVvXxYy"
)

var flagOptions = map[byte]string{'i': "identityfile", 'J': "proxyjump", 'l': "user", 'p': "port"}

// parseArgs reads ssh's command line, split as Ansible splits it.
func parseArgs(args string) (lines []line, configFile string, err error) {
	words, err := shlex.Split(args, true)
	if err != nil {
		return nil, "", errors.New("a quote is not closed")
	}
	for i := 0; i < len(words); i++ {
		flags, ok := strings.CutPrefix(words[i], "-")
		if !ok {
			return nil, "", fmt.Errorf("%q is not an option: put quotes around a value that has spaces", words[i])
		}
		if flags = strings.TrimLeft(flags, flagsAlone); flags == "" {
			continue
		}
		flag, value := flags[0], flags[1:]
		if strings.IndexByte(flagsWithValue, flag) < 0 {
			return nil, "", fmt.Errorf("ssh has no option %q", "-"+string(flag))
		}
		if value == "" {
			if i++; i == len(words) {
				return nil, "", fmt.Errorf("-%c has no value", flag)
			}
			value = words[i]
		}
		switch key := flagOptions[flag]; {
		case key != "":
			lines = append(lines, line{key: key, args: []string{value}, where: "ssh argument -" + string(flag)})
		case flag == 'F':
			configFile = value
		case flag == 'o':
			l, err := parseLine(value, "ssh argument -o")
			if err != nil {
				return nil, "", err
			}
			lines = append(lines, l)
		}
	}
	return lines, configFile, nil
}
