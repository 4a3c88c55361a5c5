package kubeadm

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
)

// Flags are a pod's command-line flags, without their dashes. They are nil if there is no such pod.
type Flags map[string]string

// FlagsOf returns the flags of a pod's first container.
func FlagsOf(pod *corev1.Pod) Flags {
	flags := Flags{}
	if len(pod.Spec.Containers) == 0 {
		return flags
	}
	args := slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args)
	for i, arg := range args {
		flag, isFlag := strings.CutPrefix(arg, "--")
		name, value, joined := strings.Cut(flag, "=")
		if !joined && i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
			value = args[i+1]
		}
		if isFlag {
			flags[name] = value
		}
	}
	return flags
}

// parseManifest returns the flags in a manifest. A broken manifest still shows that there is such a pod.
func parseManifest(manifest string) Flags {
	if manifest == "" {
		return nil
	}
	var pod corev1.Pod
	_ = yaml.Unmarshal([]byte(manifest), &pod)
	return FlagsOf(&pod)
}

// SplitList splits a list of URLs, with commas or semicolons.
func SplitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ';' })
}

// APIEndpoint is the host:port that an API server advertises, or empty.
func (f Flags) APIEndpoint() string {
	if f["advertise-address"] == "" || address.IsLocal(f["advertise-address"]) {
		return ""
	}
	return net.JoinHostPort(address.Host(f["advertise-address"]), f.port())
}

func (f Flags) port() string { return cmp.Or(f["secure-port"], "6443") }

// EtcdServers are the endpoints of an API server's main etcd.
func (f Flags) EtcdServers() []string { return SplitList(f["etcd-servers"]) }

// EventsServers are the endpoints of the etcd to which an API server sends events.
func (f Flags) EventsServers() []string {
	for override := range strings.SplitSeq(f["etcd-servers-overrides"], ",") {
		if resource, servers, _ := strings.Cut(override, "#"); strings.HasSuffix(resource, "/events") {
			return SplitList(servers)
		}
	}
	return nil
}

// String returns the flags as they would stand in a manifest, one a line.
func (f Flags) String() string {
	var b strings.Builder
	for _, name := range slices.Sorted(maps.Keys(f)) {
		b.WriteString("--" + name + "=" + f[name] + "\n")
	}
	return b.String()
}
