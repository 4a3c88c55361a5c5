package ansible

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible/jinja"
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
		return os.Getenv(term), nil
	case "file":
		path := data.ExpandHome(term)
		if !filepath.IsAbs(path) {
			return "", errors.New("the file's path must be absolute; start it with inventory_dir")
		}
		raw, err := data.ReadFile(path)
		if err != nil {
			return "", err
		}
		text, err := s.inv.secrets.open(path, raw)
		return strings.TrimRight(text, "\n"), err
	}
	return "", fmt.Errorf("the plugin %q is not supported, only env and file", plugin)
}
