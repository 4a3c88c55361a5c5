package noderemove

import (
	"log/slog"
	"slices"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// Builder gathers what a [Plan] needs. Methods that begin with With give it parts; the others set
// options. Each returns the same builder, and bad values are reported by [Builder.Build]. Start
// from [NewPlan]: the zero value has no targets.
type Builder struct{ cfg config }

// NewPlan starts a plan to remove the named Nodes, described hosts or etcd members.
func NewPlan(names ...string) *Builder {
	return &Builder{defaultConfig(names)}
}

// WithRESTConfig is the better way to reach the cluster: the plan can then move to a surviving API
// server, and unless cfg sets a rate limit it bounds the requests in flight instead.
func (b *Builder) WithRESTConfig(cfg *rest.Config) *Builder {
	b.cfg.restConfig, b.cfg.client = cfg, nil
	return b
}

// WithKubeClient reaches the cluster through client, with its own rate limits. A client that is
// aimed at a target is refused.
func (b *Builder) WithKubeClient(client kubernetes.Interface) *Builder {
	b.cfg.client, b.cfg.restConfig = client, nil
	return b
}

// WithSSH reaches every host with these settings, at its own address, and becomes root with sudo.
func (b *Builder) WithSSH(ssh executor.SSHConfig, sudo executor.SudoConfig) *Builder {
	return b.WithConnector(&sshConnector{ssh, sudo})
}

// WithConnector reaches hosts in any other way: with settings for each, locally, or through a fake.
func (b *Builder) WithConnector(c Connector) *Builder {
	b.cfg.connector = c
	return b
}

// WithHosts describes hosts, survivors included. With a way to reach them and no client, the plan
// reads admin.conf from a surviving control plane and tunnels to it.
func (b *Builder) WithHosts(hosts ...Host) *Builder {
	b.cfg.hosts = append(b.cfg.hosts, hosts...)
	return b
}

// WithLayout says where Kubernetes and etcd are installed on the hosts that are not described.
func (b *Builder) WithLayout(layout reset.Layout) *Builder {
	b.cfg.reset.Layout = layout
	return b
}

// WithEtcd gives etcd's endpoints and certificates, which are otherwise read from a survivor: the
// main cluster first, then the events cluster if there is one.
func (b *Builder) WithEtcd(clusters ...etcdmember.Config) *Builder {
	b.cfg.etcdConfigs, b.cfg.memberships = slices.Clone(clusters), nil
	return b
}

// WithEtcdMembership swaps the part that talks to etcd, with clusters in the order of [Builder.WithEtcd].
func (b *Builder) WithEtcdMembership(clusters ...etcdmember.EtcdMembership) *Builder {
	b.cfg.memberships, b.cfg.etcdConfigs = slices.Clone(clusters), nil
	return b
}

// WithDrainer swaps the part that cordons and evicts.
func (b *Builder) WithDrainer(d drain.Drainer) *Builder {
	b.cfg.drainer = d
	return b
}

// WithResetter swaps the part that cleans a host. With no way to reach hosts, its requests have no
// Executor, and it falls to r to pick the right machine.
func (b *Builder) WithResetter(r reset.Resetter) *Builder {
	b.cfg.resetter = r
	return b
}

// WithNodeDeleter swaps the part that deletes a Node.
func (b *Builder) WithNodeDeleter(d NodeDeleter) *Builder {
	b.cfg.deleter = d
	return b
}

// WithConfirmer sets who is asked before anything changes.
func (b *Builder) WithConfirmer(c Confirmer) *Builder {
	b.cfg.confirmer = c
	return b
}

// WithEventHandler adds a receiver of a run's events. They come one at a time, and the run waits
// for each call.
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

// WithLogger receives the events, and the logs of the Kubernetes and etcd clients.
func (b *Builder) WithLogger(log *slog.Logger) *Builder {
	b.cfg.log = log
	return b
}

// WithWarning adds a warning of the caller's own to the plan.
func (b *Builder) WithWarning(warning string) *Builder {
	b.cfg.warnings = append(b.cfg.warnings, warning)
	return b
}
