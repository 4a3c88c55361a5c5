package noderemove

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// parts are the connections of one Build or one Run, and what acts through them.
type parts struct {
	session  *gather.Session
	pods     *drain.Client // reads back, whichever drainer acts
	drainer  drain.Drainer
	resetter reset.Resetter
	deleter  NodeDeleter
	mover    VolumeMover
}

func (c *config) gatherConfig(earlier gather.Hints) gather.Config {
	cfg := gather.Config{
		Purpose: operations[c.operation()].purpose,
		Names:   c.names, Described: c.described(), Layout: c.layout, Earlier: earlier,
		LogInToTargets:  c.undo || c.mayLogIn() && c.runs(logsIn),
		AnyDistribution: c.resetter != nil, ReadAllWorkers: c.On(option.UpdateSurvivors), AskEveryMember: c.On(option.PoweredOff),
		IgnoreMissing: c.On(option.IgnoreMissing), NodeNames: slices.Collect(maps.Keys(c.expectedUIDs)),
		WrapEtcd: func(e etcdmember.EtcdMembership) (etcdmember.EtcdMembership, error) {
			return wrapped("WrapEtcdMembership", e, c.wrapEtcd)
		},
		Client: c.client, REST: c.restConfig,
		Memberships: c.memberships, EtcdConfigs: c.etcdConfigs, Snapshotter: c.snapshotter, Log: c.log,
	}
	if c.connector != nil {
		cfg.Connect = func(ctx context.Context, m topology.Machine) (executor.Executor, error) {
			m.Address = cmp.Or(m.Address, m.Name)
			return c.connector.Connect(ctx, hostOf(&m))
		}
	}
	return cfg
}

// open reaches the cluster, and makes the parts that were not swapped. Close the session after use.
func (c *config) open(ctx context.Context, earlier gather.Hints) (*parts, error) {
	session, err := gather.Open(ctx, c.gatherConfig(earlier))
	if err != nil {
		return nil, err
	}
	pods := drain.New(session.Client)
	drainer, drainerErr := wrapped("WrapDrainer", cmp.Or[drain.Drainer](c.drainer, pods), c.wrapDrainer)
	resetter, resetterErr := wrapped("WrapResetter", cmp.Or[reset.Resetter](c.resetter, reset.New()), c.wrapResetter)
	deleter, deleterErr := wrapped("WrapNodeDeleter", cmp.Or(c.deleter, NewNodeDeleter(session.Client)), c.wrapDeleter)
	mover, moverErr := wrapped("WrapVolumeMover", cmp.Or(c.mover, NewVolumeMover(session.Client)), c.wrapMover)
	if err := cmp.Or(drainerErr, resetterErr, deleterErr, moverErr); err != nil {
		session.Close()
		return nil, err
	}
	return &parts{session: session, pods: pods, drainer: drainer, resetter: resetter, deleter: deleter, mover: mover}, nil
}

func wrapped[Part any](method string, part Part, wrappers []func(Part) Part) (Part, error) {
	for _, wrap := range wrappers {
		if part = wrap(part); any(part) == nil {
			return part, reason.Invalid("the function given to %s returned nil; return its argument to wrap nothing", method)
		}
	}
	return part, nil
}

// WrapDrainer wraps the drainer that the plan would use. That drainer keeps the
// plan's own connection to the cluster. Build and Run each call wrap. A later
// wrapper is the outer one. If wrap returns nil, they fail with [ErrInvalid].
func (b *Builder) WrapDrainer(wrap func(drain.Drainer) drain.Drainer) *Builder {
	b.cfg.wrapDrainer = append(b.cfg.wrapDrainer, wrap)
	return b
}

// WrapEtcdMembership is [Builder.WrapDrainer] for each etcd cluster. A snapshot does not go through the wrapper.
func (b *Builder) WrapEtcdMembership(wrap func(etcdmember.EtcdMembership) etcdmember.EtcdMembership) *Builder {
	b.cfg.wrapEtcd = append(b.cfg.wrapEtcd, wrap)
	return b
}

// WrapResetter is [Builder.WrapDrainer] for the resetter.
func (b *Builder) WrapResetter(wrap func(reset.Resetter) reset.Resetter) *Builder {
	b.cfg.wrapResetter = append(b.cfg.wrapResetter, wrap)
	return b
}

// WrapNodeDeleter is [Builder.WrapDrainer] for the component that deletes a
// Node.
func (b *Builder) WrapNodeDeleter(wrap func(NodeDeleter) NodeDeleter) *Builder {
	b.cfg.wrapDeleter = append(b.cfg.wrapDeleter, wrap)
	return b
}
