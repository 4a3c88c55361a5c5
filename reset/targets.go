package reset

import (
	"path"
	"slices"
	"strings"
)

// target is a path of the table as one host has it.
type target struct {
	// path is as it was configured. real is what is deleted or emptied, with no link in it.
	path, real string
	stage      stage
	shape      shape
	// emptied means that the directory itself stays.
	emptied bool
	// ownMount means that real is a mount, which stays.
	ownMount bool
	present  bool
}

// look returns what the host has at a path. If the survey has not said, the plan notes the question.
func (p *plan) look(at string) pathFacts {
	found, ok := p.facts.paths[at]
	if !ok {
		p.ask(call{"look", at})
		return pathFacts{kind: kindAbsent, place: at}
	}
	return found
}

// list is look for a directory's entries.
func (p *plan) list(dir string) []string {
	entries, ok := p.facts.entries[dir]
	if !ok {
		p.ask(call{"list", dir})
	}
	return entries
}

func (p *plan) ask(question call) {
	if !slices.ContainsFunc(p.questions, func(asked call) bool { return slices.Equal(asked, question) }) {
		p.questions = append(p.questions, question)
	}
}

// names returns the paths that must stay for at to lead where it does now.
func (p *plan) names(at string) []string {
	found := p.look(at)
	names := []string{at, found.place}
	if parent, ok := p.facts.paths[path.Dir(at)]; ok {
		names = append(names, path.Join(parent.place, path.Base(at)))
	}
	if found.destination != "" {
		names = append(names, found.destination)
	}
	return names
}

// chooseTargets goes through the table, and sorts its paths into those that go and those that
// must stay even if they lie in one that goes.
func (p *plan) chooseTargets() {
	for _, kept := range p.options.KeepPaths {
		p.kept = append(p.kept, p.names(path.Clean(kept))...)
	}
	p.list(path.Clean(p.layout.NginxConfigDir))
	places := places(p.layout, p.facts)
	for _, row := range table {
		for _, at := range expand(row.paths, places) {
			switch etcd := row.part == partEtcd || row.part == partEtcdInstall; {
			case p.takes(row.part):
				p.addTarget(at, row.stage, row.shape)
			case etcd && !p.wipeEtcd && p.holdsSomething(at, row.shape):
				p.kept = append(p.kept, p.names(at)...)
				p.etcdKept = append(p.etcdKept, p.look(at).place)
			case row.stage == stageRuntime && !p.takes(part(p.layout.ContainerManager)) && p.look(at).kind != kindAbsent:
				p.kept = append(p.kept, p.names(at)...)
			}
		}
	}
	p.spareKept()
	p.findOwnMounts()
}

func (p *plan) holdsSomething(at string, s shape) bool {
	if s == shapeFile {
		return p.look(at).kind != kindAbsent
	}
	p.look(at)
	return len(p.list(at)) > 0
}

func (p *plan) addTarget(at string, stage stage, s shape) {
	found := p.look(at)
	if s != shapeFile {
		p.list(at)
	}
	t := target{path: at, real: found.place, stage: stage, shape: s, emptied: s == shapeContents, present: found.kind != kindAbsent}
	switch follows := s == shapeData || s == shapeContents; {
	case follows && found.kind == kindDirectoryLink && found.destination != "":
		t.real, t.emptied = found.destination, true
	case follows && (found.kind == kindLink || found.kind == kindDirectoryLink):
		return
	case s == shapeFile && found.kind == kindDirectory, s != shapeFile && found.kind == kindFile:
		p.strangers = append(p.strangers, t)
		return
	}
	if !slices.Contains(p.targets, t) {
		p.targets = append(p.targets, t)
	}
}

// spareKept drops the targets that lie in a kept path. A bind mount can show a kept path inside a
// target under another name, so that name is kept as well.
func (p *plan) spareKept() {
	mounts := p.facts.mounts
	slices.Sort(p.kept)
	p.kept = slices.Compact(p.kept)
	locations := mounts.locateAll(p.kept)
	p.targets = slices.DeleteFunc(p.targets, func(t target) bool {
		return withinAny(t.path, p.kept) || withinAny(t.real, p.kept) || slices.ContainsFunc(locations, mounts.locate(t.real).within)
	})
	for _, t := range p.targets {
		dir := mounts.locate(t.real)
		for _, kept := range locations {
			if alias := path.Join(t.real, strings.TrimPrefix(kept.path, dir.path)); kept.within(dir) && !slices.Contains(p.kept, alias) {
				p.kept = append(p.kept, alias)
			}
		}
	}
}

// findOwnMounts marks the directories that are disks of their own. One that is mounted below
// another target is like any mount there: it is unmounted, and never entered.
func (p *plan) findOwnMounts() {
	all := reals(p.targets)
	var targets []target
	for _, t := range p.targets {
		nested := slices.ContainsFunc(all, func(dir string) bool { return below(t.real, dir) })
		if !nested && p.facts.mounts.holder(t.real).point == t.real {
			if t.shape == shapeFile {
				p.strangers = append(p.strangers, t)
				continue
			}
			t.ownMount, t.emptied = true, true
		}
		// A directory that a link leads to stays, whatever other name it has.
		t.emptied = t.emptied || slices.ContainsFunc(p.targets, func(o target) bool { return o.emptied && o.real == t.real })
		targets = append(targets, t)
	}
	p.targets = targets
}

func reals(targets []target) []string {
	paths := make([]string, len(targets))
	for i, t := range targets {
		paths[i] = t.real
	}
	return paths
}

func (p *plan) targetsOf(stages ...stage) []target {
	return slices.DeleteFunc(slices.Clone(p.targets), func(t target) bool { return !slices.Contains(stages, t.stage) })
}

// remains reports whether a target holds anything besides the spared paths and the way to them.
func (p *plan) remains(t target, spared []string) bool {
	spared = inside(t.real, spared)
	if len(spared) == 0 && !t.emptied {
		return t.present
	}
	var holdsMore func(dir string, entries []string) bool
	holdsMore = func(dir string, entries []string) bool {
		return slices.ContainsFunc(entries, func(name string) bool {
			entry := path.Join(dir, name)
			if slices.Contains(spared, entry) {
				return false
			}
			if len(inside(entry, spared)) == 0 {
				return true
			}
			entries := p.list(entry)
			return p.look(entry).kind == kindDirectory && holdsMore(entry, entries)
		})
	}
	if t.shape == shapeFile || !t.emptied && p.look(t.path).kind != kindDirectory {
		return false
	}
	return holdsMore(t.real, p.list(t.path))
}

// paths is what the operator is shown: every target, under both names if a link leads to it.
func (p *plan) paths() []string {
	var all []string
	for _, t := range p.targets {
		all = append(all, t.path, t.real)
	}
	return outermost(all)
}

// outermost sorts paths, and drops those that another one holds.
func outermost(paths []string) []string {
	sorted := slices.Compact(slices.Sorted(slices.Values(paths)))
	return slices.DeleteFunc(sorted, func(p string) bool {
		return slices.ContainsFunc(paths, func(dir string) bool { return below(p, dir) })
	})
}
