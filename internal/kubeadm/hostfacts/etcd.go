package hostfacts

import (
	"path"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm/staticpod"
)

func (f *Facts) etcdTraces() []string {
	return append(f.etcdState(), "/etc/systemd/system/etcd.service", "/etc/systemd/system/etcd-events.service")
}

func (f *Facts) etcdState() []string { return append(f.etcdSettings(), f.etcdData()...) }

func (f *Facts) etcdSettings() []string {
	return []string{etcdEnv, etcdEventsEnv, f.manifest("etcd.yaml")}
}

func (f *Facts) etcdData() []string {
	return []string{path.Join(f.layout.EtcdDataDir, "member"), path.Join(f.layout.EtcdEventsDataDir, "member")}
}

// HasEtcdState is HasEtcd without the units, which a reset in the kubeadm profile keeps.
func (f *Facts) HasEtcdState() bool { return slices.ContainsFunc(f.etcdState(), f.has) }

// HasEtcdSettings reports whether the host has a member's settings where Kubespray or kubeadm writes them.
func (f *Facts) HasEtcdSettings() bool { return slices.ContainsFunc(f.etcdSettings(), f.has) }

// EtcdInitialPeers are the peer URLs of the cluster that its members were set up to join.
func (f *Facts) EtcdInitialPeers() (urls []string) {
	for _, peers := range []string{f.Etcd["initial-cluster"], f.env(etcdEnv, "ETCD_INITIAL_CLUSTER"), f.env(etcdEventsEnv, "ETCD_INITIAL_CLUSTER")} {
		for _, peer := range staticpod.List(peers) {
			urls = append(urls, peer[strings.IndexByte(peer, '=')+1:])
		}
	}
	return urls
}

// HasEtcd reports whether the host has a member's settings, unit or data, of whatever cluster.
func (f *Facts) HasEtcd() bool { return slices.ContainsFunc(f.etcdTraces(), f.has) }

// EtcdPeerURLs are those that its members advertise.
func (f *Facts) EtcdPeerURLs() []string {
	return slices.Concat(
		staticpod.List(f.Etcd["initial-advertise-peer-urls"]),
		staticpod.List(f.env(etcdEnv, "ETCD_INITIAL_ADVERTISE_PEER_URLS")),
		staticpod.List(f.env(etcdEventsEnv, "ETCD_INITIAL_ADVERTISE_PEER_URLS")))
}

// EtcdClientURLs are those of its member of the main cluster, and of the events cluster.
func (f *Facts) EtcdClientURLs() (main, events []string) {
	main = slices.Concat(
		staticpod.List(f.Etcd["advertise-client-urls"]),
		staticpod.List(f.env(etcdEnv, "ETCD_ADVERTISE_CLIENT_URLS")))
	return main, staticpod.List(f.env(etcdEventsEnv, "ETCD_ADVERTISE_CLIENT_URLS"))
}

// env reads a variable from a systemd environment file, where the last setting wins.
func (f *Facts) env(file, name string) (value string) {
	for line := range strings.Lines(f.files[file]) {
		if key, v, _ := strings.Cut(line, "="); strings.TrimSpace(key) == name {
			value = strings.Trim(strings.TrimSpace(v), `"'`)
		}
	}
	return value
}
