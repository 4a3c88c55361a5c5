package reset

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestAnOrdinaryHostGivesNoFinding(t *testing.T) {
	m := node(files("/var/lib/kubelet/.kubelet-keep", "/etc/kubernetes/admin.conf.4537.2026-01-02@03:04:05~", "/etc/kubernetes/node-crb.yml",
		"/var/lib/kubelet/allocated_pods_state", "/root/kube-manifests/kubernetes/", "/opt/containerd/bin/", "/etc/ssl/etcd/openssl.conf"))
	m.files["/etc/sysctl.d/99-sysctl.conf"] = "net.ipv4.ip_forward=1"
	m.more = append(m.more, rec("packaged", "systemd", "/etc/sysctl.d/99-sysctl.conf", "file"), rec("packaged", "kubelet", "/var/lib/kubelet/.kubelet-keep", "file"), pods("7 1 kube-proxy aaaaaaaa-1 1"))
	for _, profile := range []Profile{ProfileKubeadm, ProfileKubespray} {
		p := m.plan(t, Request{Options: Options{Profile: profile}, WipeEtcd: true, NodeAlive: true})
		if err := p.check(); err != nil || len(p.findings)+len(p.hostPaths()) > 0 {
			t.Errorf("%s: %v, %q, %q", profile, err, p.warnings(), p.hostPaths())
		}
	}
}

func TestAVolumeIsKeptUnlessItLiesAboveTheClustersDirectories(t *testing.T) {
	const data = "/var/lib/kubelet/plugins/pv/data"
	for volume, kept := range map[string]bool{"/var/lib/kubelet/plugins/pv": true, data: true, "/var/lib/kubelet": true, "/var/lib": false, "/": false} {
		req := everything
		req.Volumes = []Volume{{Name: "pv", Path: volume}}
		p := node(files(data)).plan(t, req)
		wantDeleted(t, p, !kept, data)
		wantDeleted(t, p, true, "/etc/kubernetes/kubelet.conf")
		wantMention(t, p.warnings(), "PersistentVolume pv")
	}
}

func TestARuntimeThatOthersNeedStays(t *testing.T) {
	with := func(more record) machine {
		m := node(nil)
		m.more = append(m.more, more)
		return m
	}
	for reason, m := range map[string]machine{
		"not the cluster's: default/shop": node(files("/run/containerd/io.containerd.runtime.v2.task/default/shop/config.json")),
		"Kubespray did not install it":    with(rec("units", activeUnit("containerd.service")+"\nFragmentPath=/lib/systemd/system/containerd.service")),
		"Docker is on the host":           with(rec("units", "Id=docker.service\nLoadState=loaded\nActiveState=inactive")),
		"not the cluster's: stopped/*":    node(files("/var/lib/containerd/io.containerd.runtime.v2.task/stopped/")),
	} {
		p := m.plan(t, everything)
		wantDeleted(t, p, false, "/var/lib/containerd/tmpmounts/file", "/etc/containerd")
		wantMention(t, p.warnings(), reason)
		if slices.Contains(p.otherUnitsToStop(), "containerd.service") {
			t.Errorf("%s: containerd is stopped", reason)
		}
	}
}

func TestWhatOtherToolsShareStays(t *testing.T) {
	shared := []string{"/etc/cni/net.d/87-podman.conflist", "/opt/cni/bin/bridge", "/var/lib/cni/networks/podman", "/etc/openvswitch/conf.db", "/root/.config/helm/repositories.yaml"}
	wantDeleted(t, node(files(shared...)).plan(t, everything), false, shared...)
}

func TestAPackagedEtcdServiceKeepsRunningBesideAStackedEtcd(t *testing.T) {
	m := node(map[string]string{
		"/etc/kubernetes/manifests/etcd.yaml": strings.ReplaceAll(etcdManifest, "/srv/restored", usualEtcdDir), "/var/lib/etcd/default/member/db": "",
	})
	delete(m.files, etcdEnv)
	delete(m.files, "/etc/systemd/system/etcd.service")
	p := m.plan(t, everything)
	wantDeleted(t, p, true, "/var/lib/etcd/member/db")
	wantDeleted(t, p, false, "/var/lib/etcd/default/member/db", "/usr/local/bin/etcd")
	wantMention(t, p.warnings(), "etcd.service")
	if units := p.etcdUnitsToStop(); len(units) > 0 {
		t.Errorf("stops %q", units)
	}
}

func TestTheManualExplainsEveryCode(t *testing.T) {
	manual, errManual := os.ReadFile("../docs/findings.md")
	sources, errSources := filepath.Glob("*.go")
	shellSources, errScripts := filepath.Glob("scripts/*.sh")
	if err := errors.Join(errManual, errSources, errScripts); err != nil {
		t.Fatal(err)
	}
	var codes [][]string
	for _, file := range append(sources, shellSources...) {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		codes = append(codes, regexp.MustCompile(`(?:\.note\("|\bwarn )([a-z-]+)`).FindAllStringSubmatch(string(source), -1)...)
	}
	for _, code := range codes {
		if !strings.Contains(string(manual), "| `"+code[1]+"` |") {
			t.Errorf("docs/findings.md lacks %s", code[1])
		}
	}
	if len(codes) < 20 {
		t.Errorf("found only %d codes", len(codes))
	}
}

func TestAnEtcdWhoseSettingsDoNotShowAnInstallerStaysBesideAStackedEtcd(t *testing.T) {
	for cert, ours := range map[string]bool{
		"":                                    false,
		"ETCD_CERT_FILE=/etc/etcd/server.crt": false,
		"ETCD_CERT_FILE=/etc/kubernetes/pki/etcd/server.crt": true,
		"ETCD_CERT_FILE=/etc/ssl/etcd/ssl/member-cp1.pem":    true,
	} {
		t.Run(cert, func(t *testing.T) {
			p := node(map[string]string{
				"/etc/kubernetes/manifests/etcd.yaml": etcdManifest, "/srv/restored/member/db": "", etcdEnv: "ETCD_DATA_DIR=/var/lib/etcd\n" + cert,
			}).plan(t, everything)
			wantDeleted(t, p, true, "/srv/restored/member/db")
			wantDeleted(t, p, ours, "/var/lib/etcd/member/db", etcdEnv, "/etc/systemd/system/etcd.service")
			if units := p.etcdUnitsToStop(); len(units) > 0 != ours {
				t.Errorf("stops %q", units)
			}
		})
	}
}

func TestASharedKubeletRootKeepsWhatOnlyLooksLikeTheKubeletsState(t *testing.T) {
	others := []string{"/data/terraform_state/prod", "/data/model_checkpoint/weights", "/data/checkpoints/epoch-1.pt"}
	kubelets := []string{"/data/cpu_manager_state", "/data/allocated_pods_state", "/data/checkpoints/checkpoint-web_default-app-1.tar", "/data/pods/0a1b/file"}
	m := node(files(slices.Concat(others, kubelets)...))
	m.files["/etc/default/kubelet"] = "KUBELET_EXTRA_ARGS=--root-dir=/data"
	p := m.plan(t, everything)
	wantDeleted(t, p, false, others...)
	wantDeleted(t, p, true, kubelets...)
}

func TestKubeadmRunsOnAKubeletsOwnDiskUnlessFilesWereRecoveredThere(t *testing.T) {
	for entry, runs := range map[string]bool{"/var/lib/kubelet/lost+found/": true, "/var/lib/kubelet/lost+found/#12": false} {
		m := node(files(entry))
		m.mounts = []string{"1 8:2 / /var/lib/kubelet ext4"}
		if p := m.plan(t, everything); slices.Contains(actionNames(p), "run kubeadm reset") != runs {
			t.Errorf("%s: %q, %q", entry, actionNames(p), p.warnings())
		}
	}
}

func TestAStackedEtcdsPodStopsThoughAnotherEtcdKeepsDocker(t *testing.T) {
	m := node(map[string]string{"/etc/kubernetes/manifests/etcd.yaml": etcdManifest, etcdEnv: "ETCD_ADVERTISE_CLIENT_URLS=http://localhost:3379"})
	m.more = append(m.more, pods("7 1 etcd aaaaaaaa 1"))
	req := everything
	req.Options.Layout.ContainerManager = docker
	for wipe, spared := range map[bool]string{true: "", false: "aaaaaaaa"} {
		req.WipeEtcd = wipe
		if got := m.plan(t, req).sparedPod(); got != spared {
			t.Errorf("WipeEtcd is %v, and the spared pod is %q", wipe, got)
		}
	}
}
