package kube

import (
	"cmp"
	"os"
	"runtime/debug"
	"strings"
)

// FieldManager owns the fields that a run writes.
const FieldManager = "kube-noderemove"

const module = "github.com/kubenoderemove/kube-noderemove"

// Version is that of this module, also in a program that embeds it.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && strings.HasPrefix(m.Version, "v") {
				return m.Version
			}
		}
	}
	return "devel"
}

// UserAgent names the program to the API server.
func UserAgent() string { return FieldManager + "/" + Version() }

// OwnPod is the pod in which this program runs. BootID is that of its Node's kernel.
type OwnPod struct{ Namespace, Name, BootID string }

// FindOwnPod returns the zero value outside a pod.
func FindOwnPod() OwnPod {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return OwnPod{}
	}
	read := func(path string) string {
		content, _ := os.ReadFile(path)
		return strings.TrimSpace(string(content))
	}
	hostname, _ := os.Hostname()
	return OwnPod{
		Namespace: cmp.Or(os.Getenv("POD_NAMESPACE"), read("/var/run/secrets/kubernetes.io/serviceaccount/namespace")),
		Name:      hostname, BootID: read("/proc/sys/kernel/random/boot_id"),
	}
}
