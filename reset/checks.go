package reset

import (
	"errors"
	"path"
	"slices"
	"strings"
)

// requiredTools are those without which a deletion could not be made safe.
var requiredTools = []string{"flock", "mount", "sha256sum", "timeout", "umount", "unshare"}

// check gives every reason why the reset must not start on this host.
func (p *plan) check() error {
	if p.facts.user != "0" { // any other user's view of the files is not to be trusted
		return refuse("", "commands run as user %s, not as root: use sudo", p.facts.user)
	}
	return errors.Join(p.checkTools(), p.checkKubeletCanBeStopped(), p.checkRuntimeIsKnown(), p.checkEtcdManifest(), p.checkTargets())
}

// unconfirmed returns a path that the plan would change, and that lies outside the given ones.
func (p *plan) unconfirmed(confirmed []string) string {
	for _, at := range append(p.editedKubeconfigs(), reals(where(p.targets, func(t target) bool { return t.present }))...) {
		if !isInsideAny(at, confirmed) {
			return at
		}
	}
	return ""
}

func (p *plan) checkTargets() error {
	var errs []error
	var refused []string
	for _, t := range p.targets {
		if isInsideAny(t.real, refused) {
			continue
		}
		if err := errors.Join(p.checkNotSystem(t), p.checkNotShared(t)); err != nil {
			errs, refused = append(errs, err), append(refused, t.real)
		}
	}
	return errors.Join(errs...)
}

func (p *plan) checkTools() error {
	missing := where(requiredTools, func(tool string) bool { return p.facts.tools[tool] == "" })
	if len(missing) > 0 {
		return refuse("", "the host does not have %s: install util-linux and coreutils", strings.Join(missing, ", "))
	}
	return nil
}

func (p *plan) checkKubeletCanBeStopped() error {
	const remedy = "stop it and whatever starts it, then run again; for k3s, RKE2, k0s or MicroK8s, set reset_nodes=false " +
		"and use that distribution's own uninstall command"
	switch f := p.facts; {
	case f.units[kubeletUnit].running:
	case len(f.kubelets) > 0:
		return refuse("", "a kubelet (process %s) runs outside %s: %s", f.kubelets[0], kubeletUnit, remedy)
	case p.NodeAlive && !f.begun:
		return refuse("", "the Node is still reporting, but %s is not running on the host: "+
			"if the kubelet has just stopped, wait a minute; if it runs under another name, %s", kubeletUnit, remedy)
	}
	return nil
}

// checkRuntimeIsKnown keeps the default from removing a containerd that the cluster never used.
// The runtime is not guessed from the host, since a second run would see other evidence.
func (p *plan) checkRuntimeIsKnown() error {
	endpoint := p.facts.kubeletEndpoint()
	if p.removes[partContainerd] && (strings.Contains(endpoint, "/crio") || strings.Contains(endpoint, "docker")) {
		return refuse("", "the kubelet uses %s, not containerd: set container_manager or reset_keep_runtime", endpoint)
	}
	return nil
}

func (p *plan) checkEtcdManifest() error {
	for _, file := range p.facts.settings[topicEtcdManifest] {
		if _, err := parsePod(file.text); err != nil && p.removes[partEtcd] {
			return refuse(file.path, "%s is not a pod manifest, so etcd's data cannot be found: correct or remove the file", file.path)
		}
	}
	return nil
}

// checkNotSystem follows links and bind mounts, which [Options.Validate] cannot.
func (p *plan) checkNotSystem(t target) error {
	mounts := p.facts.mounts
	dir := mounts.locate(t.real)
	holds := func(system string) bool { return isInside(system, t.real) || mounts.locate(system).isInside(dir) }
	if !isSystemPath(t.real) && (t.shape == shapeFile || !slices.ContainsFunc(p.systemPaths, holds)) {
		return nil
	}
	leads := ""
	if t.real != t.path {
		leads = " resolves to " + t.real + ", which"
	}
	return refuse(t.path, "%s%s is or contains a system or home directory: "+
		"correct the setting, link or mount, or add it to reset_keep_paths", t.path, leads)
}

// checkNotShared refuses what other machines may see too.
func (p *plan) checkNotShared(t target) error {
	holder := p.facts.mounts.holder(t.real)
	if !t.present || !holder.isShared() {
		return nil
	}
	// A mount below another target is unmounted, not entered.
	if isBelowAny(holder.point, reals(p.targets)) {
		return nil
	}
	return refuse(t.path, "%s is on a network mount (%s at %s): unmount it, or add it to reset_keep_paths",
		t.path, holder.fileSystem, holder.point)
}

// findSystemPaths adds this host's homes, and where its system directories really are.
func (p *plan) findSystemPaths() {
	p.systemPaths = slices.Concat(systemPaths, systemTrees, convert(p.facts.homes, path.Clean))
	for _, dir := range movableSystemPaths {
		p.systemPaths = append(p.systemPaths, p.names(dir)...)
	}
	if homes := p.look("/home").destination; homes != "" {
		for _, home := range inside("/home", p.facts.homes) {
			p.systemPaths = append(p.systemPaths, path.Join(homes, strings.TrimPrefix(home, "/home")))
		}
	}
}
