package noderemove

import (
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/address"
	"github.com/kubenoderemove/kube-noderemove/internal/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/references"
)

// correctedSettings are corrected in every run, because no node can join while they are wrong.
var correctedSettings = []clusterfacts.Setting{clusterfacts.ClusterInfo, clusterfacts.KubeadmConfig}

// reference is a setting that names a target, on a host or else in the cluster.
type reference struct {
	references.Change
	host    *machine
	setting clusterfacts.Setting
}

func (ref reference) public(t *target, corrected bool) Reference {
	p := ref.place()
	p.Target, p.Corrected = t.Name, corrected
	return p
}

func (ref reference) place() Reference {
	p := Reference{Place: ref.Path, Edit: strings.Join(ref.Edits, "; ")}
	if ref.host != nil {
		p.Host = ref.host.Name
	}
	return p
}

func (ref reference) String() string { return ref.place().String() }

// referencesTo searches the cluster's settings, and what is known of these hosts.
func (v *survey) referencesTo(gone address.Set, hosts []*machine) (found []reference) {
	for _, s := range v.cluster.Settings {
		if change, named := references.Rewrite(settingFile(s, v.cluster.Values[s]), gone, v.successor); named {
			found = append(found, reference{Change: change, setting: s})
		}
	}
	for _, m := range hosts {
		found = append(found, v.referencesOn(m, gone)...)
	}
	return found
}

func settingFile(s clusterfacts.Setting, value string) references.File {
	return references.File{Kind: s.Kind, Path: s.String(), Content: value}
}

func (v *survey) referencesOn(m *machine, gone address.Set) (found []reference) {
	var files []references.File
	if m.facts != nil {
		files = m.facts.Settings()
	} else { // its mirror pods are the next best thing
		files = []references.File{
			{Kind: references.APIServerManifest, Path: "the manifest of kube-apiserver", Content: m.apiServer.String()},
			{Kind: references.EtcdManifest, Path: "the manifest of etcd", Content: m.etcdPod.String()},
		}
	}
	for _, file := range files {
		if change, named := references.Rewrite(file, gone, v.successor); named {
			found = append(found, reference{Change: change, host: m})
		}
	}
	return found
}

// corrects says whether a run means to make this edit itself.
func (v *survey) corrects(ref reference) bool {
	switch {
	case ref.Sole:
		return false
	case ref.host == nil:
		return slices.Contains(correctedSettings, ref.setting)
	case !v.cfg.updateSurvivors || ref.host.facts == nil:
		return false
	case ref.Kind == references.APIServerManifest:
		return len(v.otherControlPlanes(ref.host)) > 0
	case ref.Kind == references.EtcdManifest:
		return len(v.otherControlPlanes(ref.host)) > 0 && len(v.etcd) > 0 && v.etcd[0].state.Tolerates() > 0
	}
	return ref.Kind != references.ForeignProxy && ref.Kind != references.ComponentKubeconfig
}

func (v *survey) otherControlPlanes(m *machine) []*machine {
	return slices.DeleteFunc(v.survivingControlPlanes(), func(other *machine) bool { return other == m })
}
