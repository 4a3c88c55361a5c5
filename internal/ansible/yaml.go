package ansible

import (
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
)

func (inv *Inventory) readYAML(groups *data.Map) error {
	if e, ok := groups.Get("plugin"); ok && data.Kind(e.Value) == "text" {
		return e.Pos.Errorf("inventory plugins need Ansible; save the output of ansible-inventory --list, and give that file")
	}
	sops, _ := groups.Get("sops")
	if body, _ := sops.Value.(*data.Map); body.Len() > 0 {
		if _, sealed := body.Get("mac"); sealed {
			return sops.Pos.Errorf("%w; give the inventory as -i <(sops -d FILE)", ErrSOPS)
		}
	}
	for name, e := range groups.All() {
		if err := inv.readYAMLGroup(name, e); err != nil {
			return err
		}
	}
	return nil
}

func (inv *Inventory) readYAMLGroup(name string, e data.Entry) error {
	g := inv.group(name, e.Pos)
	body, err := asMap(e, "the group "+name, "hosts, children or vars")
	if err != nil {
		return err
	}
	for key, e := range body.All() {
		switch key {
		case "vars":
			err = readGroupVars(g, e)
		case "hosts":
			err = eachMember(e, "hosts of "+name, func(pattern string, e data.Entry) error {
				vars, err := asMap(e, "a host of "+name, "variables")
				if err != nil {
					return err
				}
				return inv.addHosts(g, pattern, vars, e.Pos)
			})
		case "children":
			err = eachMember(e, "children of "+name, func(name string, e data.Entry) error {
				if err := inv.readYAMLGroup(name, e); err != nil {
					return err
				}
				return inv.addChild(g, name, e.Pos)
			})
		default:
			if !isEmptyGroup(e.Value) {
				err = e.Pos.Errorf("Ansible would skip %q under the group %s; indent it under hosts, children or vars", key, name)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isEmptyGroup recognises a misplaced "calico_rr: {hosts: {}}", by whose loss nothing is lost.
func isEmptyGroup(v any) bool {
	body, _ := v.(*data.Map)
	e, ok := body.Get("hosts")
	hosts, err := asMap(e, "", "")
	return ok && err == nil && body.Len() == 1 && hosts.Len() == 0
}

func readGroupVars(g *group, e data.Entry) error {
	vars, err := asMap(e, "vars of "+g.name, "variables")
	if err != nil {
		return err
	}
	return g.setVars(vars)
}

// eachMember visits the keys of hosts or children. A single name may stand in for the map.
func eachMember(e data.Entry, what string, visit func(string, data.Entry) error) error {
	if name, ok := e.Value.(string); ok && len(strings.Fields(name)) == 1 {
		return visit(name, data.Entry{Pos: e.Pos})
	}
	members, err := asMap(e, what, "names, each followed by a colon and without a dash")
	if err != nil {
		return err
	}
	for name, e := range members.All() {
		if err := visit(name, e); err != nil {
			return err
		}
	}
	return nil
}

// asMap takes null, empty text and an empty list for an empty map.
func asMap(e data.Entry, what, content string) (*data.Map, error) {
	m, isMap := e.Value.(*data.Map)
	if list, isList := e.Value.([]any); isMap || e.Value == nil || e.Value == "" || isList && len(list) == 0 {
		return m, nil
	}
	return nil, e.Pos.Errorf("%s is %s; it must be a map (name: value) of %s", what, data.Kind(e.Value), content)
}
