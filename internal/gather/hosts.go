package gather

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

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
	if m.Host, m.Problem = nil, err; err == nil {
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

func (s *Session) readRemainingHosts(ctx context.Context, f *Facts) {
	s.readHosts(ctx, f, s.HostsToRead(f, f.Targets), s.Hosts.Facts)
	f.Unread = f.MayName(f.Targets).Where(func(m *topology.Machine) bool { return m.Host == nil })
}

// ReadAgain reads the hosts' settings as they are now. Those that cannot be read lose their facts.
func (s *Session) ReadAgain(ctx context.Context, f *Facts, hosts topology.Machines) {
	s.readHosts(ctx, f, hosts, s.Hosts.FreshFacts)
}

func (s *Session) readHosts(ctx context.Context, f *Facts, hosts topology.Machines,
	read func(context.Context, *topology.Machine) (*kubeadm.Host, error),
) {
	var mu sync.Mutex
	wait.ForEach(MaxLogins+len(f.Machines.RemainingControlHosts()), hosts, func(m *topology.Machine) {
		host, err := read(ctx, m)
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

// Refresh reads the hosts that were read before. One that does not answer soon keeps its old facts.
func (s *Session) Refresh(ctx context.Context, f *Facts) {
	const refreshTimeout = 4 * time.Second
	wait.ForEach(MaxLogins+len(f.Machines.RemainingControlHosts()), f.readHosts(), func(m *topology.Machine) {
		ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
		defer cancel()
		_ = s.ReadSameHost(ctx, f, m)
		s.DoneWith(f, m)
	})
	f.resolveServerNames(ctx)
}

// ReadSameHost reads a host again, and fails unless it is still the machine that it was shown to be.
func (s *Session) ReadSameHost(ctx context.Context, f *Facts, m *topology.Machine) error {
	now, err := s.Hosts.FreshFacts(ctx, m)
	if err == nil {
		err = f.Machines.CheckStillTheSameHost(m, now)
	}
	if err == nil {
		m.Host = now
	}
	return err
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
