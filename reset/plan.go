package reset

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

const (
	kubeletUnit = "kubelet.service"
	switchUnit  = "ovs-vswitchd.service"
	// podDevices match names that nothing but a pod network uses. Flannel's number is its VNI.
	podDevices = `cni0 kube-ipvs0 nodelocaldns kube-bridge kube-dummy-if flannel.[0-9]* flannel-v6.[0-9]* flannel-wg flannel-wg-v6
		vxlan.calico vxlan-v6.calico wireguard.cali wg-v6.cali cilium_host cilium_net cilium_vxlan cilium_geneve cilium_wg0`
)

var (
	// installedUnits are Kubespray's, and go even if the runtime stays.
	installedUnits = []string{"k8s-certs-renew.timer", "k8s-certs-renew.service", "cri-dockerd.socket", "cri-dockerd.service"}
	networkUnits   = strings.Fields(`NetworkManager.service systemd-networkd.service networking.service network.service
		systemd-resolved.service`)

	// dockerPackages are those that Kubespray installs, and those that come with them.
	dockerPackages = strings.Fields(`containerd.io docker-ce docker-ce-cli docker-ce-rootless-extras docker-buildx-plugin
		docker-compose-plugin docker containerd`)

	managers = []string{containerd, crio, docker}
	runtimes = map[string]struct {
		socket string
		units  []string
		// supervisors matches the command line of the processes that watch over its containers.
		supervisors string
		// secrets are its database, which has the environment of each container, and its settings, which have registry passwords.
		secrets string
	}{
		containerd: {
			"/run/containerd/containerd.sock", []string{"containerd.service"}, `run/containerd/containerd\.sock`,
			`{containerd_storage} /etc/containerd`,
		},
		crio: {"/run/crio/crio.sock", []string{"crio.service"}, `run/(crio|containers/storage)/`, `{crio_storage} /etc/crio`},
		docker: {
			"/run/cri-dockerd.sock", []string{"docker.socket", "docker.service", "containerd.service"}, `run/(docker/)?containerd/`,
			`{docker_storage} /root/.docker`,
		},
	}
)

// plan is what a request means for a host with certain facts. Making one asks the host nothing.
type plan struct {
	Request
	// layout is the request's, with its defaults.
	layout Layout
	facts  *facts

	etcd etcdOnHost
	// runtimeUser and cniUser say what else than the cluster needs the runtime and the CNI plugins.
	runtimeUser, cniUser string
	removes              map[part]bool
	targets              []target
	locations            map[string]location
	// strangers are at a target's path, but are not what a cluster puts there.
	strangers []target
	// kept are the paths that stay, under each of their names.
	kept []string
	// volumeData are the volumes that hold none of the cluster's directories.
	volumeData  []string
	credentials []credential
	// keptSecrets are the credentials that cannot be erased.
	keptSecrets []string
	systemPaths []string
	endpoint    string
	edits       []edit
	leftovers   []string
	findings    []Finding
	followUps   []string

	// consulted are the questions about paths on whose answers the plan rests. questions are those that
	// the survey has yet to answer. Until it has, the plan is only a draft.
	consulted, questions []call
	asked                map[[2]string]bool
}

// newPlan counts as leftovers what the stages up to the given one take away.
func newPlan(req Request, f *facts, upTo stage) *plan {
	p := &plan{
		Request: req, layout: req.Options.Layout.WithDefaults(), facts: f,
		locations: map[string]location{}, asked: map[[2]string]bool{},
	}
	p.etcd = p.findEtcd()
	p.runtimeUser = p.findRuntimeUser()
	p.cniUser = p.findCNIUser()
	p.removes = p.chooseParts()
	p.chooseTargets()
	p.findSystemPaths()
	p.endpoint = p.findEndpoint()
	p.edits = p.findEdits()
	p.leftovers = p.findLeftovers(upTo)
	p.noteWhatIsKept()
	p.followUps = p.findFollowUps()
	for s := stageData; s <= stageCA; s++ {
		p.deleteCalls(s) // for the directories that they need listed
	}
	return p
}

// chooseParts says which parts of the table go.
func (p *plan) chooseParts() map[part]bool {
	o, plugin, manager := p.Options, p.layout.NetworkPlugin, p.layout.ContainerManager
	files := o.chosen(tagFiles)
	installed := files && o.kubespray()
	controlPlane := installed && p.hasAny(controlPlaneSigns) // Kubespray gives a worker no kubectl
	runtime := p.mayRemoveRuntime() && o.chosen(tagFiles, manager)
	return map[part]bool{
		partNode:             files,
		partCNIState:         files && p.cniUser == "",
		partEtcd:             files && p.WipeEtcd,
		partEtcdCerts:        files && !p.etcd.needsCerts,
		partKubeadmEtcdCerts: files && !p.etcd.needsKubeadmCerts,
		partInstall:          installed,
		partEtcdInstall:      installed && p.WipeEtcd,
		partEtcdPrograms:     installed && p.WipeEtcd && len(p.etcd.others) == 0,
		partControlPlane:     controlPlane,
		partHelm:             controlPlane && p.layout.HelmEnabled,
		partCNI:              installed && p.cniUser == "",
		partCalico:           installed && (plugin == "calico" || p.hasAny("{bin}/calicoctl.sh") && plugin == ""),
		partCilium:           installed && plugin == "cilium",
		partFlannel:          installed && plugin == "flannel",
		partOVN:              installed && plugin == "kube-ovn" && len(p.known([]string{switchUnit})) == 0,
		partCRIDockerd:       installed && manager == docker,
		partFormerCA:         installed && runtime && len(o.KeepPaths) == 0, // nothing is left for a deeper reset
		partDNS:              o.kubespray() && o.chosen(tagFiles, tagDNS),
		part(manager):        runtime,
	}
}

// controlPlaneSigns are deleted in a later stage than what they prove.
const controlPlaneSigns = `{bin}/k8s-certs-renew.sh {config}/manifests/kube-apiserver.yaml {config}/manifests/.kube-apiserver.yaml.stopped`

// hasAny asks about every path, so that no answer leads to a further round trip.
func (p *plan) hasAny(cell string) (found bool) {
	for _, at := range expand(cell, map[string][]string{"bin": {p.layout.BinDir}, "config": {p.layout.KubeConfigDir}}) {
		found = p.look(at).kind != kindAbsent || found
	}
	return found
}

func (p *plan) removesRuntime() bool { return p.removes[part(p.layout.ContainerManager)] }

func (p *plan) mayRemoveRuntime() bool {
	return p.Options.kubespray() && !p.Options.KeepRuntime && p.runtimeUser == ""
}

// Whatever the tags, a service stops before its files go.

func (p *plan) stopsRuntime() bool {
	return p.removesRuntime() || p.mayRemoveRuntime() && p.Options.chosen(tagServices, p.layout.ContainerManager)
}

func (p *plan) etcdUnitsToStop() []string {
	if p.removes[partEtcd] || p.WipeEtcd && p.Options.chosen(tagServices) {
		return p.known(p.etcd.units)
	}
	return nil
}

func (p *plan) otherUnitsToStop() []string {
	var units []string
	if p.removes[partInstall] || p.Options.kubespray() && p.Options.chosen(tagServices) {
		units = slices.DeleteFunc(slices.Clone(installedUnits), func(name string) bool {
			return p.facts.units[name].packaged() || strings.HasPrefix(name, "cri-dockerd") && p.layout.ContainerManager != docker
		})
	}
	if p.stopsRuntime() {
		units = slices.Concat(units, runtimes[p.layout.ContainerManager].units)
	}
	return p.known(units)
}

func (p *plan) known(units []string) []string {
	return where(units, func(name string) bool {
		unit := p.facts.units[name]
		return unit.loaded || unit.running || unit.enabled
	})
}

// findEndpoint names the runtime's socket, so that no tool has to choose between two.
func (p *plan) findEndpoint() string {
	socket := runtimes[p.layout.ContainerManager].socket
	if p.Options.Layout.ContainerManager == "" {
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
	if p.Options.chosen(tagMounts) {
		for _, dir := range append(p.facts.movedKubeletRoots(), kubeletDir) {
			if dir = path.Clean(dir); isInsideAny(dir, p.kept) {
				continue
			}
			// The kubelet mounts volumes only below these two. The rest of its root may be shared.
			if resolved := p.look(dir).real(); !isSystemPath(resolved) {
				dirs = append(dirs, resolved+"/pods", resolved+"/plugins")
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
		if i < 0 && p.look(at).kind == kindAbsent {
			continue
		}
		if i < 0 {
			return nil, at
		}
		for _, held := range inside(p.targets[i].real, spared) {
			// Every ext4 disk has this directory, and fsck makes it again if it needs it.
			if path.Base(held) != lostAndFound || p.look(held).kind != kindDirectory || len(p.list(held)) > 0 {
				return nil, held
			}
		}
		targets = append(targets, p.targets[i])
	}
	return targets, ""
}

func (p *plan) hasKubeadm() bool { return p.removes[partNode] && p.facts.tools["kubeadm"] != "" }

func (p *plan) usesCalico() bool { return p.Options.kubespray() && p.layout.NetworkPlugin == "calico" }

func (p *plan) devices() []string {
	if !p.Options.chosen(tagNetwork) {
		return nil
	}
	return where(p.facts.devices, func(name string) bool { return matchesAny(name, podDevices) })
}

func (p *plan) packages() []string {
	if !p.removes[partDocker] {
		return nil
	}
	return where(p.facts.packages, func(name string) bool { return slices.Contains(dockerPackages, name) })
}

// anchors are the copies of the cluster's CAs in the host's trust store that go.
func (p *plan) anchors() []string {
	return reals(where(p.targets, func(t target) bool {
		return (slices.Contains(etcdAnchors, t.path) || slices.Contains(kubeAnchors, t.path)) && p.look(t.path).kind == kindFile
	}))
}
