package reset

import (
	"cmp"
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
	// own, if set, has patterns for the entries that go.
	own string
	// emptied means that the directory itself stays.
	emptied bool
	// ownMount means that real is a mount, which stays.
	ownMount bool
	present  bool
}

// ask returns the survey's answer to a query about a path. If there is none yet, the plan notes the question.
func ask[Answer any](p *plan, answers map[string]Answer, query, at string) Answer {
	answer, known := answers[at]
	if key := [2]string{query, at}; !p.asked[key] {
		p.asked[key] = true
		p.consulted = append(p.consulted, call{query, at})
		if !known {
			p.questions = append(p.questions, call{query, at})
		}
	}
	return answer
}

// look returns what the host has at a path.
func (p *plan) look(at string) pathFacts {
	return cmp.Or(ask(p, p.facts.paths, "look", at), pathFacts{kind: kindAbsent, place: at})
}

// list returns a directory's entries.
func (p *plan) list(dir string) []string { return ask(p, p.facts.entries, "list", dir) }

// trace returns every link on the way to a path.
func (p *plan) trace(at string) trace { return ask(p, p.facts.traces, "trace", at) }

// real is where the path leads.
func (f pathFacts) real() string { return cmp.Or(f.destination, f.place) }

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
	for _, kept := range slices.Concat(p.Options.KeepPaths, p.etcd.keptPaths) {
		p.kept = append(p.kept, p.names(path.Clean(kept))...)
	}
	for _, at := range p.likelyPlaces() {
		p.look(at)
	}
	p.list(path.Clean(p.layout.NginxConfigDir))
	places := p.places()
	for _, row := range table {
		for _, at := range expand(row.paths, places) {
			switch {
			case p.removes[row.part]:
				p.addTarget(at, row)
			case (row.part == partEtcdCerts || row.part == partKubeadmEtcdCerts) && p.look(at).kind != kindAbsent,
				row.stage == stageRuntime && !p.removesRuntime() && p.look(at).kind != kindAbsent:
				p.kept = append(p.kept, p.names(at)...)
			}
		}
	}
	p.spareKept()
	p.spareVolumes()
	p.sparePackaged()
	p.chooseCredentials(places)
	p.spareForeign()
	p.spareHolders()
	p.spareReadOnly()
	p.findOwnMounts()
}

func (p *plan) addTarget(at string, r row) {
	found := p.look(at)
	file := r.shape == shapeFile || r.shape == shapePlainFile
	t := target{
		path: at, real: found.place, stage: r.stage, shape: r.shape, own: r.own,
		emptied: r.shape == shapeContents, present: found.kind != kindAbsent,
	}
	if file {
		t.shape = shapeFile
	} else {
		p.list(at)
	}
	follows, link := r.shape == shapeData || r.shape == shapeContents, found.kind == kindLink || found.kind == kindDirectoryLink
	switch {
	case follows && found.kind == kindDirectoryLink && found.destination != "":
		t.real, t.emptied = found.destination, true
	case follows && link:
		return
	case link && r.shape != shapeFile, file && found.kind == kindDirectory, !file && found.kind == kindFile:
		p.strangers = append(p.strangers, t)
		return
	}
	if !slices.Contains(p.targets, t) {
		p.targets = append(p.targets, t)
	}
}

// claims reports whether the table takes a path for the cluster's. below is the rest of the path after the nearest target.
func (p *plan) claims(at string) (below string, claimed bool) {
	nearest := ""
	for _, t := range p.targets {
		if !isInside(at, t.real) || len(t.real) < len(nearest) {
			continue
		}
		below = strings.TrimPrefix(at[len(t.real):], "/")
		entry, _, _ := strings.Cut(below, "/")
		claimed = claimed && t.real == nearest || below == "" || t.own == "" || matchesAny(entry, t.own)
		nearest = t.real
	}
	return below, claimed
}

// spareKept drops the targets that lie in a kept path. A bind mount can show a kept path inside a
// target under another name, so that name is kept as well.
func (p *plan) spareKept() {
	mounts := p.facts.mounts
	slices.Sort(p.kept)
	p.kept = slices.Compact(p.kept)
	locations := mounts.locateAll(p.kept)
	p.targets = slices.DeleteFunc(p.targets, func(t target) bool {
		return isInsideAny(t.path, p.kept) || isInsideAny(t.real, p.kept) || slices.ContainsFunc(locations, mounts.locate(t.real).isInside)
	})
	p.kept = append(p.kept, p.aliases(locations)...)
	for _, kept := range p.Options.KeepPaths {
		p.spare(p.trace(path.Clean(kept)).links...)
	}
	for _, t := range p.strangers {
		p.spare(t.real)
	}
}

// aliases are the paths by which the targets reach these locations.
func (p *plan) aliases(locations []location) []string {
	var aliases []string
	for _, t := range p.targets {
		dir := p.locationOf(t)
		for _, l := range locations {
			if l.isInside(dir) {
				aliases = append(aliases, path.Join(t.real, strings.TrimPrefix(l.path, dir.path)))
			}
		}
	}
	return aliases
}

// locationOf remembers its answers, since thousands of volumes may be compared with each target.
func (p *plan) locationOf(t target) location {
	l, ok := p.locations[t.real]
	if !ok {
		l = p.facts.mounts.locate(t.real)
		p.locations[t.real] = l
	}
	return l
}

// spare keeps paths that have no link among their parents, and drops the targets in them.
func (p *plan) spare(paths ...string) {
	p.kept = append(p.kept, paths...)
	p.targets = slices.DeleteFunc(p.targets, func(t target) bool { return isInsideAny(t.real, paths) })
}

// findOwnMounts marks the directories that are disks of their own. One that is mounted below
// another target is like any mount there: it is unmounted, and never entered.
func (p *plan) findOwnMounts() {
	all := reals(p.targets)
	var targets []target
	for _, t := range p.targets {
		nested := isBelowAny(t.real, all)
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
	return convert(targets, func(t target) string { return t.real })
}

func (p *plan) targetsOf(stages ...stage) []target {
	return where(p.targets, func(t target) bool { return slices.Contains(stages, t.stage) })
}

// toDelete returns the entries of a target that go, when spared paths lie in it, and the directories
// on the way to those paths, deepest first. What the survey has not seen there is not deleted.
func (p *plan) toDelete(t target, spared []string) (entries, ways []string) {
	if t.shape == shapeFile || !t.emptied && p.look(t.path).kind != kindDirectory {
		return nil, nil
	}
	keptItems, onTheWay := map[string]bool{}, map[string]bool{}
	for _, s := range spared {
		keptItems[s] = true
		for dir := path.Dir(s); isBelow(dir, t.real); dir = path.Dir(dir) {
			onTheWay[dir] = true
		}
	}
	var visit func(dir string, names []string)
	visit = func(dir string, names []string) {
		for _, name := range names {
			switch entry := path.Join(dir, name); {
			case keptItems[entry]:
			case !onTheWay[entry]:
				entries = append(entries, entry)
			default:
				if names := p.list(entry); p.look(entry).kind == kindDirectory {
					visit(entry, names)
					ways = append(ways, entry)
				}
			}
		}
	}
	visit(t.real, p.list(t.path))
	return entries, ways
}

// remains reports whether a target holds anything besides the spared paths and the way to them.
func (p *plan) remains(t target, spared []string) bool {
	spared = inside(t.real, spared)
	if len(spared) == 0 && !t.emptied {
		return t.present
	}
	entries, _ := p.toDelete(t, spared)
	return len(entries) > 0
}

// paths is what the operator is shown: every target, under both names if a link leads to it.
func (p *plan) paths() []string {
	all := p.editedKubeconfigs()
	for _, t := range p.targets {
		all = append(all, t.path, t.real)
	}
	return outermost(all)
}

// hostPaths are those of paths that an operator cannot know from the inventory and the manual: the
// host's settings name them, a link leads to them, or they were found to be credentials.
func (p *plan) hostPaths() []string {
	f := p.facts
	named := slices.Concat(f.movedKubeletRoots(), p.etcd.dirs, f.runtimeRoots(containerd), f.runtimeRoots(crio), f.runtimeRoots(docker))
	for _, c := range p.credentials {
		if !slices.ContainsFunc(p.targets, func(t target) bool { return t.real == c.path && t.stage != stageCredentials }) {
			named = append(named, c.path)
		}
	}
	expected := []string{
		p.layout.EtcdDataDir, p.layout.EtcdEventsDataDir, p.layout.ContainerdStorageDir, "/run/containerd", usualCRIODir, usualDockerDir,
	}
	named, expected = convert(named, path.Clean), convert(expected, path.Clean)
	return slices.DeleteFunc(p.paths(), func(at string) bool {
		if slices.Contains(named, at) {
			return slices.Contains(expected, at)
		}
		return slices.ContainsFunc(p.targets, func(t target) bool { return t.path == at }) ||
			!slices.ContainsFunc(p.targets, func(t target) bool { return t.real == at && t.present && t.shape != shapeFile })
	})
}
