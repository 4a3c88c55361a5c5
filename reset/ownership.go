package reset

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// spareForeign keeps the entries of a directory that the cluster does not put there.
func (p *plan) spareForeign() {
	all := reals(p.targets)
	kept := map[string]bool{}
	for _, k := range p.kept {
		kept[k] = true
	}
	var spared []string
	for i, t := range p.targets {
		if t.own == "" || slices.Index(all, t.real) < i {
			continue
		}
		// Two settings can name one directory.
		own := ""
		for _, o := range p.targets {
			if o.real == t.real {
				own += " " + o.own
			}
		}
		var foreign []string
		var add func(entry string)
		add = func(entry string) {
			switch {
			case kept[entry] || slices.Contains(all, entry):
			case len(inside(entry, all)) > 0:
				for _, name := range p.list(entry) {
					add(path.Join(entry, name))
				}
			default:
				spared = append(spared, entry)
				if path.Base(entry) != lostAndFound {
					foreign = append(foreign, strings.TrimPrefix(entry, t.real+"/"))
				}
			}
		}
		for _, name := range p.list(t.path) {
			if !matchesAny(name, own) {
				add(path.Join(t.real, name))
			}
		}
		if len(foreign) > 0 {
			p.note("foreign-files", t.real, "delete them yourself if you do not need them",
				"only the cluster's files are deleted from %s, and these are kept: %s", t.real, text.Some(foreign, 5))
		}
	}
	p.spare(spared...)
}

// sparePackaged keeps what the host's package manager installed. Kubespray installs only Docker that way.
func (p *plan) sparePackaged() {
	var files, owners []string
	for _, owned := range p.facts.packaged {
		if path.Base(owned.path) == packagePlaceholder || p.removes[partDocker] && slices.Contains(dockerPackages, owned.owner) {
			continue
		}
		for i, t := range p.targets {
			switch {
			case !isInside(owned.path, t.path):
			case owned.kind != kindDirectory:
				files, owners = append(files, path.Join(t.real, strings.TrimPrefix(owned.path, t.path))), append(owners, owned.owner)
			case owned.path == t.path:
				p.targets[i].emptied = true
			}
		}
	}
	p.spare(files...)
	if len(files) > 0 {
		slices.Sort(owners)
		p.note("packaged-files", "", "remove the packages if you do not need them: "+text.Some(slices.Compact(owners), 5),
			"these files are kept, because a package owns them: %s", text.Some(outermost(files), 5))
	}
}

// spareHolders keeps a mount in a target if something that stays is on it. Unmounted, that would be
// out of reach.
func (p *plan) spareHolders() {
	all := reals(p.targets)
	holders := map[string]bool{}
	for _, kept := range p.kept {
		point := p.facts.mounts.holder(kept).point
		if !holders[point] && point != kept && isBelowAny(point, all) {
			holders[point] = true
			p.spare(point)
		}
	}
}

// spareReadOnly keeps what cannot be deleted. A read-only mount in a target is unmounted like any other.
func (p *plan) spareReadOnly() {
	all := reals(p.targets)
	paths := map[string][]string{}
	for _, t := range p.targets {
		holder := p.facts.mounts.holder(t.real)
		if t.present && holder.readOnly && !isBelowAny(holder.point, all) {
			paths[holder.point] = append(paths[holder.point], t.real)
		}
	}
	for _, point := range slices.Sorted(maps.Keys(paths)) {
		p.spare(paths[point]...)
		p.note("read-only", point, "to have them deleted, make the file system writable before the reset",
			"these paths are kept, because %s is mounted read-only: %s", point, text.Some(outermost(paths[point]), 5))
	}
}

// findRuntimeUser says what else than the cluster needs the container runtime, if anything does.
func (p *plan) findRuntimeUser() string {
	if !p.Options.kubespray() || p.Options.KeepRuntime {
		return ""
	}
	f, manager := p.facts, p.layout.ContainerManager
	var others []string
	if manager == docker {
		others = p.otherDockerContainers()
	}
	if manager != crio {
		others = append(others, p.otherContainerdTasks()...)
	}
	switch {
	case p.etcd.needsRuntime:
		return "etcd runs in it"
	case len(others) > 0:
		return "it has containers that are not the cluster's: " + text.Some(others, 5)
	case manager != docker && f.units[manager+".service"].packaged():
		return "Kubespray did not install it: its unit is " + f.units[manager+".service"].file
	case manager == containerd && len(p.known([]string{"docker.service"})) > 0:
		return "Docker is on the host and needs it"
	case manager == crio && f.tools["podman"] != "":
		return "Podman is on the host and shares its storage"
	}
	return ""
}

func (p *plan) otherDockerContainers() (names []string) {
	for _, root := range outermost(append(p.facts.runtimeRoots(docker), usualDockerDir)) {
		names = append(names, ask(p, p.facts.dockerContainers, "docker_containers", root)...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return matchesAny(name, "k8s_* etcd etcd[0-9]* etcd-events etcd*-events") })
}

// otherContainerdTasks are the containers outside the namespace of Kubernetes. Of stopped ones, only
// the directory of their namespace is left.
func (p *plan) otherContainerdTasks() []string {
	var tasks []string
	for _, root := range append(p.facts.runtimeRoots(containerd), "/run/containerd", p.layout.ContainerdStorageDir) {
		dir := path.Join(root, "io.containerd.runtime.v2.task")
		for _, namespace := range p.list(dir) {
			if namespace == "k8s.io" || namespace == "moby" && p.layout.ContainerManager == docker {
				continue
			}
			ids := p.list(path.Join(dir, namespace))
			if len(ids) == 0 {
				ids = []string{"*"}
			}
			for _, id := range ids {
				tasks = append(tasks, namespace+"/"+id)
			}
		}
	}
	slices.Sort(tasks)
	return slices.Compact(tasks)
}

// findCNIUser names another container tool that uses the CNI plugins and their state.
func (p *plan) findCNIUser() string {
	for _, name := range p.list("/etc/cni/net.d") {
		// Kubespray runs nerdctl itself, so its network counts only while containerd stays.
		if strings.Contains(name, "podman") || strings.HasPrefix(name, "nerdctl") && !p.mayRemoveRuntime() {
			return "the network in /etc/cni/net.d/" + name
		}
	}
	if p.facts.tools["nomad"] != "" {
		return "Nomad"
	}
	return ""
}
