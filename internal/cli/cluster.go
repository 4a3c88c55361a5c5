package cli

import (
	"cmp"
	"context"
	"os"
	"regexp"
	"strings"

	"al.essio.dev/pkg/shellescape"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // as kubectl has it
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// cluster is the one that the run uses. Printed commands name it, because they may be pasted into a
// shell whose kubeconfig or current context is another.
type cluster struct {
	// config is nil if the cluster is reached over SSH.
	config *rest.Config
	// file and server are empty where the default and the kubeconfig say the same.
	file, context, server string
	// entry is the cluster's name in the kubeconfig, and saved is its server there, whatever --server says.
	entry, saved string
	// isOutdated means that the saved server is a target, or has not answered.
	isOutdated bool
}

func (a *app) readKubeconfig(ctx context.Context) (cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	overrides := &clientcmd.ConfigOverrides{CurrentContext: a.kubeContext}
	overrides.ClusterInfo.Server = a.server
	rules.ExplicitPath, rules.MigrationRules = a.kubeconfig, nil
	files, loader := rules.GetLoadingPrecedence(), clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := input.Load(ctx, input.From(ctx), files, loader.ClientConfig)
	switch {
	case clientcmd.IsEmptyConfig(err):
		return cluster{}, usagef("no cluster is specified: give an inventory with -i, or a kubeconfig with --kubeconfig or KUBECONFIG")
	case err != nil:
		return cluster{}, usagef("kubeconfig: %w", err)
	}
	loaded, _ := loader.RawConfig() // it was read above
	c := cluster{config: config, file: a.kubeconfig, context: cmp.Or(a.kubeContext, loaded.CurrentContext), server: a.server}
	if chosen := loaded.Contexts[c.context]; chosen != nil && loaded.Clusters[chosen.Cluster] != nil {
		c.entry, c.saved = chosen.Cluster, loaded.Clusters[chosen.Cluster].Server
	}
	if len(files) == 1 && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "" {
		c.file = files[0]
	}
	return c, nil
}

// follow takes the plan's API server if it is not the kubeconfig's, which a removal may stop.
func (c *cluster) follow(plan *noderemove.Plan) {
	if plan.Server != "" && (c.config == nil || address.Endpoint(plan.Server) != address.Endpoint(c.config.Host)) {
		c.server, c.isOutdated = plan.Server, c.config != nil && c.config.Host == c.saved
	}
	c.nameInFindings(plan.Findings)
	for _, t := range plan.Targets {
		c.isOutdated = c.isOutdated || c.server != "" && address.Set{}.With(t.Name, t.Address).Has(c.saved)
		c.nameInAll(t.Drain.LeftToDo)
	}
}

// flags mean the same to kubectl and to this command.
func (c *cluster) flags() (args []string) {
	server := c.server
	if strings.Contains(server, "@") {
		server = hidden
	}
	for _, flag := range [][]string{{"--kubeconfig", c.file}, {"--context", c.context}, {"--server", server}} {
		if flag[1] != "" {
			args = append(args, flag...)
		}
	}
	return args
}

// kubectlCommand matches a command on both sides of the place for flags. No flag may come before a
// plugin's name, and only Rook's plugin is known to take these.
var kubectlCommand = regexp.MustCompile(`((?:^| )kubectl (?:rook-ceph )?)` +
	`((?:-n|annotate|apply|config|cordon|create|delete|describe|drain|edit|get|label|logs|patch|rollout|scale|taint|uncordon) )`)

func (c *cluster) nameIn(advice string) string {
	flags := text.Line(shellescape.QuoteCommand(c.flags()))
	if flags == "" {
		return advice
	}
	return kubectlCommand.ReplaceAllString(advice, "${1}"+strings.ReplaceAll(flags, "$", "$$")+" ${2}")
}

func (c *cluster) nameInAll(advice []string) {
	for i := range advice {
		advice[i] = c.nameIn(advice[i])
	}
}

func (c *cluster) nameInFindings(findings []noderemove.Finding) {
	for i := range findings {
		findings[i].Remedy = c.nameIn(findings[i].Remedy)
	}
}

func (c *cluster) nameInEvent(e noderemove.Event) noderemove.Event {
	if e.Finding != nil {
		e.Finding = new(e.Finding.WithRemedy("%s", c.nameIn(e.Finding.Remedy)))
		e.Message = e.Finding.String()
	}
	return e
}

// nameInReport also says if the operator's own kubeconfig has stopped working.
func (c *cluster) nameInReport(report *noderemove.Report) {
	if c.isOutdated && c.entry != "" && report.Changed && report.Operation == noderemove.OperationRemove {
		report.FollowUps = append(report.FollowUps, text.Line("Your kubeconfig names an API server that is a target or does not answer. "+
			"To use the one that this run used, run: kubectl config set-cluster "+shellescape.Quote(c.entry)))
	}
	c.nameInFindings(report.Findings)
	c.nameInAll(report.FollowUps)
}
