package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// Selector chooses the targets by the labels of their Nodes. If [NewPlan] was given names too, both
// must match. The targets are fixed when the plan is built. A blank selector is an error, and so is
// one that matches nothing, unless [Builder.IgnoreMissing] is set.
func (b *Builder) Selector(selector string) *Builder {
	b.cfg.nodeSelector, b.cfg.hasSelector = strings.TrimSpace(selector), true
	return b
}

// Match returns the names of the targets that [Builder.Selector] chooses now. Build does this
// itself, so you need it only to set options that depend on the targets. Without a selector, it
// returns the names given to [NewPlan], and does not ask the cluster.
func (b *Builder) Match(ctx context.Context) ([]string, error) {
	cfg := b.cfg
	if err := cfg.complete(); err != nil || !cfg.hasSelector {
		return slices.Clone(cfg.names), err
	}
	return cfg.match(cfg.withLogger(ctx))
}

func (c *config) badSelector() error {
	if _, err := labels.Parse(c.nodeSelector); err != nil {
		return fmt.Errorf("the selector: %w", err)
	} else if c.hasSelector && c.nodeSelector == "" {
		return errors.New("the selector is blank, and would match every Node")
	}
	return nil
}

func (c *config) selectsNode(m *topology.Machine) bool {
	selector, _ := labels.Parse(c.nodeSelector)
	return m.Node != nil && selector.Matches(labels.Set(m.Node.Labels))
}

func (c *config) match(ctx context.Context) (names []string, err error) {
	cfg := c.gatherConfig(gather.Hints{})
	cfg.Names, cfg.Purpose, cfg.LogInToTargets = nil, gather.ToDrain, false
	session, err := gather.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	facts, err := session.Gather(ctx)
	if err != nil {
		return nil, err
	} else if facts.Cluster.Nodes == nil {
		return nil, fmt.Errorf("%w: %w", ErrPermission, facts.Forbidden)
	}
	for _, name := range c.names {
		if !c.On(option.IgnoreMissing) && !facts.Machines.Any(func(m *topology.Machine) bool { return m.IsAmong([]string{name}) }) {
			return nil, &UnknownNameError{Name: name, Near: text.Near(name, text.Strings(facts.Machines))}
		}
	}
	matched := facts.Machines.Where(c.selectsNode).Where(func(m *topology.Machine) bool { return len(c.names) == 0 || m.IsAmong(c.names) })
	switch {
	case len(matched) > 0 || c.On(option.IgnoreMissing):
		return text.Strings(matched), nil
	case len(c.names) > 0:
		return nil, reason.Invalid("the selector %q matches none of the named Nodes; "+
			"check their labels, or set ignore_missing", c.nodeSelector)
	}
	return nil, reason.Invalid("the selector %q matches none of the cluster's %s; check the labels, or set ignore_missing",
		c.nodeSelector, text.Count(len(facts.Cluster.Nodes), "Node"))
}
