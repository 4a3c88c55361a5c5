// Package ansible reads an inventory and its variables by Ansible's rules, and
// connects to nothing.
//
// Where Ansible would warn and continue with part of its input, this package
// returns an error that starts with the file and line. It knows nothing of
// Kubernetes or Kubespray.
package ansible

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/internal/ansible/data"
	"github.com/kubenoderemove/kube-noderemove/internal/ansible/jinja"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

const (
	// maxHosts limits the number of hosts in an inventory. A listing or a plan uses
	// far more memory for each host than loading does, and that is not counted in
	// the input budget.
	maxHosts = 100_000
	// maxGroupDepth bounds the nesting of groups, and so the stack.
	maxGroupDepth = 50

	// recordSize is drawn for a host, a group or a scope, and entrySize for a variable in one.
	recordSize, entrySize = 4 * input.ItemSize, 2 * input.ItemSize
)

// Inventory is hosts, groups and variables. It is safe for concurrent use.
type Inventory struct {
	hosts      map[string]*host
	hostOrder  []*host
	groups     map[string]*group
	groupOrder []*group
	budget     *input.Budget
	warnings   []string

	// varsDirs are those of the inventories in order, and then the playbook's.
	varsDirs        []*varsDir
	playbookDir     string
	defaults, extra *data.Map
	mergeMaps       bool
	vaultPasswords  []string

	// mu guards what evaluation remembers.
	mu        sync.Mutex
	scopes    map[string]*scope
	templates map[string]jinja.Template
	members   map[string][]any
	files     map[string]textResult
	decrypted map[string]textResult
	shared    map[string]bool
	depth     int
}

type textResult struct {
	text string
	err  error
}

type host struct {
	name   string
	at     data.Pos
	vars   data.Map
	groups []*group
}

type group struct {
	name              string
	at                data.Pos
	vars              data.Map
	hosts             []*host
	parents, children []*group
	depth, priority   int
}

func newInventory(b *input.Budget) *Inventory {
	inv := &Inventory{
		budget:    b,
		files:     map[string]textResult{},
		decrypted: map[string]textResult{},
		shared:    map[string]bool{},
		hosts:     map[string]*host{},
		groups:    map[string]*group{},
		scopes:    map[string]*scope{},
		templates: map[string]jinja.Template{},
		members:   map[string][]any{},
		extra:     &data.Map{},
	}
	inv.group("all", data.Pos{}).adopt(inv.group("ungrouped", data.Pos{}))
	return inv
}

// group returns the group of this name, which it adds if need be.
func (inv *Inventory) group(name string, at data.Pos) *group {
	g := inv.groups[name]
	if g == nil {
		_ = inv.budget.Produce(recordSize) // the next draw returns a refusal
		g = &group{name: name, at: at, priority: 1}
		inv.groups[name] = g
		inv.groupOrder = append(inv.groupOrder, g)
	}
	return g
}

func (inv *Inventory) addChild(parent *group, name string, at data.Pos) error {
	child := inv.group(name, at)
	parent.adopt(child)
	// Adopting searches the child's parents.
	return at.Wrap(inv.budget.Produce(len(child.parents)))
}

func (g *group) adopt(child *group) {
	if !slices.Contains(child.parents, g) {
		child.parents = append(child.parents, g)
		g.children = append(g.children, child)
	}
}

func (g *group) add(h *host) {
	if !slices.Contains(h.groups, g) {
		h.groups = append(h.groups, g)
		g.hosts = append(g.hosts, h)
	}
}

func (g *group) setVars(vars *data.Map) error {
	g.vars.Update(vars)
	if e, ok := vars.Get("ansible_group_priority"); ok {
		s, _ := data.Text(e.Value)
		if g.priority, ok = data.Literal(s, e.Pos).(int); !ok {
			return e.Pos.Errorf("ansible_group_priority must be a whole number")
		}
	}
	return nil
}

// addHosts puts the hosts that a name with ranges and a port stands for into g.
func (inv *Inventory) addHosts(g *group, pattern string, vars *data.Map, at data.Pos) error {
	pattern, port := cutPort(pattern)
	names, err := expandRanges(inv.budget, pattern)
	if err != nil {
		return at.Wrap(err)
	}
	if err := inv.budget.Produce(len(names) * vars.Len() * entrySize); err != nil {
		return at.Wrap(err)
	}
	for _, name := range names {
		if err := inv.addHost(g, name, port, at); err != nil {
			return err
		}
		inv.hosts[name].vars.Update(vars)
	}
	return nil
}

// addHost puts a host into g. As in Ansible, only the port at a host's first mention counts.
func (inv *Inventory) addHost(g *group, name string, port any, at data.Pos) error {
	h := inv.hosts[name]
	if h == nil {
		if err := checkHostName(name); err != nil {
			return at.Wrap(err)
		}
		if len(inv.hosts) == maxHosts {
			return at.Wrap(errTooManyHosts)
		}
		h = &host{name: name, at: at}
		inv.hosts[name] = h
		inv.hostOrder = append(inv.hostOrder, h)
		if port != nil {
			h.vars.Set("ansible_port", data.Entry{Value: port, Pos: at})
		}
	}
	g.add(h)
	// Adding searches the host's groups.
	return at.Wrap(inv.budget.Produce(recordSize + len(h.groups)))
}

// reconcile puts every group under all and every stray host in ungrouped, and measures depths.
func (inv *Inventory) reconcile() error {
	all, ungrouped := inv.groups["all"], inv.groups["ungrouped"]
	for _, g := range inv.groupOrder {
		if g.depth = 0; len(g.parents) == 0 && g != all {
			all.adopt(g)
		}
	}
	for _, g := range inv.groupOrder {
		if err := g.measure(nil); err != nil {
			return err
		}
	}
	ungrouped.hosts = nil
	for _, h := range inv.hostOrder {
		h.groups = slices.DeleteFunc(h.groups, func(g *group) bool { return g == ungrouped })
		if !slices.ContainsFunc(h.groups, func(g *group) bool { return g != all }) {
			ungrouped.add(h)
		}
	}
	return nil
}

// measure sets depth to the length of the longest way up to all. below is the way here.
func (g *group) measure(below []string) error {
	if i := slices.Index(below, g.name); i >= 0 {
		return g.at.Errorf("groups are children of each other (%s); remove one from the other's children",
			strings.Join(append(below[i:], g.name), " in "))
	}
	if g.depth == 0 && len(below) <= maxGroupDepth {
		for _, parent := range g.parents {
			if err := parent.measure(append(below, g.name)); err != nil {
				return err
			}
			g.depth = max(g.depth, parent.depth+1)
		}
	}
	if max(g.depth, len(below)) > maxGroupDepth {
		return g.at.Errorf("groups are nested deeper than the limit of %d levels", maxGroupDepth)
	}
	return nil
}

// reach returns start and all that next leads to, breadth first.
func reach(start []*group, next func(*group) []*group) []*group {
	found := slices.Clone(start)
	seen := map[*group]bool{}
	for _, g := range start {
		seen[g] = true
	}
	for i := 0; i < len(found); i++ {
		for _, g := range next(found[i]) {
			if !seen[g] {
				seen[g] = true
				found = append(found, g)
			}
		}
	}
	return found
}

// ancestry is the host's groups but all, from the weakest to the strongest.
func (h *host) ancestry() []*group {
	groups := reach(h.groups, func(g *group) []*group { return g.parents })
	groups = slices.DeleteFunc(groups, func(g *group) bool { return g.name == "all" })
	slices.SortFunc(groups, func(a, b *group) int {
		return cmp.Or(a.depth-b.depth, cmp.Compare(a.priority, b.priority), strings.Compare(a.name, b.name))
	})
	return groups
}

// Members names the hosts of the groups, each once: a group's own, then its children's.
func (inv *Inventory) Members(groups ...string) []string {
	var names []string
	seen := map[*host]bool{}
	for _, name := range groups {
		top := inv.groups[name]
		if top == nil {
			continue
		}
		for _, g := range reach([]*group{top}, func(g *group) []*group { return g.children }) {
			for _, h := range g.hosts {
				if !seen[h] {
					seen[h] = true
					names = append(names, h.name)
				}
			}
		}
	}
	return names
}

// Warnings name input that was left unread.
func (inv *Inventory) Warnings() []string { return inv.warnings }

// Declared says where a host was first named.
func (inv *Inventory) Declared(host string) (data.Pos, bool) {
	if h := inv.hosts[host]; h != nil {
		return h.at, true
	}
	return data.Pos{}, false
}
