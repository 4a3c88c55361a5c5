package ansible

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible/jinja"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// ErrFact means that a template uses what only a running playbook knows. It is not the same as
// undefined: default() must not hide it, since Ansible would have had a value.
var ErrFact = errors.New("only known to a running playbook")

var (
	fact           = regexp.MustCompile(`^(ansible_.*|main_(access_)?ips?|playbook_dir|role_path|play_hosts|vars|omit)$`)
	connectionName = regexp.MustCompile(`^ansible_(user|port|password|connection|timeout|private_key_file|(ssh|become|sudo|python_interpreter).*)$`)
)

// Get gives a template a variable.
func (s *scope) Get(name string) (any, error) { return s.get(name, s.layers) }

func (s *scope) get(name string, layers []*data.Map) (any, error) {
	if value := s.magic(name); value != nil {
		return value, nil
	}
	if e, layer := s.find(name, layers); layer >= 0 {
		return s.evaluate(name, e)
	}
	if name == "ansible_host" {
		if e, layer := s.find("ansible_ssh_host", layers); layer >= 0 {
			return s.evaluate("ansible_ssh_host", e)
		}
		return s.get("inventory_hostname", layers)
	}
	if fact.MatchString(name) && !connectionName.MatchString(name) {
		return nil, fmt.Errorf("%s is %w", name, ErrFact)
	}
	return jinja.Undefined{Name: name}, nil
}

var identifier = regexp.MustCompile(`[A-Za-z_]\w*`)

// orFact replaces the error of a template that cannot be computed here, if the template names a
// fact. No support for its filters or syntax would give it a value.
func (s *scope) orFact(source string, err error) error {
	for _, name := range identifier.FindAllString(source, jinja.MaxTokens) {
		if _, cause := s.Get(name); errors.Is(cause, ErrFact) {
			return cause
		}
	}
	return err
}

// Budget is that of the load.
func (s *scope) Budget() *input.Budget { return s.inv.budget }

// magic returns a variable that Ansible itself sets, or nil.
func (s *scope) magic(name string) any {
	switch {
	case name == "groups":
		return object(s.inv.groupsItem)
	case name == "hostvars":
		return object(s.inv.hostvarsItem)
	case name == "playbook_dir" && s.inv.playbookDir != "":
		dir, _ := filepath.Abs(s.inv.playbookDir)
		return dir
	case s.name == "":
	case name == "inventory_hostname":
		return s.name
	case name == "inventory_hostname_short":
		short, _, _ := strings.Cut(s.name, ".")
		return short
	case s.host == nil:
	case name == "inventory_file" || name == "inventory_dir":
		file, _ := filepath.Abs(s.host.at.File)
		if name == "inventory_dir" {
			return filepath.Dir(file)
		}
		return file
	case name == "group_names":
		var names []string
		for _, g := range s.host.ancestry() {
			names = append(names, g.name)
		}
		slices.Sort(names)
		_ = s.inv.budget.Produce(len(names) * input.ItemSize) // the template's next step returns a refusal
		return jinja.List(names)
	}
	return nil
}

type object func(key string) (any, error)

func (o object) Get(key string) (any, error) { return o(key) }

func (inv *Inventory) groupsItem(name string) (any, error) {
	if inv.groups[name] == nil {
		return jinja.Undefined{Name: fmt.Sprintf("groups[%q]", name)}, nil
	}
	if inv.members[name] == nil {
		inv.members[name] = jinja.List(inv.Members(name))
		return inv.members[name], inv.budget.Produce(len(inv.members[name]) * input.ItemSize)
	}
	return inv.members[name], nil
}

func (inv *Inventory) hostvarsItem(name string) (any, error) {
	if inv.hosts[name] == nil {
		return jinja.Undefined{Name: fmt.Sprintf("hostvars[%q]", name)}, nil
	}
	s := inv.scope(name)
	// A role's defaults are not among hostvars.
	return object(func(key string) (any, error) { return s.get(key, s.layers[1:]) }), nil
}

// Lookup runs the plugins that only read.
func (s *scope) Lookup(plugin, term string) (string, error) {
	switch plugin {
	case "env":
		if value, set := os.LookupEnv(term); set {
			return value, nil
		}
		return "", jinja.Undefined{Name: "an environment variable"}
	case "file":
		path := input.ExpandHome(term)
		if !filepath.IsAbs(path) {
			return "", errors.New("the file's path must be absolute; start it with inventory_dir")
		}
		r, read := s.inv.files[path]
		if !read {
			// Evaluation may come long after the load, and so has no context. The budget bounds the wait.
			text, err := s.inv.readDecrypted(context.Background(), path)
			r = textResult{strings.TrimRight(text, "\n"), err}
			s.inv.files[path] = r
		}
		return r.text, r.err
	}
	return "", fmt.Errorf("the plugin %q is %w; use env, file or vars", plugin, jinja.ErrUnsupported)
}
