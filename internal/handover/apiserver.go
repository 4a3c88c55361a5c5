// Package handover passes a control-plane or etcd host's work to the hosts that remain: its virtual
// addresses, its API server's clients, and its place in etcd.
package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/remaining"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

const (
	// addressTimeout is how long a virtual address may take to reach another host.
	addressTimeout = 45 * time.Second
	// endpointTimeout outlasts the 15 s in which even a killed server leaves the endpoints.
	endpointTimeout = time.Minute
	// StartTimeout allows for the old process, which open watches can keep alive for 30 s.
	StartTimeout = 3 * time.Minute
)

// Target is the machine that hands over.
type Target struct {
	Session  *gather.Session
	Facts    *gather.Facts
	Machine  *topology.Machine
	Progress func(format string, args ...any)
	Warn     func(...finding.Finding)
}

// APIServer is what a run has done to a target's API server. Its zero value has done nothing.
type APIServer struct {
	Target
	host executor.Executor
	// MayBeStopped is set from just before the server is stopped until it is started again.
	MayBeStopped bool
	// Restart has the shell commands that would offer the virtual addresses again.
	Restart []string
}

// identify reads the host again, since a virtual address may have come to it meanwhile.
func (s *APIServer) identify(ctx context.Context, t Target) (err error) {
	if t.Machine, err = t.Session.ReadAgain(ctx, t.Facts, t.Machine); err != nil {
		return err
	}
	s.Target = t
	s.host, err = t.Session.Hosts.Pinned(t.Machine)
	return err
}

// Stop hands over the virtual addresses, and stops the server gracefully. It calls guard after a
// handover, which takes time in which another server may fail.
func (s *APIServer) Stop(ctx context.Context, t Target, rest *remaining.Cluster, guard func(context.Context) error) (string, error) {
	if err := s.identify(ctx, t); err != nil {
		return "", err
	}
	if err := s.releaseAll(ctx, rest.VirtualEndpoints(s.Machine), guard); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), StartTimeout)
		defer cancel()
		return "", errors.Join(err, s.start(ctx))
	}
	s.MayBeStopped = true
	err := s.stop(ctx)
	// A kubelet that is stuck must not keep the host in the cluster: the reset stops the server in any case.
	if errors.Is(err, reason.ErrGaveUp) {
		const message = "its API server did not leave the Service kubernetes, so clients may see requests fail: %v"
		s.Warn(finding.New("api-server-not-stopped", message, err))
		return "it did not stop in time", nil
	}
	return "", err
}

func (s *APIServer) releaseAll(ctx context.Context, endpoints []string, guard func(context.Context) error) error {
	for _, endpoint := range endpoints {
		if err := s.release(ctx, endpoint); err != nil {
			return err
		}
	}
	if len(s.Restart) == 0 {
		return nil
	}
	return guard(ctx)
}

// release lets another host take over the virtual address of a host:port. It fails if that led to the
// API before, and does not afterwards.
func (s *APIServer) release(ctx context.Context, endpoint string) error {
	ip, served := address.Host(endpoint), s.Session.ServesAt(ctx, endpoint)
	restart, err := s.Machine.Host.ReleaseAddress(ctx, s.host, ip)
	if err != nil {
		return err
	}
	s.Restart = append(s.Restart, restart...)
	if len(restart) == 0 || !served {
		const message = "it has %s, an address of the API server, and the run cannot verify that another host takes it over"
		s.Warn(finding.New(finding.NotChecked, message, ip).About(ip).WithRemedy("make sure that %s still reaches an API server", endpoint))
	}
	if len(restart) == 0 {
		return nil
	}
	s.Progress("waiting until another host has taken over %s", ip)
	return wait.Until(ctx, addressTimeout, wait.Pause, func(ctx context.Context) error {
		switch now, err := s.Session.ReadAgain(ctx, s.Facts, s.Machine); {
		case err != nil:
			return err
		case now.Host.Addresses.Has(ip):
			return fmt.Errorf("the host still has %s", ip)
		case served && !s.Session.ServesAt(ctx, endpoint):
			return fmt.Errorf("%w: no other host serves the API at %s; let another control plane take over that address",
				reason.ErrDependedOn, endpoint)
		}
		return nil
	})
}

// stop waits until the server has left the Service kubernetes.
func (s *APIServer) stop(ctx context.Context) error {
	if err := s.Machine.Host.StopAPIServer(ctx, s.host); err != nil {
		return err
	}
	s.Progress("waiting until it has left the endpoints of the Service kubernetes")
	return wait.Until(ctx, endpointTimeout, wait.Pause, func(ctx context.Context) error {
		announced, err := s.Session.APIEndpoints(ctx)
		if err == nil && s.Machine.Own.HasAny(announced...) {
			return errors.New("it is still an endpoint")
		}
		return err
	})
}

func (s *APIServer) start(ctx context.Context) error {
	err := s.Machine.Host.StartAPIServer(ctx, s.host)
	if err == nil {
		s.MayBeStopped, s.Restart = false, nil
	}
	return err
}

// Start reverts Stop, and waits until the server is ready, and back in the Service kubernetes.
func (s *APIServer) Start(ctx context.Context, t Target) error {
	if err := s.identify(ctx, t); err != nil {
		return err
	}
	if err := s.start(ctx); err != nil {
		return err
	}
	s.Progress("waiting until its API server is ready again")
	err := wait.Until(ctx, StartTimeout, 2*wait.Pause, func(ctx context.Context) error {
		return cmp.Or(s.Session.CheckAnnounced(ctx, s.Machine), s.Session.Serves(ctx, s.Facts, s.Machine))
	})
	if err != nil {
		return fmt.Errorf("the API server's manifest was restored, but the server is not ready; "+
			"make sure that the kubelet is running: %w", err)
	}
	return nil
}
