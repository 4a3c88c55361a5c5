package reset

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// localFileSystems are known to belong to one machine. Any other may be shared with other machines.
var localFileSystems = strings.Fields(`
	bcachefs btrfs erofs exfat ext2 ext3 ext4 f2fs fuse.fuse-overlayfs fuse.mergerfs fuseblk jfs nilfs2 ntfs3
	overlay ramfs reiserfs rootfs squashfs tmpfs ubifs vfat xfs zfs`)

var (
	escapeMount   = strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace
	unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
)

// mount is a line of /proc/self/mountinfo.
type mount struct {
	device, fileSystem string
	// root is the directory of the file system that shows at point.
	root, point string
	readOnly    bool
	parent      *mount
	children    []*mount
}

// isShared reports whether other machines may see the mount too. A root file system is the host's own,
// even if it comes over the network.
func (m *mount) isShared() bool {
	return len(m.point) > 1 && !slices.Contains(localFileSystems, m.fileSystem)
}

// mountTable holds a host's mounts. The zero value is a host with one file system.
type mountTable struct {
	all []*mount
	top mount
}

func parseMounts(mountinfo string) (*mountTable, error) {
	table := &mountTable{}
	byID, parentIDs := map[string]*mount{}, map[*mount]string{}
	for line := range strings.SplitSeq(strings.TrimSuffix(mountinfo, "\n"), "\n") {
		// Only a space parts fields: other blanks, such as a carriage return, belong to a name.
		before, after, _ := strings.Cut(line, " - ")
		fields := strings.Split(before, " ")
		if len(fields) < 6 || after == "" || !path.IsAbs(fields[4]) {
			return nil, fmt.Errorf("cannot read this line of mountinfo: %q", line)
		}
		fileSystem, _, _ := strings.Cut(after, " ")
		m := &mount{device: fields[2], fileSystem: fileSystem, root: unescapeMount(fields[3]), point: unescapeMount(fields[4])}
		// The mount's own options come first. The file system's are the last field.
		for _, options := range []string{fields[5], after[strings.LastIndex(after, " ")+1:]} {
			m.readOnly = m.readOnly || options == "ro" || strings.HasPrefix(options, "ro,")
		}
		byID[fields[0]], parentIDs[m] = m, fields[1]
		table.all = append(table.all, m)
	}
	for _, m := range table.all {
		parent := byID[parentIDs[m]]
		if parent == nil || parent == m {
			parent = &table.top
		}
		m.parent, parent.children = parent, append(parent.children, m)
	}
	return table, nil
}

// holder walks down to p as the kernel does, and returns the mount that it ends in.
func (t *mountTable) holder(p string) *mount {
	for current := &t.top; ; {
		var next *mount
		for _, child := range current.children {
			if isInside(p, child.point) && (next == nil || len(child.point) <= len(next.point)) {
				next = child
			}
		}
		if next == nil {
			return current
		}
		current = next
	}
}

// location is a place in a file system. Two paths that a bind mount joins have the same one.
type location struct{ device, path string }

func (m *mount) locate(p string) location {
	return location{m.device, path.Join("/", m.root, strings.TrimPrefix(p, m.point))}
}

func (t *mountTable) locate(p string) location { return t.holder(p).locate(p) }

// locateAll also gives, for a mount point, the directory that the mount covers.
func (t *mountTable) locateAll(paths []string) []location {
	var locations []location
	for _, p := range paths {
		m := t.holder(p)
		for locations = append(locations, m.locate(p)); m.point == p && m.parent != &t.top; m = m.parent {
			locations = append(locations, m.parent.locate(p))
		}
	}
	return locations
}

func (l location) isInside(dir location) bool {
	return l.device == dir.device && isInside(l.path, dir.path)
}

// under returns the mounts below any of the directories, by this path or by another that a bind
// mount gives it. Those within a spared path are left out.
func (t *mountTable) under(dirs, spared []string) []*mount {
	toDelete, kept := convert(dirs, t.locate), t.locateAll(spared)
	var found []*mount
	var visit func(m *mount, inside bool)
	visit = func(parent *mount, inside bool) {
		for _, m := range parent.children {
			on := parent.locate(m.point)
			if isInsideAny(m.point, spared) || !inside && !isInsideAny(m.point, dirs) && slices.ContainsFunc(kept, on.isInside) {
				continue
			}
			hit := inside || isBelowAny(m.point, dirs) ||
				slices.ContainsFunc(toDelete, func(dir location) bool { return on != dir && on.isInside(dir) })
			if hit {
				found = append(found, m)
			}
			visit(m, hit)
		}
	}
	visit(&t.top, false)
	return found
}

// releaseCalls unmounts, deepest first, those mounts that their path leads to. The path of a mount
// that another one covers could lead anywhere, so it waits for a later round.
func (t *mountTable) releaseCalls(mounts []*mount) []call {
	const mostAtOnce = 500 // so that a round ends well within its deadline
	mounts = slices.Clone(mounts)
	slices.SortStableFunc(mounts, func(a, b *mount) int { return cmp.Compare(len(b.point), len(a.point)) })
	var isolate, unmount []call
	for _, m := range mounts {
		if t.holder(m.point) != m {
			continue
		}
		if len(m.children) > 0 {
			isolate = append(isolate, call{"isolate", m.point})
		}
		unmount = append(unmount, call{"unmount", m.point})
	}
	return append(isolate, unmount[:min(len(unmount), mostAtOnce)]...)
}

func points(mounts []*mount) []string {
	points := convert(mounts, func(m *mount) string { return m.point })
	slices.Sort(points)
	return slices.Compact(points)
}
