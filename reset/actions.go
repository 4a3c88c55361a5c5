package reset

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// The scripts bound each of their own waits. These limits catch a host that stops answering.
const (
	actionLimit  = 3 * time.Minute
	deleteLimit  = 30 * time.Minute
	busyLimit    = 3 * time.Second
	restartLimit = 2 * time.Minute
	restartTry   = 20 * time.Second
	retryPause   = 250 * time.Millisecond
)

// action is one step of a reset. Each can be repeated.
type action struct {
	name   string
	wanted bool
	do     func(ctx context.Context, h *host) error
}

// actions is the order of a reset. The plan at the start decides which of them run. Each takes its
// details from the host's latest plan.
func (p *plan) actions() []action {
	o := p.Options
	volumeDirs, _ := p.volumeDirs()
	_, obstacle := p.kubeadmTargets()
	restart := func(ctx context.Context, h *host) error { return h.restartNetwork(ctx, p.restartCalls()) }
	has := func(s stage) bool { return len(p.targetsOf(s)) > 0 }
	return slices.DeleteFunc([]action{
		{"stop the kubelet", true, runs("services.sh", (*plan).stopKubeletCalls)},
		{"stop the pods", true, stopPods},
		{"stop etcd", len(p.etcdUnitsToStop()) > 0, runs("services.sh", (*plan).stopEtcdCalls)},
		{"unmount volumes", len(volumeDirs) > 0, unmountVolumes},
		{"erase credentials", p.removes[partNode], eraseCredentials},
		{"delete data", slices.ContainsFunc(p.targetsOf(stageData), func(t target) bool { return t.present }), deletes(stageData)},
		{"run kubeadm reset", p.hasKubeadm() && obstacle == "", runKubeadm},
		{"stop services", len(p.otherUnitsToStop()) > 0 || p.stopsRuntime(), runs("services.sh", (*plan).stopServicesCalls)},
		{"delete the runtime's storage", has(stageRuntime), deleteRuntimeStorage},
		{"remove Docker's packages", len(p.packages()) > 0, runs("services.sh", (*plan).removePackagesCalls)},
		{"clear the pod network", o.chosen(tagNetwork), runs("network.sh", (*plan).podNetworkCalls)},
		{p.firewallAction(), p.changesAnyFirewall(), runs("network.sh", (*plan).firewallCalls)},
		{"remove DNS settings", len(p.edits) > 0, runs("edit.sh", (*plan).editCalls)},
		{"stop trusting the cluster's CA", len(p.anchors()) > 0, runs("edit.sh", (*plan).distrustCalls)},
		{"delete files", has(stageFiles), deleteFiles},
		{"delete the CA", has(stageCA), deletes(stageCA)},
		{"restart the network", len(p.restartCalls()) > 0, restart},
		{"look for leftovers", true, func(ctx context.Context, h *host) error { return h.readBack(ctx, script{}, stageCA) }},
	}, func(a action) bool { return !a.wanted })
}

func plainScript(file string, calls ...call) script {
	return script{sections: []section{{file: file, calls: calls}}, limit: actionLimit}
}

func deleteScript(calls []call) script {
	return script{sections: []section{{file: "delete.sh", calls: calls, wrapper: call{"unshare", "-m"}}}, limit: deleteLimit}
}

func runs(file string, calls func(*plan) []call) func(context.Context, *host) error {
	return func(ctx context.Context, h *host) error { return h.run(ctx, plainScript(file, calls(h.plan)...)) }
}

func deletes(s stage) func(context.Context, *host) error {
	return func(ctx context.Context, h *host) error { return h.delete(ctx, deleteScript(h.plan.deleteCalls(s)), s) }
}

// delete runs the script of a stage, and notes its paths for the result.
func (h *host) delete(ctx context.Context, s script, of stage) error {
	err := h.run(ctx, s)
	if err == nil {
		h.deleted = append(h.deleted, h.plan.remaining(of)...)
	}
	return err
}

func callEach(function string, arguments []string) []call {
	return convert(arguments, func(argument string) call { return call{function, argument} })
}

// stopKubeletCalls ends with the pods, because the kubelet can start one until it has stopped.
func (*plan) stopKubeletCalls() []call {
	return []call{{"stop_units", kubeletUnit}, {"require_no_kubelet"}, {"show_pods"}}
}

// stopPods ends by reading the paths again. Until now the kubelet and the pods could make a mount or
// a volume's directory, and kube-proxy could write rules.
func stopPods(ctx context.Context, h *host) error {
	calls, longest := h.plan.stopPodsCalls()
	s := plainScript("services.sh", calls...)
	s.limit += longest
	if err := h.lookAgain(ctx, s, []call{{"show_devices"}, {"show_addresses"}, {"show_firewall"}}, stageCA); err != nil {
		return err
	}
	// A holder that was killed, now or by an earlier run, has left its address behind.
	held, _ := h.facts.heldAddresses()
	if len(held) == 0 {
		return nil
	}
	calls = convert(held, func(a hostAddress) call { return call{"delete_address", a.prefix.String(), a.device} })
	return h.run(ctx, plainScript("network.sh", calls...))
}

// lookAgain is a survey in mid-reset. Its plan may delete less than the one before, but nothing more.
func (h *host) lookAgain(ctx context.Context, s script, queries []call, upTo stage) error {
	before := h.plan.paths()
	if err := h.survey(ctx, s, queries, upTo); err != nil {
		return err
	}
	if at := h.plan.unconfirmed(before); at != "" {
		return fmt.Errorf("the host has changed since the reset began, and %s would now be deleted too: run the same command again", at)
	}
	if err := h.plan.checkTargets(); err != nil {
		// It is not wrapped, because a refusal promises that nothing has changed.
		return errors.New("the host has changed since the reset began: " + err.Error())
	}
	h.report(h.plan.findings...)
	return nil
}

// readBack runs a script and then reads the whole host.
func (h *host) readBack(ctx context.Context, s script, upTo stage) error {
	if err := h.lookAgain(ctx, s, h.plan.stateQueries(), upTo); err != nil {
		return err
	}
	if len(h.plan.leftovers) > 0 {
		return &LeftoversError{Leftovers: h.plan.leftovers}
	}
	return nil
}

func (p *plan) stopEtcdCalls() []call {
	return []call{append(call{"stop_units"}, p.etcdUnitsToStop()...)}
}

func unmountVolumes(ctx context.Context, h *host) error {
	dirs, spared := h.plan.volumeDirs()
	return h.unmount(ctx, dirs, spared)
}

func runKubeadm(ctx context.Context, h *host) error {
	p := h.plan
	targets, obstacle := p.kubeadmTargets()
	if obstacle != "" { // it has appeared since the start, and a finding names it
		return nil
	}
	return h.run(ctx, deleteScript(append(guards(targets, nil), call{"kubeadm_reset", p.facts.tools["kubeadm"], p.endpoint})))
}

func (p *plan) removePackagesCalls() []call {
	if len(p.packages()) == 0 {
		return nil
	}
	return []call{append(call{"remove_packages"}, p.packages()...)}
}

func (p *plan) editCalls() []call {
	return convert(p.edits, func(e edit) call { return call{"rewrite", e.path, e.before, e.after} })
}

func (p *plan) distrustCalls() []call {
	rebuild := call{"rebuild_trust", clusterCAs(p.layout)[0]}
	if p.removes[partEtcdCerts] {
		rebuild = append(rebuild, path.Join(p.layout.EtcdCertDir, "ca.pem"))
	}
	return append(callEach("distrust", p.anchors()), rebuild)
}

func (p *plan) stopServicesCalls() []call {
	var calls []call
	manager := p.layout.ContainerManager
	if client := p.facts.tools[docker]; p.stopsRuntime() && manager == docker && client != "" {
		calls = append(calls, call{"stop_docker_containers", client})
	}
	if units := p.otherUnitsToStop(); len(units) > 0 {
		calls = append(calls, append(call{"stop_units"}, units...))
	}
	if p.stopsRuntime() {
		calls = append(calls, call{"kill_containers", runtimes[manager].supervisors})
	}
	return append(calls, call{"show_mounts"})
}

func deleteRuntimeStorage(ctx context.Context, h *host) error {
	if err := h.unmount(ctx, reals(h.plan.targetsOf(stageRuntime)), h.plan.kept); err != nil {
		return err
	}
	return deletes(stageRuntime)(ctx, h)
}

// deleteFiles reads the host back before the CA goes, so that a host that needs another run is still known.
func deleteFiles(ctx context.Context, h *host) error {
	p := h.plan
	calls, paths := p.deleteCalls(stageFiles), p.remaining(stageFiles)
	if p.Options.kubespray() {
		calls = append(calls, slices.Concat(call{"reload_units", kubeletUnit}, p.etcdUnitsToStop(), p.otherUnitsToStop()))
	}
	err := h.readBack(ctx, deleteScript(calls), stageFiles)
	if err == nil {
		h.deleted = append(h.deleted, paths...)
	}
	return err
}

// unmount goes round until the table shows no mount below dirs. What umount says is not asked: one
// unmount can take others with it, and can bare another. It starts from the table that the last
// action read. The deletion itself notices a mount that has come since.
func (h *host) unmount(ctx context.Context, dirs, spared []string) error {
	fewest, progressed := 0, time.Now()
	for {
		mounts := h.facts.mounts
		left := mounts.under(dirs, spared)
		switch {
		case len(left) == 0:
			return nil
		case fewest == 0 || len(left) < fewest:
			fewest, progressed = len(left), time.Now()
		case time.Since(progressed) >= busyLimit:
			return &MountError{Paths: points(left)}
		default:
			if err := wait.Sleep(ctx, retryPause); err != nil {
				return errors.Join(&MountError{Paths: points(left)}, err)
			}
		}
		if err := h.run(ctx, plainScript("unmount.sh", append(mounts.releaseCalls(left), call{"show_mounts"})...)); err != nil {
			return err
		}
	}
}

func (p *plan) podNetworkCalls() []call {
	calls := []call{{"clear_ipvs"}, {"delete_idle_namespaces"}, append(call{"delete_devices"}, p.devices()...)}
	if p.usesCalico() {
		calls = append(calls, call{"delete_dummy_device"}, call{"delete_bird_routes"})
	}
	return calls
}

func (p *plan) restartCalls() []call {
	if !p.Options.kubespray() || p.Options.KeepNetwork || !p.Options.chosen(tagServices, tagNetwork) || p.facts.flatcar() {
		return nil
	}
	var calls []call
	for _, name := range networkUnits {
		if since := p.facts.units[name].activeSince; since != "" {
			calls = append(calls, call{"restart_once", name, since})
		}
	}
	return calls
}

// restartNetwork expects to lose the connection. It does not pass that on, for a caller who then
// repeats the reset would restart the network again, and so on for ever.
func (h *host) restartNetwork(ctx context.Context, calls []call) error {
	s := plainScript("network.sh", calls...)
	s.limit, s.impatient = restartTry, true
	for start := time.Now(); ; {
		err := h.run(ctx, s)
		cut := errors.Is(err, executor.ErrConnectionLost) || errors.Is(err, executor.ErrUnreachable) ||
			errors.Is(err, context.DeadlineExceeded)
		if !cut {
			return err
		}
		if ctx.Err() == nil && time.Since(start) >= restartLimit {
			return fmt.Errorf("%w: it has not answered for %s since its network was restarted; the reset itself is complete: %s",
				executor.ErrUnreachable, restartLimit, err.Error())
		}
		if err := wait.Sleep(ctx, retryPause); err != nil {
			return err
		}
	}
}
