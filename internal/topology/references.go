package topology

import (
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

// Reference is a setting that names a target, on a host or else in the cluster.
type Reference struct {
	Change  references.Change
	Host    *Machine
	Setting clusterfacts.Setting
}

// Edit tells people how to correct it.
func (ref Reference) Edit() string { return strings.Join(ref.Change.Edits, "; ") }

func (ref Reference) String() string {
	if ref.Host == nil {
		return ref.Change.Path + ": " + ref.Edit()
	}
	return ref.Change.Path + " on " + ref.Host.Name + ": " + ref.Edit()
}

// IsToEtcd reports whether the setting leads to etcd, and not to the API.
func (ref Reference) IsToEtcd() bool {
	return ref.Change.Kind == references.APIServerManifest || ref.Setting == clusterfacts.Calico
}

// SettingFile presents one of the cluster's settings as a file.
func SettingFile(s clusterfacts.Setting, value string) references.File {
	return references.File{Kind: s.Kind, Path: s.String(), Content: value}
}

// ClusterReferences searches the cluster's settings for the gone addresses.
func ClusterReferences(cluster *clusterfacts.Facts, gone address.Set, successor string) (found []Reference) {
	for _, s := range cluster.Settings {
		if change, named := references.Rewrite(SettingFile(s, cluster.Values[s]), gone, successor); named {
			found = append(found, Reference{Change: change, Setting: s})
		}
	}
	return found
}

// References searches what is known of the machine's files for the gone addresses.
func (m *Machine) References(gone address.Set, successor string) (found []Reference) {
	for _, file := range m.settings() {
		if change, named := references.Rewrite(file, gone, successor); named {
			found = append(found, Reference{Change: change, Host: m})
		}
	}
	return found
}

// settings falls back on the mirror pods if the host has not been read.
func (m *Machine) settings() []references.File {
	if m.Host != nil {
		return m.Host.Settings()
	}
	if !m.IsControlPlaneOrEtcd() {
		return nil
	}
	return []references.File{
		{Kind: references.APIServerManifest, Path: "the manifest of kube-apiserver", Content: m.APIServerPod.String()},
		{Kind: references.EtcdManifest, Path: "the manifest of etcd", Content: m.EtcdPod.String()},
	}
}

// ServerNames are the names, other than the machines' own, under which running components know the
// API or etcd. Of a host's own proxy, only the pool on the API's port counts.
func (all Machines) ServerNames(cluster *clusterfacts.Facts, apiPort string) (names address.Set) {
	var files []references.File
	for _, s := range cluster.Settings {
		files = append(files, SettingFile(s, cluster.Values[s]))
	}
	for _, m := range all.Remaining() {
		files = append(files, m.settings()...)
	}
	for _, file := range files {
		for _, endpoint := range references.Endpoints(file) {
			if _, port := address.Split(endpoint); !address.IsIP(endpoint) && (file.Kind != references.ForeignProxy || port == apiPort) {
				names = names.With(endpoint)
			}
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return all.Any(func(m *Machine) bool { return slices.Contains(m.Own, name) }) })
}
