package kubespray

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// NewPlan returns a builder with the targets, the options, the hosts and the
// connection settings. The caller adds a confirmer and, to reach the cluster
// other than through a control plane's SSH, a REST config.
//
// It fails if no target is named, or if a variable that a target needs is
// invalid. An invalid variable of another host causes an error only when
// connecting to that host.
func (inv *Inventory) NewPlan() (*noderemove.Builder, error) {
	if len(inv.targets) == 0 {
		return nil, invalid(errors.New("no target is named; give -e node=NAME"))
	}
	return inv.builder()
}

func (inv *Inventory) builder() (*noderemove.Builder, error) {
	defer inv.budget.Start()()
	options, err := inv.options()
	if err != nil {
		return nil, invalid(err)
	}
	hosts, err := inv.describeAll(options.flag("reset_nodes") && !options.flag("node_powered_off"))
	if err != nil {
		return nil, invalid(err)
	}
	b := noderemove.NewPlan(inv.targets...).
		WithHosts(hosts...).
		WithLayout(inv.commonLayout()).
		WithConnector(connector{inv}).
		WithJumpHosts(connector{inv}.JumpHosts).
		Tags(inv.cfg.Tags...).
		SkipTags(inv.cfg.SkipTags...)
	if inv.cfg.Forks != 0 {
		b.Forks(inv.cfg.Forks)
	}
	for _, warning := range slices.Concat(inv.Warnings(), inv.connectionWarnings()) {
		b.WithWarning(warning)
	}
	// Another host's bad variable is no error here, but a refusal may have left any host undescribed.
	if err := inv.budget.Err(); err != nil {
		return nil, invalid(err)
	}
	for _, o := range option.Rows() {
		b.Option(o.Name, options.given(o)...)
	}
	// Kubespray's own default for this variable is 0, so it can only lengthen ours.
	grace := reset.DefaultGracePeriod
	for _, target := range append([]string{""}, inv.targets...) {
		grace = max(grace, inv.read(target, layoutVars).duration("cri_stop_containers_grace_period"))
	}
	if grace > reset.DefaultGracePeriod && !options.chosen("reset_grace_period") {
		b.ResetGracePeriod(grace)
	}
	return b, nil
}

// options reads the run's options on each target. A plan has one value of each, so they must agree.
func (inv *Inventory) options() (values, error) {
	if len(inv.targets) == 0 { // a selector has yet to choose them
		v := inv.read("", optionVars)
		return v, v.needTypes(optionVars)
	}
	first := inv.read(inv.targets[0], optionVars)
	for _, target := range inv.targets {
		v := inv.read(target, optionVars)
		if err := v.need(optionVars); err != nil {
			return nil, err
		}
		for _, o := range option.Rows() {
			if !slices.Equal(first.meaning(o), v.meaning(o)) {
				return nil, fmt.Errorf("%s is %s for %s but %s for %s; remove them in separate runs, or set one value with -e %[1]s=VALUE",
					o.Name, first[o.Name], inv.targets[0], v[o.Name], target)
			}
		}
	}
	return first, nil
}

// given returns an option's value as the builder takes it, or nil if the builder's default is to apply.
func (v values) given(o *option.Row) []string {
	value := v[o.Name].Value
	if items, isList := value.([]string); isList || value == nil || o.IfUnset != "" && !v.chosen(o.Name) {
		return items
	}
	if o.Kind.Word == "FILE" {
		return []string{input.ExpandHome(trimmed(value))}
	}
	return []string{trimmed(value)}
}

// meaning is the same for two spellings of a value.
func (v values) meaning(o *option.Row) []string {
	values := option.Values{}.With(o, v.given(o)...)
	if o.Kind.IsList {
		return values.List(o)
	}
	return []string{values.Text(o)}
}

// describeAll describes the targets and the cluster's other hosts. resetting says whether the
// targets are logged in to.
func (inv *Inventory) describeAll(resetting bool) ([]noderemove.Host, error) {
	var hosts []noderemove.Host
	isTarget := map[string]bool{}
	for _, name := range inv.targets {
		isTarget[name] = true
		v := inv.readHost(name)
		h := inv.describe(name, v)
		err := cmp.Or(v.need(nameVars), v.needUnlessFact(addressVars, memberVars))
		if err == nil && resetting {
			_, err = inv.access(h)
			err = cmp.Or(v.need(layoutVars), checkLayout(v), err)
		}
		if err != nil {
			return nil, err
		}
		// A host from WithHosts that is not a Node counts as already removed. Without
		// an inventory that would hide a mistyped name, so a host is passed on only if
		// -e sets something for that host alone.
		if inv.found || h.NodeName != "" || h.ClusterAddresses != nil ||
			resetting && (h.Address != "" || !reflect.DeepEqual(h.Layout, inv.commonLayout())) {
			hosts = append(hosts, h)
		}
	}
	for _, name := range inv.ansible.Members(clusterGroups...) {
		if !isTarget[name] {
			hosts = append(hosts, inv.describe(name, inv.readHost(name)))
		}
	}
	return hosts, nil
}

// commonLayout is that of a host which only the cluster names.
func (inv *Inventory) commonLayout() reset.Layout { return layout(inv.read("", layoutVars)) }

// checkLayout has a reset judge one variable at a time, so that a refusal can name its file and line.
func checkLayout(v values) error {
	for _, row := range layoutVars {
		name := row.names[0]
		if err := (reset.Options{Layout: layout(values{name: v[name]})}).Validate(); err != nil {
			return v[name].Pos.Errorf("%w; correct %s there", err, name)
		}
	}
	return nil
}
