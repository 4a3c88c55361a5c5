package reset

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

const (
	// credentialDirs are searched, and so is every user's .kube.
	credentialDirs = `{config} {certs} {etcd_config} {etcd_certs} /var/lib/kubelet/pki {moved_kubelet_root}/pki
		/etc/cni/net.d /etc/calico /etc/cilium /etc/flannel`
	// credentialFlags are the flags of static pods that name a key, a token or a cloud configuration.
	credentialFlags = `--*key-file --*keyfile --*-key --*token-file --token-auth-file --encryption-provider-config --cloud-config
		--*-webhook-config-file`
	// componentManifests are the static pods of the cluster itself, also as a backup or set aside. Any other may be the user's.
	componentManifests = `kube-apiserver.* kube-controller-manager.* kube-scheduler.* etcd.yaml* kube-vip.* *cloud-controller-manager*`
)

// hostKeyStores hold keys that the host's own services may share with a static pod.
var hostKeyStores = []string{"/etc/ssl", "/etc/pki", "/etc/letsencrypt"}

// foundFile is a file in a directory that was searched. unread says why it has no text.
type foundFile struct {
	text, unread string
	hardLinked   bool
}

const unreadLink = "it is a link"

// credential is a file that opens the cluster.
type credential struct {
	path string
	// digest lets the host check that it changes the very file that was judged.
	digest string
	// rest is set for a kubeconfig that also serves other clusters. It replaces the file's text.
	rest []byte
}

// place is a directory or a file that was searched, and what led to it.
type place struct {
	real   string
	origin origin
}

// origin says how much a place proves about its files.
type origin int

const (
	inClusterDir origin = iota
	inHome
	namedByComponent // by a flag of one of componentManifests, which is proof enough
	namedByOtherPod  // by a flag of another static pod, which proves nothing
)

// search returns where a path leads, once the host has sent the files there.
func (p *plan) search(at string) string { return ask(p, p.facts.searched, "read_files", at) }

// searchPlaces returns the places by their paths, which have no links in them.
func (p *plan) searchPlaces(names map[string][]string) map[string]place {
	places := map[string]place{}
	for _, dir := range p.facts.kubeDirs {
		switch found := p.trace(dir); {
		case found.silent:
			p.noteUnread(dir, "the mount at "+found.real+" does not answer")
		case slices.ContainsFunc(found.links, func(link string) bool { return path.Base(link) == ".kube" }):
			p.noteUnread(dir, unreadLink)
		case found.real != "":
			p.search(found.real)
			places[found.real] = place{real: found.real, origin: inHome}
		}
	}
	p.search(rootKubeDir) // asking at once saves a round trip
	for _, dir := range expand(credentialDirs, names) {
		if resolved := p.search(dir); resolved != "" {
			places[resolved] = place{real: resolved}
		}
	}
	named := p.staticPodCredentials(names)
	for _, file := range slices.Sorted(maps.Keys(named)) {
		around, searched := placeOf(file, places)
		switch origin := named[file]; {
		case searched && origin == namedByOtherPod:
		case searched:
			places[file] = place{around.real, origin}
		case !isInsideAny(file, hostKeyStores):
			places[file] = place{p.search(file), origin}
		case origin == namedByComponent:
			p.noteCredential(file, "the host's own services may use it too")
		default:
			p.noteUnread(file, doubtOfOtherPod)
		}
	}
	return places
}

// staticPodCredentials leaves out the pod of an etcd that stays.
func (p *plan) staticPodCredentials(names map[string][]string) map[string]origin {
	named := map[string]origin{}
	for _, dir := range expand("{config}/manifests", names) {
		dir = p.search(dir)
		for manifest, found := range p.facts.found {
			name := strings.TrimPrefix(path.Base(manifest), ".")
			if path.Dir(manifest) != dir || strings.HasPrefix(name, "etcd.yaml") && p.etcd.podStays {
				continue
			}
			for _, file := range p.filesNamedBy(found.text, credentialFlags) {
				if matchesAny(name, componentManifests) {
					named[file] = namedByComponent
					continue
				}
				named[file] = cmp.Or(named[file], namedByOtherPod)
				p.readCertificatesOf(found.text)
			}
		}
	}
	return named
}

// readCertificatesOf lets the judge see whose a static pod's keys are.
func (p *plan) readCertificatesOf(manifest string) {
	for _, file := range p.filesNamedBy(manifest, "--*cert* --*crt*") {
		if !isInsideAny(file, hostKeyStores) {
			p.search(file)
		}
	}
}

func (p *plan) filesNamedBy(manifest, flags string) (files []string) {
	for _, file := range plain(podPaths(manifest, flags)) {
		if at := p.look(file); at.kind == kindFile || at.kind == kindLink && at.destination != "" {
			files = append(files, at.real())
		}
	}
	return files
}

func placeOf(file string, places map[string]place) (place, bool) {
	for ; file != "/" && file != "."; file = path.Dir(file) {
		if found, ok := places[file]; ok {
			return found, true
		}
	}
	return place{}, false
}

// chooseCredentials adds to the targets the files that open the cluster. It runs once the plan knows
// what it was told to keep, and before it takes a file with an unknown name for somebody else's.
func (p *plan) chooseCredentials(names map[string][]string) {
	if !p.removes[partNode] {
		return
	}
	places, judge := p.searchPlaces(names), p.newJudge()
	protected := p.facts.mounts.locateAll(slices.Concat(p.kept, p.volumeData))
	cas := reals(p.targetsOf(stageCA))
	var targets []target
	for _, file := range slices.Sorted(maps.Keys(p.facts.found)) {
		found := p.facts.found[file]
		at, searched := placeOf(file, places)
		if !searched {
			continue
		}
		if found.unread == unreadLink && at.origin != inHome {
			p.noteLink(file, places)
			continue
		}
		_, claimed := p.claims(file)
		obstacle := p.obstacleTo(file, at, protected)
		doomed := claimed && obstacle == ""
		v := judge.judge(file, found, at, doomed)
		if v.doubt != "" && !doomed {
			p.noteUnread(file, v.doubt)
		}
		switch {
		case !v.ours, slices.Contains(cas, file): // the CA goes last, even if its file has the key too
		case obstacle != "":
			p.noteCredential(file, obstacle)
		case v.rest != nil && found.hardLinked:
			p.noteCredential(file, "it also serves other clusters, and an edit would change its other hard links too")
		default:
			p.credentials = append(p.credentials, credential{file, fmt.Sprintf("%x", sha256.Sum256([]byte(found.text))), v.rest})
			if v.rest != nil {
				p.note("kubeconfig-edited", file, "", "only this cluster's entries are removed from %s, which also has others", file)
			} else {
				targets = append(targets, target{path: file, real: file, stage: stageCredentials, present: true})
			}
		}
		for _, key := range v.keyFiles {
			if _, read := p.facts.found[key]; !read && at.origin != inClusterDir {
				p.noteCredential(key, "it is outside the directories that the reset searches")
			}
		}
	}
	p.targets = append(p.targets, targets...)
}

// obstacleTo says why a file must not be changed, if it must not.
func (p *plan) obstacleTo(file string, at place, protected []location) string {
	mounts := p.facts.mounts
	holder := mounts.holder(file)
	switch {
	case isInsideAny(file, p.kept) || slices.ContainsFunc(protected, mounts.locate(file).isInside):
		return "it is in a volume or another path that is kept"
	case holder.isShared():
		return "it is on the network mount " + holder.point + ", which other machines may use"
	case holder.readOnly:
		return holder.point + " is mounted read-only"
	case holder != mounts.holder(at.real) || holder.point == file || isBelowAny(holder.point, reals(p.targets)):
		return "it is on the mount " + holder.point
	case isSystemPath(file):
		return "it is among the system's files"
	}
	return ""
}

// noteLink names where a link in one of the cluster's directories leads, unless the reset looks there anyway.
func (p *plan) noteLink(link string, places map[string]place) {
	if p.facts.searched[link] != "" || matchesAny(path.Base(link), "kubelet-*-current.pem") {
		return // every node has these, so asking would cost every reset a round trip
	}
	to := p.trace(link).real
	_, searched := placeOf(to, places)
	_, claimed := p.claims(to)
	if to != "" && !searched && !claimed {
		p.noteUnread(to, "the link "+link+" leads to it")
	}
}

func (p *plan) noteCredential(file, reason string) {
	p.keptSecrets = append(p.keptSecrets, file)
	p.note("credential-stays", file, "delete it before the host leaves your control",
		"%s is a credential of the cluster, and it is kept, because %s", file, reason)
}

func (p *plan) noteUnread(file, reason string) {
	p.note("not-checked", file, "delete it yourself if it holds a credential of the cluster",
		"%s is left alone and may hold a credential: %s", file, reason)
}

func (p *plan) editedKubeconfigs() (files []string) {
	for _, c := range p.credentials {
		if c.rest != nil {
			files = append(files, c.path)
		}
	}
	return files
}

// eraseCredentials sends the rest of a kubeconfig as input, since a script may be logged.
func eraseCredentials(ctx context.Context, h *host) error {
	var calls []call
	for _, c := range h.plan.credentials {
		if c.rest == nil {
			calls = append(calls, call{"erase_credential", c.path, c.digest})
			continue
		}
		s := plainScript("credentials.sh", call{"replace_credential", c.path, c.digest, strconv.Itoa(len(c.rest))})
		s.input = c.rest
		if err := h.run(ctx, s); err != nil {
			return err
		}
	}
	s := plainScript("credentials.sh", append(calls, call{"name_other_links"})...)
	s.limit = deleteLimit
	return h.delete(ctx, s, stageCredentials)
}

// findFollowUps says what a reset cannot do, and a person can.
func (p *plan) findFollowUps() (followUps []string) {
	secrets := slices.Concat(p.keptSecrets, p.snapshots())
	if p.look(rookDir).kind != kindAbsent {
		secrets = append(secrets, rookDir)
	}
	names := p.places()
	for _, manager := range managers {
		if p.removes[part(manager)] || !strings.Contains(p.endpoint, manager) {
			continue
		}
		for _, dir := range expand(runtimes[manager].secrets, names) {
			if !isInside(dir, "/run") && p.look(dir).kind != kindAbsent {
				secrets = append(secrets, dir)
			}
		}
	}
	if len(secrets) > 0 {
		followUps = append(followUps, fmt.Sprintf("Before %s leaves your control, wipe these paths on it, which may hold secrets: %s",
			p.Host, text.Line(text.Some(outermost(secrets), 50))))
	}
	if slices.Contains(p.facts.devices, "cilium_host") || p.look(ciliumBPFDir).kind != kindAbsent {
		followUps = append(followUps, fmt.Sprintf("Reboot %s, to unload Cilium's BPF programs.", p.Host))
	}
	return followUps
}
