package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as kubectl has it
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/noderemove/kubespray"
)

func (a *app) run(ctx context.Context) error {
	log := a.startLogging()
	if err := a.gatherSecrets(ctx); err != nil {
		return err
	}
	inv, err := readInput(ctx, a.console, "the inventory and its variables", func(ctx context.Context) (*kubespray.Inventory, error) {
		return kubespray.Load(ctx, a.withFlagVariables(a.cfg))
	})
	if err != nil {
		return err
	}
	if a.listHosts {
		return a.list(ctx, inv)
	}
	builder, cluster, err := a.newBuilder(ctx, inv)
	if err != nil {
		return err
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
	if a.check {
		a.console.print(a.console.out, "\nTo run this plan and no other, replace --check with --expect-plan "+plan.Digest)
		return nil
	}
	if cluster != nil && plan.Server != "" && address.Endpoint(plan.Server) != address.Endpoint(cluster.Host) {
		a.movedTo = plan.Server
	}
	show = a.newProgress(plan)
	defer show.stop()
	a.report, err = plan.Run(ctx)
	return err
}

// withFlagVariables adds the flags that stand for variables. They come last, and so beat any other value.
func (f *flags) withFlagVariables(cfg kubespray.Config) kubespray.Config {
	cfg.ExtraVars = slices.Clone(cfg.ExtraVars)
	if f.yes {
		cfg.ExtraVars = append(cfg.ExtraVars, "skip_confirmation=true")
	}
	if f.ignoreMissing {
		cfg.ExtraVars = append(cfg.ExtraVars, "ignore_missing=true")
	}
	return cfg
}

// newBuilder also returns the kubeconfig's settings, or nil if the cluster is reached over SSH.
func (a *app) newBuilder(ctx context.Context, inv *kubespray.Inventory) (b *noderemove.Builder, cluster *rest.Config, err error) {
	if a.selector == "" {
		if b, err = readInput(ctx, a.console, "the hosts' settings", func(context.Context) (*noderemove.Builder, error) { return inv.NewPlan() }); err != nil {
			return nil, nil, err
		}
	}
	if !inv.Found() || a.kubeconfig != "" || a.kubeContext != "" || a.server != "" {
		if cluster, err = readInput(ctx, a.console, "the kubeconfig", a.readKubeconfig); err != nil {
			return nil, nil, err
		}
	}
	if a.selector != "" {
		b, err = readInput(ctx, a.console, "the Nodes' labels", func(ctx context.Context) (*noderemove.Builder, error) {
			return inv.NewPlanBySelector(ctx, a.selector, cluster)
		})
		if err != nil {
			return nil, nil, err
		}
	}
	if cluster != nil {
		b.WithRESTConfig(cluster)
	}
	if a.reason != "" { // not as a variable, which would be a template
		b.Reason(a.reason)
	}
	if a.gate != "" {
		b.WithGate(commandGate(a.gate))
	}
	if a.expectPlan != "" {
		b.ExpectDigest(a.expectPlan)
	}
	return b.DrainOnly(a.drainOnly).Undo(a.undo), cluster, nil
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

func (a *app) readKubeconfig(ctx context.Context) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	overrides := &clientcmd.ConfigOverrides{CurrentContext: a.kubeContext}
	overrides.ClusterInfo.Server = a.server
	rules.ExplicitPath, rules.MigrationRules = a.kubeconfig, nil
	budget, files := input.From(ctx), rules.GetLoadingPrecedence()
	if err := budget.Admit(ctx, files...); err != nil {
		return nil, usagef("kubeconfig: %w", err)
	}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	cluster, err := input.Wait(ctx, budget, strings.Join(files, " and "), loader.ClientConfig)
	switch {
	case clientcmd.IsEmptyConfig(err):
		return nil, usagef("no cluster is specified: give an inventory with -i, or a kubeconfig with --kubeconfig or KUBECONFIG")
	case err != nil:
		return nil, usagef("kubeconfig: %w", err)
	}
	return cluster, nil
}
