package reset

import (
	"slices"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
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
	if len(f.kubelets) > 0 && !f.units[kubeletUnit].running {
		left = append(left, "a kubelet is running")
	}
	var processes []string
	sparedPod := p.sparedPod()
	for _, c := range f.containers {
		if c.podUID != sparedPod {
			processes = append(processes, c.names...)
		}
	}
	if slices.Sort(processes); len(processes) > 0 {
		left = append(left, "processes of pods: "+text.Some(slices.Compact(processes), 5))
	}
	dirs, _ := p.volumeDirs()
	if mounts := points(f.mounts.under(append(dirs, reals(p.targets)...), p.kept)); len(mounts) > 0 {
		left = append(left, "mounts: "+text.Some(mounts, 3))
	}
	spared := p.sparedAfter(upTo)
	paths := reals(where(p.targets, func(t target) bool { return t.stage <= upTo && p.remains(t, spared) }))
	left = append(left, outermost(paths)...)
	for _, name := range p.packages() {
		left = append(left, "package "+name)
	}
	for _, file := range p.editedKubeconfigs() {
		left = append(left, "the cluster's entries in "+file)
	}
	for _, e := range p.edits {
		left = append(left, "DNS settings in "+e.path)
	}
	held, _ := f.heldAddresses()
	for _, address := range held {
		left = append(left, "virtual address "+address.prefix.Addr().String())
	}
	for _, device := range p.devices() {
		left = append(left, "device "+device)
	}
	// The host's own rules do not count even where they are flushed: its firewall service may put them back at any time.
	_, rules := p.firewallChanges(false)
	return append(left, rules...)
}
