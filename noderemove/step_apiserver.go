package noderemove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm/quietexit"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

const (
	// handoverTimeout is how long a virtual address may take to reach another host.
	handoverTimeout = 45 * time.Second
	// endpointTimeout outlasts the 15 s in which even a killed server leaves the endpoints.
	endpointTimeout = time.Minute
	// startTimeout allows for the old process, which open watches can keep alive for 30 s.
	startTimeout = 3 * time.Minute
)

// apiServerExit is what a run has stopped on a control plane.
type apiServerExit struct {
	stopped bool
	// restart has the shell commands that would offer its virtual addresses again.
	restart []string
}

func isControlPlane(_ *survey, t *target) bool { return t.machine.IsControlPlane() }

func (v *survey) isAnnounced(m *topology.Machine) bool {
	return m.Own.HasAny(v.facts.Cluster.APIEndpoints...)
}

func decideAPIServer(v *survey, t *target) (Status, string) {
	switch host := t.machine.Host; {
	case host == nil:
		return StatusSkipped, "the run does not log in to the host"
	case host.APIServer == nil && v.isAnnounced(t.machine):
		return StatusSkipped, "it is not a static pod"
	case host.APIServer == nil || host.APIServerStopped && !v.isAnnounced(t.machine):
		return StatusAlreadyDone, "it is stopped"
	}
	return StatusPending, "stop it gracefully, and wait until it has left the Service kubernetes"
}

func checkAPIServerLeavesQuietly(v *survey, t *target, out *verdict) {
	if t.is(StepAPIServer, StatusSkipped) && v.isAnnounced(t.machine) && (t.pending(StepEtcd) || t.pending(StepReset)) {
		out.warn(finding.New("api-server-not-stopped", "its API server is not stopped first (%s), so clients may see requests fail", t.state(StepAPIServer).Detail).
			WithRemedy("stop it yourself before the removal, by moving kube-apiserver.yaml out of the kubelet's manifests"))
	}
}

// guardAPIServer keeps the server running if etcd would then refuse to let its member go.
func guardAPIServer(ctx context.Context, r *run, t *target) error {
	if t.pending(StepEtcd) {
		if err := wait.Until(ctx, memberTimeout, wait.Pause, func(ctx context.Context) error {
			_, err := nextEtcdAction(ctx, r, t)
			return err
		}); err != nil {
			return err
		}
	}
	return guardAfterDrain(ctx, r, t)
}

func stopAPIServer(ctx context.Context, r *run, t *target) (string, error) {
	session, m := r.parts.session, t.machine
	if err := session.ReadSameHost(ctx, r.survey.facts, m); err != nil { // a virtual address may have come to it meanwhile
		return "", err
	}
	host, err := session.Hosts.Pinned(m)
	if err != nil {
		return "", err
	}
	if err := handOverAddresses(ctx, r, t, host); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
		defer cancel()
		undoErr := quietexit.Start(ctx, host, m.Host)
		if undoErr == nil {
			t.exit = apiServerExit{}
		}
		return "", errors.Join(err, undoErr)
	}
	t.exit.stopped = true
	if err := quietexit.Stop(ctx, host, m.Host); err != nil {
		return "", err
	}
	r.journal.progress(t.name, StepAPIServer, "waiting until it has left the endpoints of the Service kubernetes")
	err = wait.Until(ctx, endpointTimeout, wait.Pause, func(ctx context.Context) error {
		announced, err := session.APIEndpoints(ctx)
		if err == nil && m.Own.HasAny(announced...) {
			return errors.New("it is still an endpoint")
		}
		return err
	})
	// A kubelet that is stuck must not keep the host in the cluster: the reset stops the server in any case.
	if errors.Is(err, ErrGaveUp) {
		r.journal.warn(t.name, StepAPIServer, finding.New("api-server-not-stopped", "its API server did not leave the Service kubernetes, so clients may see requests fail: %v", err))
		return "it did not stop in time", nil
	}
	return "", err
}

func handOverAddresses(ctx context.Context, r *run, t *target, host executor.Executor) error {
	endpoints := r.parts.session.VirtualEndpoints(r.survey.facts, t.machine)
	for _, endpoint := range endpoints {
		if err := handOverAddress(ctx, r, t, host, endpoint); err != nil {
			return err
		}
	}
	if len(endpoints) == 0 {
		return nil
	}
	return guardAfterDrain(ctx, r, t) // that took time, in which another server may have failed
}

// handOverAddress fails if the address led to the API before, and does not afterwards.
func handOverAddress(ctx context.Context, r *run, t *target, host executor.Executor, endpoint string) error {
	session, m, ip := r.parts.session, t.machine, address.Host(endpoint)
	served := session.ServesAt(ctx, endpoint)
	restart, err := quietexit.Release(ctx, host, m.Host, ip)
	if err != nil {
		return err
	}
	if restart == "" || !served {
		r.journal.warn(t.name, StepAPIServer, finding.New("not-checked", "it has %s, an address of the API server, and the run cannot verify that another host takes it over", ip).
			About(ip).WithRemedy("make sure that %s still reaches an API server", endpoint))
	}
	if restart == "" {
		return nil
	}
	t.exit.restart = append(t.exit.restart, strings.Split(restart, "\n")...)
	r.journal.progress(t.name, StepAPIServer, "waiting until another host has taken over %s", ip)
	return wait.Until(ctx, handoverTimeout, wait.Pause, func(ctx context.Context) error {
		if err := session.ReadSameHost(ctx, r.survey.facts, m); err != nil || m.Host.Addresses.Has(ip) {
			return cmp.Or(err, fmt.Errorf("the host still has %s", ip))
		}
		if served && !session.ServesAt(ctx, endpoint) {
			return fmt.Errorf("%w: no other host serves the API at %s; let another control plane take over that address", ErrDependedOn, endpoint)
		}
		return nil
	})
}

func decideStartAPIServer(_ *survey, t *target) (Status, string) {
	if m := t.machine; m.Record().HasBegun(string(StepAPIServer)) || m.Host != nil && m.Host.APIServerStopped {
		return StatusPending, "start it again, and wait until it is ready"
	}
	return StatusAlreadyDone, "no removal has stopped it"
}

func startAPIServer(ctx context.Context, r *run, t *target) (string, error) {
	session, m := r.parts.session, t.machine
	if m.Host == nil {
		return "", errors.New("an earlier run has stopped its API server, and this one does not log in to the host")
	}
	if err := session.ReadSameHost(ctx, r.survey.facts, m); err != nil {
		return "", err
	}
	host, err := session.Hosts.Pinned(m)
	if err == nil {
		err = quietexit.Start(ctx, host, m.Host)
	}
	if err != nil {
		return "", err
	}
	t.exit, m.Host.APIServerStopped = apiServerExit{}, false
	r.journal.progress(t.name, StepAPIServer, "waiting until its API server is ready again")
	err = wait.Until(ctx, startTimeout, 2*wait.Pause, func(ctx context.Context) error {
		announced, err := session.APIEndpoints(ctx)
		if err == nil && len(announced) > 0 && !m.Own.HasAny(announced...) {
			return errors.New("it is not among the endpoints of the Service kubernetes")
		}
		return cmp.Or(err, session.Serves(ctx, r.survey.facts, m))
	})
	if err != nil {
		return "", fmt.Errorf("the API server's manifest was restored, but the server is not ready; make sure that the host's kubelet is running: %w", err)
	}
	return "it is ready again", nil
}

func stoppedAPIServer(_ *survey, t *target) string {
	host := t.machine.Host
	switch {
	case t.is(StepReset, StatusDone) && slices.Contains(t.exit.restart, quietexit.StartKeepalived):
		return "keepalived is stopped on " + t.name + ", but would start at the next boot. Disable it there, and remove the host from the load balancer's settings."
	case !t.exit.stopped && len(t.exit.restart) > 0:
		return fmt.Sprintf("%s no longer has the API server's virtual address. To restore it, run on that host: %s", t.name, strings.Join(t.exit.restart, " && "))
	case host == nil || !t.exit.stopped && !host.APIServerStopped || t.resetBegan || t.is(StepEtcd, StatusDone) || t.is(StepEtcd, StatusAlreadyDone):
		return ""
	}
	return fmt.Sprintf("The API server of %s is stopped. To start it again instead of finishing the removal, run on that host: %s",
		t.name, strings.Join(append([]string{quietexit.StartByHand(host)}, t.exit.restart...), " && "))
}
