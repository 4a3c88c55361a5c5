package reset

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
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

// actions is the order of a reset.
func (p *plan) actions() []action {
	o := p.options
	volumeDirs, mountsSpared := p.volumeDirs()
	kubeadmTargets, obstacle := p.kubeadmTargets()
	etcd, others := p.etcdUnitsToStop(), p.otherUnitsToStop()
	has := func(s stage) bool { return len(p.targetsOf(s)) > 0 }
	return slices.DeleteFunc([]action{
		{"stop the kubelet", true, runs("services.sh", call{"stop_units", kubeletUnit}, call{"require_no_kubelet"})},
		{"stop the pods", true, p.stopPods},
		{"stop etcd", len(etcd) > 0, runs("services.sh", append(call{"stop_units"}, etcd...))},
		{"unmount volumes", len(volumeDirs) > 0, func(ctx context.Context, h *host) error { return h.unmount(ctx, volumeDirs, mountsSpared) }},
		{"delete data", slices.ContainsFunc(p.targetsOf(stageData), func(t target) bool { return t.present }), deletes(p.deleteCalls(stageData))},
		{"run kubeadm reset", p.hasKubeadm() && obstacle == "",
			deletes(append(guards(kubeadmTargets, nil), call{"kubeadm_reset", p.facts.tools["kubeadm"], p.endpoint}))},
		{"stop services", len(others) > 0 || p.stopsRuntime(), runs("services.sh", p.stopServicesCalls()...)},
		{"delete the runtime's storage", has(stageRuntime), p.deleteRuntimeStorage},
		{"remove Docker's packages", len(p.packages()) > 0, runs("services.sh", append(call{"remove_packages"}, p.packages()...))},
		{"clear the pod network", o.chosen(tagNetwork), runs("network.sh", p.podNetworkCalls()...)},
		{p.firewallAction(), o.chosen(tagIPTables) || o.chosen(tagIP6Tables), p.clearFirewall},
		{"remove DNS settings", len(p.dnsBlocks()) > 0, runs("network.sh", callEach("remove_dns_block", p.dnsBlocks())...)},
		{"delete files", has(stageFiles), deletes(p.deleteFilesCalls())},
		{"look for leftovers", true, lookForLeftovers},
		{"delete the CA", has(stageCA), deletes(p.deleteCalls(stageCA))},
		{"restart the network", len(p.restartCalls()) > 0, p.restartNetwork},
	}, func(a action) bool { return !a.wanted })
}

func runs(file string, calls ...call) func(context.Context, *host) error {
	return func(ctx context.Context, h *host) error {
		_, err := h.run(ctx, script{file: file, calls: calls, limit: actionLimit})
		return err
	}
}

func deletes(calls []call) func(context.Context, *host) error {
	return func(ctx context.Context, h *host) error {
		_, err := h.run(ctx, script{file: "delete.sh", calls: calls, wrapper: call{"unshare", "-m"}, limit: deleteLimit})
		return err
	}
}

func callEach(function string, arguments []string) []call {
	calls := make([]call, len(arguments))
	for i, argument := range arguments {
		calls[i] = call{function, argument}
	}
	return calls
}

func (p *plan) stopPods(ctx context.Context, h *host) error {
	var calls []call
	grace, spared := p.layout.StopGracePeriod, p.sparedPod()
	if crictl := p.facts.tools["crictl"]; crictl != "" {
		calls = append(calls, call{"remove_pods", crictl, p.endpoint, seconds(grace), spared})
	}
	calls = append(calls, call{"kill_pods", spared})
	_, err := h.run(ctx, script{file: "services.sh", calls: calls, limit: actionLimit + grace})
	return err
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
	return calls
}

func (p *plan) deleteRuntimeStorage(ctx context.Context, h *host) error {
	if err := h.unmount(ctx, reals(p.targetsOf(stageRuntime)), p.kept); err != nil {
		return err
	}
	return deletes(p.deleteCalls(stageRuntime))(ctx, h)
}

func (p *plan) deleteFilesCalls() []call {
	calls := p.deleteCalls(stageFiles)
	if p.options.kubespray() {
		calls = append(calls, slices.Concat(call{"reload_units", kubeletUnit}, p.etcdUnitsToStop(), p.otherUnitsToStop()))
	}
	return calls
}

// unmount goes round until the table shows no mount below dirs. What umount says is not asked: one
// unmount can take others with it, and can bare another.
func (h *host) unmount(ctx context.Context, dirs, spared []string) error {
	var calls []call
	fewest, progressed := 0, time.Now()
	for {
		now, err := h.read(ctx, script{file: "unmount.sh", calls: append(calls, call{"show_mounts"}), limit: actionLimit})
		if err != nil {
			return err
		}
		left := now.mounts.under(dirs, spared)
		switch {
		case len(left) == 0:
			return nil
		case fewest == 0 || len(left) < fewest:
			fewest, progressed = len(left), time.Now()
		case time.Since(progressed) >= busyLimit:
			return &MountError{Paths: points(left)}
		default:
			if err := pause(ctx); err != nil {
				return errors.Join(&MountError{Paths: points(left)}, err)
			}
		}
		calls = now.mounts.releaseCalls(left)
	}
}

func (p *plan) podNetworkCalls() []call {
	calls := []call{{"clear_ipvs"}, {"delete_idle_namespaces"}, append(call{"delete_devices"}, p.devices()...)}
	if p.usesCalico() {
		calls = append(calls, call{"delete_dummy_device"}, call{"delete_bird_routes"})
	}
	return calls
}

func (p *plan) firewallAction() string {
	if p.flushes() {
		return "flush the firewall"
	}
	return "remove the cluster's firewall rules"
}

// clearFirewall reads the rules anew, since kube-proxy was still writing them during the survey.
func (p *plan) clearFirewall(ctx context.Context, h *host) error {
	now, err := h.read(ctx, script{file: "network.sh", calls: []call{{"show_firewall"}}, limit: actionLimit})
	if err != nil {
		return err
	}
	for _, s := range p.firewallScripts(now.firewall) {
		if _, err := h.run(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// firewallScripts has one script for each tool, since each takes its rules on standard input.
func (p *plan) firewallScripts(fw firewall) []script {
	var all []script
	for _, set := range fw.rulesets {
		restore, rules := call{"restore_rules", set.tool, "--noflush"}, set.withoutCluster()
		if p.flushes() {
			restore, rules = call{"restore_rules", set.tool}, set.flushed()
		}
		if rules != "" && p.options.chosen(set.tag()) {
			all = append(all, script{file: "network.sh", calls: []call{restore}, stdin: rules, limit: actionLimit})
		}
	}
	if len(all) == 0 {
		all = append(all, script{file: "network.sh", limit: actionLimit})
	}
	last := &all[len(all)-1]
	for _, t := range fw.nftables {
		if p.options.chosen(t.tag()) {
			last.calls = append(last.calls, call{"delete_nftable", t.family, t.name})
		}
	}
	last.calls = append(last.calls, call{"delete_ipsets"})
	return all
}

// lookForLeftovers comes before the CA goes, so that a host that needs another run is still known.
func lookForLeftovers(ctx context.Context, h *host) error {
	now, err := h.survey(ctx, stageFiles)
	if err != nil {
		return err
	}
	if len(now.leftovers) > 0 {
		return &LeftoversError{Leftovers: now.leftovers}
	}
	return nil
}

func (p *plan) restartCalls() []call {
	if !p.options.kubespray() || p.options.KeepNetwork || !p.options.chosen(tagServices, tagNetwork) || p.facts.flatcar() {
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
func (p *plan) restartNetwork(ctx context.Context, h *host) error {
	for start := time.Now(); ; {
		_, err := h.run(ctx, script{file: "network.sh", calls: p.restartCalls(), limit: restartTry, impatient: true})
		cut := errors.Is(err, executor.ErrConnectionLost) || errors.Is(err, executor.ErrUnreachable) || errors.Is(err, context.DeadlineExceeded)
		if !cut {
			return err
		}
		if ctx.Err() == nil && time.Since(start) >= restartLimit {
			return fmt.Errorf("%w: it has not answered for %s since its network was restarted; the reset itself is done: %s",
				executor.ErrUnreachable, restartLimit, err.Error())
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(retryPause):
		return nil
	}
}
