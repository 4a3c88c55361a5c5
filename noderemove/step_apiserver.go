package noderemove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
)

const (
	// handoverTimeout is how long a virtual address may take to reach another host.
	handoverTimeout = 45 * time.Second
	// endpointTimeout outlasts the 15 s in which even a killed server leaves the endpoints.
	endpointTimeout = time.Minute
	// startTimeout allows for the old process, which open watches can keep alive for 30 s.
	startTimeout = 3 * time.Minute
)

// apiServerStep hands over a control plane's virtual addresses, and stops its API server gracefully.
type apiServerStep struct {
	baseStep
	// isStopped is set from just before the server is stopped until it is started again.
	isStopped bool
	// restart has the shell commands that would offer the virtual addresses again.
	restart []string
}

// isAnnounced reports whether the target is an endpoint of the Service kubernetes.
func (t *target) isAnnounced() bool { return t.machine.Own.HasAny(t.facts.Cluster.APIEndpoints...) }

func (s *apiServerStep) applies() bool { return s.machine.IsControlPlane() }

func (s *apiServerStep) decide() (Status, string) {
	switch host := s.machine.Host; {
	case host == nil:
		return StatusSkipped, "the run does not log in to the host"
	case host.APIServer == nil && s.isAnnounced():
		return StatusSkipped, "it is not a static pod"
	case host.APIServer == nil || host.APIServerStopped && !s.isAnnounced():
		return StatusAlreadyDone, "it is stopped"
	}
	return StatusPending, "stop it gracefully, and wait until it has left the Service kubernetes"
}

func (s *apiServerStep) check(out *verdict) {
	if s.is(StatusSkipped) && s.isAnnounced() && s.will(leavesEtcd|wipesHost) {
		out.warn(finding.New("api-server-not-stopped", "its API server is not stopped first (%s), so clients may see requests fail", s.state.Detail).
			WithRemedy("stop it yourself before the removal, by moving kube-apiserver.yaml out of the kubelet's manifests"))
	}
}

// guard keeps the server running if etcd would then refuse to let its member go.
func (s *apiServerStep) guard(ctx context.Context) error {
	if !s.will(leavesEtcd) {
		return nil
	}
	return wait.Until(ctx, memberTimeout, wait.Pause, func(ctx context.Context) error {
		_, err := s.memberships(ctx)
		return err
	})
}

// pinnedHost reads the host again, since a virtual address may have come to it meanwhile.
func (s *apiServerStep) pinnedHost(ctx context.Context) (executor.Executor, error) {
	if err := s.session.ReadSameHost(ctx, s.facts, s.machine); err != nil {
		return nil, err
	}
	return s.session.Hosts.Pinned(s.machine)
}

func (s *apiServerStep) act(ctx context.Context) (string, error) {
	host, err := s.pinnedHost(ctx)
	if err != nil {
		return "", err
	}
	if err := s.handOverAddresses(ctx, host); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		return "", errors.Join(err, s.start(ctx, host))
	}
	s.isStopped = true
	if err := s.machine.Host.StopAPIServer(ctx, host); err != nil {
		return "", err
	}
	s.progress("waiting until it has left the endpoints of the Service kubernetes")
	err = wait.Until(ctx, endpointTimeout, wait.Pause, func(ctx context.Context) error {
		announced, err := s.session.APIEndpoints(ctx)
		if err == nil && s.machine.Own.HasAny(announced...) {
			return errors.New("it is still an endpoint")
		}
		return err
	})
	// A kubelet that is stuck must not keep the host in the cluster: the reset stops the server in any case.
	if errors.Is(err, ErrGaveUp) {
		s.warn(finding.New("api-server-not-stopped", "its API server did not leave the Service kubernetes, so clients may see requests fail: %v", err))
		return "it did not stop in time", nil
	}
	return "", err
}

func (s *apiServerStep) handOverAddresses(ctx context.Context, host executor.Executor) error {
	endpoints := s.session.VirtualEndpoints(s.facts, s.machine)
	for _, endpoint := range endpoints {
		if err := s.handOverAddress(ctx, host, endpoint); err != nil {
			return err
		}
	}
	if len(endpoints) == 0 {
		return nil
	}
	return cmp.Or(s.guardService(ctx), s.node.Refresh(ctx)) // that took time, in which another server may have failed
}

// handOverAddress fails if the address led to the API before, and does not afterwards.
func (s *apiServerStep) handOverAddress(ctx context.Context, host executor.Executor, endpoint string) error {
	m, ip := s.machine, address.Host(endpoint)
	served := s.session.ServesAt(ctx, endpoint)
	restart, err := m.Host.ReleaseAddress(ctx, host, ip)
	if err != nil {
		return err
	}
	if len(restart) == 0 || !served {
		s.warn(finding.New(finding.NotChecked, "it has %s, an address of the API server, and the run cannot verify that another host takes it over", ip).
			About(ip).WithRemedy("make sure that %s still reaches an API server", endpoint))
	}
	if len(restart) == 0 {
		return nil
	}
	s.restart = append(s.restart, restart...)
	s.progress("waiting until another host has taken over %s", ip)
	return wait.Until(ctx, handoverTimeout, wait.Pause, func(ctx context.Context) error {
		if err := s.session.ReadSameHost(ctx, s.facts, m); err != nil || m.Host.Addresses.Has(ip) {
			return cmp.Or(err, fmt.Errorf("the host still has %s", ip))
		}
		if served && !s.session.ServesAt(ctx, endpoint) {
			return fmt.Errorf("%w: no other host serves the API at %s; let another control plane take over that address", ErrDependedOn, endpoint)
		}
		return nil
	})
}

func (s *apiServerStep) start(ctx context.Context, host executor.Executor) error {
	err := s.machine.Host.StartAPIServer(ctx, host)
	if err == nil {
		s.isStopped, s.restart = false, nil
	}
	return err
}

func (s *apiServerStep) summarize(out *summary) {
	out.say(s.holds(), "its API server is stopped")
	out.say(s.isStopped && s.is(StatusFailed), "its API server may be stopped")
	switch host := s.machine.Host; {
	case s.did(wipesHost) && kubeadm.LeftAfterReset(s.name, s.restart) != "":
		out.leave("%s", kubeadm.LeftAfterReset(s.name, s.restart))
	case !s.isStopped && len(s.restart) > 0:
		out.leave("%s no longer has the API server's virtual address. To restore it, run on that host: %s", s.name, strings.Join(s.restart, " && "))
	case host != nil && (s.isStopped || host.APIServerStopped) && !s.isUndone() && s.checkCanUndo() == nil:
		out.leave("The API server of %s is stopped. To start it again instead of finishing the removal, run on that host: %s",
			s.name, strings.Join(append([]string{host.StartByHand()}, s.restart...), " && "))
	}
}

func (s *apiServerStep) mayBeStopped() bool {
	return s.isOnRecord() || s.machine.Host != nil && s.machine.Host.APIServerStopped
}

func (s *apiServerStep) decideUndo() (Status, string) {
	switch {
	case !s.applies():
		return unlisted, ""
	case s.mayBeStopped():
		return StatusPending, "start it again, and wait until it is ready"
	}
	return StatusAlreadyDone, "no removal has stopped it"
}

func (s *apiServerStep) checkUndo(out *verdict) {
	switch {
	case !s.mayBeStopped():
	case s.machine.Problem != nil:
		out.refuse(fmt.Errorf("cannot start its API server again: %w", s.machine.Problem))
	case s.machine.Host == nil:
		out.refuse(reason.Invalid("starting its API server again needs a way to reach the host: call WithSSH or WithConnector"))
	}
}

func (s *apiServerStep) undo(ctx context.Context) (string, error) {
	if s.machine.Host == nil {
		return "", errors.New("an earlier run has stopped its API server, and this one does not log in to the host")
	}
	host, err := s.pinnedHost(ctx)
	if err != nil {
		return "", err
	}
	if err := s.start(ctx, host); err != nil {
		return "", err
	}
	s.progress("waiting until its API server is ready again")
	err = wait.Until(ctx, startTimeout, 2*wait.Pause, func(ctx context.Context) error {
		announced, err := s.session.APIEndpoints(ctx)
		if err == nil && len(announced) > 0 && !s.machine.Own.HasAny(announced...) {
			return errors.New("it is not among the endpoints of the Service kubernetes")
		}
		return cmp.Or(err, s.session.Serves(ctx, s.facts, s.machine))
	})
	if err != nil {
		return "", fmt.Errorf("the API server's manifest was restored, but the server is not ready; make sure that the kubelet is running: %w", err)
	}
	return "it is ready again", nil
}
