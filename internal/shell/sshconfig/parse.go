package sshconfig

import (
	"errors"
	"fmt"
	"strings"

	"github.com/anmitsu/go-shlex"
)

// line is one option with at least one argument. Its key is in lower case.
type line struct {
	key   string
	args  []string
	where string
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
