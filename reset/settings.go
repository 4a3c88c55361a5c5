package reset

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/util/cert"
)

// The topics under which the survey reports lines of the host's settings.
const (
	topicKubelet       = "kubelet"
	topicKubeletConfig = "kubelet-config"
	topicEtcdEnv       = "etcd-env"
	topicEtcdManifest  = "etcd-manifest"
	topicEtcdUnit      = "etcd-unit"
	topicOtherEtcd     = "other-etcd"
	topicProxyPod      = "proxy-pod"
	topicProxyConfig   = "proxy-config"
	topicFlatcar       = "flatcar"
	topicSysctl        = "sysctl"
	topicCA            = "ca"
	topicFormerCA      = "former-ca"
	topicKubeVIPPod    = "kube-vip-pod"
	topicKubeVIPEnv    = "kube-vip-env"
	topicKeepalived    = "keepalived"
)

// settingsQueries asks for the files that say where the host keeps its data, and whose it is.
func settingsQueries(l Layout) []call {
	const kubeletLines, dockerLines, whole = `root-dir|container-runtime-endpoint|containerRuntimeEndpoint`, `data-root`, `^`
	const certLines = `\.(pem|crt)`
	config := func(names ...string) []string {
		var paths []string
		for _, name := range names {
			paths = append(paths, slices.Compact([]string{path.Join(l.KubeConfigDir, name), path.Join(kubeadmConfigDir, name)})...)
		}
		return paths
	}
	queries := []call{
		// Kubespray's files come after kubeadm's, which it leaves stale.
		slices.Concat(call{
			"settings", topicKubelet, kubeletLines,
			kubeletDir + "/config.yaml", kubeletDir + "/instance-config.yaml", kubeletDir + "/kubeadm-flags.env",
		}, config("kubelet-config.yaml", "kubelet.env"), call{"/etc/default/kubelet", "/etc/sysconfig/kubelet"}),
		{"unit_settings", topicKubelet, kubeletLines, "kubelet.service"},
		append(call{"settings", topicKubeletConfig, whole, kubeletDir + "/config.yaml"}, config("kubelet-config.yaml")...),
		{"settings", topicEtcdEnv, `ETCD_((DATA|WAL)_DIR|[A-Z_]+_FILE|ADVERTISE_CLIENT_URLS)`, etcdEnv, etcdEventsEnv},
		append(call{"settings", topicEtcdManifest, whole}, config("manifests/etcd.yaml")...),
		{"unit_settings", topicEtcdUnit, `^EnvironmentFile`, "etcd.service"},
		{"unit_settings", topicEtcdUnit, `^EnvironmentFile`, "etcd-events.service"},
		{"unit_settings", topicOtherEtcd, certLines, "etcd.service"},
		{"settings", topicOtherEtcd, certLines, "/etc/default/etcd", "/etc/sysconfig/etcd",
			"/etc/etcd/etcd.conf", "/etc/etcd/etcd.conf.yml"},
		{"etcd_units", topicOtherEtcd, certLines},
		append(call{"settings", topicProxyPod, `path`}, config("manifests/nginx-proxy.yml")...),
		{"settings", topicProxyConfig, `upstream kube_apiserver`, path.Join(l.NginxConfigDir, "nginx.conf")},
		append(call{"settings", topicKubeVIPPod, whole}, config(
			"manifests/kube-vip.yml", "manifests/kube-vip.yaml", "manifests/.kube-vip.yml.stopped", "manifests/.kube-vip.yaml.stopped")...),
		{"settings", containerd, whole, "/etc/containerd/config.toml"},
		{"settings", crio, whole, "/etc/crio/crio.conf", "/etc/containers/storage.conf"},
		{"settings", docker, dockerLines, "/etc/docker/daemon.json"},
		{"unit_settings", docker, dockerLines, "docker.service"},
		{"settings", topicFlatcar, `^ID="?flatcar`, "/etc/os-release"},
		{"settings", topicSysctl, `[^[:space:]]`, l.SysctlFile},
		append(call{"settings", topicCA, whole}, clusterCAs(l)...),
		{"settings", topicFormerCA, whole, formerCA},
		append(call{"same", path.Join(l.EtcdCertDir, "ca.pem")}, etcdAnchors...),
		slices.Concat(call{"emptied"}, etcdAnchors, kubeAnchors),
	}
	for _, ca := range clusterCAs(l) {
		queries = append(queries, append(call{"same", ca}, kubeAnchors...))
	}
	return queries
}

func clusterCAs(l Layout) []string {
	return []string{path.Join(l.KubeCertDir, "ca.crt"), path.Join(l.KubeConfigDir, "pki/ca.crt")}
}

// settingsFile holds the lines of one file that matter to its topic.
type settingsFile struct{ path, text string }

// A flag's value is quoted, or ends at a blank or at the quote around the whole list of flags.
const flagValue = `(?:"([^"]+)"|'([^']+)'|([^\s"',]+))`

var (
	kubeletRootFlag   = regexp.MustCompile(`--root-dir[= ]+` + flagValue)
	endpointSetting   = regexp.MustCompile(`(?:--container-runtime-endpoint[= ]+|containerRuntimeEndpoint *: *)` + flagValue)
	dockerRoot        = regexp.MustCompile(`(?:--data-root[= ]+|"data-root"\s*:\s*)` + flagValue)
	etcdDirVariable   = regexp.MustCompile(`^\s*(?:export +)?ETCD_(?:DATA|WAL)_DIR\s*=\s*(?:"([^"]+)"|'([^']+)'|([^"'\s].*?)\s*$)`)
	sysctlOfKubespray = regexp.MustCompile(`^(fs\.may_detach_mounts|net\.ipv4\.(ip_forward|ip_local_reserved_ports)|` +
		`net\.ipv6\.conf\.all\.forwarding|net\.bridge\.bridge-nf-call-\w+|` +
		`kernel\.(keys\.root_max\w+|panic|panic_on_oops)|vm\.(overcommit_memory|panic_on_oom))=`)
)

// values returns what the pattern's groups catch in the topic's files.
func (f *facts) values(topic string, pattern *regexp.Regexp) []string {
	var values []string
	for _, file := range f.settings[topic] {
		values = append(values, file.values(pattern)...)
	}
	return values
}

// values returns what the pattern's groups catch outside comments.
func (file settingsFile) values(pattern *regexp.Regexp) []string {
	var values []string
	for line := range strings.Lines(file.text) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
			continue
		}
		for _, groups := range pattern.FindAllStringSubmatch(line, -1) {
			values = append(values, strings.Join(groups[1:], ""))
		}
	}
	return values
}

// runtimeRoots returns the directories that a runtime's settings name.
func (f *facts) runtimeRoots(manager string) []string {
	if manager == docker {
		return plain(f.values(docker, dockerRoot))
	}
	roots, _ := f.tomlRoots(manager)
	return roots
}

// tomlRoots is runtimeRoots for containerd and CRI-O. It also returns the files that are not TOML.
func (f *facts) tomlRoots(manager string) (roots, unreadable []string) {
	for _, file := range f.settings[manager] {
		var config struct {
			Root, State string
			Crio        struct{ Root string }
			Storage     struct{ GraphRoot string }
		}
		switch err := toml.Unmarshal([]byte(file.text), &config); {
		case err != nil: // its message may quote a password
			unreadable = append(unreadable, file.path)
		case manager == containerd:
			roots = append(roots, config.Root, config.State)
		default:
			roots = append(roots, config.Crio.Root, config.Storage.GraphRoot)
		}
	}
	return plain(roots), unreadable
}

// unclear paths make sense only to the program that they are meant for: they are relative, or hold
// a variable or one of systemd's specifiers.
func unclear(p string) bool { return checkSpelling("", p) != nil || strings.ContainsAny(p, "$%") }

func plain(paths []string) []string { return slices.DeleteFunc(paths, unclear) }

// unclearDataDirs are the settings of etcd and the kubelet that a reset cannot follow.
func (f *facts) unclearDataDirs() []string {
	dirs := append(f.values(topicEtcdEnv, etcdDirVariable), f.values(topicKubelet, kubeletRootFlag)...)
	return slices.DeleteFunc(dirs, func(p string) bool { return !unclear(p) })
}

func (f *facts) movedKubeletRoots() []string {
	return slices.DeleteFunc(plain(f.values(topicKubelet, kubeletRootFlag)), func(p string) bool { return path.Clean(p) == kubeletDir })
}

// kubeletEndpoint is the runtime that the kubelet was told to use. Flags are read last, and win.
func (f *facts) kubeletEndpoint() string {
	endpoints := f.values(topicKubelet, endpointSetting)
	if len(endpoints) == 0 {
		return ""
	}
	return "unix://" + strings.TrimPrefix(endpoints[len(endpoints)-1], "unix://")
}

// apiProxy says what of nginx's directory belongs to the node's proxy for the API: all of it, only
// the main file where a web server has files there too, or nothing.
func (f *facts) apiProxy(dir string) (wholeDir, onlyFile []string) {
	mentions := func(topic, words string) bool {
		return slices.ContainsFunc(f.settings[topic], func(file settingsFile) bool { return strings.Contains(file.text, words) })
	}
	written := mentions(topicProxyConfig, "kube_apiserver")
	shared := slices.ContainsFunc(f.entries[dir], func(name string) bool {
		backup := strings.HasPrefix(name, "nginx.conf.") && strings.HasSuffix(name, "~")
		return name != "nginx.conf" && !backup
	})
	switch {
	case !shared && (written || mentions(topicProxyPod, dir)):
		return []string{dir}, nil
	case written:
		return nil, []string{dir + "/nginx.conf"}
	}
	return nil, nil
}

// clusterCA is the host's CA, or else the copy that an earlier reset has left.
func (f *facts) clusterCA() string {
	for _, file := range slices.Concat(f.settings[topicCA], f.settings[topicFormerCA]) {
		if certs, err := cert.ParseCertsPEM([]byte(file.text)); err == nil {
			encoded, _ := cert.EncodeCertificates(certs...) // without a key that the file may hold too
			return string(encoded)
		}
	}
	return ""
}

func (f *facts) copiesAmong(paths []string) []string {
	return where(paths, func(p string) bool { return slices.Contains(f.copies, p) })
}

// ownSysctlFile is Kubespray's sysctl file, if nobody else has written to it.
func (f *facts) ownSysctlFile() []string {
	for _, file := range f.settings[topicSysctl] {
		isForeign := func(line string) bool { return !sysctlOfKubespray.MatchString(line) }
		if file.text != "" && !slices.ContainsFunc(strings.Split(file.text, "\n"), isForeign) {
			return []string{file.path}
		}
	}
	return nil
}

// clusterDNS are the name servers that the kubelet gives to pods.
func (f *facts) clusterDNS() []string {
	var servers []string
	for _, file := range f.settings[topicKubeletConfig] {
		var config struct {
			ClusterDNS []string `yaml:"clusterDNS"`
		}
		if yaml.Unmarshal([]byte(file.text), &config) == nil {
			servers = append(servers, config.ClusterDNS...)
		}
	}
	return servers
}

// flatcar hosts are those on which Kubespray does not restart the network, and installs into /opt/bin.
func (f *facts) flatcar() bool {
	return slices.ContainsFunc(f.settings[topicFlatcar], func(file settingsFile) bool { return file.text != "" })
}
