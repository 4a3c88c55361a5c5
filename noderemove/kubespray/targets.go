package kubespray

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// chooseTargets returns nothing if no target was named, which is fine for a listing.
func (inv *Inventory) chooseTargets(ctx context.Context) ([]string, error) {
	patterns, err := inv.targetPatterns()
	switch {
	case err != nil:
		return nil, err
	case !inv.found && inv.cfg.Limit != "":
		return nil, errors.New("--limit needs an inventory: give -i, or name fewer targets")
	case len(patterns) == 0:
		return nil, nil
	case !inv.found:
		return ansible.Unique(strings.FieldsFunc(strings.Join(patterns, ","), separates)), nil
	}
	targets, err := inv.ansible.Select(strings.Join(patterns, ","))
	if err == nil && len(targets) == 0 {
		err = errors.New("no host is left after the exclusions")
	}
	if err != nil {
		return nil, inv.patternError("node", err)
	}
	return inv.limit(ctx, targets)
}

// targetPatterns takes node from -e alone. A play's hosts cannot come from the inventory's
// variables, and a target left behind in a file would be removed unasked.
func (inv *Inventory) targetPatterns() ([]string, error) {
	patterns := slices.Clone(inv.cfg.Nodes)
	if v, err := inv.ansible.Var("", "node"); v.Origin == ansible.FromExtraVars {
		if err != nil {
			return nil, err
		}
		// In name=value, a list arrives as text. Ansible reads it as a list when it fills in hosts.
		s, _ := v.Value.(string)
		if err := data.DrawLine(inv.budget, s); err != nil {
			return nil, v.Pos.Errorf("node: %w", err)
		}
		if strings.HasPrefix(s, "[") {
			v.Value = data.Literal(s, v.Pos)
		}
		items, isList := v.Value.([]any)
		if !isList || len(items) == 0 {
			items = []any{v.Value}
		}
		for _, item := range items {
			pattern, ok := data.Text(item)
			if !ok {
				return nil, v.Pos.Errorf("node does not name any host; set it to a name, a pattern or a list of them")
			}
			patterns = append(patterns, pattern)
		}
	}
	if slices.ContainsFunc(patterns, func(p string) bool { return strings.TrimFunc(p, separates) == "" }) {
		return nil, errors.New("node is blank; name the hosts to remove, as in -e node=node5")
	}
	for i, pattern := range patterns {
		var err error
		if patterns[i], err = inv.replaceNodeReferences(pattern); err != nil {
			return nil, err
		}
	}
	return patterns, nil
}

// nodeReference matches node/w1, as kubectl prints and accepts it, and the sign before it.
var nodeReference = regexp.MustCompile(`(^|[\s,:!&])(?:nodes?|no)/([^\s,:]+)`)

// replaceNodeReferences puts a host's name in the place of each node/NAME. NAME is that of a Node,
// so it never matches a group.
func (inv *Inventory) replaceNodeReferences(pattern string) (_ string, err error) {
	if !inv.found || !nodeReference.MatchString(pattern) {
		return nodeReference.ReplaceAllString(pattern, "$1$2"), nil
	}
	hosts := map[string][]string{}
	for _, host := range inv.ansible.Members(clusterGroups...) {
		node := strings.ToLower(cmp.Or(inv.read(host, nameVars).text("kube_override_hostname"), host))
		hosts[node] = append(hosts[node], host)
	}
	return nodeReference.ReplaceAllStringFunc(pattern, func(reference string) string {
		parts := nodeReference.FindStringSubmatch(reference)
		sign, node := parts[1], parts[2]
		if len(hosts[node]) == 0 {
			err = inv.patternError("node", &ansible.NoMatchError{Part: reference[len(sign):]})
		} else if len(hosts[node]) > 1 {
			err = fmt.Errorf("the hosts %s have the same Node name, %s; name one of the hosts", text.Some(hosts[node], 5), node)
		}
		return sign + strings.Join(hosts[node], "")
	}), err
}

func separates(r rune) bool { return r == ',' || unicode.IsSpace(r) }

func (inv *Inventory) limit(ctx context.Context, hosts []string) ([]string, error) {
	if inv.cfg.Limit == "" {
		return hosts, nil
	}
	kept, err := inv.ansible.Limit(ctx, hosts, inv.cfg.Limit)
	if err == nil && len(kept) == 0 {
		err = fmt.Errorf("it matches none of %s; widen it or remove it", text.Some(hosts, 5))
	}
	if err != nil {
		return nil, inv.patternError("--limit", err)
	}
	return kept, nil
}

func (inv *Inventory) patternError(what string, err error) error {
	miss, ok := errors.AsType[*ansible.NoMatchError](err)
	if !ok {
		return fmt.Errorf("%s: %w", what, err)
	}
	near := text.Near(miss.Part, inv.ansible.Members("all"))
	remedy := "--list-hosts shows its hosts"
	if len(near) > 0 {
		remedy = "did you mean " + strings.Join(near, " or ") + "?"
	}
	return reason.Mark(fmt.Errorf("%s: %w; %s", what, miss, remedy), &noderemove.UnknownNameError{Name: miss.Part, Near: near})
}
