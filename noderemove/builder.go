// Package noderemove removes machines from a Kubernetes cluster: it cordons and
// drains them, removes their etcd members, resets the hosts and deletes the
// Nodes.
//
//	plan, err := noderemove.NewPlan("node5", "node6").
//		WithRESTConfig(cfg).
//		WithSSH(executor.SSHConfig{User: "deploy"}, executor.SudoConfig{}).
//		WithConfirmer(noderemove.Prompt(os.Stdin, os.Stdout)).
//		Build(ctx)
//	if err != nil {
//		return err
//	}
//	report, err := plan.Run(ctx)
//
// [Builder.Build] changes nothing. It matches each name to one host, Node and
// etcd member, and refuses a removal that would harm the cluster or the wrong
// machine. The [Plan] prints as a dry run.
//
// A removal loses nothing that the plan can foresee, unless a person accepts that
// loss: by confirming, by the plan's digest, or with [Builder.AcceptLosses].
//
// [Plan.Run] asks for confirmation, checks everything again, and then acts.
// After a failure or an interruption, build and run the same plan again: steps
// that are already done are skipped.
//
// A program adds its own rules with [Builder.WithCheck] and its own work with
// [Builder.WithStep]. A controller uses [Builder.Start],
// [Builder.ExpectNodeUID], [Builder.IgnoreMissing] and [IsRetryable]. Package
// noderemovetest is a simulated cluster for its tests.
//
// The components that make changes can be replaced: [drain.Drainer],
// [etcdmember.EtcdMembership], [reset.Resetter] and [NodeDeleter]. The plan
// remains responsible for the order, the retries, the quorum decision and
// verifying each result. Package kubespray makes a builder from an inventory.
package noderemove

import (
	"log/slog"
	"slices"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// Builder collects what a [Plan] needs. Methods that begin with With supply
// components, and the others set options. Each returns the same builder.
// Invalid values are reported by [Builder.Build]. Start with [NewPlan], because
// the zero value has no targets.
type Builder struct{ cfg config }

// NewPlan starts a plan to remove the named targets. A name is that of a Node,
// a host in [Builder.WithHosts] or an etcd member.
func NewPlan(names ...string) *Builder {
	return &Builder{config{names: slices.Clone(names), forks: 10, hookTimeout: 24 * time.Hour}}
}

// WithRESTConfig is the recommended way to connect to the cluster, because the
// plan can then switch to a remaining API server. Unless cfg sets a rate limit,
// the plan limits the number of concurrent requests instead.
func (b *Builder) WithRESTConfig(cfg *rest.Config) *Builder {
	b.cfg.restConfig, b.cfg.client = cfg, nil
	return b
}

// WithKubeClient connects to the cluster through client, with that client's
// rate limits. A client that points at a target is refused.
func (b *Builder) WithKubeClient(client kubernetes.Interface) *Builder {
	b.cfg.client, b.cfg.restConfig = client, nil
	return b
}

// WithConnector connects to hosts in any other way: with separate settings for
// each host, locally, or through a fake.
func (b *Builder) WithConnector(c Connector) *Builder {
	b.cfg.connector = c
	return b
}

// WithHosts lists hosts as an inventory does, including those that remain in
// the cluster. If the plan can connect to them and has no Kubernetes client, it
// reads admin.conf from a remaining control plane and opens a tunnel to it.
func (b *Builder) WithHosts(hosts ...Host) *Builder {
	b.cfg.hosts = append(b.cfg.hosts, hosts...)
	return b
}

// WithLayout says where Kubernetes and etcd are installed on the hosts that are
// not in [Builder.WithHosts].
func (b *Builder) WithLayout(layout reset.Layout) *Builder {
	b.cfg.layout = layout
	return b
}

// WithEtcd sets etcd's endpoints and certificates, which are otherwise read
// from a remaining host: the main cluster first, then the events cluster if
// there is one.
func (b *Builder) WithEtcd(clusters ...etcdmember.Config) *Builder {
	b.cfg.etcdConfigs, b.cfg.memberships = slices.Clone(clusters), nil
	return b
}

// WithEtcdMembership replaces the component that talks to etcd, with clusters
// in the order of [Builder.WithEtcd].
func (b *Builder) WithEtcdMembership(clusters ...etcdmember.EtcdMembership) *Builder {
	b.cfg.memberships, b.cfg.etcdConfigs = slices.Clone(clusters), nil
	return b
}

// WithEtcdSnapshotter replaces the component that takes a snapshot of the main cluster.
// [Builder.EtcdSnapshotPath] needs one after [Builder.WithEtcdMembership].
func (b *Builder) WithEtcdSnapshotter(s etcdmember.Snapshotter) *Builder {
	b.cfg.snapshotter = s
	return b
}

// WithDrainer replaces the component that cordons and evicts.
func (b *Builder) WithDrainer(d drain.Drainer) *Builder {
	b.cfg.drainer = d
	return b
}

// WithResetter replaces the component that cleans a host. If the plan has no
// way to connect to hosts, its requests have no Executor, and r must choose the
// right machine itself.
func (b *Builder) WithResetter(r reset.Resetter) *Builder {
	b.cfg.resetter = r
	return b
}

// WithNodeDeleter replaces the component that deletes a Node.
func (b *Builder) WithNodeDeleter(d NodeDeleter) *Builder {
	b.cfg.deleter = d
	return b
}

// WithConfirmer sets who is asked before anything changes.
func (b *Builder) WithConfirmer(c Confirmer) *Builder {
	b.cfg.confirmer = c
	return b
}

// WithEventHandler adds a handler for a run's events. They are delivered one at
// a time, and the run waits for each call.
func (b *Builder) WithEventHandler(handle func(Event)) *Builder {
	b.cfg.handlers = append(b.cfg.handlers, handle)
	return b
}

// WithBeforeHook adds a hook that is called before each step that has work to do.
func (b *Builder) WithBeforeHook(h Hook) *Builder {
	b.cfg.before = append(b.cfg.before, h)
	return b
}

// WithAfterHook adds a hook that is called after each such step that succeeded.
func (b *Builder) WithAfterHook(h Hook) *Builder {
	b.cfg.after = append(b.cfg.after, h)
	return b
}

// WithLogger sets the logger for the events, and for the logs of the Kubernetes
// and etcd clients.
func (b *Builder) WithLogger(log *slog.Logger) *Builder {
	b.cfg.log = log
	return b
}

// WithWarning adds your own warning to the plan.
func (b *Builder) WithWarning(warning string) *Builder {
	b.cfg.warnings = append(b.cfg.warnings, warning)
	return b
}
