package reset

import (
	"path"
	"slices"
	"strings"
)

// longestVolumePath is the kernel's limit. A longer path names nothing.
const longestVolumePath = 4095

// spareVolumes keeps every volume that is, or lies in, a path that goes.
//
// A volume that lies above such paths, as / and /var/lib do, is a view of the host. To keep it whole
// would keep the cluster's credentials on every node, so the cluster's own files go from it, and the
// plan says so.
func (p *plan) spareVolumes() {
	var spared []string
	for _, v := range p.Volumes {
		if v.Path == "" || len(v.Path) > longestVolumePath || strings.Contains(v.Path, "\x00") {
			continue
		}
		// A relative path starts where the kubelet and the runtime work, which systemd makes the root.
		found := p.trace("/" + strings.TrimPrefix(v.Path, "/"))
		if found.real == "" || v.OfPod && p.isClustersOwn(found.real) {
			continue
		}
		inside, holds := p.placeVolume(found.real)
		links := where(found.links, func(link string) bool {
			return slices.ContainsFunc(p.targets, func(t target) bool { return isInside(link, t.real) })
		})
		spared = append(append(spared, inside...), links...)
		if holds == "" {
			p.volumeData = append(p.volumeData, found.real)
		}
		switch {
		case found.silent:
			p.note("not-checked", v.Name, "if a link there points into a directory that the reset deletes, "+
				"add its target to reset_keep_paths",
				"the path %s of %s could not be followed, because the mount at %s does not answer", v.Path, v, found.real)
		case len(inside)+len(links) > 0:
			p.note("volume-kept", v.Name, "delete it yourself when you no longer need the volume's data",
				"%s is kept, because %s needs it", slices.Concat(inside, links)[0], v)
		case holds != "" && !v.OfPod:
			p.note("volume-holds-cluster-files", v.Name, "add any of them that you need to reset_keep_paths",
				"%s uses %s, which contains directories of the cluster such as %s, and only the cluster's own files are deleted from it",
				v, v.Path, holds)
		}
	}
	p.spare(spared...)
}

// isClustersOwn is true for what a pod mounts to see the node, and not to keep its data: a directory
// of the table, one of the entries that the table names in it, or the kubelet's pods and keys.
func (p *plan) isClustersOwn(hostPath string) bool {
	below, claimed := p.claims(hostPath)
	entry, deeper, _ := strings.Cut(below, "/")
	named := slices.ContainsFunc(p.targets, func(t target) bool { return t.real == path.Dir(hostPath) && t.own != "" })
	return claimed && (below == "" || deeper == "" && named || entry == "pods" || entry == "pki")
}

// placeVolume returns the names that a volume's data has in the targets, and a target that the volume holds.
func (p *plan) placeVolume(volume string) (inside []string, holds string) {
	mounts := p.facts.mounts
	locations := mounts.locateAll([]string{volume})
	for _, t := range p.targets {
		dir := p.locationOf(t)
		if isInside(volume, t.real) {
			inside = []string{volume}
		} else if t.present && holds == "" && (isInside(t.real, volume) || dir != locations[0] && dir.isInside(locations[0])) {
			holds = t.real
		}
	}
	if holds == "" {
		// What is mounted in a volume is part of it.
		for _, m := range mounts.all {
			if isBelow(m.point, volume) {
				locations = append(locations, m.locate(m.point))
			}
		}
	}
	return append(inside, p.aliases(locations)...), holds
}
