package reset

import (
	"path"
	"slices"
)

// mostArguments keeps a command line within the kernel's limit.
const mostArguments = 100

// sparedAfter is what must outlast a stage: the kept paths, and the targets of the later stages.
func (p *plan) sparedAfter(s stage) []string {
	spared := slices.Clone(p.kept)
	for _, t := range p.targets {
		if t.stage > s {
			spared = append(append(spared, t.real), p.names(t.path)...)
		}
	}
	slices.Sort(spared)
	return slices.Compact(spared)
}

// work is what a stage deletes: its own targets, then earlier ones that had to stay to hold them.
// What goes with a directory around it is left out.
func (p *plan) work(s stage) []target {
	own := p.targetsOf(s)
	holdsOwn := func(t target) bool {
		return slices.ContainsFunc(own, func(o target) bool { return len(inside(t.real, append(p.names(o.path), o.real))) > 0 })
	}
	all := slices.Concat(own, where(p.targets, func(t target) bool { return t.stage < s && holdsOwn(t) }))
	dirs := reals(all)
	work := where(all, func(t target) bool { return !isBelowAny(t.real, dirs) })
	// A directory takes the turn of the first target in it, so that the order of the table holds.
	rank := func(t target) int {
		return slices.IndexFunc(dirs, func(dir string) bool { return isInside(dir, t.real) })
	}
	slices.SortStableFunc(work, func(a, b target) int { return rank(a) - rank(b) })
	return slices.CompactFunc(work, func(a, b target) bool { return a.real == b.real })
}

// remaining are the paths in which a stage has something to delete.
func (p *plan) remaining(s stage) []string {
	spared := p.sparedAfter(s)
	return reals(where(p.targetsOf(s), func(t target) bool { return p.remains(t, spared) }))
}

// guards fail unless the targets are free of mounts and no kubelet could mount another.
func guards(targets []target, spared []string) []call {
	calls := []call{{"freeze_mounts"}, {"require_no_kubelet"}}
	for _, t := range targets {
		guard := call{"require_unmounted", escapeMount(t.real)}
		if t.ownMount {
			guard[1] += "/"
		}
		for _, s := range inside(t.real, spared) {
			guard = append(guard, escapeMount(s))
		}
		calls = append(calls, guard)
	}
	return calls
}

// deleteCalls checks every path of a stage before it deletes any.
func (p *plan) deleteCalls(s stage) []call {
	work, spared := p.work(s), p.sparedAfter(s)
	calls := guards(work, spared)
	if s == stageData && p.removes[partEtcd] && len(p.etcd.dirs) > 0 {
		closed := call{"require_closed"}
		for _, dir := range p.etcd.dirs {
			if !isInsideAny(dir, p.kept) {
				closed = append(closed, dir+"/member/snap/db")
			}
		}
		calls = append(calls, closed)
	}
	if ca := p.facts.clusterCA(); s == stageCA && ca != "" && !p.removes[partFormerCA] {
		calls = append(calls, call{"keep_ca", formerCA, ca})
	}
	writeOut, written := call{"write_out"}, map[*mount]bool{}
	for _, t := range work {
		keptDir := path.Dir(t.real)
		if t.emptied {
			keptDir = t.real
		}
		switch held := inside(t.real, spared); {
		case len(held) > 0:
			entries, ways := p.toDelete(t, held)
			for _, entry := range entries {
				calls = withDeletion(calls, "delete_tree", entry)
			}
			if !t.emptied && t.shape != shapeFile {
				ways = append(ways, t.real)
			}
			for batch := range slices.Chunk(ways, mostArguments) {
				calls = append(calls, append(call{"delete_if_empty"}, batch...))
			}
		case t.shape == shapeFile:
			calls = withDeletion(calls, "delete_file", t.real)
		case t.emptied:
			calls = append(calls, call{"delete_contents", t.real})
		default:
			calls = withDeletion(calls, "delete_tree", t.real)
		}
		if holder := p.facts.mounts.holder(t.real); t.present && !written[holder] {
			writeOut, written[holder] = append(writeOut, keptDir), true
		}
	}
	if len(written) > 0 {
		calls = append(calls, writeOut)
	}
	return calls
}

// withDeletion adds a path to the last call if that deletes its neighbors, which saves a process.
func withDeletion(calls []call, function, toDelete string) []call {
	last := &calls[len(calls)-1]
	if (*last)[0] == function && len(*last) <= mostArguments && path.Dir((*last)[1]) == path.Dir(toDelete) {
		*last = append(*last, toDelete)
		return calls
	}
	return append(calls, call{function, toDelete})
}
