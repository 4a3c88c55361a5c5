package sshconfig

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

// host gathers the options that apply to one host.
type host struct {
	Env
	cfg     executor.SSHConfig
	alias   string
	options map[string][]line
	// A "Match final" asks for a second pass over the files, in which HostName is the host's name.
	wantsFinal, final bool
}

// slot is the key under which the first value wins. The two kinds of proxy share one.
func (l line) slot() string {
	if l.key == "proxyjump" || l.key == "proxycommand" {
		return "proxy"
	}
	return l.key
}

func (l line) counts() bool {
	for _, setter := range setters {
		if setter.key == l.slot() {
			return l.key != "proxy"
		}
	}
	return false
}

func (h *host) takes(l line) bool {
	return l.counts() && (h.options[l.slot()] == nil || l.key == "identityfile" || l.key == "certificatefile")
}

func (h *host) first(key string) string {
	if lines := h.options[key]; lines != nil {
		return lines[0].args[0]
	}
	return ""
}

func (h *host) name() string {
	return cmp.Or(strings.NewReplacer("%%", "%", "%h", h.alias).Replace(h.first("hostname")), h.alias)
}

func (h *host) user() string { return cmp.Or(h.cfg.User, h.first("user"), h.LocalUser) }

func (h *host) gather(given []line, sources []source) error {
	for _, l := range given {
		if h.takes(l) {
			h.options[l.slot()] = append(h.options[l.slot()], l)
		}
	}
	for {
		for _, src := range sources {
			lines, err := h.read(src, 0)
			if err == nil {
				err = h.walk(lines, "")
			}
			if err != nil {
				return err
			}
		}
		if h.final || !h.wantsFinal {
			return nil
		}
		h.final = true
	}
}

// walk takes the options of the blocks that match. outerDoubt is a criterion, of the block that includes
// these lines, which only ssh can decide. That is an error if it matters.
func (h *host) walk(lines []line, outerDoubt string) error {
	active, doubt := true, outerDoubt
	for _, l := range lines {
		switch {
		case l.key == "host":
			name := h.alias
			if h.final {
				name = h.name()
			}
			active, doubt = matches(name, l.args), outerDoubt
		case l.key == "match":
			active, doubt = h.match(l)
			doubt = cmp.Or(doubt, outerDoubt)
		case !active:
		case l.key == "include":
			for _, file := range l.included {
				if err := h.walk(file, doubt); err != nil {
					return err
				}
			}
		case h.takes(l) && doubt != "":
			return fmt.Errorf("%s: %s for %q depends on Match %s, which is not supported: set it in a Host block, or pass ssh's -F with another file", l.where, l.key, h.alias, doubt)
		case h.takes(l):
			h.options[l.slot()] = append(h.options[l.slot()], l)
		}
	}
	return nil
}

func (h *host) match(l line) (active bool, doubt string) {
	active = true
	for args := l.args; len(args) > 0; args = args[1:] {
		criterion, value, hasValue := strings.Cut(args[0], "=")
		criterion, negated := strings.CutPrefix(strings.ToLower(criterion), "!")
		if criterion != "all" && criterion != "final" && criterion != "canonical" && !hasValue && len(args) > 1 {
			args = args[1:]
			value = args[0]
		}
		patterns := strings.Split(value, ",")
		var holds bool
		switch criterion {
		case "all":
			holds = true
		case "final", "canonical":
			holds, h.wantsFinal = h.final, h.wantsFinal || criterion == "final"
		case "host":
			holds = matches(strings.ToLower(h.name()), strings.Split(strings.ToLower(value), ","))
		case "originalhost":
			holds = matches(h.alias, patterns)
		case "user":
			holds = matches(h.user(), patterns)
		case "localuser":
			holds = matches(h.LocalUser, patterns)
		default:
			doubt = criterion
			continue
		}
		active = active && holds != negated
	}
	return active, doubt
}

// onlyWildcards leaves * and ? as the only characters that are special to path.Match.
var onlyWildcards = strings.NewReplacer(`\`, `\\`, `[`, `\[`)

func matches(name string, patterns []string) (found bool) {
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if ok, _ := path.Match(onlyWildcards.Replace(pattern), name); ok {
			if negated {
				return false
			}
			found = true
		}
	}
	return found
}

var token = regexp.MustCompile(`%.?|\$\{[^}]*\}`)

// expand fills in ~, ${VARIABLE} and ssh's % tokens.
func (h *host) expand(s string) (expanded string, err error) {
	expanded = token.ReplaceAllStringFunc(s, func(t string) string {
		switch t {
		case "%%":
			return "%"
		case "%d":
			return h.Home
		case "%h":
			return h.name()
		case "%n":
			return h.alias
		case "%k":
			return cmp.Or(h.cfg.HostKeyAlias, h.alias)
		case "%p":
			return strconv.Itoa(cmp.Or(h.cfg.Port, 22))
		case "%r":
			return h.user()
		case "%u":
			return h.LocalUser
		case "%i":
			return strconv.Itoa(os.Getuid())
		case "%l", "%L":
			name, _ := os.Hostname()
			if t == "%L" {
				name, _, _ = strings.Cut(name, ".")
			}
			return name
		}
		if t[0] == '$' {
			return h.Getenv(t[2 : len(t)-1])
		}
		err = fmt.Errorf("the token %q is not supported", t)
		return t
	})
	return h.expandHome(expanded), err
}

func (e Env) expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(e.Home, rest)
	}
	return path
}
