package reset

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
)

// facts are what the survey found on a host.
type facts struct {
	user     string
	homes    []string
	mounts   *mountTable
	paths    map[string]pathFacts
	entries  map[string][]string
	settings map[string][]settingsFile
	// copies are kubeconfigs that equal admin.conf.
	copies   []string
	tools    map[string]string
	units    map[string]unitFacts
	packages []string
	devices  []string
	firewall firewall
	// kubelets are process IDs.
	kubelets     []string
	podProcesses []podProcess
}

type podProcess struct{ name, podUID string }

var podInCgroup = regexp.MustCompile(`pod([0-9a-f]{8}[0-9a-f_-]*)`)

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
	// activeSince is set for an active unit, in systemd's own spelling.
	activeSince string
}

func newFacts() *facts {
	return &facts{
		mounts:   &mountTable{},
		paths:    map[string]pathFacts{},
		entries:  map[string][]string{},
		settings: map[string][]settingsFile{},
		tools:    map[string]string{},
		units:    map[string]unitFacts{},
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
			f.entries[first] = baseNames(r.fields[min(1, len(r.fields)):])
		case "unmatched": // a pattern that matches nothing stands for itself
			f.entries[first] = slices.DeleteFunc(f.entries[first], func(name string) bool { return name == r.field(1) })
		case "settings":
			f.settings[first] = append(f.settings[first], settingsFile{r.field(1), r.field(2)})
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
			f.devices = baseNames(r.fields)
		case "packages":
			f.packages = strings.Fields(first)
		case "kubelet":
			f.kubelets = append(f.kubelets, first)
		case "pod-process":
			if uid := podInCgroup.FindStringSubmatch(r.field(1)); uid != nil {
				f.podProcesses = append(f.podProcesses, podProcess{first, uid[1]})
			}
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
		unit := unitFacts{loaded: properties["LoadState"] == "loaded", running: state != "inactive" && state != "failed"}
		if state == "active" {
			unit.activeSince = properties["ActiveEnterTimestampMonotonic"]
		}
		f.units[properties["Id"]] = unit
	}
}

func baseNames(paths []string) []string {
	names := make([]string, len(paths))
	for i, p := range paths {
		names[i] = path.Base(p)
	}
	return names
}
