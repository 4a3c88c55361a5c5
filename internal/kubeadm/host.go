// Package kubeadm knows how kubeadm and Kubespray lay out a host: its paths, static pods, credentials
// and virtual addresses. It reads a host in one round trip, and has the commands that change its files.
package kubeadm

import (
	"cmp"
	"context"
	_ "embed" // for the probe
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// ProbeScript is the probe. Simulated hosts know it by its text.
//
//go:embed probe.sh
var ProbeScript string

const (
	maxFileSize = 1 << 20 // probe.sh reads one byte more

	etcHosts      = "/etc/hosts"
	etcdEnv       = "/etc/etcd.env"
	etcdEventsEnv = "/etc/etcd-events.env"

	etcdManifest      = "etcd.yaml"
	apiServerManifest = "kube-apiserver.yaml"
	// The kubelet ignores a name that begins with a dot.
	stoppedAPIServerManifest = ".kube-apiserver.yaml.stopped"
)

// Host is a host as it was at one moment. It holds credentials, and must not be logged.
type Host struct {
	MachineID, BootID string
	// Addresses are on its interfaces.
	Addresses     address.Set
	KubeletActive bool
	// MovesAddresses means that it runs a program which moves virtual addresses
	// from host to host.
	MovesAddresses bool
	// APIServer and Etcd are the flags of its static pods.
	APIServer, Etcd Flags
	// APIServerStopped means that a run has renamed the API server's manifest to
	// stop it.
	APIServerStopped bool
	// Listener is nil unless the kubelet reaches the API through a local program that Kubespray has not installed.
	Listener *Listener

	layout reset.Layout
	files  map[string]string
}

// ReadHost probes a host.
func ReadHost(ctx context.Context, host executor.Executor, layout reset.Layout) (*Host, error) {
	h := &Host{layout: layout.WithDefaults()}
	paths := slices.Concat(h.clusterCAPaths(), h.etcdCAPaths(), h.etcdTraces())
	paths = append(paths, etcHosts, h.manifest(stoppedAPIServerManifest))
	for _, name := range proxyManifests {
		paths = append(paths, h.manifest(name))
	}
	for _, file := range h.settingsFiles() {
		paths = append(paths, file.Path)
	}
	var err error
	if h.files, err = probe(ctx, host, paths); err != nil {
		return nil, err
	}
	if strings.TrimSpace(h.files["uid"]) != "0" {
		return nil, fmt.Errorf("%w: commands do not run as root there; log in as root, or use sudo (-b, ansible_become)",
			executor.ErrDenied)
	}
	h.MachineID, h.BootID = strings.TrimSpace(h.files["machine-id"]), strings.TrimSpace(h.files["boot-id"])
	h.Addresses = interfaceAddresses(h.files["addresses"])
	h.MovesAddresses = h.files["announcers"] != ""
	h.KubeletActive = strings.TrimSpace(h.files["kubelet"]) == "active"
	h.APIServer = parseManifest(cmp.Or(h.files[h.manifest(apiServerManifest)], h.files[h.manifest(stoppedAPIServerManifest)]))
	h.APIServerStopped = h.APIServer != nil && !h.has(h.manifest(apiServerManifest))
	h.Etcd = parseManifest(h.files[h.manifest(etcdManifest)])
	h.Listener = h.readListener(ctx, host)
	return h, nil
}

func probe(ctx context.Context, host executor.Executor, paths []string) (map[string]string, error) {
	for _, p := range paths {
		if !path.IsAbs(p) || strings.ContainsAny(p, "\n\x00") {
			return nil, fmt.Errorf("%q is not an absolute path on one line", p)
		}
	}
	list := []byte(strings.Join(paths, "\n") + "\n")
	out, err := host.Run(ctx, executor.Command{Name: "read the host's facts", Script: ProbeScript, Stdin: list})
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	fields := strings.Split(string(out.Stdout), "\x00")
	for i := 0; i+1 < len(fields); i += 2 {
		if len(fields[i+1]) > maxFileSize {
			return nil, fmt.Errorf("%s is larger than 1 MiB", fields[i])
		}
		if _, seen := values[fields[i]]; !seen {
			values[fields[i]] = fields[i+1]
		}
	}
	if _, whole := values["end"]; !whole {
		return nil, errors.New("the host's facts are incomplete or corrupted")
	}
	return values, nil
}

// interfaceAddresses leaves out kube-proxy's dummy devices, which carry other machines' addresses.
func interfaceAddresses(ipOutput string) address.Set {
	var set address.Set
	for line := range strings.Lines(ipOutput) {
		if f := strings.Fields(line); len(f) > 3 && f[1] != "kube-ipvs0" && f[1] != "kube-dummy-if" {
			ip, _, _ := strings.Cut(f[3], "/")
			set = set.With(ip)
		}
	}
	return set
}

// HostsEntries returns the addresses that /etc/hosts gives a name.
func (h *Host) HostsEntries(name string) (ips []string) {
	for line := range strings.Lines(h.files[etcHosts]) {
		line, _, _ = strings.Cut(line, "#")
		if words := strings.Fields(line); len(words) > 1 && (address.Set{}).With(words[1:]...).Has(name) {
			ips = append(ips, words[0])
		}
	}
	return ips
}

func (h *Host) kube(name string) string     { return path.Join(h.layout.KubeConfigDir, name) }
func (h *Host) manifest(name string) string { return h.kube("manifests/" + name) }

func (h *Host) has(path string) bool {
	_, found := h.files[path]
	return found
}
