package kubespray

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible/jinja"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
)

// values are one host's checked variables, each under the first of its names.
type values map[string]value

type value struct {
	ansible.Var
	// name is the alias that set it.
	name string
	// err is why it has no Value, though it is set.
	err error
	// mistyped means that it could be evaluated, and err is about the result.
	mistyped bool
}

// read evaluates the tables' variables on a host. Errors are kept with the values, since only the
// caller knows which of them the removal needs.
func (inv *Inventory) read(host string, tables ...[]variable) values {
	v := values{}
	for _, row := range slices.Concat(tables...) {
		for _, name := range slices.Backward(row.names) {
			if got := inv.readOne(host, name, row); got.Value != nil || got.err != nil {
				v[row.names[0]] = got
				break
			}
		}
	}
	return v
}

func (inv *Inventory) readOne(host, name string, row variable) value {
	raw, err := inv.ansible.Var(host, name)
	if o := option.Named(name); o != nil && o.NotInInventory && raw.Origin > ansible.FromDefaults && raw.Origin != ansible.FromExtraVars {
		raw, err = ansible.Var{Value: o.Default, Origin: ansible.FromDefaults}, nil
	}
	if o, given := option.Named(name), inv.cfg.Options[name]; o != nil && len(given) > 0 {
		flag := ansible.Var{Value: given[len(given)-1], Pos: data.Pos{File: "--" + o.Flag()}, Origin: ansible.FromExtraVars}
		if o.Kind.IsList { // one more path to keep must not drop the inventory's
			flag.Value = slices.Concat(itemsOf(raw.Value), jinja.List(given))
		} else {
			err = nil
		}
		raw = flag
	}
	// An optional variable with no value is unset. As in Ansible, a flag or ansible.cfg then stands in for it.
	optional := row.usual == nil
	if optional && err == nil && raw.Origin > ansible.FromDefaults && raw.Value == nil {
		raw, err = inv.ansible.Default(host, name)
	}
	v := value{Var: raw, name: name}
	switch {
	case raw.Origin == ansible.Unset:
	case err != nil:
		v.err = fmt.Errorf("%w (needed for %s)%s", err, host, inv.remedy(name, err))
	case optional && raw.Value == "":
		v.Value = nil
	default:
		if v.Value, err = row.kind(raw.Value); err != nil {
			v.mistyped = true
			v.err = raw.Pos.Errorf("%s is %s for %s, and must be %w", name, quote(raw.Value), host, err)
		}
	}
	return v
}

// ownVars differ by host by their nature, even while one line sets them all.
var ownVars = slices.Concat(namesOf(nameVars), namesOf(addressVars), namesOf(memberVars), []string{"ansible_host", "ansible_ssh_host"})

// remedy suggests -e only where one value is right for every host.
func (inv *Inventory) remedy(name string, err error) string {
	remedy := "; correct it there"
	switch {
	case errors.Is(err, ansible.ErrLocked), errors.Is(err, input.ErrBudget):
		return ""
	case errors.Is(err, ansible.ErrSOPS):
		remedy = "; use a copy of the inventory in which sops -d has decrypted that file"
	}
	if option.Named(name) != nil || !slices.Contains(ownVars, name) && inv.ansible.Shared(name) {
		remedy += ", or override it with -e " + name + "=VALUE"
	}
	return remedy
}

// quote is safe for passwords, which are refused only for being a list or a map.
func quote(raw any) string {
	if s, ok := data.Text(raw); ok {
		return fmt.Sprintf("%.80q", s)
	}
	return data.Kind(raw)
}

// firstError returns the first error among the tables' variables that counts.
func (v values) firstError(counts func(value) bool, tables ...[]variable) error {
	for _, table := range tables {
		for _, row := range table {
			if value := v[row.names[0]]; value.err != nil && counts(value) {
				return value.err
			}
		}
	}
	return nil
}

// need fails unless each variable is good or unset.
func (v values) need(tables ...[]variable) error {
	return v.firstError(func(value) bool { return true }, tables...)
}

// needUnlessFact is need for variables that the cluster can stand in for.
func (v values) needUnlessFact(tables ...[]variable) error {
	return v.firstError(func(v value) bool { return !errors.Is(v.err, ansible.ErrFact) }, tables...)
}

// needTypes fails only for a value of the wrong type.
func (v values) needTypes(tables ...[]variable) error {
	return v.firstError(func(v value) bool { return v.mistyped }, tables...)
}

func typed[T any](v values, name string) T {
	t, _ := v[name].Value.(T)
	return t
}

func (v values) text(name string) string { return typed[string](v, name) }
func (v values) flag(name string) bool   { return typed[bool](v, name) }
func (v values) number(name string) int  { return typed[int](v, name) }

func (v values) duration(name string) time.Duration {
	usual, _ := option.Period.Parse(trimmed(v[name].Value))
	d, _ := time.ParseDuration(usual)
	return d
}

// texts returns those of the named values that are set, each once.
func (v values) texts(names ...string) (texts []string) {
	for _, name := range names {
		if s := v.text(name); s != "" && !slices.Contains(texts, s) {
			texts = append(texts, s)
		}
	}
	return texts
}

// isFalse tells false from unset.
func (v values) isFalse(name string) bool { return v[name].Value == false }

// chosen reports whether the inventory or -e has set a variable.
func (v values) chosen(name string) bool { return v[name].Origin > ansible.FromDefaults }

// String shows an option's value and source.
func (v value) String() string {
	if v.Value == nil {
		return "unset"
	}
	return fmt.Sprintf("%v (%s)", v.Value, v.Pos)
}
