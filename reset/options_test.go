package reset

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func TestDangerousPathsAreRefused(t *testing.T) {
	for _, p := range []string{
		"/", "//", "/.", "/etc", "/etc/", "/var", "/var/lib", "/var//lib/.", "/usr/local", "/home", "/home/ann", "/root", "/root/.ssh",
		"/run", "/etc/ssl", "/etc/ssh/keys", "/boot/efi", "/dev/sda", "/proc/1/root/x", "/etc/passwd", "/usr/lib/x",
		" ", "var/lib/etcd", "~/etcd", "{{ etcd_data_dir }}", "/var/lib/etcd/..", "/data/link/../etcd", "/a\x00b", "/" + strings.Repeat("a", 2000),
	} {
		for _, l := range []Layout{
			{KubeConfigDir: p}, {KubeCertDir: p}, {EtcdConfigDir: p}, {EtcdCertDir: p}, {EtcdDataDir: p},
			{EtcdEventsDataDir: p}, {ContainerdStorageDir: p}, {NginxConfigDir: p}, {SysctlFile: p},
		} {
			if refusal, ok := errors.AsType[*RefusedError](Options{Layout: l}.Validate()); !ok || refusal.Path != p {
				t.Errorf("%+v: got %v", l, refusal)
			}
		}
	}
}

func TestFairOptionsPass(t *testing.T) {
	for _, o := range []Options{
		{},
		{Profile: ProfileKubespray, Tags: Tags(), Layout: Layout{}.WithDefaults()},
		{KeepPaths: []string{"/", "/etc/"}, Layout: Layout{BinDir: "/usr/bin", EtcdDataDir: "/home/etcd/data/", KubeConfigDir: "/srv/it's $(here)\n"}},
	} {
		if err := o.Validate(); err != nil {
			t.Errorf("%+v: %v", o, err)
		}
	}
}

func TestValidateNamesEveryFault(t *testing.T) {
	err := Options{
		Profile: "k3s\x1b[2J", SkipTags: []string{"reset"}, KeepPaths: []string{""}, GracePeriod: new(-time.Second),
		Layout: Layout{ContainerManager: "podman", BinDir: "bin"},
	}.Validate()
	if !errors.Is(err, ErrRefused) || strings.Contains(err.Error(), "\x1b") {
		t.Fatalf("got %q", err)
	}
	for _, words := range []string{"reset_profile", `tag "reset"`, "reset_keep_paths", "podman", "bin_dir", "reset_grace_period"} {
		wantMention(t, []string{err.Error()}, words)
	}
}
