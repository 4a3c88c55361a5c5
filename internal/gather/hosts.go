package gather

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// MaxLogins bounds the hosts that are read at a time, and the workers that are read at all. So the
// silent ones time out together, however large the cluster is.
const MaxLogins = 64

// identifyTargets ties each target's description, Node and host together.
func (s *Session) identifyTargets(ctx context.Context, f *Facts) {
	// Started now, a silent host that remains times out beside a silent target and not after it.
	if hosts := s.HostsToRead(f, f.Targets); s.cfg.Purpose == ToRemove && len(hosts) <= MaxLogins+len(f.Machines.RemainingControlHosts()) {
		for _, m := range hosts {
			s.Hosts.StartProbe(m)
		}
	}
	asked := f.Targets.Where(func(t *topology.Machine) bool {
		needed := s.cfg.Purpose == ToRemove || t.Node != nil && record.WentPastDrain(t.Node) && t.IsControlPlane()
		return s.cfg.LogInToTargets && needed && !t.Missing && (s.cfg.AnyDistribution || t.Distribution() == nil)
	})
	wait.ForEach(MaxLogins, asked, func(t *topology.Machine) { _, _ = s.Hosts.Facts(ctx, t) })
	for _, t := range f.Targets {
		if t.Problem = f.Machines.CheckDescription(t); t.Problem != nil || !slices.Contains(asked, t) {
			continue
		}
		host, err := s.Hosts.Facts(ctx, t)
		f.identify(t, host, err)
		t.Clean = t.Node == nil && t.Host != nil && t.Host.ClusterOwner(f.Cluster.CA) == kubeadm.Nobody
		// The caller's code may have destroyed the machine after its reset.
		_, wasReset := record.HostReset.On(t.Node)
		switch unreachable := errors.Is(t.Problem, executor.ErrUnreachable); {
		case wasReset && (unreachable || errors.Is(t.Problem, reason.ErrIdentity)):
			t.Clean, t.Problem = true, nil
		case unreachable && t.Node == nil && s.cfg.IgnoreMissing:
			t.Unreached, t.Problem = true, nil
		}
	}
}

// identify takes a host's answer for m's, if it is shown to be that machine.
func (f *Facts) identify(m *topology.Machine, host *kubeadm.Host, err error) {
	if err == nil {
		err = f.Machines.CheckHost(m, host, f.Cluster.CA)
	}
	m.Problem = err
	if err == nil {
		m.LearnFromHost(host)
	}
}

// MayName are the remaining hosts whose settings may name one of these targets.
func (f *Facts) MayName(targets topology.Machines) topology.Machines {
	switch {
	case targets.Any((*topology.Machine).IsControlPlane):
		return f.Machines.Remaining()
	case targets.Any(func(t *topology.Machine) bool { return t.Has(topology.Etcd) || t.Host != nil && t.Host.HasEtcd() }):
		return f.Machines.RemainingControlHosts() // workers do not know where etcd is
	}
	return nil
}

// HostsToRead are those of MayName that are worth a login. Of many workers it takes an even sample.
func (s *Session) HostsToRead(f *Facts, targets topology.Machines) topology.Machines {
	hosts := f.MayName(targets).Where(func(m *topology.Machine) bool {
		return s.cfg.Connect != nil && !m.IsUnreachable() && m.Distribution() == nil
	})
	workers := hosts.Where(func(m *topology.Machine) bool { return !m.IsControlPlaneOrEtcd() })
	if len(workers) <= MaxLogins || s.cfg.ReadAllWorkers {
		return hosts
	}
	hosts = hosts.Where((*topology.Machine).IsControlPlaneOrEtcd)
	for i := range MaxLogins {
		hosts = append(hosts, workers[i*len(workers)/MaxLogins])
	}
	return hosts
}

// WhyUnread says why a remaining host's settings are not known.
func (s *Session) WhyUnread(m *topology.Machine) string {
	switch {
	case m.Problem != nil:
		return "reading them failed"
	case s.cfg.Connect == nil || m.Distribution() != nil:
		return "there is no way to log in to them"
	case m.IsUnreachable():
		return "their Nodes are unreachable"
	}
	return fmt.Sprintf("only %d workers are read, unless update_survivors is set", MaxLogins)
}

func (s *Session) readRemainingHosts(ctx context.Context, f *Facts) {
	var mu sync.Mutex
	wait.ForEach(MaxLogins+len(f.Machines.RemainingControlHosts()), s.HostsToRead(f, f.Targets), func(m *topology.Machine) {
		host, err := s.Hosts.Facts(ctx, m)
		s.DoneWith(f, m)
		mu.Lock()
		defer mu.Unlock()
		f.identify(m, host, err)
	})
}

// DoneWith closes the connection to a worker if there are too many to keep them all open.
func (s *Session) DoneWith(f *Facts, m *topology.Machine) {
	if s.cfg.ReadAllWorkers && len(f.Machines) > MaxLogins && !m.IsControlPlaneOrEtcd() {
		s.Hosts.Release(m)
	}
}

// ReadAgain returns a machine with its host as it is now. It fails unless that is the host that it was shown to be.
func (s *Session) ReadAgain(ctx context.Context, f *Facts, m *topology.Machine) (*topology.Machine, error) {
	now := *m
	host, err := s.Hosts.FreshFacts(ctx, m)
	if m.Host == nil || err != nil {
		f.identify(&now, host, err)
		return &now, now.Problem
	}
	now.Host = host
	return &now, f.Machines.CheckStillTheSameHost(m, host)
}

// checkInventoryCA catches another cluster's kubeconfig beside an inventory, when no target has been
// asked: Nodes called node1 are in many clusters.
func (s *Session) checkInventoryCA(ctx context.Context, f *Facts) {
	witnesses := s.cfg.describedControlPlanes()
	proven := !f.Targets.Any(func(t *topology.Machine) bool { return t.Node != nil && t.Host == nil })
	if proven || s.tunnelled || s.cfg.Connect == nil || len(witnesses) == 0 {
		return
	}
	if f.Cluster.CA == nil {
		f.WitnessErr = errors.New("the cluster does not publish its CA")
		return
	}
	host, err := askAny(ctx, witnesses, s.Hosts.Facts)
	if err != nil {
		f.WitnessErr = errors.New("no control plane in the inventory answered")
	} else if f.Witness = host.ClusterOwner(f.Cluster.CA); f.Witness == kubeadm.Nobody {
		f.WitnessErr = errors.New("the control plane from the inventory that answered has no CA")
	}
}
