// Package hostfacts learns, in one round trip, which machine a host is and what part it plays.
package hostfacts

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
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm/staticpod"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// Script is the probe. Simulated hosts know it by its text.
//
//go:embed probe.sh
var Script string

const (
	maxFileSize = 1 << 20 // probe.sh reads one byte more

	etcHosts      = "/etc/hosts"
	etcdEnv       = "/etc/etcd.env"
	etcdEventsEnv = "/etc/etcd-events.env"
)

// Facts describe a host. They hold credentials, and must not be logged.
type Facts struct {
	MachineID, BootID string
	// Addresses are on its interfaces.
	Addresses     address.Set
	KubeletActive bool
	// MovesAddresses means that it runs a program which moves virtual addresses
	// from host to host.
	MovesAddresses bool
	// APIServer and Etcd are the flags of its static pods.
	APIServer, Etcd staticpod.Flags
	// APIServerStopped means that a run has renamed the API server's manifest to
	// stop it.
	APIServerStopped bool

	layout reset.Layout
	files  map[string]string
}

// Read probes a host.
func Read(ctx context.Context, host executor.Executor, layout reset.Layout) (*Facts, error) {
	f := &Facts{layout: withDefaults(layout)}
	paths := slices.Concat(f.clusterCAPaths(), f.etcdCAPaths(), f.etcdTraces(), f.proxyManifests(), []string{etcHosts, f.StoppedAPIServerManifest()})
	for _, file := range f.settingsFiles() {
		paths = append(paths, file.Path)
	}
	var err error
	if f.files, err = probe(ctx, host, paths); err != nil {
		return nil, err
	}
	if strings.TrimSpace(f.files["uid"]) != "0" {
		return nil, fmt.Errorf("%w: commands do not run as root there; log in as root, or use sudo (-b, ansible_become)", executor.ErrDenied)
	}
	f.MachineID, f.BootID = strings.TrimSpace(f.files["machine-id"]), strings.TrimSpace(f.files["boot-id"])
	f.Addresses = interfaceAddresses(f.files["addresses"])
	f.MovesAddresses = f.files["announcers"] != ""
	f.KubeletActive = strings.TrimSpace(f.files["kubelet"]) == "active"
	f.APIServer = staticpod.Parse(cmp.Or(f.files[f.APIServerManifest()], f.files[f.StoppedAPIServerManifest()]))
	f.APIServerStopped = f.APIServer != nil && !f.has(f.APIServerManifest())
	f.Etcd = staticpod.Parse(f.files[f.manifest("etcd.yaml")])
	return f, nil
}

func probe(ctx context.Context, host executor.Executor, paths []string) (map[string]string, error) {
	for _, p := range paths {
		if !path.IsAbs(p) || strings.ContainsAny(p, "\n\x00") {
			return nil, fmt.Errorf("%q is not an absolute path on one line", p)
		}
	}
	out, err := host.Run(ctx, executor.Command{Name: "read the host's facts", Script: Script, Stdin: []byte(strings.Join(paths, "\n") + "\n")})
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
func (f *Facts) HostsEntries(name string) (ips []string) {
	for line := range strings.Lines(f.files[etcHosts]) {
		line, _, _ = strings.Cut(line, "#")
		if words := strings.Fields(line); len(words) > 1 && (address.Set{}).With(words[1:]...).Has(name) {
			ips = append(ips, words[0])
		}
	}
	return ips
}

func withDefaults(l reset.Layout) reset.Layout {
	l.KubeConfigDir = cmp.Or(l.KubeConfigDir, "/etc/kubernetes")
	l.KubeCertDir = cmp.Or(l.KubeCertDir, path.Join(l.KubeConfigDir, "ssl"))
	l.EtcdCertDir = cmp.Or(l.EtcdCertDir, path.Join(cmp.Or(l.EtcdConfigDir, "/etc/ssl/etcd"), "ssl"))
	l.EtcdDataDir = cmp.Or(l.EtcdDataDir, "/var/lib/etcd")
	l.EtcdEventsDataDir = cmp.Or(l.EtcdEventsDataDir, "/var/lib/etcd-events")
	l.NginxConfigDir = cmp.Or(l.NginxConfigDir, "/etc/nginx")
	return l
}

func (f *Facts) kube(name string) string     { return path.Join(f.layout.KubeConfigDir, name) }
func (f *Facts) manifest(name string) string { return f.kube("manifests/" + name) }

// APIServerManifest is the path of the API server's static pod.
func (f *Facts) APIServerManifest() string { return f.manifest("kube-apiserver.yaml") }

// StoppedAPIServerManifest is the path to which that manifest is renamed. The
// kubelet ignores a name that begins with a dot.
func (f *Facts) StoppedAPIServerManifest() string { return f.manifest(".kube-apiserver.yaml.stopped") }

func (f *Facts) has(path string) bool {
	_, found := f.files[path]
	return found
}

func (f *Facts) proxyManifests() []string {
	return []string{f.manifest("nginx-proxy.yml"), f.manifest("haproxy.yml")}
}

func (f *Facts) settingsFiles() []references.File {
	return []references.File{
		{Kind: references.APIServerManifest, Path: f.APIServerManifest()},
		{Kind: references.EtcdManifest, Path: f.manifest("etcd.yaml")},
		{Kind: references.EtcdEnv, Path: etcdEnv},
		{Kind: references.EtcdEnv, Path: etcdEventsEnv},
		{Kind: references.Nginx, Path: path.Join(f.layout.NginxConfigDir, "nginx.conf")},
		{Kind: references.HAProxy, Path: "/etc/haproxy/haproxy.cfg"},
		{Kind: references.KubeadmConfig, Path: f.kube("kubeadm-config.yaml")},
		{Kind: references.KubeadmConfig, Path: f.kube("kubeadm-client.conf")},
		{Kind: references.KubeadmConfig, Path: f.kube("kubeadm-controlplane.yaml")},
		{Kind: references.Kubeconfig, Path: f.kube("admin.conf")},
		{Kind: references.Kubeconfig, Path: f.kube("super-admin.conf")},
		{Kind: references.Kubeconfig, Path: "/root/.kube/config"},
		{Kind: references.KubeletConfig, Path: f.kube("kubelet.conf")},
		{Kind: references.ComponentKubeconfig, Path: f.kube("controller-manager.conf")},
		{Kind: references.ComponentKubeconfig, Path: f.kube("scheduler.conf")},
	}
}

// Settings are the files that may name other hosts of the cluster.
func (f *Facts) Settings() []references.File {
	var found []references.File
	proxies := f.proxyManifests()
	for _, file := range f.settingsFiles() {
		// Without the static pod, the proxy is the host's own.
		if file.Kind == references.Nginx && !f.has(proxies[0]) {
			file.Kind = references.ForeignProxy
		} else if file.Kind == references.HAProxy && !f.has(proxies[1]) {
			file.Kind = references.ForeignProxy
		}
		if file.Content = f.files[file.Path]; file.Content != "" {
			found = append(found, file)
		}
	}
	return found
}
