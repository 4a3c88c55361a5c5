package kubeadm

import (
	"cmp"
	"context"
	_ "embed" // for the script
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
)

// Kind is a format of settings, together with what is needed for a change to take effect.
type Kind int

// The kinds.
const (
	APIServerManifest   Kind = iota // the kubelet restarts the API server
	EtcdManifest                    // the kubelet restarts etcd
	EtcdEnv                         // the list is read only by a member without data
	Nginx                           // needs a reload
	HAProxy                         // needs a reload
	Config                          // kubeadm reads it at the next join or upgrade
	Kubeconfig                      // read at the next use
	ComponentKubeconfig             // a running component depends on it
	KubeletConfig                   // the kubelet depends on it, and needs a restart
	Addresses                       // only comma-separated addresses; a running component depends on them
	NodeText                        // any other text of a program through which nodes may reach the API
	OtherText                       // any other text
)

// StaticPod names the program that the kubelet restarts when a file of this kind changes, if any.
func (k Kind) StaticPod() string {
	return map[Kind]string{APIServerManifest: "kube-apiserver", EtcdManifest: "etcd"}[k]
}

// File is a file, or a part of an object of the cluster.
type File struct {
	Kind    Kind
	Path    string
	Content string
}

// Places says where a person finds what [Host.Settings] returns.
const Places = "/etc/kubernetes, " + etcdEnv + " and the local API proxy's settings"

// proxyManifests are the static pods through which Kubespray's workers reach the API.
var proxyManifests = map[Kind]string{Nginx: "nginx-proxy.yml", HAProxy: "haproxy.yml"}

func (h *Host) settingsFiles() []File {
	return []File{
		{Kind: APIServerManifest, Path: h.manifest(apiServerManifest)},
		{Kind: EtcdManifest, Path: h.manifest(etcdManifest)},
		{Kind: EtcdEnv, Path: etcdEnv},
		{Kind: EtcdEnv, Path: etcdEventsEnv},
		{Kind: Nginx, Path: path.Join(h.layout.NginxConfigDir, "nginx.conf")},
		{Kind: HAProxy, Path: "/etc/haproxy/haproxy.cfg"},
		{Kind: Config, Path: h.kube("kubeadm-config.yaml")},
		{Kind: Config, Path: h.kube("kubeadm-client.conf")},
		{Kind: Config, Path: h.kube("kubeadm-controlplane.yaml")},
		{Kind: Kubeconfig, Path: h.kube("admin.conf")},
		{Kind: Kubeconfig, Path: h.kube("super-admin.conf")},
		{Kind: Kubeconfig, Path: "/root/.kube/config"},
		{Kind: KubeletConfig, Path: h.kube("kubelet.conf")},
		{Kind: ComponentKubeconfig, Path: h.kube("controller-manager.conf")},
		{Kind: ComponentKubeconfig, Path: h.kube("scheduler.conf")},
	}
}

// Settings are the files that may name other hosts of the cluster.
func (h *Host) Settings() (found []File) {
	for _, file := range h.settingsFiles() {
		if manifest, isProxy := proxyManifests[file.Kind]; isProxy && !h.has(h.manifest(manifest)) {
			file.Kind = NodeText // the proxy is the host's own, and not the cluster's to edit
		}
		file.Content = h.files[file.Path]
		if file.Content != "" {
			found = append(found, file)
		}
	}
	return found
}

// ServerField matches the server in a kubeconfig. Its groups are the field's name and its value.
var ServerField = regexp.MustCompile(`(?P<name>\bserver)"?:\s*["']?(?P<value>[^\s"',}]+)`)

// ServerURL returns the server that a kubeconfig names, as it is written there.
func ServerURL(kubeconfig string) string {
	if m := ServerField.FindStringSubmatch(kubeconfig); m != nil {
		return m[2]
	}
	return ""
}

// ListenerCommand is the name by which simulated hosts know the script.
const ListenerCommand = "read what the kubelet connects to"

//go:embed listener.sh
var listenerScript string

// Listener is a program on the host itself, through which the kubelet reaches the API. Program and
// Settings are empty if they could not be read.
type Listener struct{ Port, Program, Settings string }

// readListener returns nil if the kubelet connects to another host, to its own API server or to Kubespray's proxy.
func (h *Host) readListener(ctx context.Context, host executor.Executor) *Listener {
	server, port := address.Split(ServerURL(h.files[h.kube("kubelet.conf")]))
	port = cmp.Or(port, "443")
	isHere := slices.ContainsFunc(append(h.HostsEntries(server), server), func(a string) bool {
		return address.IsLocal(a) || strings.HasPrefix(a, "127.0.") || h.Addresses.Has(a)
	})
	isAPIServer := h.APIServer != nil && h.APIServer.port() == port
	isProxy := slices.ContainsFunc(h.Settings(), func(f File) bool {
		return proxyManifests[f.Kind] != "" && strings.Contains(f.Content, ":"+port)
	})
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || !isHere || isAPIServer || isProxy {
		return nil
	}
	out, _ := host.Run(ctx, executor.Command{Name: ListenerCommand, Script: fmt.Sprintf("port=%04X\n%s", number, listenerScript)})
	program, settings, _ := strings.Cut(string(out.Stdout), "\n")
	return &Listener{Port: port, Program: program, Settings: settings}
}
