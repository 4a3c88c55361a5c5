package kubeadm

import (
	"path"
	"slices"
	"strings"
)

func (h *Host) etcdTraces() []string {
	return append(h.etcdState(), "/etc/systemd/system/etcd.service", "/etc/systemd/system/etcd-events.service")
}

func (h *Host) etcdState() []string { return append(h.etcdSettings(), h.etcdData()...) }

func (h *Host) etcdSettings() []string {
	return []string{etcdEnv, etcdEventsEnv, h.manifest(etcdManifest)}
}

func (h *Host) etcdData() []string {
	return []string{path.Join(h.layout.EtcdDataDir, "member"), path.Join(h.layout.EtcdEventsDataDir, "member")}
}

// HasEtcdState is HasEtcd without the units, which a reset in the kubeadm profile keeps.
func (h *Host) HasEtcdState() bool { return slices.ContainsFunc(h.etcdState(), h.has) }

// HasEtcdSettings reports whether the host has a member's settings where Kubespray or kubeadm writes them.
func (h *Host) HasEtcdSettings() bool { return slices.ContainsFunc(h.etcdSettings(), h.has) }

// EtcdInitialPeers are the peer URLs of the cluster that its members were set up to join.
func (h *Host) EtcdInitialPeers() (urls []string) {
	const variable = "ETCD_INITIAL_CLUSTER"
	for _, peers := range []string{h.Etcd["initial-cluster"], h.env(etcdEnv, variable), h.env(etcdEventsEnv, variable)} {
		for _, peer := range SplitList(peers) {
			urls = append(urls, peer[strings.IndexByte(peer, '=')+1:])
		}
	}
	return urls
}

// HasEtcd reports whether the host has a member's settings, unit or data, of whatever cluster.
func (h *Host) HasEtcd() bool { return slices.ContainsFunc(h.etcdTraces(), h.has) }

// EtcdPeerURLs are those that its members advertise.
func (h *Host) EtcdPeerURLs() []string {
	return slices.Concat(
		SplitList(h.Etcd["initial-advertise-peer-urls"]),
		SplitList(h.env(etcdEnv, "ETCD_INITIAL_ADVERTISE_PEER_URLS")),
		SplitList(h.env(etcdEventsEnv, "ETCD_INITIAL_ADVERTISE_PEER_URLS")))
}

// EtcdClientURLs are those of its member of the main cluster, and of the events cluster.
func (h *Host) EtcdClientURLs() (main, events []string) {
	main = slices.Concat(
		SplitList(h.Etcd["advertise-client-urls"]),
		SplitList(h.env(etcdEnv, "ETCD_ADVERTISE_CLIENT_URLS")))
	return main, SplitList(h.env(etcdEventsEnv, "ETCD_ADVERTISE_CLIENT_URLS"))
}

// env reads a variable from a systemd environment file, where the last setting wins.
func (h *Host) env(file, name string) (value string) {
	for line := range strings.Lines(h.files[file]) {
		if key, v, _ := strings.Cut(line, "="); strings.TrimSpace(key) == name {
			value = strings.Trim(strings.TrimSpace(v), `"'`)
		}
	}
	return value
}
