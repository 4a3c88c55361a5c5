package kubespray

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// NewPlanBySelector is [Inventory.NewPlan] for the Nodes that match a label
// selector, or for those of the named targets that do. It asks the cluster
// first, because the targets' own variables set the options. If cluster is nil,
// it connects over SSH. Otherwise the returned builder already uses cluster.
func (inv *Inventory) NewPlanBySelector(ctx context.Context, selector string, cluster *rest.Config) (*noderemove.Builder, error) {
	plan := func(targets []string) (*noderemove.Builder, error) {
		narrowed := *inv
		narrowed.targets = targets
		b, err := narrowed.builder()
		if err == nil && cluster != nil {
			b.WithRESTConfig(cluster)
		}
		return b, err
	}
	b, err := plan(inv.targets)
	if err != nil {
		return nil, err
	}
	targets, err := b.Selector(selector).Match(ctx)
	if err != nil {
		return nil, err
	}
	if inv.found && len(targets) > 0 {
		known := inv.ansible.Members("all")
		if i := slices.IndexFunc(targets, func(name string) bool { return !slices.Contains(known, name) }); i >= 0 {
			return nil, invalid(fmt.Errorf("the selector matches the Node %s, which is not in the inventory; "+
				"add it there, or narrow the selector", targets[i]))
		}
	}
	if len(inv.targets) == 0 && len(targets) > 0 { // named targets have met the limit already
		if targets, err = inv.limit(ctx, targets); err != nil {
			return nil, invalid(err)
		}
	}
	if len(targets) == 0 {
		// A Node that gets the label from now on must not be removed without its own variables.
		return b.WithCheck(func(context.Context, noderemove.Target) error {
			return fmt.Errorf("%w: it has just started to match the selector; run the command again", noderemove.ErrPlanOutdated)
		}), nil
	}
	if b, err = plan(targets); err != nil {
		return nil, err
	}
	return b.Selector(selector), nil
}
