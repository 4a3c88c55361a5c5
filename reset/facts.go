package reset

import (
	"cmp"
	"crypto/x509"
	"path"
	"slices"
	"strings"
)

// facts are what the survey found on a host. A fact that is read again replaces the older one.
// Settings are read once, so that the read-back knows what they named after they have been deleted.
type facts struct {
	user  string
	homes []string
	// begun means that a reset has changed the host since it booted.
	begun    bool
	mounts   *mountTable
	paths    map[string]pathFacts
	entries  map[string][]string
	traces   map[string]trace
	texts    map[string]string
	settings map[string][]settingsFile
	// certificates are read once, like the settings. The value is nil if the file holds none.
	certificates map[string]*x509.Certificate
	// kubeDirs are the users' .kube directories. searched says where each searched path leads, and found has the files there.
	kubeDirs []string
	searched map[string]string
	found    map[string]foundFile
	// copies are files that equal a CA of the cluster.
	copies   []string
	packaged []packagedPath
	tools    map[string]string
	units    map[string]unitFacts
	packages []string
	devices  []string
	// addresses are the lines of ip -o address.
	addresses string
	firewall  firewall
	// kubelets are process IDs, or "unknown" for a kubelet inside another program.
	kubelets []string
	// etcdCgroups has the text of /proc/PID/cgroup for each etcd that runs outside a container.
	etcdCgroups   []string
	etcdUnitFiles []string
	containers    []container
	// dockerContainers has their names, by Docker's data directory.
	dockerContainers map[string][]string
	packagesUnread   bool
}

// trace is where a path ends, with the links on the way there.
type trace struct {
	// real is empty if nothing is there. If silent is set, it is a mount that did not answer.
	real   string
	silent bool
	links  []string
}

type packagedPath struct {
	owner, path string
	kind        kind
}

type kind string

const (
	kindAbsent        kind = "absent"
	kindFile          kind = "file"
	kindDirectory     kind = "directory"
	kindLink          kind = "link"
	kindDirectoryLink kind = "directory-link"
)

type pathFacts struct {
	kind kind
	// place is the path with no link among its parents. destination is where a link leads.
	place, destination string
}

type unitFacts struct {
	loaded, running, enabled bool
	// file is the unit's main file.
	file string
	// activeSince is set for an active unit, in systemd's own spelling.
	activeSince string
}

func newFacts() *facts {
	return &facts{
		mounts:   &mountTable{},
		paths:    map[string]pathFacts{},
		entries:  map[string][]string{},
		traces:   map[string]trace{},
		texts:    map[string]string{},
		settings: map[string][]settingsFile{},
		tools:    map[string]string{},
		units:    map[string]unitFacts{},
		searched: map[string]string{},
		found:    map[string]foundFile{},

		certificates:     map[string]*x509.Certificate{},
		dockerContainers: map[string][]string{},
	}
}

func (f *facts) add(records []record) error {
	for _, r := range records {
		first := r.field(0)
		switch r.kind {
		case "mounts":
			mounts, err := parseMounts(first)
			if err != nil {
				return err
			}
			f.mounts = mounts
		case "path":
			found := pathFacts{kind: kind(r.field(1)), place: path.Clean(r.field(2))}
			if destination := r.field(3); destination != "" {
				found.destination = path.Clean(destination)
			}
			f.paths[first] = found
		case "entries":
			f.entries[first] = convert(r.from(1), path.Base)
		case "unmatched": // a pattern that matches nothing stands for itself
			f.entries[first] = slices.DeleteFunc(f.entries[first], func(name string) bool { return name == r.field(1) })
		case "settings":
			f.settings[first] = append(f.settings[first], settingsFile{r.field(1), r.field(2)})
		case "certificate":
			f.certificates[first] = parseCertificate(r.field(1))
		case "same":
			f.copies = append(f.copies, first)
		case "tool":
			f.tools[first] = r.field(1)
		case "units":
			f.addUnits(first)
		case "enabled":
			unit := f.units[first]
			unit.enabled = true
			f.units[first] = unit
		case "user":
			f.user = first
		case "homes":
			f.homes = plain(strings.Split(first, "\n"))
		case "devices":
			f.devices = convert(r.fields, path.Base)
		case "packages":
			f.packages = strings.Fields(first)
		case "trace":
			found := trace{silent: r.field(1) == "silent", links: r.from(3)}
			if path.IsAbs(r.field(2)) {
				found.real = path.Clean(r.field(2))
			}
			f.traces[first] = found
		case "text":
			f.texts[first] = r.field(1)
		case "kube-dir":
			if f.traces[first].real != "" {
				f.kubeDirs = append(f.kubeDirs, first)
			}
		case "searched":
			f.searched[first] = r.field(1)
		case "file":
			f.found[first] = foundFile{text: r.field(1), unread: r.field(2), hardLinked: r.field(3) != "1"}
		case "packaged":
			owner, _, _ := strings.Cut(first, ":") // dpkg may add the architecture
			f.packaged = append(f.packaged, packagedPath{owner, path.Clean(r.field(1)), kind(r.field(2))})
		case "unread-packages":
			f.packagesUnread = true
		case "docker-containers":
			f.dockerContainers[first] = strings.Fields(r.field(1))
		case "begun":
			f.begun = true
		case "addresses":
			f.addresses = first
		case "kubelets":
			f.kubelets = r.fields
		case "etcd-processes":
			f.etcdCgroups = r.fields
		case "etcd-units":
			f.etcdUnitFiles = strings.Fields(first)
		case "pods":
			f.containers = parseContainers(first, r.field(1), r.field(2))
		case "firewall":
			f.firewall = firewall{}
		case "nft-rules":
			f.firewall.addNFTRules(first, r.field(1))
		case "unread-rules":
			f.firewall.unread = append(f.firewall.unread, first)
		case "rules":
			f.firewall.rulesets = append(f.firewall.rulesets, parseRuleset(first, r.field(1)))
		case "nftables":
			f.firewall.nftables = parseNFTables(first)
		}
	}
	return nil
}

// addUnits reads systemctl show. A unit asked for by an alias comes under its real name.
func (f *facts) addUnits(shown string) {
	for block := range strings.SplitSeq(shown, "\n\n") {
		properties := map[string]string{}
		for line := range strings.SplitSeq(block, "\n") {
			name, value, _ := strings.Cut(line, "=")
			properties[name] = value
		}
		state := cmp.Or(properties["ActiveState"], "inactive")
		running := state != "inactive" && state != "failed"
		unit := unitFacts{file: properties["FragmentPath"], loaded: properties["LoadState"] == "loaded", running: running}
		if state == "active" {
			unit.activeSince = properties["ActiveEnterTimestampMonotonic"]
		}
		f.units[properties["Id"]] = unit
	}
}

// packaged reports whether the unit came with the system, since Kubespray writes its own to /etc.
func (u unitFacts) packaged() bool { return u.file != "" && !isInside(u.file, "/etc") }
