package gather

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/shell/pin"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// LogIn identifies a Node's host as strictly as a target's. The executor runs commands only on that
// boot of that machine.
func (s *Session) LogIn(ctx context.Context, f *Facts, node string) (executor.Executor, error) {
	found := f.Machines.Where(func(m *topology.Machine) bool { return m.Node != nil && m.Node.Name == node })
	switch {
	case s.cfg.Connect == nil:
		return nil, errors.New("there is no way to reach hosts")
	case len(found) == 0:
		return nil, fmt.Errorf("there is no Node %s", node)
	}
	m := found[0]
	if err := f.Machines.CheckDescription(m); err != nil {
		return nil, err
	}
	host, err := s.Hosts.Facts(ctx, m)
	if err != nil {
		return nil, err
	}
	if err := f.Machines.CheckHost(m, host, f.Cluster.CA); err != nil {
		return nil, err
	}
	ex, err := s.Hosts.Executor(m)
	return pin.To(ex, host.MachineID, host.BootID), err
}
