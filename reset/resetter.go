package reset

import (
	"context"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

// Resetter cleans a host. It does not ask whose host it is: that is for the caller to settle.
// Implementations are safe for concurrent use on different hosts.
type Resetter interface {
	// Inspect changes nothing. It says what Reset would do, or why Reset would refuse.
	Inspect(ctx context.Context, req Request) (Inspection, error)
	// Reset may be repeated after any failure or interruption.
	Reset(ctx context.Context, req Request) (Result, error)
}

// Request names a host and how to clean it.
type Request struct {
	// Host is the host's name, for messages.
	Host string
	// Executor runs commands on the host as root.
	Executor executor.Executor
	Options  Options
	// WipeEtcd is the caller's word that the host is no etcd member any more. Without it, etcd's
	// services, data and settings stay.
	WipeEtcd bool
	// Progress, if set, is called with the name of each action as it starts.
	Progress func(action string)
}

// Profile says how much a reset takes away.
type Profile string

const (
	// ProfileKubeadm keeps packages, binaries, the runtime, containers that are not Kubernetes'
	// and the host's own firewall rules, so that kubeadm join works afterwards.
	ProfileKubeadm Profile = "kubeadm"
	// ProfileKubespray also takes away what Kubespray installed.
	ProfileKubespray Profile = "kubespray"
)

// Options shape a reset. The zero value is the kubeadm profile with the usual paths.
type Options struct {
	Profile Profile
	// KeepPaths are left alone, with all that they hold.
	KeepPaths []string
	// KeepRuntime, KeepFirewall and KeepNetwork narrow the kubespray profile: the runtime and
	// others' containers stay, the firewall is not flushed, the network is not restarted.
	KeepRuntime  bool
	KeepFirewall bool
	KeepNetwork  bool
	// Tags and SkipTags choose among the actions, by the names that [Tags] returns. The kubelet and
	// the pods are stopped whatever they say, and so is whatever uses a file that goes.
	Tags     []string
	SkipTags []string
	Layout   Layout
}

// Layout says how a host was installed. An empty field means the usual value, or what the host shows.
type Layout struct {
	BinDir               string // bin_dir
	KubeConfigDir        string // kube_config_dir
	KubeCertDir          string // kube_cert_dir
	EtcdConfigDir        string // etcd_config_dir
	EtcdCertDir          string // etcd_cert_dir
	EtcdDataDir          string // etcd_data_dir
	EtcdEventsDataDir    string // etcd_events_data_dir
	ContainerManager     string // container_manager: containerd, crio or docker
	ContainerdBinDir     string // containerd_bin_dir
	ContainerdStorageDir string // containerd_storage_dir
	DockerBinDir         string // docker_bin_dir
	NginxConfigDir       string // nginx_config_dir
	SysctlFile           string // sysctl_file_path
	NetworkPlugin        string // kube_network_plugin
	// StopGracePeriod is cri_stop_containers_grace_period.
	StopGracePeriod time.Duration

	_ [0]func() // not comparable, so that it may gain a list
}

// Inspection is what a reset would do to a host as it is now.
type Inspection struct {
	// Actions are in the order in which they would run.
	Actions []string `json:"actions,omitempty"`
	// Paths are all that the reset may delete or empty, whether or not they exist just now.
	Paths []string `json:"paths,omitempty"`
	// Leftovers are what the host still has that this request would take away: an enabled
	// kubelet, pod processes, credentials, paths. A host that has been reset has none.
	Leftovers []string `json:"leftovers,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`
}

// Result is what a reset did. It is filled even when the reset fails.
type Result struct {
	// Warnings name fallbacks that were used, and things that were left on purpose.
	Warnings []string
}
