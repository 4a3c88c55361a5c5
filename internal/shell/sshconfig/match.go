package sshconfig

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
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
	name := h.first("hostname")
	// Apply returns a refusal when it has finished with the host.
	if strings.Contains(name, "%") && h.Budget.Produce(len(name)+strings.Count(name, "%h")*len(h.alias)) == nil {
		name = strings.NewReplacer("%%", "%", "%h", h.alias).Replace(name)
	}
	return cmp.Or(name, h.alias)
}

func (h *host) user() string { return cmp.Or(h.cfg.User, h.first("user"), localUser()) }

func localUser() string {
	if me, err := user.Current(); err == nil {
		return me.Username
	}
	return ""
}

func (h *host) gather(given []line, sources []source) error {
	for _, l := range given {
		if h.takes(l) {
			h.options[l.slot()] = append(h.options[l.slot()], l)
		}
	}
	name := h.alias
	for {
		for _, src := range sources {
			f, err := h.read(src)
			if err == nil {
				err = h.walk(f, name)
			}
			if err != nil {
				return err
			}
		}
		if h.final || !h.wantsFinal {
			return nil
		}
		h.final, name = true, h.name()
	}
}

// walk takes the options of the blocks that match a name.
func (h *host) walk(f *file, name string) error {
	// unsupportedIn has an entry for each block that matches. One that is not empty is a criterion which only
	// ssh can decide. That is an error if it matters.
	unsupportedIn := map[*block]string{nil: ""}
	for _, i := range f.candidates(name) {
		b := f.blocks[i]
		unsupported, active := unsupportedIn[b.parent]
		switch {
		case !active:
		case b.header.key == "host":
			active = matches(name, b.header.args)
		case b.header.key == "match":
			var own string
			var err error
			if active, own, err = h.match(b.header); err != nil {
				return fmt.Errorf("%s: match: %w", b.header.where, err)
			}
			unsupported = cmp.Or(own, unsupported)
		}
		if !active {
			continue
		}
		unsupportedIn[b] = unsupported
		for _, l := range b.lines {
			if !h.takes(l) {
				continue
			}
			if unsupported != "" {
				return fmt.Errorf("%s: %s for %q depends on Match %s, which is not supported: "+
					"set it in a Host block, or pass ssh's -F with another file", l.where, l.key, h.alias, unsupported)
			}
			h.options[l.slot()] = append(h.options[l.slot()], l)
		}
	}
	return nil
}

func (h *host) match(l line) (active bool, unsupported string, err error) {
	active = true
	for args := l.args; len(args) > 0; args = args[1:] {
		criterion, value, hasValue := strings.Cut(args[0], "=")
		criterion, negated := strings.CutPrefix(strings.ToLower(criterion), "!")
		if criterion != "all" && criterion != "final" && criterion != "canonical" && !hasValue && len(args) > 1 {
			args = args[1:]
			value = args[0]
		}
		if err := h.Budget.Fits(len(value) * input.ItemSize); err != nil {
			return false, "", err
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
			holds = matches(localUser(), patterns)
		case "exec":
			// A command runs only if the criteria before it are known to hold.
			if !active || unsupported != "" {
				continue
			}
			if holds, err = h.exec(value); errors.Is(err, input.ErrBudget) {
				return false, "", err
			} else if err != nil {
				unsupported = fmt.Sprintf("exec with a command that cannot be run (%v)", err)
				continue
			}
		default:
			unsupported = criterion
			continue
		}
		active = active && holds != negated
	}
	return active, unsupported, nil
}

// onlyWildcards leaves * and ? as the only characters that are special to path.Match.
var onlyWildcards = strings.NewReplacer(`\`, `\\`, `[`, `\[`)

func hasWildcard(pattern string) bool { return strings.ContainsAny(pattern, "*?") }

func matches(name string, patterns []string) (found bool) {
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		ok := pattern == name
		if !ok && hasWildcard(pattern) {
			ok, _ = path.Match(onlyWildcards.Replace(pattern), name)
		}
		if ok {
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
		value, failure := h.token(t)
		err = cmp.Or(err, failure)
		return value
	})
	return input.ExpandHome(expanded), err
}

func (h *host) token(t string) (value string, _ error) {
	switch t {
	case "%%":
		value = "%"
	case "%d":
		value = input.ExpandHome("~")
	case "%h":
		value = h.name()
	case "%n":
		value = h.alias
	case "%k":
		value = cmp.Or(h.cfg.HostKeyAlias, h.first("hostkeyalias"), h.alias)
	case "%p":
		value = cmp.Or(h.first("port"), "22")
		if h.cfg.Port != 0 {
			value = strconv.Itoa(h.cfg.Port)
		} else if _, err := parsePort(value); err != nil {
			return "", err
		}
	case "%r":
		value = h.user()
	case "%u":
		value = localUser()
	case "%i":
		value = strconv.Itoa(os.Getuid())
	case "%l", "%L":
		if value, _ = os.Hostname(); t == "%L" {
			value, _, _ = strings.Cut(value, ".")
		}
	default:
		if t[0] != '$' {
			return "", fmt.Errorf("the token %q is not supported", t)
		}
		value = os.Getenv(t[2 : len(t)-1])
	}
	if err := h.Budget.Produce(len(value)); err != nil {
		return "", err
	}
	return value, nil
}
