package noderemove

import (
	"cmp"
	"context"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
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
}

// open reaches the cluster, and makes the parts that were not swapped. Close the session after use.
func (c *config) open(ctx context.Context) (*parts, error) {
	cfg := gather.Config{
		Names: c.names, Described: c.described(), Layout: c.reset.Layout, LogInToTargets: c.resets(), Earlier: c.hints,
		Client: c.client, REST: c.restConfig, Memberships: c.memberships, EtcdConfigs: c.etcdConfigs, Log: c.log,
	}
	if c.connector != nil {
		cfg.Connect = func(ctx context.Context, m topology.Machine) (executor.Executor, error) {
			m.Address = cmp.Or(m.Address, m.Name)
			return c.connector.Connect(ctx, hostOf(&m))
		}
	}
	session, err := gather.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	pods := drain.New(session.Client)
	return &parts{
		session:  session,
		pods:     pods,
		drainer:  cmp.Or[drain.Drainer](c.drainer, pods),
		resetter: cmp.Or[reset.Resetter](c.resetter, reset.New()),
		deleter:  cmp.Or(c.deleter, NewNodeDeleter(session.Client)),
	}, nil
}
