package reset

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

const (
	etcdEnv            = "/etc/etcd.env"
	etcdEventsEnv      = "/etc/etcd-events.env"
	usualEtcdDir       = "/var/lib/etcd"
	usualEtcdEventsDir = "/var/lib/etcd-events"
)

var (
	etcdUnits = []string{"etcd.service", "etcd-events.service"}

	etcdCertSetting = regexp.MustCompile(`(?:--cert-file|ETCD_CERT_FILE)=` + flagValue)
	etcdWithoutTLS  = regexp.MustCompile(`(--advertise-client-urls|ETCD_ADVERTISE_CLIENT_URLS)=["']?http://`)
)

// etcdOnHost sorts a host's etcds into the cluster's, which go, and those that stay. The name of a
// unit or a directory decides nothing: an etcd is the cluster's only if the caller confirms that the
// host ran one, its settings are where Kubespray or kubeadm writes them and look like theirs, and its
// certificate is from the cluster's CA.
type etcdOnHost struct {
	// These go.
	units, settings, dirs []string
	// keptPaths are the settings and data of the etcds that stay. others are their units and processes.
	keptPaths, others []string
	// needsRuntime means that an etcd that stays runs in a container.
	needsRuntime bool
	// needsCerts and needsKubeadmCerts mean that an etcd that stays may use the certificates in
	// Kubespray's directory and in kubeadm's.
	needsCerts, needsKubeadmCerts bool
	// podStays means that an etcd that stays is a static pod.
	podStays bool
}

func (p *plan) findEtcd() etcdOnHost {
	var e etcdOnHost
	f := p.facts
	all := slices.Concat(f.settings[topicEtcdEnv], f.settings[topicEtcdManifest])
	ours := p.clusterEtcds(all)
	for _, file := range all {
		dirs := etcdDirs(file)
		if slices.Contains(ours, file) {
			e.settings, e.dirs = append(e.settings, file.path), append(e.dirs, dirs...)
			continue
		}
		e.keptPaths = append(append(e.keptPaths, file.path), dirs...)
		e.podStays = e.podStays || file.isManifest()
		e.needsRuntime = e.podStays || p.layout.ContainerManager == docker
		p.keepCertsOf(file, &e)
		if !p.WipeEtcd {
			e.needsCerts, e.needsKubeadmCerts = true, true
		}
	}
	p.sortEtcdUnits(&e)

	// An inventory that names an unusual directory is a setting too.
	for _, dir := range []string{p.layout.EtcdDataDir, p.layout.EtcdEventsDataDir} {
		if dir = path.Clean(dir); p.WipeEtcd && dir != usualEtcdDir && dir != usualEtcdEventsDir {
			e.dirs = append(e.dirs, dir)
		}
	}
	for _, dir := range []string{usualEtcdDir, usualEtcdEventsDir, path.Clean(p.layout.EtcdDataDir),
		path.Clean(p.layout.EtcdEventsDataDir)} {
		entries := where(p.list(dir), func(name string) bool { return name != lostAndFound })
		resolved := p.look(dir).real()
		if len(entries) > 0 && !slices.ContainsFunc(e.dirs, func(ours string) bool { return isInside(p.look(ours).real(), resolved) }) {
			e.keptPaths = append(e.keptPaths, dir)
		}
	}
	return e
}

func (p *plan) sortEtcdUnits(e *etcdOnHost) {
	f := p.facts
	for _, unit := range etcdUnits {
		env := "/etc/" + strings.TrimSuffix(unit, ".service") + ".env"
		readsEnv := slices.ContainsFunc(f.settings[topicEtcdUnit], func(file settingsFile) bool {
			return strings.Contains(file.path, "/"+unit) && strings.Contains(file.text, env)
		})
		if p.WipeEtcd && readsEnv && !slices.Contains(e.keptPaths, env) {
			e.units = append(e.units, unit)
		}
	}
	for _, unit := range slices.Concat(p.known(etcdUnits), convert(f.etcdUnitFiles, path.Base)) {
		if !slices.Contains(e.units, unit) && !slices.Contains(e.others, unit) {
			e.others = append(e.others, unit)
		}
	}
	for _, cgroup := range f.etcdCgroups {
		if !slices.ContainsFunc(slices.Concat(e.units, e.others), func(unit string) bool { return strings.Contains(cgroup, "/"+unit) }) {
			e.others = append(e.others, "a running etcd process")
			break
		}
	}
	for _, file := range f.settings[topicOtherEtcd] {
		ours := slices.ContainsFunc(e.units, func(unit string) bool { return strings.Contains(file.path, "/"+unit) })
		if len(e.others) > 0 && !ours {
			p.keepCertsOf(file, e)
		}
	}
}

// keepCertsOf notes the directories of certificates that the settings of an etcd that stays mention.
func (p *plan) keepCertsOf(file settingsFile, e *etcdOnHost) {
	mentions := func(dirs ...string) bool {
		return slices.ContainsFunc(dirs, func(dir string) bool { return strings.Contains(file.text, path.Clean(dir)+"/") })
	}
	e.needsCerts = e.needsCerts || mentions(p.layout.EtcdConfigDir, p.layout.EtcdCertDir)
	e.needsKubeadmCerts = e.needsKubeadmCerts || mentions("/pki/etcd", p.layout.KubeCertDir+"/etcd", kubeadmConfigDir+"/ssl/etcd")
}

func (file settingsFile) isManifest() bool { return path.Ext(file.path) == ".yaml" }

func etcdDirs(file settingsFile) []string {
	return etcdPaths(file, etcdDirVariable, "--data-dir --wal-dir")
}

// etcdPaths returns the paths on the host that an environment file's variables or a manifest's flags name.
func etcdPaths(file settingsFile, variable *regexp.Regexp, flags string) []string {
	paths := file.values(variable)
	if file.isManifest() {
		paths = podPaths(file.text, flags)
	}
	return convert(plain(paths), path.Clean)
}

// keptItems names the etcds that the reset leaves alone.
func (e etcdOnHost) keptItems() []string { return append(outermost(e.keptPaths), e.others...) }

// snapshots are the backups that Kubespray makes of etcd.
func (p *plan) snapshots() []string {
	var dirs []string
	for _, name := range p.list(p.layout.EtcdBackupDir) {
		if matchesAny(name, "etcd-[0-9][0-9][0-9][0-9]-*") {
			dirs = append(dirs, path.Join(p.layout.EtcdBackupDir, name))
		}
	}
	return dirs
}
