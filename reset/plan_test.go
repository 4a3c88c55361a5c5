package reset

import (
	"errors"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func TestWhatEachProfileDeletes(t *testing.T) {
	for name, o := range map[string]Options{
		"kubeadm":   {},
		"kubespray": {Profile: ProfileKubespray},
	} {
		t.Run(name, func(t *testing.T) {
			p := node(nil).plan(t, Request{Options: o, WipeEtcd: true})
			got := "# actions\n" + each("", actionNames(p), "")
			for s, title := range []string{"data", "the runtime's storage", "files", "the CA"} {
				got += "\n# " + title + "\n"
				for _, c := range p.deleteCalls(stageData + stage(s)) {
					if strings.HasPrefix(c[0], "delete_") {
						got += each(c[0]+" ", c[1:], "")
					}
				}
			}
			golden := "testdata/" + name + ".golden"
			if *update {
				if err := os.WriteFile(golden, []byte(got), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if want, err := os.ReadFile(golden); err != nil || got != string(want) {
				t.Errorf("differs from %s (%v); see it with -update and git diff", golden, err)
			}
		})
	}
}

func TestDataGoesBeforeTheSettingsThatNameItAndTheCALast(t *testing.T) {
	p := node(map[string]string{
		"/etc/etcd.env":                       memberCert + "ETCD_DATA_DIR=/srv/etcd",
		"/etc/kubernetes/manifests/etcd.yaml": etcdManifest,
		"/var/lib/kubelet/kubeadm-flags.env":  `KUBELET_KUBEADM_ARGS="--root-dir=/srv/kubelet"`,
		"/etc/containerd/config.toml":         `root = "/srv/kubelet/containerd"`,
		"/srv/etcd/member/db":                 "", "/srv/restored/member/db": "", "/srv/kubelet/pods/file": "", "/srv/kubelet/containerd/tmpmounts/file": "",
	}).plan(t, everything)
	for file, want := range map[string]stage{
		"/srv/etcd/member/db": stageData, "/srv/restored/member/db": stageData, "/srv/kubelet/pods/file": stageData,
		"/srv/kubelet/containerd/tmpmounts/file": stageRuntime, "/srv/kubelet": stageRuntime,
		"/etc/etcd.env": stageFiles, "/etc/kubernetes/manifests/etcd.yaml": stageFiles, "/var/lib/kubelet/kubeadm-flags.env": stageFiles,
		"/etc/containerd/config.toml": stageFiles, "/etc/kubernetes/ssl/ca.key": stageFiles,
		"/etc/kubernetes/ssl/ca.crt": stageCA, "/etc/kubernetes/pki": stageCA, "/etc/ssl/etcd/ssl/ca.pem": stageCA,
	} {
		if got, deleted := deletedIn(p, file); !deleted || got != want {
			t.Errorf("%s goes in stage %d (%v), want %d", file, got, deleted, want)
		}
	}
}

func TestEtcdIsUntouchedUntilItsMemberIsGone(t *testing.T) {
	for _, profile := range []Profile{ProfileKubeadm, ProfileKubespray} {
		m := node(map[string]string{"/etc/kubernetes/manifests/etcd.yaml": etcdManifest, "/srv/restored/member/db": "", "/etc/kubernetes/ssl/etcd/ca.crt": ""})
		m.more = append(m.more, pods("7 1 etcd 01234567-89ab 1", "8 1 etcd 0123456789abcdef 2"))
		p := m.plan(t, Request{Options: Options{Profile: profile}})
		wantDeleted(t, p, false, "/var/lib/etcd/member/db", "/srv/restored/member/db", "/etc/etcd.env", "/etc/ssl/etcd/ssl/ca.pem",
			"/etc/kubernetes/manifests/etcd.yaml", "/etc/kubernetes/ssl/etcd/ca.crt", "/var/lib/containerd/tmpmounts/file")
		wantDeleted(t, p, true, "/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/ssl/ca.crt")
		wantMention(t, p.warnings(), "etcd is kept")
		if names := actionNames(p); slices.Contains(names, "stop etcd") || slices.Contains(names, "run kubeadm reset") {
			t.Errorf("actions: %q", names)
		}
		if got := p.sparedPod(); got != "0123456789abcdef" {
			t.Errorf("spared pod: %q", got)
		}
	}
}

func TestAResetHostHasNoLeftovers(t *testing.T) {
	req := everything
	req.Options.KeepPaths = []string{"/var/lib/kubelet/plugins/b/mine", "/opt/cni/absent"}
	req.Options.Layout.EtcdDataDir = "/srv/etcd"
	m := machine{
		files:  files("/var/lib/kubelet/plugins/b/mine/file", "/srv/etcd/", "/data/containerd/", "/etc/nginx/nginx.conf"),
		links:  map[string]string{"/var/lib/containerd": "/data/containerd"},
		mounts: []string{"1 8:2 / /srv/etcd ext4", "1 0:9 / /var/lib/kubelet/plugins/b/mine nfs"},
	}
	if left := m.plan(t, req).leftovers; len(left) > 0 {
		t.Errorf("leftovers: %q", left)
	}
	for file, want := range map[string]string{
		"/var/lib/kubelet/plugins/b/other": "/var/lib/kubelet", "/srv/etcd/member": "/srv/etcd", "/data/containerd/tmpmounts": "/data/containerd",
	} {
		m.files[file] = ""
		if left := m.plan(t, req).leftovers; !slices.Equal(left, []string{want}) {
			t.Errorf("with %s, leftovers are %q", file, left)
		}
		delete(m.files, file)
	}
}

func TestKeptPathsStayUnderEveryName(t *testing.T) {
	m := node(files("/data/kubelet/mine/file", "/var/lib/kubelet/mine/file", "/etc/kubernetes/ssl/own.key"))
	m.mounts = []string{"1 8:1 /data/kubelet /var/lib/kubelet ext4"}
	req := everything
	req.Options.KeepPaths = []string{"/data/kubelet/mine/", "/etc/kubernetes/pki/own.key", "/usr/local"}
	p := m.plan(t, req)
	wantDeleted(t, p, false, "/var/lib/kubelet/mine/file", "/etc/kubernetes/ssl/own.key", "/etc/kubernetes/pki", "/usr/local/bin/kubelet")
	wantDeleted(t, p, true, "/var/lib/kubelet/pods/file", "/etc/kubernetes/ssl/ca.crt")
	wantMention(t, p.warnings(), "kubeadm reset is skipped, because it would delete /var/lib/kubelet/mine")
}

func TestLinksAreFollowedOnlyToTheClustersData(t *testing.T) {
	m := machine{
		files: files("/data/kubelet/pods/file", "/srv/dotfiles/config", "/etc/sysctl.conf", "/usr/local/bin/crictl/notes"),
		links: map[string]string{"/var/lib/kubelet": "/data/kubelet", "/root/.kube": "/srv/dotfiles", "/etc/sysctl.d/99-sysctl.conf": "/etc/sysctl.conf"},
	}
	p := m.plan(t, everything)
	wantDeleted(t, p, true, "/data/kubelet/pods/file")
	wantDeleted(t, p, false, "/root/.kube", "/etc/sysctl.d/99-sysctl.conf")
	wantDeleted(t, p, false, "/data/kubelet", "/var/lib/kubelet", "/srv/dotfiles/config", "/etc/sysctl.conf", "/usr/local/bin/crictl/notes")
	wantMention(t, p.paths(), "/data/kubelet")
	wantMention(t, p.warnings(), "/usr/local/bin/crictl is kept")
}

func TestAWebServersNginxIsNotKubespraysToDelete(t *testing.T) {
	const conf, site, pod = "/etc/nginx/nginx.conf", "/etc/nginx/sites-enabled/shop", "/etc/kubernetes/manifests/nginx-proxy.yml"
	for name, tc := range map[string]struct {
		files     map[string]string
		dir, conf bool
	}{
		"a web server":             {map[string]string{conf: "", site: ""}, false, false},
		"a web server of one file": {map[string]string{conf: ""}, false, false},
		"the proxy, with backups":  {map[string]string{conf: "upstream kube_apiserver {", conf + ".1.2024~": ""}, true, true},
		"the proxy, by its pod":    {map[string]string{conf: "", pod: "path: /etc/nginx"}, true, true},
		"both":                     {map[string]string{conf: "upstream kube_apiserver {", site: "", pod: "path: /etc/nginx"}, false, true},
	} {
		t.Run(name, func(t *testing.T) {
			p := node(tc.files).plan(t, everything)
			wantDeleted(t, p, tc.dir, "/etc/nginx")
			wantDeleted(t, p, tc.conf, conf)
		})
	}
}

func TestRefusals(t *testing.T) {
	link := func(from, to string) machine {
		return machine{files: map[string]string{to + "/file": "", etcdEnv: usualEtcdEnv}, links: map[string]string{from: to}, more: []record{rec("homes", "/srv/users/ann")}}
	}
	mounted := func(mount string) machine {
		return machine{files: map[string]string{"/var/lib/etcd/member/db": "", "/root/.kube/config": "", etcdEnv: usualEtcdEnv}, mounts: []string{mount}}
	}
	for want, m := range map[string]machine{
		"/var/lib/kubelet resolves to /var,":        link("/var/lib/kubelet", "/var"),
		"resolves to /home/ann,":                    link("/var/lib/etcd", "/home/ann"),
		"resolves to /srv/users,":                   link("/etc/kubernetes/manifests", "/srv/users"),
		"resolves to /data,":                        {files: files("/data/home/x"), links: map[string]string{"/home": "/data/home", "/var/lib/kubelet": "/data"}},
		"/var/lib/etcd is or contains":              mounted("1 8:1 /usr /var/lib/etcd ext4"),
		"network mount (nfs4 at /var/lib/etcd)":     mounted("1 0:5 / /var/lib/etcd nfs4"),
		"/root/.kube is on a network mount":         mounted("1 0:5 / /root fuse.glusterfs"),
		"/var/lib is or contains":                   {files: map[string]string{"/etc/etcd.env": memberCert + "ETCD_DATA_DIR=/var/lib/"}},
		"etcd.yaml is not a pod manifest":           {files: map[string]string{"/etc/kubernetes/manifests/etcd.yaml": "spec: ["}},
		"not as root":                               {more: []record{rec("user", "1000")}},
		"does not have unshare":                     {more: []record{rec("tool", "unshare", "")}},
		"runs outside kubelet.service":              {more: []record{rec("kubelets", "42")}},
		"uses unix:///var/run/crio/crio.sock, not ": {files: map[string]string{"/var/lib/kubelet/config.yaml": "containerRuntimeEndpoint: unix:///var/run/crio/crio.sock"}},
	} {
		if err := m.plan(t, everything).check(); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
	}

	req := everything
	req.Options.KeepPaths = []string{"/var/lib/etcd"}
	if err := mounted("1 0:5 / /var/lib/etcd nfs4").plan(t, req).check(); err != nil {
		t.Errorf("a kept network mount: %v", err)
	}
}

func TestNoChoiceOfTagsDeletesUnderAServiceOrAMount(t *testing.T) {
	m := node(nil)
	m.mounts = []string{"1 0:5 / /var/lib/kubelet/pods/volume nfs"}
	lists := [][]string{nil, Tags()}
	for _, tag := range Tags() {
		lists = append(lists, []string{tag})
	}
	for _, tags := range lists {
		for _, skip := range append(lists, []string{tagServices, tagMounts}) {
			req := everything
			req.Options.Tags, req.Options.SkipTags = tags, skip
			p := m.plan(t, req)
			names := actionNames(p)
			if names[0] != "stop the kubelet" || names[1] != "stop the pods" {
				t.Fatalf("tags %q without %q: %q", tags, skip, names)
			}
			for later, earlier := range map[string]string{
				"delete data": "stop etcd", "run kubeadm reset": "unmount volumes", "delete files": "unmount volumes",
				"delete the runtime's storage": "stop services", "delete the CA": "delete files",
			} {
				if i := slices.Index(names, later); i >= 0 && !slices.Contains(names[:i], earlier) {
					t.Errorf("tags %q without %q: %q does not follow %q", tags, skip, later, earlier)
				}
			}
			if _, deleted := deletedIn(p, "/etc/kubernetes/kubelet.conf"); deleted != req.Options.chosen(tagFiles) {
				t.Errorf("tags %q without %q: deleted is %v", tags, skip, deleted)
			}
		}
	}
}

func TestEveryDeletionIsGuardedAndListed(t *testing.T) {
	for _, manager := range managers {
		req := everything
		req.Options.Layout = Layout{ContainerManager: manager, EtcdDataDir: "/srv/a b\n"}
		p := node(files("/srv/a b\n/member/db")).plan(t, req)
		for s := stageData; s <= stageCA; s++ {
			var guarded []string
			for _, c := range p.deleteCalls(s) {
				if c[0] == "require_unmounted" {
					guarded = append(guarded, c[1])
				}
				for _, toDelete := range c[1:] {
					if strings.HasPrefix(c[0], "delete_") && (!isInsideAny(escapeMount(toDelete), guarded) || !isInsideAny(toDelete, p.paths())) {
						t.Errorf("%s: %s is not guarded, or not listed", manager, c)
					}
				}
			}
		}
		if err := p.check(); err != nil {
			t.Errorf("%s: %v", manager, err)
		}
	}
}

func TestADataDirectoryThatCannotBeFollowedIsNamed(t *testing.T) {
	p := node(map[string]string{"/etc/etcd.env": "ETCD_DATA_DIR=default.etcd"}).plan(t, everything)
	wantMention(t, p.warnings(), `"default.etcd", which is kept`)
}
