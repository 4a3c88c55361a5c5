package reset

import (
	"context"
	"crypto/x509"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// Resetter cleans a host. It does not check which cluster the host belongs to:
// the caller must do that. Implementations are safe for concurrent use on
// different hosts.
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
	// MachineID and BootID, if set, are the contents of the host's /etc/machine-id and
	// /proc/sys/kernel/random/boot_id. [Shell] then runs no command on another machine or after a
	// reboot, even if the executor reconnects. The two are compared together, so set both or neither.
	MachineID, BootID string
	Options           Options
	// WipeEtcd confirms that the host ran this cluster's etcd and is no longer a
	// member. Without it, etcd's services, data and settings are kept. Another
	// application's etcd is kept in both cases.
	WipeEtcd bool
	// EtcdCAs identify this cluster's etcd. They are the pools that its clients trust: the main cluster's
	// and, if it differs, the events cluster's. WipeEtcd then applies only to an etcd whose server
	// certificate one of these CAs has issued. If there are none, it applies to any etcd that Kubespray
	// or kubeadm set up, unless the host has several with different CAs.
	EtcdCAs []*x509.CertPool
	// ClusterCA is the cluster's CA. It is needed only for [Inspection.FormerMember].
	ClusterCA *x509.CertPool
	// Volumes are the local and hostPath PersistentVolumes that may be on this
	// host, and the hostPath volumes of the pods that were evicted. Their data is kept.
	Volumes []Volume
	// ConfirmedPaths, if there are any, are the Paths of the inspection that a person has approved.
	// A reset that would now change any other path is refused.
	ConfirmedPaths []string
	// NodeAlive means that the host's Node is currently reporting its status. A
	// host on which the reset finds no kubelet to stop is then refused, unless an
	// earlier reset has stopped it since the host booted.
	NodeAlive bool
	// Progress, if set, is called with the name of each action as it starts.
	Progress func(action string)
}

// Volume is the directory or file that a PersistentVolume or a pod names on the host.
type Volume struct {
	// Name is the PersistentVolume's name, or the pod's namespace and name, for messages.
	Name string
	Path string
	// OfPod means that it is a pod's hostPath volume. It is not kept if it is one of the cluster's own directories.
	OfPod bool
}

// String names the object that has the volume.
func (v Volume) String() string {
	if v.OfPod {
		return "Pod " + v.Name
	}
	return "PersistentVolume " + v.Name
}

// Profile says how much a reset removes.
type Profile string

const (
	// ProfileKubeadm keeps packages, binaries, the runtime and containers that are not Kubernetes',
	// so that kubeadm join works afterwards.
	ProfileKubeadm Profile = "kubeadm"
	// ProfileKubespray also removes what Kubespray installed.
	ProfileKubespray Profile = "kubespray"
)

// Options configure a reset. The zero value is the kubeadm profile with the
// usual paths.
type Options struct {
	Profile Profile
	// KeepPaths are not deleted, and neither is anything in them.
	KeepPaths []string
	// KeepRuntime and KeepNetwork limit the kubespray profile. KeepRuntime keeps the container
	// runtime and containers that are not the cluster's, and KeepNetwork skips restarting the network.
	KeepRuntime bool
	KeepNetwork bool
	// FlushFirewall is flush_iptables. In the kubespray profile, it flushes the host's own rules too and
	// opens the policies, as Kubespray does. Otherwise only the cluster's rules are removed.
	FlushFirewall bool
	// Tags and SkipTags select actions, by the names that [Tags] returns. The
	// kubelet and the pods are always stopped, and so is anything that uses a file
	// that is deleted.
	Tags     []string
	SkipTags []string
	// GracePeriod is reset_grace_period: the longest time that a pod gets between
	// its stop signal and SIGKILL. Nil means [DefaultGracePeriod].
	GracePeriod *time.Duration
	Layout      Layout
}

// Layout says how a host was installed. An empty field means the default, or
// the value found on the host.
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
	EtcdBackupDir        string // etcd_backup_prefix
	HelmEnabled          bool   // helm_enabled

	_ [0]func() // not comparable, so that it may gain a list
}

// Inspection is what a reset would do to a host as it is now.
type Inspection struct {
	// Actions are in the order in which they would run.
	Actions []string `json:"actions,omitempty"`
	// Paths lists everything that the reset may delete or empty, including paths
	// that do not exist now.
	Paths []string `json:"paths,omitempty"`
	// HostPaths are those of Paths that come from the host itself, such as the kubelet's --root-dir or a
	// user's kubeconfig. The operator may not expect them, so show them even in a short plan.
	HostPaths []string `json:"hostPaths,omitempty"`
	// Leftovers are the things on the host that this request would remove: an
	// enabled kubelet, pod processes, credentials, paths. A host that has been
	// reset has none.
	Leftovers []string  `json:"leftovers,omitempty"`
	Findings  []Finding `json:"-"`
	// FormerMember means that an earlier reset took the host out of the cluster with [Request.ClusterCA],
	// and that it has joined no other since. It is set even if the reset would be refused.
	FormerMember bool `json:"formerMember,omitempty"`
}

// Result is what a reset did. It is filled in even when the reset fails.
type Result struct {
	// Findings report fallbacks that were used, and things that were kept on
	// purpose.
	Findings []Finding
	// Deleted are the paths that were deleted, or from which the cluster's files were deleted.
	Deleted []string
	// FollowUps say what is left for a person to do on the host.
	FollowUps []string
}

// Finding is a notice about a host.
type Finding = finding.Finding
