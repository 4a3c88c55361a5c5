package reset

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// longestVolumePath is the kernel's limit. A longer path names nothing.
	longestVolumePath = 4095
	mostVolumesNamed  = 20
)

// spareVolumes keeps every volume that is, or lies in, a path that goes.
//
// A volume that lies above such paths, as / and /var/lib do, is a view of the host. To keep it whole
// would keep the cluster's credentials on every node, so the cluster's own files go from it, and the
// plan says so.
func (p *plan) spareVolumes() {
	var spared []string
	var findings []Finding
	for _, v := range p.volumes {
		if v.Path == "" || len(v.Path) > longestVolumePath || strings.Contains(v.Path, "\x00") {
			continue
		}
		// A relative path starts where the kubelet and the runtime work, which systemd makes the root.
		found := p.trace("/" + strings.TrimPrefix(v.Path, "/"))
		if found.real == "" {
			continue
		}
		inside, holds := p.placeVolume(found.real)
		links := slices.DeleteFunc(slices.Clone(found.links), func(link string) bool {
			return !slices.ContainsFunc(p.targets, func(t target) bool { return isInside(link, t.real) })
		})
		spared = append(append(spared, inside...), links...)
		switch {
		case found.silent:
			findings = append(findings, Finding{
				Code: codeNotChecked, Object: v.Name,
				Message: fmt.Sprintf("the path %s of PersistentVolume %s could not be followed, because the mount at %s does not answer", v.Path, v.Name, found.real),
				Remedy:  "if a link there points into a directory that the reset deletes, add its target to reset_keep_paths",
			})
		case len(inside)+len(links) > 0:
			findings = append(findings, Finding{
				Code: codeVolumeKept, Object: v.Name,
				Message: fmt.Sprintf("%s is kept, because PersistentVolume %s needs it", slices.Concat(inside, links)[0], v.Name),
				Remedy:  "delete it yourself when you no longer need the volume's data",
			})
		case holds != "":
			findings = append(findings, Finding{
				Code: codeVolumeHolds, Object: v.Name,
				Message: fmt.Sprintf("PersistentVolume %s uses %s, which contains directories of the cluster such as %s, and only the cluster's own files are deleted from it", v.Name, v.Path, holds),
				Remedy:  "add any of them that you need to reset_keep_paths",
			})
		}
	}
	p.spare(spared...)
	p.findings = append(p.findings, shortened(findings)...)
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

// shortened keeps a plan readable on a host with thousands of volumes.
func shortened(findings []Finding) []Finding {
	var short []Finding
	var codes []string
	count := map[string]int{}
	for _, f := range findings {
		if count[f.Code]++; count[f.Code] <= mostVolumesNamed {
			short = append(short, f)
		} else if !slices.Contains(codes, f.Code) {
			codes = append(codes, f.Code)
		}
	}
	for _, code := range codes {
		short = append(short, Finding{Code: code, Message: fmt.Sprintf("the finding %s applies to %d more PersistentVolumes", code, count[code]-mostVolumesNamed)})
	}
	return short
}
