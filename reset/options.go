package reset

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"
)

const (
	containerd = "containerd"
	crio       = "crio"
	docker     = "docker"

	tagDNS       = "dns"
	tagFiles     = "files"
	tagIP6Tables = "ip6tables"
	tagIPTables  = "iptables"
	tagMounts    = "mounts"
	tagNetwork   = "network"
	tagServices  = "services"

	longestGracePeriod = time.Hour
	mostKeptPaths      = 100
)

// DefaultGracePeriod is the grace period of [Options] that set none.
const DefaultGracePeriod = 15 * time.Second

// Tags returns the names that [Options] takes in Tags and SkipTags.
func Tags() []string {
	return []string{containerd, crio, tagDNS, docker, tagFiles, tagIP6Tables, tagIPTables, tagMounts, tagNetwork, tagServices}
}

// Validate reports every problem in the options, without contacting any host.
// Its error matches [ErrRefused].
func (o Options) Validate() error {
	var errs []error
	if !slices.Contains([]Profile{"", ProfileKubeadm, ProfileKubespray}, o.Profile) {
		errs = append(errs, refuse("", "unknown reset_profile %q: use kubeadm or kubespray", o.Profile))
	}
	l := o.Layout
	if !slices.Contains([]string{"", containerd, crio, docker}, l.ContainerManager) {
		errs = append(errs, refuse("", "unknown container_manager %q: use containerd, crio or docker", l.ContainerManager))
	}
	for _, tag := range slices.Concat(o.Tags, o.SkipTags) {
		if !slices.Contains(Tags(), tag) {
			errs = append(errs, refuse("", "unknown tag %q: use %s", tag, strings.Join(Tags(), ", ")))
		}
	}
	if grace := o.GracePeriod; grace != nil && (*grace < 0 || *grace > longestGracePeriod) {
		errs = append(errs, refuse("", "reset_grace_period is %s: use 0 to %s", *grace, longestGracePeriod))
	}
	if len(o.KeepPaths) > mostKeptPaths {
		return refuse("", "reset_keep_paths has %d paths: the limit is %d", len(o.KeepPaths), mostKeptPaths)
	}
	for _, kept := range o.KeepPaths {
		errs = append(errs, checkSpelling("reset_keep_paths", kept))
	}
	for _, setting := range []struct {
		name, path string
		check      func(name, path string) error
	}{
		// Only files with known names go from these, or none, so /usr/bin is a fair value.
		{"bin_dir", l.BinDir, checkSpelling},
		{"containerd_bin_dir", l.ContainerdBinDir, checkSpelling},
		{"docker_bin_dir", l.DockerBinDir, checkSpelling},
		{"etcd_backup_prefix", l.EtcdBackupDir, checkSpelling},
		{"kube_config_dir", l.KubeConfigDir, checkDeletable},
		{"kube_cert_dir", l.KubeCertDir, checkDeletable},
		{"etcd_config_dir", l.EtcdConfigDir, checkDeletable},
		{"etcd_cert_dir", l.EtcdCertDir, checkDeletable},
		{"etcd_data_dir", l.EtcdDataDir, checkDeletable},
		{"etcd_events_data_dir", l.EtcdEventsDataDir, checkDeletable},
		{"containerd_storage_dir", l.ContainerdStorageDir, checkDeletable},
		{"nginx_config_dir", l.NginxConfigDir, checkDeletable},
		{"sysctl_file_path", l.SysctlFile, checkDeletable},
	} {
		if setting.path != "" {
			errs = append(errs, setting.check(setting.name, setting.path))
		}
	}
	return errors.Join(errs...)
}

// chosen follows Ansible: one tag that is asked for is enough, and one that is skipped wins.
func (o Options) chosen(tags ...string) bool {
	among := func(list []string) bool {
		return slices.ContainsFunc(tags, func(tag string) bool { return slices.Contains(list, tag) })
	}
	return (len(o.Tags) == 0 || among(o.Tags)) && !among(o.SkipTags)
}

func (o Options) kubespray() bool { return o.Profile == ProfileKubespray }

func (o Options) gracePeriod() time.Duration {
	if o.GracePeriod != nil {
		return *o.GracePeriod
	}
	return DefaultGracePeriod
}

// Timeout is a deadline for one call of Reset with these options.
func (o Options) Timeout() time.Duration {
	const usual, podGroups = 30 * time.Minute, 3 // each group of pods may use up the grace period
	if o.GracePeriod == nil {
		return usual
	}
	return usual + podGroups*o.gracePeriod()
}

// WithDefaults fills in the empty fields with Kubespray's values.
func (l Layout) WithDefaults() Layout {
	l.BinDir = cmp.Or(l.BinDir, "/usr/local/bin")
	l.ContainerdBinDir = cmp.Or(l.ContainerdBinDir, l.BinDir)
	l.DockerBinDir = cmp.Or(l.DockerBinDir, "/usr/bin")
	l.KubeConfigDir = cmp.Or(l.KubeConfigDir, kubeadmConfigDir)
	l.KubeCertDir = cmp.Or(l.KubeCertDir, l.KubeConfigDir+"/ssl")
	l.EtcdConfigDir = cmp.Or(l.EtcdConfigDir, "/etc/ssl/etcd")
	l.EtcdCertDir = cmp.Or(l.EtcdCertDir, l.EtcdConfigDir+"/ssl")
	l.EtcdDataDir = cmp.Or(l.EtcdDataDir, usualEtcdDir)
	l.EtcdEventsDataDir = cmp.Or(l.EtcdEventsDataDir, usualEtcdEventsDir)
	l.EtcdBackupDir = cmp.Or(l.EtcdBackupDir, "/var/backups")
	l.ContainerManager = cmp.Or(l.ContainerManager, containerd)
	l.ContainerdStorageDir = cmp.Or(l.ContainerdStorageDir, "/var/lib/containerd")
	l.NginxConfigDir = cmp.Or(l.NginxConfigDir, "/etc/nginx")
	l.SysctlFile = cmp.Or(l.SysctlFile, "/etc/sysctl.d/99-sysctl.conf")
	return l
}
