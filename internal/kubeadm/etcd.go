package kubeadm

import (
	"path"
	"slices"
	"strings"
)

func (h *Host) etcdTraces() []string {
	return append(h.etcdState(), "/etc/systemd/system/etcd.service", "/etc/systemd/system/etcd-events.service")
}

func (h *Host) etcdState() []string {
	return append(h.etcdSettings(), path.Join(h.layout.EtcdDataDir, "member"), path.Join(h.layout.EtcdEventsDataDir, "member"))
}

func (h *Host) etcdSettings() []string {
	return []string{etcdEnv, etcdEventsEnv, h.manifest(etcdManifest)}
}

// HasEtcdState is HasEtcd without the units, which a reset in the kubeadm profile keeps.
func (h *Host) HasEtcdState() bool { return slices.ContainsFunc(h.etcdState(), h.has) }

// HasEtcdSettings reports whether the host has a member's settings where Kubespray or kubeadm writes them.
func (h *Host) HasEtcdSettings() bool { return slices.ContainsFunc(h.etcdSettings(), h.has) }

// EtcdInitialPeers are the peer URLs of the cluster that its members were set up to join.
func (h *Host) EtcdInitialPeers() (urls []string) {
	for _, peer := range SplitList(strings.Join(h.etcdValues("initial-cluster"), ",")) {
		urls = append(urls, peer[strings.IndexByte(peer, '=')+1:])
	}
	return urls
}

// HasEtcd reports whether the host has a member's settings, unit or data, of whatever cluster.
func (h *Host) HasEtcd() bool { return slices.ContainsFunc(h.etcdTraces(), h.has) }

// EtcdPeerURLs are those that its members advertise.
func (h *Host) EtcdPeerURLs() []string {
	return SplitList(strings.Join(h.etcdValues("initial-advertise-peer-urls"), ","))
}

// EtcdClientURLs are those of its member of the main cluster, and of the events cluster.
func (h *Host) EtcdClientURLs() (main, events []string) {
	urls := h.etcdValues("advertise-client-urls")
	return SplitList(urls[0] + "," + urls[1]), SplitList(urls[2])
}

// etcdValues returns what a flag is set to for the static pod, the main service and the events service, in this order.
func (h *Host) etcdValues(flag string) []string {
	variable := "ETCD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
	return []string{h.Etcd[flag], h.env(etcdEnv, variable), h.env(etcdEventsEnv, variable)}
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
