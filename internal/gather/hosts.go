package gather

import (
	"context"
	"errors"
	"sync"

	"github.com/kubenoderemove/kube-noderemove/internal/hostfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/race"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// maxLogins lets every unreachable host time out at once, whatever the number of forks.
const maxLogins = 64

// identifyTargets ties each target's description, Node and host together.
func (s *Session) identifyTargets(ctx context.Context, f *Facts) {
	// Started now, a silent host that remains times out beside a silent target and not after it.
	for _, m := range s.remainingHostsToRead(f) {
		s.Hosts.StartProbe(m)
	}
	if s.cfg.LogInToTargets {
		race.Each(maxLogins, f.Targets, func(t *topology.Machine) { _, _ = s.Hosts.Facts(ctx, t) })
	}
	for _, t := range f.Targets {
		if t.Problem = f.Machines.CheckDescription(t); t.Problem == nil && s.cfg.LogInToTargets {
			f.identify(t)(s.Hosts.Facts(ctx, t))
			t.Clean = t.Node == nil && t.Host != nil && t.Host.ClusterOwner(f.Cluster.CA) == hostfacts.Nobody
		}
	}
}

// identify returns a function that takes a host's answer for m's, if it is shown to be that machine.
func (f *Facts) identify(m *topology.Machine) func(*hostfacts.Facts, error) {
	return func(host *hostfacts.Facts, err error) {
		if err == nil {
			err = f.Machines.CheckHost(m, host, f.Cluster.CA)
		}
		if m.Host, m.Problem = nil, err; err == nil {
			m.LearnFromHost(host)
		}
	}
}

// remainingHostsToRead are the other control-plane and etcd hosts, if such a host is to go.
func (s *Session) remainingHostsToRead(f *Facts) topology.Machines {
	if s.cfg.Connect == nil || !f.Targets.Any(func(t *topology.Machine) bool { return t.IsControlPlaneOrEtcd() || t.Host != nil && t.Host.HasEtcd() }) {
		return nil
	}
	return f.Machines.RemainingControlHosts().Where(func(m *topology.Machine) bool { return !m.IsUnreachable() })
}

func (s *Session) readRemainingHosts(ctx context.Context, f *Facts) {
	f.readHosts(ctx, s.remainingHostsToRead(f), s.Hosts.Facts)
}

// ReadAgain reads the hosts' settings as they are now. Those that cannot be read lose their facts.
func (s *Session) ReadAgain(ctx context.Context, f *Facts, hosts topology.Machines) {
	f.readHosts(ctx, hosts, func(ctx context.Context, m *topology.Machine) (*hostfacts.Facts, error) {
		if s.cfg.Connect == nil || m.IsUnreachable() {
			return nil, errors.New("it was not asked")
		}
		return s.Hosts.FreshFacts(ctx, m)
	})
}

func (f *Facts) readHosts(ctx context.Context, hosts topology.Machines, read func(context.Context, *topology.Machine) (*hostfacts.Facts, error)) {
	var mu sync.Mutex
	race.Each(maxLogins, hosts, func(m *topology.Machine) {
		host, err := read(ctx, m)
		mu.Lock()
		defer mu.Unlock()
		f.identify(m)(host, err)
	})
}

// askWitness catches another cluster's kubeconfig beside an inventory, when no target has been
// asked: Nodes called node1 are in many clusters.
func (s *Session) askWitness(ctx context.Context, f *Facts) {
	witnesses := s.cfg.describedControlPlanes()
	proven := !f.Targets.Any(func(t *topology.Machine) bool { return t.Node != nil && t.Host == nil })
	if proven || s.tunnelled || s.cfg.Connect == nil || f.Cluster.CA == nil || len(witnesses) == 0 {
		return
	}
	var host *hostfacts.Facts
	if host, f.WitnessErr = askAny(ctx, witnesses, s.Hosts.Facts); f.WitnessErr == nil {
		f.Witness = host.ClusterOwner(f.Cluster.CA)
	}
}
