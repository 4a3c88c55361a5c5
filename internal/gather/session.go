// Package gather reaches the API, etcd and the hosts, and turns their answers into [Facts]. It
// changes nothing, and refuses nothing: what it could not learn is among the facts.
package gather

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/gather/hostpool"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kube/apiroute"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// Purpose says which facts are needed.
type Purpose int

// Only a removal needs to know who depends on the targets.
const (
	ToRemove Purpose = iota
	ToDrain
	ToUndo
)

// Config says what to learn about, and how to reach it.
type Config struct {
	Purpose Purpose
	// Names are those of the targets.
	Names     []string
	Described topology.Machines
	// Layout is that of the hosts that are not in the inventory.
	Layout reset.Layout
	// LogInToTargets is false if no command may be run on a target.
	LogInToTargets bool
	// AnyDistribution logs in to hosts that are not laid out as kubeadm's are, too.
	AnyDistribution bool
	// ReadAllWorkers lifts the limit on the workers whose settings are read.
	ReadAllWorkers bool
	// IgnoreMissing makes a target of a name that matches nothing. NodeNames are known to have
	// been Nodes, and so count as missing even if etcd cannot be asked.
	IgnoreMissing bool
	NodeNames     []string
	// AskEveryMember waits also for a target's etcd member that was down in the earlier session.
	AskEveryMember bool

	Client      kubernetes.Interface
	REST        *rest.Config
	Connect     hostpool.Connect
	Memberships []etcdmember.EtcdMembership
	EtcdConfigs []etcdmember.Config
	Snapshotter etcdmember.Snapshotter
	// WrapEtcd, if set, is put around each etcd cluster's membership.
	WrapEtcd func(etcdmember.EtcdMembership) (etcdmember.EtcdMembership, error)
	Log      *slog.Logger

	// Earlier is what an earlier session has learned about the same targets.
	Earlier Hints
}

// Hints let a later session start out on an API server that remains.
type Hints struct {
	apiServers []string
	avoid      address.Set
	// downMembers are the targets' members that were not healthy.
	downMembers []etcdmember.ID
}

// Session holds the connections of one Build or one Run.
type Session struct {
	Hosts  *hostpool.Pool
	Client kubernetes.Interface

	cfg   Config
	route *apiroute.Route // nil behind a caller's own client
	// tunnelled means that the API is reached through SSH, and so is every API server.
	tunnelled bool
}

// Open reaches the API. Close the session after use.
func Open(ctx context.Context, cfg Config) (*Session, error) {
	s := &Session{cfg: cfg, Client: cfg.Client}
	s.cfg.LogInToTargets = cfg.LogInToTargets && cfg.Connect != nil
	s.Hosts = hostpool.New(ctx, cfg.Connect)
	// A login takes as long as all that comes before its first use.
	for _, m := range cfg.Described {
		if cfg.Purpose == ToRemove && s.cfg.LogInToTargets && m.IsAmong(cfg.Names) && m.Address != "" {
			s.Hosts.StartProbe(m)
		}
	}
	if s.Client == nil {
		if err := s.openRoute(ctx); err != nil {
			defer s.Close()
			return nil, s.explainByEtcd(ctx, err)
		}
		s.Client = s.route.Client
	}
	return s, nil
}

// Close ends every connection.
func (s *Session) Close() {
	if s.route != nil {
		defer s.route.Close()
	}
	s.Hosts.Close()
}

// describedControlPlanes leaves out the targets, unless they stay and there is no other.
func (c Config) describedControlPlanes() topology.Machines {
	all := c.Described.Where((*topology.Machine).IsControlPlane)
	if others := all.Where(func(m *topology.Machine) bool { return !m.IsAmong(c.Names) }); len(others) > 0 || c.Purpose == ToRemove {
		return others
	}
	return all
}

func (s *Session) openRoute(ctx context.Context) (err error) {
	cfg := s.cfg.REST
	if cfg == nil {
		if cfg, err = s.adminConfig(ctx); err != nil {
			return err
		}
	}
	// The route outlasts ctx, so that a cancelled run can still release its lock.
	if s.route, err = apiroute.New(context.WithoutCancel(ctx), cfg); err != nil {
		return reason.Invalid("the Kubernetes client's settings: %w", err)
	}
	_, port := address.Split(s.route.Current())
	servers, avoid := slices.Clone(s.cfg.Earlier.apiServers), s.cfg.Earlier.avoid
	for _, m := range s.cfg.describedControlPlanes() {
		if own := m.DescribedAddresses(); len(own) > 0 {
			servers = append(servers, net.JoinHostPort(own[0], cmp.Or(port, "6443")))
		}
	}
	for _, m := range s.cfg.Described {
		if s.cfg.Purpose == ToRemove && m.IsAmong(s.cfg.Names) && len(servers) > 0 {
			avoid = avoid.With(m.ClusterAddresses...)
		}
	}
	switch err = s.route.Use(ctx, servers, avoid); {
	case errors.Is(err, apiroute.ErrNotReady) && !avoid.Has(s.route.Current()):
		// One failing check need not keep a server from answering, unless etcd is behind it.
		return s.lostQuorum(ctx)
	case errors.Is(err, apiroute.ErrUnauthorized):
		err = fmt.Errorf("%w; log in again, or renew the certificate with kubeadm certs renew admin.conf", err)
		return reason.Mark(err, reason.ErrPermanent)
	case err != nil:
		return fmt.Errorf("cannot connect to a remaining API server; "+
			"point the kubeconfig at one, or add the control planes to the inventory: %w", err)
	}
	return nil
}

// adminConfig does as the playbook does: it takes admin.conf, and connects from the host that has it.
func (s *Session) adminConfig(ctx context.Context) (*rest.Config, error) {
	remaining := s.cfg.describedControlPlanes()
	if len(remaining) == 0 {
		return nil, fmt.Errorf("%w: every control plane is a target", reason.Mark(reason.ErrLastControlPlane, reason.ErrPermanent))
	}
	s.tunnelled = true
	s.Hosts.TunnelThrough(remaining)
	cfg, err := askAny(ctx, remaining, func(ctx context.Context, m *topology.Machine) (*rest.Config, error) {
		host, err := s.Hosts.Facts(ctx, m)
		if err != nil {
			return nil, err
		}
		cfg, err := host.AdminConfig()
		if err != nil {
			return nil, err
		}
		// admin.conf may name a load balancer or a target. This host's own server is neither.
		if own := host.APIServer.APIEndpoint(); own != "" {
			cfg.Host = "https://" + own
		}
		s.Hosts.Prefer(m)
		return cfg, nil
	})
	if err != nil {
		return nil, fmt.Errorf("no remaining control plane has an admin.conf that can be used: %w", err)
	}
	cfg.Dial, cfg.Proxy = s.Hosts.Dial, http.ProxyURL(nil)
	return cfg, nil
}

// askAny returns the first answer of any machine, or else the error of each.
func askAny[T any](ctx context.Context, machines topology.Machines, ask func(context.Context, *topology.Machine) (T, error)) (T, error) {
	return wait.ForFirst(ctx, machines, hostpool.HeadStart, func(ctx context.Context, m *topology.Machine) (T, error) {
		answer, err := ask(ctx, m)
		if err != nil {
			err = fmt.Errorf("%s: %w", m, err)
		}
		return answer, err
	}, nil)
}

// Server is the API's URL, if it is known.
func (s *Session) Server() string {
	if s.route != nil {
		return s.route.URL()
	}
	return kube.Server(s.Client)
}
