package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/kubespray"
)

func (a *app) run(ctx context.Context) error {
	log := a.startLogging()
	if err := a.gatherSecrets(ctx); err != nil {
		return err
	}
	inv, err := readInput(ctx, a.console, "the inventory and its variables", func(ctx context.Context) (*kubespray.Inventory, error) {
		return kubespray.Load(ctx, a.cfg)
	})
	if err != nil {
		return err
	}
	if a.listHosts {
		return a.list(ctx, inv)
	}
	builder, err := a.newBuilder(ctx, inv)
	if err != nil {
		return err
	}
	var show progress // events come only from Run
	plan, err := a.build(ctx, builder.WithLogger(log).WithConfirmer(noderemove.ConfirmerFunc(a.confirm)).
		WithEventHandler(func(e noderemove.Event) { show.handle(a.cluster.nameInEvent(e)) }))
	if err != nil {
		return err
	}
	a.cluster.follow(plan)
	switch {
	case a.check && a.json():
		return a.writeDocument(plan)
	case a.check:
		a.console.write(a.console.out, a.describe(plan)+afterCheck(plan))
		return nil
	case !a.json():
		a.console.write(a.console.out, a.describe(plan))
	}
	show = a.newProgress(plan)
	defer show.stop()
	a.report, err = plan.Run(ctx)
	a.cluster.nameInReport(a.report)
	return err
}

// afterCheck says how to run a plan without a person.
func afterCheck(plan *noderemove.Plan) string {
	lines := "To run this plan and no other, replace --check with --expect-plan " + plan.Digest + "\n"
	open := finding.Where(plan.Findings, func(f finding.Finding) bool { return f.IsLoss() && f.AcceptedBy == "" })
	if len(open) > 0 {
		lines += "With --yes alone, it would be refused. To accept its losses, add: " + finding.Flag(open) + "\n"
	}
	return lines
}

func (a *app) newBuilder(ctx context.Context, inv *kubespray.Inventory) (b *noderemove.Builder, err error) {
	if a.selector == "" {
		b, err = readInput(ctx, a.console, "the hosts' settings",
			func(context.Context) (*noderemove.Builder, error) { return inv.NewPlan() })
		if err != nil {
			return nil, err
		}
	}
	if !inv.Found() || a.kubeconfig != "" || a.kubeContext != "" || a.server != "" {
		if a.cluster, err = readInput(ctx, a.console, "the kubeconfig", a.readKubeconfig); err != nil {
			return nil, err
		}
	}
	if a.selector != "" {
		b, err = readInput(ctx, a.console, "the Nodes' labels", func(ctx context.Context) (*noderemove.Builder, error) {
			return inv.NewPlanBySelector(ctx, a.selector, a.cluster.config)
		})
		if err != nil {
			return nil, err
		}
	}
	if a.cluster.config != nil {
		b.WithRESTConfig(a.cluster.config)
	}
	if a.gate != "" {
		b.WithGate(commandGate(a.gate))
	}
	if a.expectPlan != "" {
		b.ExpectDigest(a.expectPlan)
	}
	return b.DrainOnly(a.drainOnly).Undo(a.undo), nil
}

// build starts again after a question about a key: the plan's deadlines ran on while a person thought.
func (a *app) build(ctx context.Context, builder *noderemove.Builder) (*noderemove.Plan, error) {
	if a.live() {
		a.console.setFooter([]string{"Checking the cluster and its hosts..."})
		defer a.console.setFooter(nil)
	}
	for {
		before := a.asker.unlocked.Load()
		plan, err := builder.Build(ctx)
		if ctx.Err() != nil || a.asker.unlocked.Load() == before {
			return plan, err
		}
	}
}

func (a *app) describe(plan *noderemove.Plan) string {
	if a.verbosity > 0 {
		return plan.Details()
	}
	return plan.String()
}

func (a *app) confirm(ctx context.Context, plan *noderemove.Plan) (bool, error) {
	// Whoever answers must have seen the plan, also when standard output goes elsewhere.
	if a.json() || (!a.console.out.terminal && a.console.err.terminal) {
		a.console.write(a.console.err, a.describe(plan))
	}
	answer, err := a.asker.line(ctx, "\n"+plan.Question())
	if errors.Is(err, errNoInput) {
		err = fmt.Errorf("%w: answer on a terminal, or give --yes", err)
	}
	return strings.TrimSpace(answer) == "yes", err
}
