package gather

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kube/apiroute"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// leaveTargets finds an API server that remains, and moves the client off the targets.
func (s *Session) leaveTargets(ctx context.Context, f *Facts) error {
	for _, m := range f.Machines.RemainingControlPlanes() {
		if m.APIEndpoint != "" {
			f.Hints.apiServers = append(f.Hints.apiServers, m.APIEndpoint)
		}
	}
	f.Hints.avoid = f.Targets.Own()
	if f.Targets.Any((*topology.Machine).IsControlPlane) {
		if f.Hints.avoid.HasAll(LookUp(ctx, s.Server())...) {
			f.Hints.avoid = f.Hints.avoid.With(s.Server())
		}
		successor, err := s.AnyServing(ctx, f, f.Machines.RemainingControlPlanes())
		if err != nil {
			return err
		}
		f.Successor = successor.APIEndpoint
	}
	aimedAtTarget := f.Hints.avoid.Has(s.Server())
	if s.route == nil {
		if aimedAtTarget {
			return fmt.Errorf("%w: the client connects to %s, which is a target; "+
				"call WithRESTConfig, which can switch to another API server",
				reason.ErrDependedOn, s.Server())
		}
	} else if err := s.route.Use(ctx, f.Hints.apiServers, f.Hints.avoid); err != nil && aimedAtTarget {
		return fmt.Errorf("%w: %s is a target, and no other API server can be reached from here: %w", reason.ErrDependedOn, s.Server(), err)
	}
	return nil
}

// LookUp returns nothing for what is no name, or cannot be resolved.
func LookUp(ctx context.Context, server string) []string {
	const timeout = 2 * time.Second
	if server == "" || address.IsIP(server) || address.IsLocal(server) {
		return nil
	}
	ips, _ := wait.Within(ctx, timeout, net.DefaultResolver.LookupHost, address.Host(server))
	return ips
}

// AnyServing returns one of the candidates whose API server is serving now.
func (s *Session) AnyServing(ctx context.Context, f *Facts, candidates topology.Machines) (*topology.Machine, error) {
	if len(candidates) == 0 {
		return nil, fmt.Errorf("%w: no control plane would remain", reason.Mark(reason.ErrLastControlPlane, reason.ErrPermanent))
	}
	m, err := askAny(ctx, candidates, func(ctx context.Context, m *topology.Machine) (*topology.Machine, error) {
		return m, s.Serves(ctx, f, m)
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", reason.ErrLastControlPlane, err)
	}
	return m, nil
}

// Serves asks the API server directly. Behind a load balancer or a public
// address, the server's own address may be unreachable, and a caller's client
// cannot be pointed at it. Serves then relies on what the cluster reports.
func (s *Session) Serves(ctx context.Context, f *Facts, m *topology.Machine) error {
	if s.route != nil && m.APIEndpoint != "" {
		err := s.route.Serving(ctx, m.APIEndpoint)
		direct := s.tunnelled || f.Machines.Any(func(m *topology.Machine) bool {
			return m.APIEndpoint != "" && address.Host(m.APIEndpoint) == address.Host(s.route.Current())
		})
		if errors.Is(err, apiroute.ErrNoVerdict) {
			// If the server in use gives no verdict either, this user may not ask any of them.
			direct = errors.Is(err, apiroute.ErrUnauthorized) || !errors.Is(s.route.Serving(ctx, s.route.Current()), apiroute.ErrNoVerdict)
		}
		if err == nil || direct || errors.Is(err, apiroute.ErrNotReady) {
			return err
		}
	}
	node, err := s.Node(ctx, m.Node.Name)
	if err != nil {
		return err
	}
	if !kube.IsReady(node) {
		return errors.New("its Node is not Ready")
	}
	return s.CheckAnnounced(ctx, m)
}

// CheckAnnounced fails if the Service kubernetes has endpoints, and the machine is not among them.
func (s *Session) CheckAnnounced(ctx context.Context, m *topology.Machine) error {
	announced, err := s.APIEndpoints(ctx)
	if len(announced) > 0 && !m.Own.HasAny(announced...) {
		return errors.New("it is not among the endpoints of the Service kubernetes")
	}
	return err
}

// ServesAt reports whether an API server of this cluster says at a host:port that it is ready.
func (s *Session) ServesAt(ctx context.Context, endpoint string) bool {
	return s.route != nil && s.route.Serving(ctx, endpoint) == nil
}

// Answers reports whether a server at a host:port gives any answer at all.
func (s *Session) Answers(ctx context.Context, endpoint string) bool {
	return s.route != nil && endpoint != "" && s.route.Alive(ctx, endpoint)
}

// Node reads a Node as it is now.
func (s *Session) Node(ctx context.Context, name string) (*corev1.Node, error) {
	return kube.Get(ctx, func(ctx context.Context) (*corev1.Node, error) {
		return s.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	})
}

// APIEndpoints reads the endpoints of the Service kubernetes as they are now.
func (s *Session) APIEndpoints(ctx context.Context) ([]string, error) {
	return clusterfacts.APIEndpoints(ctx, s.Client)
}
