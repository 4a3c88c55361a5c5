package reset

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

const kubeletUnit = "kubelet.service"

var (
	etcdUnits = []string{"etcd.service", "etcd-events.service"}
	// installedUnits are Kubespray's, and go even if the runtime stays.
	installedUnits = []string{"k8s-certs-renew.timer", "k8s-certs-renew.service", "calico-node.service", "cri-dockerd.socket", "cri-dockerd.service"}
	networkUnits   = []string{"NetworkManager.service", "systemd-networkd.service", "networking.service", "network.service", "systemd-resolved.service"}

	// podDevices have names that nothing but a pod network uses.
	podDevices = strings.Fields(`
		cni0 kube-ipvs0 nodelocaldns kube-bridge kube-dummy-if flannel.1 flannel-v6.1 flannel-wg flannel-wg-v6
		vxlan.calico vxlan-v6.calico wireguard.cali wg-v6.cali cilium_host cilium_net cilium_vxlan cilium_geneve cilium_wg0`)

	managers = []string{containerd, crio, docker}
	runtimes = map[string]struct {
		socket string
		units  []string
		// supervisors matches the command line of the processes that watch over its containers.
		supervisors string
	}{
		containerd: {"/run/containerd/containerd.sock", []string{"containerd.service"}, `run/containerd/containerd\.sock`},
		crio:       {"/run/crio/crio.sock", []string{"crio.service"}, `run/(crio|containers/storage)/`},
		docker:     {"/run/cri-dockerd.sock", []string{"docker.socket", "docker.service", "containerd.service"}, `run/(docker/)?containerd/`},
	}
)

// plan is what a request means for a host with certain facts. Making one asks the host nothing.
type plan struct {
	options  Options
	layout   Layout
	wipeEtcd bool
	facts    *facts

	targets []target
	// strangers are at a target's path, but are not what a cluster puts there.
	strangers []target
	// kept are the paths that stay, under each of their names. etcdKept are those that are etcd's.
	kept, etcdKept []string
	systemPaths    []string
	endpoint       string
	leftovers      []string

	// questions are what the survey has yet to answer. Until it has, the plan is only a draft.
	questions []call
}

// newPlan counts as leftovers what the stages up to the given one take away.
func newPlan(req Request, f *facts, upTo stage) *plan {
	p := &plan{options: req.Options, layout: req.Options.Layout.withDefaults(), wipeEtcd: req.WipeEtcd, facts: f}
	p.chooseTargets()
	p.findSystemPaths()
	p.endpoint = p.findEndpoint()
	p.leftovers = p.findLeftovers(upTo)
	return p
}

// takes reports whether a part of the table goes.
func (p *plan) takes(part part) bool {
	o := p.options
	switch part {
	case partNode:
		return o.chosen(tagFiles)
	case partEtcd:
		return o.chosen(tagFiles) && p.wipeEtcd
	case partEtcdInstall:
		return o.kubespray() && o.chosen(tagFiles) && p.wipeEtcd
	case partInstall:
		return o.kubespray() && o.chosen(tagFiles)
	case partDNS:
		return o.kubespray() && o.chosen(tagFiles, tagDNS)
	}
	return string(part) == p.layout.ContainerManager && p.mayRemoveRuntime() && o.chosen(tagFiles, string(part))
}

func (p *plan) mayRemoveRuntime() bool {
	return p.options.kubespray() && !p.options.KeepRuntime && !p.etcdNeedsRuntime()
}

// etcdNeedsRuntime reports whether an etcd that must stay runs in a container.
func (p *plan) etcdNeedsRuntime() bool {
	settings := p.facts.settings
	return !p.wipeEtcd && (len(settings[topicEtcdManifest]) > 0 || p.layout.ContainerManager == docker && len(settings[topicEtcdEnv]) > 0)
}

// sparedPod is the UID of a stacked etcd's pod, if that must stay. A static pod's UID is a hash,
// with none of the separators of other pods' UIDs.
func (p *plan) sparedPod() string {
	for _, process := range p.facts.podProcesses {
		if process.name == "etcd" && !strings.ContainsAny(process.podUID, "-_") && p.etcdNeedsRuntime() {
			return process.podUID
		}
	}
	return ""
}

// Whatever the tags, a service stops before its files go.

func (p *plan) stopsRuntime() bool {
	manager := p.layout.ContainerManager
	return p.takes(part(manager)) || p.mayRemoveRuntime() && p.options.chosen(tagServices, manager)
}

func (p *plan) etcdUnitsToStop() []string {
	if p.takes(partEtcd) || p.wipeEtcd && p.options.chosen(tagServices) {
		return p.known(etcdUnits)
	}
	return nil
}

func (p *plan) otherUnitsToStop() []string {
	var units []string
	if p.takes(partInstall) || p.options.kubespray() && p.options.chosen(tagServices) {
		units = installedUnits
	}
	if p.stopsRuntime() {
		units = slices.Concat(units, runtimes[p.layout.ContainerManager].units)
	}
	return p.known(units)
}

func (p *plan) known(units []string) []string {
	return slices.DeleteFunc(slices.Clone(units), func(name string) bool {
		unit := p.facts.units[name]
		return !unit.loaded && !unit.running && !unit.enabled
	})
}

// findEndpoint names the runtime's socket, so that no tool has to choose between two.
func (p *plan) findEndpoint() string {
	socket := runtimes[p.layout.ContainerManager].socket
	if p.options.Layout.ContainerManager == "" {
		for _, manager := range slices.Backward(managers) {
			if other := runtimes[manager].socket; p.look(other).kind != kindAbsent {
				socket = other
			}
		}
	}
	return cmp.Or(p.facts.kubeletEndpoint(), "unix://"+socket)
}

// volumeDirs returns the directories to clear of mounts while the runtime still runs, and the
// paths whose mounts stay.
func (p *plan) volumeDirs() (dirs, spared []string) {
	dirs = reals(p.targetsOf(stageData, stageFiles))
	if p.options.chosen(tagMounts) {
		for _, dir := range append(p.facts.movedKubeletRoots(), kubeletDir) {
			if dir = path.Clean(dir); withinAny(dir, p.kept) {
				continue
			}
			if found := p.look(dir); !isSystemPath(cmp.Or(found.destination, found.place)) {
				dirs = append(dirs, cmp.Or(found.destination, found.place))
			}
		}
	}
	return dirs, slices.Concat(p.kept, reals(p.targetsOf(stageRuntime)))
}

// kubeadmTargets are the paths that kubeadm reset would delete. It may run only if each of them is
// ours to delete as a whole, and obstacle names one that is not.
func (p *plan) kubeadmTargets() (targets []target, obstacle string) {
	spared := slices.Concat(p.sparedAfter(stageFiles), reals(p.targetsOf(stageRuntime)))
	for _, at := range kubeadmDeletes {
		i := slices.IndexFunc(p.targets, func(t target) bool { return t.path == at })
		if i < 0 {
			return nil, at
		}
		if held := inside(p.targets[i].real, spared); len(held) > 0 {
			return nil, held[0]
		}
		targets = append(targets, p.targets[i])
	}
	return targets, ""
}

func (p *plan) hasKubeadm() bool { return p.takes(partNode) && p.facts.tools["kubeadm"] != "" }

func (p *plan) flushes() bool { return p.options.kubespray() && !p.options.KeepFirewall }

func (p *plan) usesCalico() bool { return p.options.kubespray() && p.layout.NetworkPlugin == "calico" }

func (p *plan) devices() []string {
	if !p.options.chosen(tagNetwork) {
		return nil
	}
	return podDevices
}

func (p *plan) dnsBlocks() []string {
	if !p.takes(partDNS) {
		return nil
	}
	var files []string
	for _, file := range p.facts.dnsBlocks() {
		found := p.look(file)
		if target := cmp.Or(found.destination, found.place); !withinAny(file, p.kept) && !withinAny(target, p.kept) {
			files = append(files, target)
		}
	}
	return files
}

func (p *plan) packages() []string {
	if !p.takes(partDocker) {
		return nil
	}
	return p.facts.packages
}
