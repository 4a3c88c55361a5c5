package reset

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The topics under which the survey reports lines of the host's settings.
const (
	topicKubelet      = "kubelet"
	topicEtcdEnv      = "etcd-env"
	topicEtcdManifest = "etcd-manifest"
	topicProxyPod     = "proxy-pod"
	topicProxyConfig  = "proxy-config"
	topicFlatcar      = "flatcar"
	topicDNS          = "dns"
)

// settingsQueries asks for the files that say where the host keeps its data.
func settingsQueries(l Layout) []call {
	const kubeletLines, dockerLines = `root-dir|container-runtime-endpoint|containerRuntimeEndpoint`, `data-root`
	const tomlLines = `^[[:space:]]*(\[|(root|state|graphroot)[[:space:]]*=)`
	config := func(name string) []string {
		return slices.Compact([]string{path.Join(l.KubeConfigDir, name), path.Join(kubeadmConfigDir, name)})
	}
	return []call{
		// Kubespray's files come after kubeadm's, which it leaves stale.
		slices.Concat(call{
			"settings", topicKubelet, kubeletLines, kubeletDir + "/config.yaml", kubeletDir + "/instance-config.yaml", kubeletDir + "/kubeadm-flags.env",
		}, config("kubelet-config.yaml"), config("kubelet.env"), call{"/etc/default/kubelet", "/etc/sysconfig/kubelet"}),
		{"unit_settings", topicKubelet, kubeletLines, "kubelet.service"},
		{"settings", topicEtcdEnv, `ETCD_(DATA|WAL)_DIR`, "/etc/etcd.env", "/etc/etcd-events.env"},
		append(call{"settings", topicEtcdManifest, `^`}, config("manifests/etcd.yaml")...),
		append(call{"settings", topicProxyPod, `path`}, config("manifests/nginx-proxy.yml")...),
		{"settings", topicProxyConfig, `upstream kube_apiserver`, path.Join(l.NginxConfigDir, "nginx.conf")},
		{"settings", topicDNS, `^# Ansible entries (BEGIN|END)`, "/etc/dhclient.conf", "/etc/dhcp/dhclient.conf"},
		{"settings", containerd, tomlLines, "/etc/containerd/config.toml"},
		{"settings", crio, tomlLines, "/etc/crio/crio.conf", "/etc/containers/storage.conf"},
		{"settings", docker, dockerLines, "/etc/docker/daemon.json"},
		{"unit_settings", docker, dockerLines, "docker.service"},
		{"settings", topicFlatcar, `^ID="?flatcar`, "/etc/os-release"},
		{"same", rootKubeconfig, path.Join(l.KubeConfigDir, "admin.conf")},
	}
}

// settingsFile holds the lines of one file that matter to its topic.
type settingsFile struct{ path, text string }

// A flag's value is quoted, or ends at a blank or at the quote around the whole list of flags.
const flagValue = `(?:"([^"]+)"|'([^']+)'|([^\s"',]+))`

var (
	kubeletRootFlag = regexp.MustCompile(`--root-dir[= ]+` + flagValue)
	endpointSetting = regexp.MustCompile(`(?:--container-runtime-endpoint[= ]+|containerRuntimeEndpoint *: *)` + flagValue)
	dockerRoot      = regexp.MustCompile(`(?:--data-root[= ]+|"data-root"\s*:\s*)` + flagValue)
	etcdDirVariable = regexp.MustCompile(`^\s*(?:export +)?ETCD_(?:DATA|WAL)_DIR\s*=\s*(?:"([^"]+)"|'([^']+)'|([^"'\s].*?)\s*$)`)
	tomlSetting     = regexp.MustCompile(`^\s*(\w+)\s*=\s*(?:"([^"]+)"|'([^']+)')`)
)

// values returns what the pattern's groups catch in the topic's files, comments aside.
func (f *facts) values(topic string, pattern *regexp.Regexp) []string {
	var values []string
	for _, file := range f.settings[topic] {
		for line := range strings.Lines(file.text) {
			if line = strings.TrimSpace(line); strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
				continue
			}
			for _, groups := range pattern.FindAllStringSubmatch(line, -1) {
				values = append(values, strings.Join(groups[1:], ""))
			}
		}
	}
	return values
}

// tomlValues returns the values of keys such as "root" or "crio.root".
func (f *facts) tomlValues(topic string, keys ...string) []string {
	var values []string
	for _, file := range f.settings[topic] {
		section := ""
		for line := range strings.Lines(file.text) {
			if header, ok := strings.CutPrefix(strings.TrimSpace(line), "["); ok {
				name, _, _ := strings.Cut(header, "]")
				section = name + "."
			} else if m := tomlSetting.FindStringSubmatch(line); m != nil && slices.Contains(keys, section+m[1]) {
				values = append(values, m[2]+m[3])
			}
		}
	}
	return values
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

func (f *facts) containerdRoots() []string { return plain(f.tomlValues(containerd, "root", "state")) }

func (f *facts) crioRoots() []string {
	return plain(f.tomlValues(crio, "crio.root", "storage.graphroot"))
}

func (f *facts) dockerRoots() []string { return plain(f.values(docker, dockerRoot)) }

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

func (f *facts) etcdDataDirs() []string {
	dirs := f.values(topicEtcdEnv, etcdDirVariable)
	for _, file := range f.settings[topicEtcdManifest] {
		found, _ := etcdPodDirs(file.text) // checkEtcdManifest reports the error
		dirs = append(dirs, found...)
	}
	return plain(dirs)
}

// etcdPodDirs returns where a static pod's data lies on the host. After a restore from a snapshot,
// that is often not the path that the container sees.
func etcdPodDirs(manifest string) ([]string, error) {
	var pod struct {
		Spec struct {
			Containers []struct {
				Command, Args []string
				VolumeMounts  []struct {
					Name      string
					MountPath string `yaml:"mountPath"`
					SubPath   string `yaml:"subPath"`
				} `yaml:"volumeMounts"`
			}
			Volumes []struct {
				Name     string
				HostPath struct{ Path string } `yaml:"hostPath"`
			}
		}
	}
	if err := yaml.Unmarshal([]byte(manifest), &pod); err != nil {
		return nil, err
	}
	hostPaths := map[string]string{}
	for _, volume := range pod.Spec.Volumes {
		hostPaths[volume.Name] = volume.HostPath.Path
	}
	var dirs []string
	for _, container := range pod.Spec.Containers {
		words := slices.Concat(container.Command, container.Args)
		for i, word := range words {
			flag, dir, joined := strings.Cut(word, "=")
			if flag != "--data-dir" && flag != "--wal-dir" {
				continue
			}
			if !joined && i+1 < len(words) {
				dir = words[i+1]
			}
			dir = path.Clean(dir)
			deepest, onHost := "", ""
			for _, m := range container.VolumeMounts {
				if at := path.Clean(m.MountPath); within(dir, at) && len(at) > len(deepest) {
					deepest, onHost = at, ""
					if hostPath := hostPaths[m.Name]; hostPath != "" {
						onHost = path.Join(hostPath, m.SubPath, strings.TrimPrefix(dir, at))
					}
				}
			}
			if onHost != "" {
				dirs = append(dirs, onHost)
			}
		}
	}
	return dirs, nil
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

// dnsBlocks are the files that hold a whole block of Kubespray's DNS settings. Without its last
// line, there is no telling where a block ends.
func (f *facts) dnsBlocks() []string {
	var files []string
	for _, file := range f.settings[topicDNS] {
		if strings.Contains(file.text, "BEGIN") && strings.HasSuffix(strings.TrimSpace(file.text), "END") {
			files = append(files, file.path)
		}
	}
	return files
}

// flatcar hosts are those on which Kubespray does not restart the network, and installs into /opt/bin.
func (f *facts) flatcar() bool {
	return slices.ContainsFunc(f.settings[topicFlatcar], func(file settingsFile) bool { return file.text != "" })
}
