// Package sshconfig completes an SSH configuration as OpenSSH would, from ssh's command-line arguments
// and its configuration files.
package sshconfig

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// Env is what the calls of [Apply] for the hosts of one inventory share.
type Env struct {
	// HostKeyChecking, if set, is an explicit choice. It applies to the host and
	// its jump hosts, regardless of cfg, the arguments and the files.
	HostKeyChecking *executor.HostKeyChecking
	// Cache has each file read and each command run once.
	Cache  *Cache
	Budget *input.Budget
}

var systemConfig = "/etc/ssh/ssh_config"

// Cache keeps parsed files and the results of commands. Its zero value is ready, and it is safe for
// concurrent use.
type Cache struct{ files, commands sync.Map }

func once[K comparable, V any](results *sync.Map, key K, compute func() (V, error)) (V, error) {
	result, ok := results.Load(key)
	if !ok {
		result, _ = results.LoadOrStore(key, sync.OnceValues(compute))
	}
	return result.(func() (V, error))()
}

// Apply fills in what cfg leaves at zero: from args, then ~/.ssh/config, then
// the system's file. As in ssh the first value found is used, except that key
// and certificate files add up. cfg.Host is the name that Host blocks match,
// and comes back as HostName has it, with any port moved to Port. A user or
// port that nothing sets stays zero. Jump hosts, cfg's own too, are completed
// from the files but not from args.
//
// A cfg.HostKeyChecking of HostKeyStrict is the zero value, and so a default
// that StrictHostKeyChecking may change. To insist on it, set
// [Env.HostKeyChecking].
//
// Options that do not affect the connection are ignored. Apply connects to
// nothing, and runs only the commands of Match exec.
func Apply(cfg executor.SSHConfig, args string, env Env) (executor.SSHConfig, error) {
	if err := env.Budget.Fits(len(args) * input.ItemSize); err != nil {
		return cfg, fmt.Errorf("ssh arguments: %w", err)
	}
	given, configFile, err := parseArgs(args)
	if err != nil {
		return cfg, fmt.Errorf("ssh arguments: %w", err)
	}
	own := input.ExpandHome("~/.ssh")
	sources := []source{{path: filepath.Join(own, "config"), includes: own}, {path: systemConfig, includes: filepath.Dir(systemConfig)}}
	if configFile == "none" {
		sources = nil
	} else if configFile != "" {
		sources = []source{{path: input.ExpandHome(configFile), includes: own, required: true}}
	}
	return env.resolve(cfg, given, sources, 0)
}

// jumpSize is drawn from the budget for resolving a further jump host.
const mostJumps, jumpSize = 8, 32 * input.ItemSize

func (e Env) resolve(cfg executor.SSHConfig, given []line, sources []source, depth int) (executor.SSHConfig, error) {
	if depth > mostJumps {
		return cfg, fmt.Errorf("the jump hosts of %q form a loop: set ProxyJump none for the first of them", cfg.Host)
	}
	if host, port, err := net.SplitHostPort(cfg.Host); err == nil {
		if cfg.Port, err = parsePort(port); err != nil {
			return cfg, fmt.Errorf("host %q: %w", cfg.Host, err)
		}
		cfg.Host = host
	}
	h := &host{Env: e, cfg: cfg, alias: strings.Trim(cfg.Host, "[]"), options: map[string][]line{}}
	if err := h.gather(given, sources); err != nil {
		return cfg, err
	}
	if err := cmp.Or(h.fill(), e.Budget.Err()); err != nil {
		return cfg, err
	}
	cfg = h.cfg
	cfg.Jump = slices.Clone(cfg.Jump)
	for i, jump := range cfg.Jump {
		var direct []line
		if i > 0 {
			direct = []line{{key: "proxyjump", args: []string{"none"}}}
		}
		var err error
		if cfg.Jump[i], err = e.resolve(jump, direct, sources, depth+1); err != nil {
			return cfg, err
		}
	}
	return cfg, nil
}

// setters has the options that count, each with what it does to a configuration. They run in this
// order, so that paths can name the user and the port.
var setters = []struct {
	key string
	set func(h *host, l line) error
}{
	{"hostname", func(h *host, _ line) error { h.cfg.Host = h.name(); return nil }},
	{"user", func(h *host, _ line) error { h.cfg.User = cmp.Or(h.cfg.User, h.first("user")); return nil }},
	{"port", func(h *host, l line) error {
		port, err := parsePort(l.args[0])
		h.cfg.Port = cmp.Or(h.cfg.Port, port)
		return err
	}},
	{"hostkeyalias", func(h *host, l line) error { h.cfg.HostKeyAlias = cmp.Or(h.cfg.HostKeyAlias, l.args[0]); return nil }},
	{"identityfile", func(h *host, l line) error { return h.addPaths(&h.cfg.KeyFiles, l.args[:1]) }},
	{"certificatefile", func(h *host, l line) error { return h.addPaths(&h.cfg.CertificateFiles, l.args[:1]) }},
	{"identitiesonly", func(h *host, l line) error {
		only, err := choose(l, map[string]bool{"yes": true, "true": true, "no": false, "false": false})
		h.cfg.IdentitiesOnly = h.cfg.IdentitiesOnly || only
		return err
	}},
	{"identityagent", (*host).setAgent},
	{"stricthostkeychecking", (*host).setHostKeyChecking},
	{"userknownhostsfile", (*host).setKnownHosts},
	{"globalknownhostsfile", (*host).setKnownHosts},
	{"connecttimeout", func(h *host, l line) error { return setSeconds(&h.cfg.Timeout, l) }},
	{"serveraliveinterval", func(h *host, l line) error { return setSeconds(&h.cfg.KeepAlive, l) }},
	{"proxy", (*host).setProxy},
}

func (h *host) fill() error {
	h.cfg.Host = h.alias
	for _, setter := range setters {
		for _, l := range h.options[setter.key] {
			if err := setter.set(h, l); err != nil {
				return fmt.Errorf("%s: %s: %w", l.where, l.key, err)
			}
		}
	}
	if h.HostKeyChecking != nil {
		h.cfg.HostKeyChecking = *h.HostKeyChecking
	}
	return nil
}

func (h *host) addPaths(list *[]string, paths []string) error {
	for _, path := range paths {
		path, err := h.expand(path)
		if err != nil {
			return err
		}
		// The list is searched and copied.
		if err := h.Budget.Produce(len(*list) * input.ItemSize / 4); err != nil {
			return err
		}
		if path != "none" && !slices.Contains(*list, path) {
			*list = append(slices.Clip(*list), path)
		}
	}
	return nil
}

func (h *host) setAgent(l line) error {
	socket, err := h.expand(l.args[0])
	if name, ok := strings.CutPrefix(socket, "$"); ok || socket == "SSH_AUTH_SOCK" {
		socket = cmp.Or(os.Getenv(name), "none")
	}
	h.cfg.AgentSocket = cmp.Or(h.cfg.AgentSocket, socket)
	return err
}

func (h *host) setHostKeyChecking(l line) error {
	policy, err := choose(l, map[string]executor.HostKeyChecking{
		"yes": executor.HostKeyStrict, "true": executor.HostKeyStrict, "ask": executor.HostKeyStrict,
		"accept-new": executor.HostKeyAcceptNew,
		"no":         executor.HostKeyOff, "false": executor.HostKeyOff, "off": executor.HostKeyOff,
	})
	h.cfg.HostKeyChecking = cmp.Or(h.cfg.HostKeyChecking, policy)
	if policy == executor.HostKeyStrict && !strings.EqualFold(l.args[0], "ask") {
		h.cfg.ConfirmHostKey = nil
	}
	return err
}

// setKnownHosts sets both lists at once, because either keeps its default when only the other is given.
func (h *host) setKnownHosts(line) error {
	if len(h.cfg.KnownHostsFiles) > 0 {
		return nil
	}
	own, global := []string{"~/.ssh/known_hosts"}, []string{"/etc/ssh/ssh_known_hosts"}
	if l := h.options["userknownhostsfile"]; l != nil {
		own = l[0].args
	}
	if l := h.options["globalknownhostsfile"]; l != nil {
		global = l[0].args
	}
	if own[0] == "none" {
		own = []string{os.DevNull}
	}
	return h.addPaths(&h.cfg.KnownHostsFiles, slices.Concat(own, global))
}

func (h *host) setProxy(l line) error {
	switch {
	case h.cfg.ProxyCommand != "" || len(h.cfg.Jump) > 0 || strings.EqualFold(l.args[0], "none"):
		return nil
	case l.key == "proxycommand":
		// The executor fills in the other tokens, and refuses names that a shell would act on.
		if strings.Contains(l.args[0], "%n") && strings.ContainsFunc(h.alias, meansSomethingToAShell) {
			return fmt.Errorf("the name %q has characters that are not allowed in a command", h.alias)
		}
		if err := h.Budget.Produce(len(l.args[0]) + strings.Count(l.args[0], "%n")*len(h.alias)); err != nil {
			return err
		}
		h.cfg.ProxyCommand = strings.NewReplacer("%%", "%%", "%n", h.alias).Replace(l.args[0])
		return nil
	}
	list, err := h.expand(l.args[0])
	if err != nil {
		return err
	}
	if err := h.Budget.Produce(strings.Count(list, ",") * jumpSize); err != nil {
		return err
	}
	for hop := range strings.SplitSeq(list, ",") {
		jump := executor.SSHConfig{Host: strings.TrimPrefix(hop, "ssh://")}
		if at := strings.LastIndex(jump.Host, "@"); at >= 0 {
			jump.User, jump.Host = jump.Host[:at], jump.Host[at+1:]
		}
		if jump.Host == "" {
			return errors.New("a jump host has no name")
		}
		h.cfg.Jump = append(h.cfg.Jump, jump)
	}
	return nil
}

func meansSomethingToAShell(r rune) bool {
	return r <= ' ' || strings.ContainsRune("'`\"$\\;&<>|(){}*?#~", r)
}

func choose[T any](l line, values map[string]T) (T, error) {
	value, ok := values[strings.ToLower(l.args[0])]
	if !ok {
		return value, fmt.Errorf("%q is not a valid value", l.args[0])
	}
	return value, nil
}

func parsePort(s string) (int, error) {
	port, err := strconv.ParseUint(s, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port", s)
	}
	return int(port), nil
}

func setSeconds(d *time.Duration, l line) error {
	value := strings.ToLower(l.args[0])
	if value == "none" {
		return nil
	}
	if !strings.ContainsAny(value, "smh") {
		value += "s"
	}
	parsed, err := time.ParseDuration(value)
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a number of seconds", l.args[0])
	}
	*d = cmp.Or(*d, parsed)
	return nil
}
