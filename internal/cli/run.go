package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as kubectl has it
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubenoderemove/kube-noderemove/internal/input"
	"github.com/kubenoderemove/kube-noderemove/internal/text"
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
	builder, err := readInput(ctx, a.console, "the hosts' settings", func(context.Context) (*noderemove.Builder, error) { return inv.NewPlan() })
	if err != nil {
		return err
	}
	if !inv.Found() || a.kubeconfig != "" || a.kubeContext != "" {
		cluster, err := readInput(ctx, a.console, "the kubeconfig", a.readKubeconfig)
		if err != nil {
			return err
		}
		builder.WithRESTConfig(cluster)
	}

	var show progress // events come only from Run
	plan, err := a.build(ctx, builder.WithLogger(log).WithConfirmer(noderemove.ConfirmerFunc(a.confirm)).
		WithEventHandler(func(e noderemove.Event) { show.handle(e) }))
	switch {
	case err != nil:
		return err
	case a.check && a.json():
		return a.writeDocument(plan)
	case !a.json():
		a.console.write(a.console.out, a.describe(plan))
	}
	if !a.check {
		show = a.newProgress(plan)
		defer show.stop()
		a.report, err = plan.Run(ctx)
	}
	return err
}

// build starts again after a question about a key: the plan's deadlines ran on while a person thought.
func (a *app) build(ctx context.Context, builder *noderemove.Builder) (*noderemove.Plan, error) {
	if a.live() {
		a.console.setFooter([]string{"Looking at the cluster and its hosts..."})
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
	names := make([]string, len(plan.Targets))
	for i, target := range plan.Targets {
		names[i] = target.Name
	}
	answer, err := a.asker.line(ctx, fmt.Sprintf("\nRemove %s? Type 'yes' to go on: ", text.Line(text.Some(names, 10))))
	if errors.Is(err, errNoInput) {
		err = fmt.Errorf("%w: answer on a terminal, or give -e skip_confirmation=true", err)
	}
	return strings.TrimSpace(answer) == "yes", err
}

func (a *app) readKubeconfig(ctx context.Context) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = a.kubeconfig, nil
	budget, files := input.From(ctx), rules.GetLoadingPrecedence()
	if err := budget.Admit(ctx, files...); err != nil {
		return nil, usagef("kubeconfig: %w", err)
	}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: a.kubeContext})
	cluster, err := input.Wait(ctx, budget, strings.Join(files, " and "), loader.ClientConfig)
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, usagef("no cluster is named: give an inventory with -i, or a kubeconfig with --kubeconfig or KUBECONFIG")
	case err != nil:
		return nil, usagef("kubeconfig: %w", err)
	}
	return cluster, nil
}
