package noderemove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/handover"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
)

// apiServerStep hands over a control plane's virtual addresses, and stops its API server gracefully.
type apiServerStep struct {
	baseStep
	server handover.APIServer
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
		const message = "its API server is not stopped first (%s), so clients may see requests fail"
		out.warn(finding.New("api-server-not-stopped", message, s.state.Detail).WithRemedy(kubeadm.StopByHand))
	}
}

// guard keeps the server running if etcd would then refuse to let its member go.
func (s *apiServerStep) guard(ctx context.Context) error {
	if !s.will(leavesEtcd) {
		return nil
	}
	return s.handover().AwaitQuorum(ctx)
}

func (s *apiServerStep) act(ctx context.Context) (string, error) {
	guard := func(ctx context.Context) error { return cmp.Or(s.guardService(ctx), s.node.Refresh(ctx)) }
	return s.server.Stop(ctx, s.handover(), s.remaining, guard)
}

func (s *apiServerStep) summarize(out *summary) {
	stopped, restart := s.server.MayBeStopped, s.server.Restart
	out.say(s.holds(), "its API server is stopped")
	isUnsure := stopped && s.is(StatusFailed)
	out.say(isUnsure, "its API server may be stopped")
	state := "is"
	if isUnsure {
		state = "may be"
	}
	switch host, left := s.machine.Host, kubeadm.LeftAfterReset(s.name, restart); {
	case s.did(wipesHost) && left != "":
		out.leave("%s", left)
	case !stopped && len(restart) > 0:
		out.leave("%s no longer has the API server's virtual address. To restore it, run on that host, as root: %s",
			s.name, strings.Join(restart, " && "))
	case host != nil && (stopped || host.APIServerStopped) && !s.isUndone() && s.checkCanUndo() == nil:
		out.leave("The API server of %s %s stopped. To start it again instead of finishing the removal, run on that host, as root: %s",
			s.name, state, strings.Join(append([]string{host.StartByHand()}, restart...), " && "))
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
	return "it is ready again", s.server.Start(ctx, s.handover())
}
