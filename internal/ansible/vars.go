package ansible

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible/jinja"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// maxTemplateDepth bounds a chain of variables that use each other.
const maxTemplateDepth = 50

// Origin ranks the places that can set a variable.
type Origin int

// The origins, from the weakest.
const (
	Unset Origin = iota
	FromDefaults
	FromInventory
	FromExtraVars
)

// Var is a variable's effective value on one host.
type Var struct {
	// Value is nil, a bool, an int, a float64, a string, a []any or a [jinja.Object].
	Value  any
	Pos    data.Pos
	Origin Origin
}

// Var evaluates a variable on a host. A host that the inventory does not name is only in the group
// all. Pos and Origin are filled even with an error.
func (inv *Inventory) Var(host, name string) (Var, error) { return inv.variable(host, name, false) }

// Default is what [Inventory.Var] would return if neither the inventory nor -e set the variable.
func (inv *Inventory) Default(host, name string) (Var, error) { return inv.variable(host, name, true) }

func (inv *Inventory) variable(host, name string, onlyDefault bool) (Var, error) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	s := inv.scope(host)
	if s.refused != nil {
		return Var{Origin: FromInventory}, s.refused
	}
	e, layer := s.find(name, s.layers)
	if onlyDefault {
		e, layer = s.find(name, s.layers[:1])
		name = "the default of " + name
	}
	v := Var{Pos: e.Pos, Origin: FromInventory}
	switch layer {
	case -1:
		return Var{}, nil
	case 0:
		v.Origin = FromDefaults
	case len(s.layers) - 1:
		v.Origin = FromExtraVars
	}
	var err error
	v.Value, err = s.evaluate(name, e)
	return v, err
}

// Shared reports whether every host gets a variable from the same line, and not from a template.
// Only then does one value for all hosts, as -e gives, mean the same.
func (inv *Inventory) Shared(name string) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if _, known := inv.shared[name]; !known {
		common := inv.scope("")
		first, _ := common.find(name, common.layers)
		source, _ := first.Value.(string)
		inv.shared[name] = !jinja.Is(source) && !slices.ContainsFunc(inv.hostOrder, func(h *host) bool {
			s := inv.scope(h.name)
			e, _ := s.find(name, s.layers)
			return e.Pos != first.Pos
		})
	}
	return inv.shared[name]
}

// Definition is a place that sets a variable.
type Definition struct {
	Name string
	// Var has the value as it was written, with no template evaluated.
	Var
}

// IsTyped is true if the variable is in an argument of -e, and not in a file.
func (d Definition) IsTyped() bool { return d.Pos == extraFlag }

// Definitions has one entry for each name that -e sets, and for each that the inventory sets for any host.
// Where hosts have different values, it has the first.
func (inv *Inventory) Definitions() (all []Definition) {
	names, layers := map[string]bool{}, map[*data.Map]bool{}
	add := func(layer *data.Map, origin Origin) {
		if layers[layer] {
			return
		}
		layers[layer] = true
		for name, e := range layer.All() {
			if !names[name] {
				names[name] = true
				all = append(all, Definition{name, Var{e.Value, e.Pos, origin}})
			}
		}
	}
	add(inv.extra, FromExtraVars)
	for _, h := range inv.hostOrder {
		for _, layer := range inv.layers(h) {
			add(layer, FromInventory)
		}
	}
	return all
}

// scope is one host's view of the variables.
type scope struct {
	inv  *Inventory
	name string
	host *host
	// layers run from the weakest, the defaults, to the strongest, -e.
	layers []*data.Map
	// results are the templates evaluated so far. One that is under way holds errCycle.
	results map[string]result
	// refused means that the budget ran out before layers was complete.
	refused error
}

type result struct {
	value any
	err   error
}

var (
	errCycle   = errors.New("the variable depends on itself")
	errTooDeep = fmt.Errorf("references between variables are nested deeper than the limit of %d levels", maxTemplateDepth)
)

func (inv *Inventory) scope(name string) *scope {
	s := inv.scopes[name]
	if s == nil {
		s = &scope{inv: inv, name: name, host: inv.hosts[name], results: map[string]result{}}
		s.layers = slices.Concat([]*data.Map{inv.defaults}, inv.layers(s.host), []*data.Map{inv.extra})
		s.refused = inv.budget.Err()
		inv.scopes[name] = s
	}
	return s
}

// layers is Ansible's precedence between the defaults and -e.
func (inv *Inventory) layers(h *host) (layers []*data.Map) {
	if h == nil {
		h = &host{}
	}
	if inv.budget.Err() != nil {
		return nil // every evaluation fails from here on
	}
	all, groups := inv.groups["all"], h.ancestry()
	layers = append(layers, &all.vars)
	for _, g := range groups {
		layers = append(layers, &g.vars)
	}
	for _, dir := range inv.varsDirs {
		layers = append(layers, dir.groups[all.name]...)
	}
	for _, dir := range inv.varsDirs {
		for _, g := range groups {
			layers = append(layers, dir.groups[g.name]...)
		}
	}
	layers = append(layers, &h.vars)
	for _, dir := range inv.varsDirs {
		layers = append(layers, dir.hosts[h.name]...)
	}
	_ = inv.budget.Produce(recordSize + (len(groups)+len(layers))*input.ItemSize/2)
	return slices.DeleteFunc(layers, func(m *data.Map) bool { return m.Len() == 0 })
}

// find returns the strongest entry and the index of its layer, or -1.
func (s *scope) find(name string, layers []*data.Map) (data.Entry, int) {
	for i, layer := range slices.Backward(layers) {
		e, ok := layer.Get(name)
		if !ok {
			continue
		}
		if _, isMap := e.Value.(*data.Map); isMap && s.inv.mergeMaps {
			weaker, _ := s.find(name, layers[:i])
			e.Value = s.inv.merge(weaker.Value, e.Value)
		}
		return e, i
	}
	return data.Entry{}, -1
}

func (inv *Inventory) merge(weaker, stronger any) any {
	a, bothMaps := weaker.(*data.Map)
	b, isMap := stronger.(*data.Map)
	// A refusal is returned by the evaluation that follows.
	if !bothMaps || !isMap || inv.budget.Produce((a.Len()+b.Len())*entrySize) != nil {
		return stronger
	}
	merged := &data.Map{}
	merged.Update(a)
	for key, e := range b.All() {
		old, _ := a.Get(key)
		merged.Set(key, data.Entry{Value: inv.merge(old.Value, e.Value), Pos: e.Pos})
	}
	return merged
}

// evaluate computes a variable, or a map's item, once.
func (s *scope) evaluate(name string, e data.Entry) (any, error) {
	// A short text is not worth counting. A long one is drawn for each host, which gets a copy to check and list.
	const short = 1024
	switch v := e.Value.(type) {
	case nil, bool, int, float64:
		return v, nil
	case string:
		if len(v) < short && !jinja.Is(v) && !isSOPS(v) {
			return v, nil
		}
	}
	if r, ok := s.results[name]; ok {
		return r.value, r.err
	}
	s.results[name] = result{err: errCycle}
	s.inv.depth++
	value, err := s.resolve(name, e.Value)
	s.inv.depth--
	if err != nil {
		value, err = nil, e.Pos.Errorf("%s: %w", name, err)
		_ = s.inv.budget.Produce(len(err.Error()))
	}
	s.results[name] = result{value, err}
	return value, err
}

func (s *scope) resolve(name string, raw any) (any, error) {
	if s.inv.depth > maxTemplateDepth {
		return nil, errTooDeep
	}
	if err := s.inv.budget.Produce(input.ItemSize + len(name)); err != nil {
		return nil, err
	}
	switch v := raw.(type) {
	case string:
		return s.render(v)
	case data.Verbatim:
		return string(v), s.inv.budget.Produce(len(v))
	case data.Vaulted:
		content, err := s.inv.decrypt(string(v))
		return content, cmp.Or(err, s.inv.budget.Produce(len(v)))
	case *data.Map:
		return lazyMap{s, name, v}, nil
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			var err error
			if list[i], err = s.resolve(fmt.Sprintf("%s[%d]", name, i), item); err != nil {
				return nil, err
			}
		}
		return list, nil
	}
	return raw, nil
}

func (s *scope) render(source string) (any, error) {
	switch {
	case isSOPS(source):
		return nil, ErrSOPS
	case !jinja.Is(source):
		return source, s.inv.budget.Produce(len(source))
	}
	template := s.inv.templates[source]
	if template == nil {
		var err error
		// A block scalar ends in a line break, which is no part of an expression's value.
		if template, err = jinja.Parse(s.inv.budget, strings.TrimSuffix(source, "\n")); err != nil {
			return nil, s.orFact(source, err)
		}
		s.inv.templates[source] = template
	}
	value, err := template(s)
	if errors.Is(err, jinja.ErrUnsupported) {
		return nil, s.orFact(source, err)
	}
	text, _ := value.(string)
	return value, cmp.Or(err, s.inv.budget.Produce(len(text)))
}

// lazyMap evaluates an item when a template uses it.
type lazyMap struct {
	scope *scope
	name  string
	items *data.Map
}

func (m lazyMap) Len() int { return m.items.Len() }

func (m lazyMap) Get(key string) (any, error) {
	name := fmt.Sprintf("%s[%q]", m.name, key)
	if e, ok := m.items.Get(key); ok {
		return m.scope.evaluate(name, e)
	}
	return jinja.Undefined{Name: name}, nil
}
