package reset

import (
	"slices"
	"testing"
)

const etcdManifest = `
spec:
  containers:
  - command: [etcd, --data-dir=/var/lib/etcd]
    volumeMounts: [{name: data, mountPath: /var/lib/etcd}]
  volumes: [{name: data, hostPath: {path: /srv/restored}}]
`

func TestPathsAreReadFromTheHostsSettings(t *testing.T) {
	etcd := func(f *facts) []string { return newPlan(everything, f, stageCA).etcd.dirs }
	roots := func(manager string) func(*facts) []string {
		return func(f *facts) []string { return f.runtimeRoots(manager) }
	}
	kubelet := (*facts).movedKubeletRoots
	for _, tc := range []struct {
		topic, text string
		read        func(*facts) []string
		want        []string
	}{
		{topicEtcdEnv, memberCert + "# ETCD_DATA_DIR=/old\r\nETCD_DATA_DIR=/srv/a b \r\nETCD_WAL_DIR='/srv/wal'", etcd, []string{"/srv/a b", "/srv/wal"}},
		{topicEtcdEnv, memberCert + "ETCD_DATA_DIR=\nETCD_DATA_DIR=\"\"\nETCD_DATA_DIR=default.etcd\nOLD_ETCD_DATA_DIR=/old", etcd, nil},
		{topicEtcdManifest, etcdManifest, etcd, []string{"/srv/restored"}},
		{topicEtcdManifest, `spec: {containers: [{args: [--data-dir, /d/etcd, --wal-dir=/w], volumeMounts: [{name: d, mountPath: /d/, subPath: s}, {name: w, mountPath: /w}]}],
  volumes: [{name: d, hostPath: {path: /srv}}, {name: w, emptyDir: {}}]}`, etcd, []string{"/srv/s/etcd"}},
		{topicKubelet, `ARGS="--v=2 --root-dir=/srv/kubelet"` + "\n#--root-dir=/old\nExecStart=kubelet --root-dir /srv/other \\", kubelet, []string{"/srv/kubelet", "/srv/other"}},
		{topicKubelet, `--root-dir=/var/lib/kubelet/ --root-dir=$ROOT`, kubelet, nil},
		{topicKubelet, `--root-dir=/srv/${NAME} --root-dir=/srv/%H`, kubelet, nil},
		{containerd, "root = \"/srv/c\"\nstate = '/run/c'\n[plugins.x]\n  root = \"/other\"", roots(containerd), []string{"/srv/c", "/run/c"}},
		{crio, "[crio]\nroot = \"/srv/c\"\n[crio.runtime]\nroot = \"/other\"", roots(crio), []string{"/srv/c"}},
		{docker, `{"data-root" : "/srv/a b",` + "\n--data-root=/srv/d \\", roots(docker), []string{"/srv/a b", "/srv/d"}},
		{containerd, "'root' = \"\"\"/srv/\\u0063\"\"\"\nnote = '''\nstate = \"/other\"\n'''", roots(containerd), []string{"/srv/c"}},
		{containerd, "root = \"/srv/c\"\n[broken", roots(containerd), nil},
		{topicSysctl, "net.ipv4.ip_forward=1\nkernel.panic=10", (*facts).ownSysctlFile, []string{"file"}},
		{topicSysctl, "net.ipv4.ip_forward=1\nvm.swappiness=1", (*facts).ownSysctlFile, nil},
	} {
		f, name := newFacts(), "file"
		if tc.topic == topicEtcdManifest {
			name = "etcd.yaml"
		}
		f.settings[tc.topic] = []settingsFile{{name, tc.text}}
		if got := tc.read(f); !slices.Equal(got, tc.want) {
			t.Errorf("%q: got %q, want %q", tc.text, got, tc.want)
		}
	}
}

func TestOneSocketIsChosenAmongTwo(t *testing.T) {
	m := machine{files: files("/run/crio/crio.sock", "/run/cri-dockerd.sock")}
	want := func(manager, endpoint string) {
		t.Helper()
		if got := m.plan(t, Request{Options: Options{Layout: Layout{ContainerManager: manager}}}).endpoint; got != endpoint {
			t.Errorf("got %s, want %s", got, endpoint)
		}
	}
	want("", "unix:///run/crio/crio.sock")
	want(docker, "unix:///run/cri-dockerd.sock")
	m.files["/var/lib/kubelet/kubeadm-flags.env"] = `ARGS="--container-runtime-endpoint=/run/own.sock"`
	want(docker, "unix:///run/own.sock")
}

func TestKubespraysOwnSettingsBeatKubeadmsStaleOnes(t *testing.T) {
	m := node(map[string]string{
		"/var/lib/kubelet/kubeadm-flags.env":  `ARGS="--container-runtime-endpoint=unix:///run/cri-dockerd.sock"`,
		"/etc/kubernetes/kubelet-config.yaml": "containerRuntimeEndpoint : unix:///run/own.sock",
	})
	if p := m.plan(t, everything); p.endpoint != "unix:///run/own.sock" || p.check() != nil {
		t.Errorf("got %s and %v", p.endpoint, p.check())
	}
}

func TestOnlyFlatcarHasItsBinariesInOpt(t *testing.T) {
	wantDeleted(t, node(files("/opt/bin/kubelet")).plan(t, everything), false, "/opt/bin/kubelet")
	flatcar := node(map[string]string{"/etc/os-release": "ID=flatcar", "/opt/bin/kubelet": "", "/opt/bin/runc": ""})
	wantDeleted(t, flatcar.plan(t, everything), true, "/opt/bin/kubelet", "/opt/bin/runc")
}
