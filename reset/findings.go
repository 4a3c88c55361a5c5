package reset

import (
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// findLeftovers lists what the actions up to a stage take away, and the host still has.
func (p *plan) findLeftovers(upTo stage) []string {
	f := p.facts
	var left []string
	for _, name := range slices.Concat([]string{kubeletUnit}, p.etcdUnitsToStop(), p.otherUnitsToStop()) {
		if f.units[name].running {
			left = append(left, name+" is running")
		}
		if f.units[name].enabled {
			left = append(left, name+" is enabled")
		}
	}
	var processes []string
	sparedPod := p.sparedPod()
	for _, process := range f.podProcesses {
		if process.podUID != sparedPod {
			processes = append(processes, process.name)
		}
	}
	if slices.Sort(processes); len(processes) > 0 {
		left = append(left, "processes of pods: "+text.Some(slices.Compact(processes), 5))
	}
	dirs, _ := p.volumeDirs()
	if mounts := points(f.mounts.under(append(dirs, reals(p.targets)...), p.kept)); len(mounts) > 0 {
		left = append(left, "mounts: "+text.Some(mounts, 3))
	}
	var paths []string
	spared := p.sparedAfter(upTo)
	for _, t := range p.targets {
		if t.stage <= upTo && p.remains(t, spared) {
			paths = append(paths, t.real)
		}
	}
	left = append(left, outermost(paths)...)
	for _, name := range p.packages() {
		left = append(left, "package "+name)
	}
	for _, file := range p.dnsBlocks() {
		left = append(left, "DNS settings in "+file)
	}
	return append(left, p.networkLeftovers()...)
}

// networkLeftovers leaves out the host's own rules even where they are flushed: the host's
// firewall service may put them back at any time.
func (p *plan) networkLeftovers() []string {
	var left []string
	for _, device := range p.devices() {
		if slices.Contains(p.facts.devices, device) {
			left = append(left, "device "+device)
		}
	}
	for _, set := range p.facts.firewall.rulesets {
		if p.options.chosen(set.tag()) && set.withoutCluster() != "" {
			left = append(left, "the cluster's rules in "+set.tool)
		}
	}
	for _, t := range p.facts.firewall.nftables {
		if p.options.chosen(t.tag()) {
			left = append(left, "nftables table "+t.family+" "+t.name)
		}
	}
	return left
}

// warnings name what stays on purpose, and what is done in another way than usual.
func (p *plan) warnings() []string {
	var warnings []string
	warn := func(format string, args ...any) { warnings = append(warnings, text.Line(fmt.Sprintf(format, args...))) }
	if etcd := append(outermost(p.etcdKept), p.known(etcdUnits)...); !p.wipeEtcd && len(etcd) > 0 {
		warn("etcd stays, since the host is not known to have left it: %s", text.Some(etcd, 5))
	}
	if p.options.kubespray() && !p.options.KeepRuntime && p.etcdNeedsRuntime() {
		warn("the container runtime stays, since etcd runs in it")
	}
	if _, obstacle := p.kubeadmTargets(); p.hasKubeadm() && obstacle != "" {
		warn("kubeadm reset is not run, since it would delete %s", obstacle)
	}
	if p.facts.tools["crictl"] == "" && len(p.facts.podProcesses) > 0 {
		warn("the host has no crictl, so the pods' processes are killed directly")
	}
	if !p.options.chosen(tagServices) {
		warn("the kubelet and its pods are stopped whatever the tags")
	}
	for _, dir := range p.facts.unclearDataDirs() {
		warn("the host's settings name the data directory %q, which stays: it is not a plain, absolute path", dir)
	}
	for _, t := range p.strangers {
		warn("%s stays: it is a mounted file, or not the kind of file that a cluster puts there", t.path)
	}
	for _, t := range p.targets {
		if t.ownMount && t.present {
			warn("%s is a mount of its own: it is emptied and stays mounted", t.real)
		}
	}
	for _, set := range p.facts.firewall.rulesets {
		if !p.flushes() && p.options.chosen(set.tag()) && slices.ContainsFunc(set.tables, (*ruleTable).guardsLogin) {
			warn("Calico's rules stay in %s: with its policy of DROP, they may be what lets SSH in", set.tool)
		}
	}
	return slices.Compact(warnings)
}
