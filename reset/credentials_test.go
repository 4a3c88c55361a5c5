package reset

import (
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
)

var (
	clusterCA, etcdCA, otherCA = etcdtest.NewAuthority("kubernetes"), etcdtest.NewAuthority("etcd-ca"), etcdtest.NewAuthority("kubernetes")
	admin, stranger            = clusterCA.Issue("admin"), otherCA.Issue("admin")
	encode                     = base64.StdEncoding.EncodeToString
)

const annsConfig = "/home/ann/.kube/config"

// kubeconfig has a cluster, a user and a context of each name. The first is the current one.
func kubeconfig(names ...string) string {
	var clusters, users, contexts string
	for _, name := range names {
		c := map[string]etcdtest.Credentials{"ours": admin, "theirs": stranger}[name]
		clusters += fmt.Sprintf("- {name: %s, cluster: {server: 'https://api', certificate-authority-data: %s}}\n", name, encode(c.CA))
		users += fmt.Sprintf("- {name: %s, user: {client-certificate-data: %s, client-key-data: %s}}\n", name, encode(c.Cert), encode(c.Key))
		contexts += fmt.Sprintf("- {name: %[1]s, context: {cluster: %[1]s, user: %[1]s}}\n", name)
	}
	return "current-context: " + names[0] + "\nclusters:\n" + clusters + "users:\n" + users + "contexts:\n" + contexts
}

// member is a node with real CAs, and more files.
func member(more map[string]string) machine {
	m := node(map[string]string{"/etc/kubernetes/ssl/ca.crt": string(clusterCA.PEM), "/etc/ssl/etcd/ssl/ca.pem": string(etcdCA.PEM)})
	maps.Copy(m.files, more)
	return m
}

func staticPod(flag, file string) string {
	return fmt.Sprintf(`spec: {containers: [{command: [x, %s=/in/file], volumeMounts: [{name: v, mountPath: /in/file}]}],
  volumes: [{name: v, hostPath: {path: %s}}]}`, flag, file)
}

func wantErased(t *testing.T, p *plan, want bool, file string) {
	t.Helper()
	if got := slices.ContainsFunc(p.credentials, func(c credential) bool { return c.path == file && c.rest == nil }); got != want {
		t.Errorf("%s: erased is %v, want %v; findings: %q", file, got, want, p.warnings())
	}
	if want && !isInsideAny(file, p.paths()) {
		t.Errorf("the plan does not show %s", file)
	}
}

func TestCredentialsAreKnownByTheirContents(t *testing.T) {
	const apiServer, key = "/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/calico/certs/key.pem"
	etcdClient := etcdCA.Issue("node")
	tokenUser := "users:\n- {name: u, user: {token: abc}}\ncontexts:\n- {name: c, context: {cluster: c, user: u}}\nclusters:\n"
	for name, c := range map[string]struct {
		file, text string
		beside     map[string]string
		erased     bool
		finding    string
	}{
		"a copy of admin.conf":      {file: annsConfig, text: kubeconfig("ours"), erased: true},
		"one under another name":    {file: "/home/ann/.kube/old/prod.bak", text: kubeconfig("ours"), erased: true},
		"one saved on Windows":      {file: annsConfig, text: "\ufeff" + strings.ReplaceAll(kubeconfig("ours"), "\n", "\r\n"), erased: true},
		"a backup of Ansible's":     {file: "/etc/kubernetes/admin.conf.12.2026~", text: kubeconfig("ours"), erased: true},
		"another cluster's":         {file: annsConfig, text: kubeconfig("theirs")},
		"a broken kubeconfig":       {file: annsConfig, text: kubeconfig("ours") + "[", finding: "not a valid kubeconfig"},
		"a broken certificate":      {file: "/home/ann/.kube/a.crt", text: "-----BEGIN CERTIFICATE-----\nAA", finding: "not a valid certificate"},
		"a key without certificate": {file: key, text: string(admin.Key), finding: "without a certificate"},
		"a join configuration":      {file: "/etc/kubernetes/join", text: "token: abcdef.0123456789abcdef", erased: true},
		"a user's bootstrap token":  {file: "/home/ann/.kube/join", text: "token: abcdef.0123456789abcdef", finding: "which cluster"},
		"encryption keys":           {file: "/etc/kubernetes/enc/enc.yaml", text: "kind: EncryptionConfiguration", erased: true},
		"a cloud configuration":     {file: "/etc/kubernetes/cloud_config", text: "password=x", erased: true},
		"a key of the table":        {file: "/etc/kubernetes/ssl/sa.key", text: string(stranger.Key), erased: true},
		"notes":                     {file: "/etc/kubernetes/notes.txt", text: "the token is in the vault"},
		"a token with the CA's path": {
			file: annsConfig, text: tokenUser + "- {name: c, cluster: {certificate-authority: /etc/kubernetes/pki/ca.crt}}", erased: true,
		},
		"a certificate that skips the CA": {
			file: annsConfig, text: strings.Replace(kubeconfig("ours"), "certificate-authority-data: "+encode(admin.CA), "", 1), erased: true,
		},
		"a plugin's key for etcd": {
			file: key, text: string(etcdClient.Key), beside: map[string]string{"/etc/calico/certs/cert.crt": string(etcdClient.Cert)}, erased: true,
		},
		"a key of another CA's": {
			file: key, text: string(stranger.Key), beside: map[string]string{"/etc/calico/certs/cert.crt": string(stranger.Cert)},
		},
		"a file that a flag names": {
			file: "/srv/k8s/tokens", text: "a,b,c", beside: map[string]string{apiServer: staticPod("--token-auth-file", "/srv/k8s/tokens")}, erased: true,
		},
		"a key that the host may share": {
			file: "/etc/ssl/private/host.key", text: string(admin.Key), finding: "the host's own services",
			beside: map[string]string{apiServer: staticPod("--tls-private-key-file", "/etc/ssl/private/host.key")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := member(c.beside)
			m.files[c.file] = c.text
			p := m.plan(t, Request{WipeEtcd: true})
			wantErased(t, p, c.erased, c.file)
			if c.finding == "" && len(p.findings) > 0 {
				t.Errorf("findings: %q", p.warnings())
			}
			wantMention(t, p.warnings(), c.finding)
		})
	}
}

func TestAKubeconfigForSeveralClustersLosesOnlyThisOnesEntries(t *testing.T) {
	const file = "/root/.kube/config"
	p := member(map[string]string{file: kubeconfig("ours", "theirs")}).plan(t, everything)
	wantDeleted(t, p, false, file)
	if len(p.credentials) != 1 {
		t.Fatalf("credentials: %v", p.credentials)
	}
	rest, err := clientcmd.Load(p.credentials[0].rest)
	if err != nil {
		t.Fatal(err)
	}
	if len(rest.Clusters)+len(rest.AuthInfos)+len(rest.Contexts) != 3 || rest.CurrentContext != "" ||
		string(rest.AuthInfos["theirs"].ClientKeyData) != string(stranger.Key) {
		t.Errorf("the rest is\n%s", p.credentials[0].rest)
	}
	wantMention(t, p.warnings(), "entries are removed from "+file)
	wantMention(t, p.leftovers, "entries in "+file)
}

func TestACredentialThatMustStayIsNamedAndLeftToDo(t *testing.T) {
	for reason, change := range map[string]func(*machine, *Request){
		"another path that is kept": func(_ *machine, req *Request) { req.Options.KeepPaths = []string{"/home/ann"} },
		"in a volume":               func(_ *machine, req *Request) { req.Volumes = []Volume{{Name: "homes", Path: "/home"}} },
		"network mount /home":       func(m *machine, _ *Request) { m.mounts = []string{"1 0:9 / /home nfs4"} },
		"on the mount":              func(m *machine, _ *Request) { m.mounts = []string{"1 8:1 /srv/config " + annsConfig + " ext4"} },
	} {
		m, req := member(map[string]string{annsConfig: kubeconfig("ours")}), everything
		change(&m, &req)
		p := m.plan(t, req)
		wantErased(t, p, false, annsConfig)
		wantMention(t, p.warnings(), reason)
		wantMention(t, p.followUps, annsConfig)
		if err := p.check(); err != nil {
			t.Errorf("%s: %v", reason, err)
		}
	}
}

func TestWhatCannotBeErasedIsLeftToDo(t *testing.T) {
	req := Request{Host: "cp1", WipeEtcd: true, Options: Options{Layout: Layout{EtcdBackupDir: "/srv/backups"}}}
	m := node(files("/srv/backups/etcd-2026-01-02_03:04:05/snapshot.db", "/var/lib/rook/keyring", "/sys/fs/bpf/cilium/devices/"))
	for _, words := range []string{"/srv/backups/etcd-2026", "/var/lib/rook", "/var/lib/containerd", "Reboot cp1"} {
		wantMention(t, m.plan(t, req).followUps, words)
	}
	if left := node(nil).plan(t, everything).followUps; len(left) > 0 {
		t.Errorf("a host that keeps nothing has %q left to do", left)
	}
}

func TestAProgramGoesOnlyIfKubesprayInstalledIt(t *testing.T) {
	for _, c := range []struct {
		file   string
		layout Layout
	}{
		{"/usr/local/bin/helm", Layout{HelmEnabled: true}},
		{"/usr/local/bin/calicoctl", Layout{NetworkPlugin: "calico"}},
		{"/etc/cilium/own", Layout{NetworkPlugin: "cilium"}},
		{"/etc/flannel/own", Layout{NetworkPlugin: "flannel"}},
		{"/usr/local/bin/cri-dockerd", Layout{ContainerManager: docker}},
	} {
		req := everything
		wantDeleted(t, node(files(c.file)).plan(t, req), false, c.file)
		req.Options.Layout = c.layout
		wantDeleted(t, node(files(c.file)).plan(t, req), true, c.file)
	}
	m := node(files("/usr/local/bin/kubectl", "/usr/local/bin/calicoctl", "/usr/local/bin/calicoctl.sh"))
	wantDeleted(t, m.plan(t, everything), true, "/usr/local/bin/kubectl", "/usr/local/bin/calicoctl")
	delete(m.files, "/etc/kubernetes/manifests/kube-apiserver.yaml")
	wantDeleted(t, m.plan(t, everything), false, "/usr/local/bin/kubectl")
}

func TestAPodsHostPathIsKeptUnlessItIsTheClustersOwn(t *testing.T) {
	for hostPath, kept := range map[string]bool{
		"/var/lib/kubelet/plugins/app": true, "/etc/kubernetes/addons/app": true, "/var/lib/calico/app": true,
		"/var/lib/kubelet": false, "/var/lib/kubelet/plugins": false, "/var/lib/kubelet/pods/0a1b": false, "/var/lib/kubelet/pki": false,
		"/etc/kubernetes": false, "/var/log/pods": false, "/var/lib/calico": false,
	} {
		req, data := everything, hostPath+"/a_b_c.conf"
		if hostPath == "/var/lib/kubelet" {
			data = hostPath + "/config.yaml"
		}
		req.Volumes = []Volume{{Name: "default/app", Path: hostPath, OfPod: true}}
		p := node(files(data)).plan(t, req)
		wantDeleted(t, p, !kept, data)
		if named := strings.Contains(fmt.Sprint(p.warnings()), "Pod default/app"); named != kept {
			t.Errorf("%s: %q", hostPath, p.warnings())
		}
	}
}

func TestAPathThatWasNotConfirmedRefusesTheReset(t *testing.T) {
	m, req := node(nil), everything
	req.ConfirmedPaths = m.plan(t, req).paths()
	m.files["/etc/containerd/config.toml"], m.files["/srv/other/tmpmounts/file"] = `root = "/srv/other"`, ""
	req.Executor = m.executor()
	req.Progress = func(action string) { t.Errorf("%q started", action) }
	_, err := New().Reset(t.Context(), req)
	if !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), "/srv/other") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheCopyOfThisClustersCAShowsAFormerMember(t *testing.T) {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(clusterCA.PEM)
	for name, c := range map[string]struct {
		files  map[string]string
		former bool
	}{
		"reset before":            {map[string]string{formerCA: string(clusterCA.PEM)}, true},
		"never in a cluster":      {nil, false},
		"reset by another":        {map[string]string{formerCA: string(otherCA.PEM)}, false},
		"in another cluster, now": {map[string]string{formerCA: string(clusterCA.PEM), "/etc/kubernetes/pki/ca.crt": string(otherCA.PEM)}, false},
	} {
		got, err := New().Inspect(t.Context(), Request{Executor: machine{files: c.files}.executor(), ClusterCA: pool})
		if err != nil || got.FormerMember != c.former {
			t.Errorf("%s: got %v, %v", name, got.FormerMember, err)
		}
	}
}

func TestOnlyTheKubesprayProfileFlushesTheFirewallAndOnlyIfAsked(t *testing.T) {
	for _, flush := range []bool{false, true} {
		for _, profile := range []Profile{ProfileKubeadm, ProfileKubespray} {
			m := machine{more: []record{rec("rules", "iptables", savedRules), rec("nftables", "table ip kube_vip_v4")}}
			p := m.plan(t, Request{Options: Options{Profile: profile, FlushFirewall: flush}})
			if !slices.Contains(actionNames(p), p.firewallAction()) || len(p.leftovers) != 2 {
				t.Errorf("%s, %t: actions %q, leftovers %q", profile, flush, actionNames(p), p.leftovers)
			}
			want := "-X KUBE-FIREWALL"
			if flush && profile == ProfileKubespray {
				want = ":INPUT ACCEPT"
			}
			wantMention(t, []string{fmt.Sprint(p.firewallCalls())}, want)
		}
	}
}

func TestAFileThatMayOpenTheClusterIsNamed(t *testing.T) {
	const entries = "contexts:\n- {name: c, context: {cluster: c, user: u}}\n" +
		"clusters:\n- {name: c, cluster: {%s}}\nusers:\n- {name: u, user: {%s}}"
	ourCA := "certificate-authority-data: " + encode(admin.CA)
	for name, c := range map[string]struct{ file, text, finding string }{
		"a token for a server that is not verified": {
			annsConfig, fmt.Sprintf(entries, "insecure-skip-tls-verify: true", "token: abc"), "which cluster its context c",
		},
		"certificates that are not embedded": {
			annsConfig, fmt.Sprintf(entries, "certificate-authority: /srv/ca.crt", "client-certificate: /srv/a.crt, client-key: /srv/a.key"),
			"which cluster its context c",
		},
		"a kubeconfig appended to another cluster's": {annsConfig, kubeconfig("theirs") + kubeconfig("ours"), "several kubeconfigs"},
		"another cluster's appended to a kubeconfig": {annsConfig, kubeconfig("ours") + kubeconfig("theirs"), "several kubeconfigs"},
		"a service account's token":                  {"/home/ann/.kube/token", "eyJhIjoxfQ.eyJiIjoyfQ.c2ln\n", "which cluster"},
		"a bootstrap token on its own":               {"/home/ann/.kube/join", "abcdef.0123456789abcdef\n", "which cluster"},
	} {
		t.Run(name, func(t *testing.T) {
			p := member(map[string]string{c.file: c.text}).plan(t, everything)
			wantErased(t, p, false, c.file)
			wantMention(t, p.warnings(), c.finding)
		})
	}
	t.Run("the token file of a user that is removed", func(t *testing.T) {
		p := member(map[string]string{annsConfig: fmt.Sprintf(entries, ourCA, "tokenFile: /srv/token")}).plan(t, everything)
		wantMention(t, p.followUps, "/srv/token")
	})
	t.Run("where a link in the cluster's directory leads", func(t *testing.T) {
		m := member(map[string]string{"/srv/k8s/admin.conf": kubeconfig("ours"), "/etc/kubernetes/ssl/sa.key": string(admin.Key)})
		m.links["/etc/kubernetes/admin.conf"], m.links["/etc/kubernetes/sa.pem"] = "/srv/k8s/admin.conf", "/etc/kubernetes/ssl/sa.key"
		warnings := m.plan(t, everything).warnings()
		if wantMention(t, warnings, "/srv/k8s/admin.conf"); len(warnings) != 1 {
			t.Errorf("findings: %q", warnings)
		}
	})
	t.Run("a key on a disk that is unmounted before the keys are erased", func(t *testing.T) {
		const key = "/etc/kubernetes/ssl/apiserver.key"
		m := member(map[string]string{key: string(admin.Key), "/etc/kubernetes/ssl/apiserver.crt": string(admin.Cert)})
		m.mounts = []string{"1 8:2 / /etc/kubernetes/ssl ext4"}
		wantMention(t, m.plan(t, everything).followUps, key)
	})
}

func TestAnotherClusterStaysAlthoughItsContextNamesThisClustersUser(t *testing.T) {
	// Merging two of kubeadm's kubeconfigs does this, since both users are kubernetes-admin.
	merged := strings.Replace(kubeconfig("ours", "theirs"), "user: theirs}", "user: ours}", 1)
	p := member(map[string]string{annsConfig: merged}).plan(t, everything)
	rest, err := clientcmd.Load(p.credentials[0].rest)
	if err != nil || rest.Clusters["theirs"] == nil || rest.AuthInfos["theirs"] == nil || rest.AuthInfos["ours"] != nil {
		t.Errorf("%v; the rest is\n%s", err, p.credentials[0].rest)
	}
}

func TestTheKeysThatEtcdsPodNamesGoOnlyWithThatEtcd(t *testing.T) {
	const key = "/srv/etcd/peer.key"
	m := machine{files: map[string]string{key: string(admin.Key), "/etc/kubernetes/manifests/etcd.yaml": strings.Replace(
		staticPod("--peer-key-file", key), "[x,", "[etcd, --data-dir=/var/lib/etcd, --cert-file=/etc/kubernetes/pki/etcd/server.crt,", 1)}}
	for _, wipe := range []bool{true, false} {
		wantErased(t, m.plan(t, Request{WipeEtcd: wipe}), wipe, key)
	}
}

func TestAnotherStaticPodsKeyGoesOnlyIfItsContentsShowTheCluster(t *testing.T) {
	const key, pod = "/etc/myapp/key.pem", `spec: {containers: [{command: [nginx, --tls-key, /in/key.pem, --tls-cert=/in/cert.pem],
  volumeMounts: [{name: v, mountPath: /in}]}], volumes: [{name: v, hostPath: {path: /etc/myapp}}]}`
	for name, c := range map[string]struct {
		text, cert []byte
		erased     bool
		finding    string
	}{
		"a key of another CA's":     {text: stranger.Key, cert: stranger.Cert},
		"a key without certificate": {text: stranger.Key, finding: key + " is left alone"},
		"a password":                {text: []byte("secret"), finding: key + " is left alone"},
		"a bootstrap token":         {text: []byte("token: abcdef.0123456789abcdef"), finding: key + " is left alone"},
		"another cluster's config":  {text: []byte(kubeconfig("theirs"))},
		"a key of the cluster's CA": {text: admin.Key, cert: admin.Cert, erased: true},
		"this cluster's kubeconfig": {text: []byte(kubeconfig("ours")), erased: true},
	} {
		for _, manifest := range []string{"myapp.yaml", "kube-apiserver-proxy.yaml", "etcd.yml"} {
			t.Run(name+" in "+manifest, func(t *testing.T) {
				p := member(map[string]string{
					"/etc/kubernetes/manifests/" + manifest: pod, key: string(c.text), "/etc/myapp/cert.pem": string(c.cert),
				}).plan(t, everything)
				wantErased(t, p, c.erased, key)
				wantErased(t, p, false, "/etc/myapp/cert.pem")
				if wantMention(t, p.warnings(), c.finding); c.finding == "" && len(p.findings) > 0 {
					t.Errorf("findings: %q", p.warnings())
				}
			})
		}
	}
	t.Run("one among the host's keys is not called the cluster's", func(t *testing.T) {
		const shared = "/etc/ssl/private/shop.key"
		p := member(map[string]string{
			"/etc/kubernetes/manifests/myapp.yaml": staticPod("--tls-key", shared), shared: string(stranger.Key),
		}).plan(t, everything)
		wantErased(t, p, false, shared)
		wantMention(t, p.warnings(), shared+" is left alone")
	})
}

func TestWhatAComponentOfTheClusterNamesIsErased(t *testing.T) {
	const file = "/srv/k8s/secret"
	for _, manifest := range []string{
		"kube-controller-manager.yaml", "kube-scheduler.manifest", "kube-vip.yml", "openstack-cloud-controller-manager.yaml",
		".kube-apiserver.yaml.stopped", "kube-apiserver.yaml.12.2026~",
	} {
		t.Run(manifest, func(t *testing.T) {
			pod := staticPod("--cloud-config", file)
			wantErased(t, member(map[string]string{
				"/etc/kubernetes/manifests/" + manifest: pod, "/etc/kubernetes/manifests/myapp.yaml": pod, file: "password=x",
			}).plan(t, everything), true, file)
		})
	}
}

func TestACopyOfItsManifestDoesNotCostAnEtcdThatStaysItsKey(t *testing.T) {
	const key, manifest = "/srv/etcd/peer.key", "/etc/kubernetes/manifests/etcd.yaml"
	pod := staticPod("--peer-key-file", key)
	for _, cert := range [][]byte{nil, admin.Cert} {
		m := member(map[string]string{
			key: string(admin.Key), "/etc/kubernetes/peer.crt": string(cert), manifest: pod, manifest + ".bak": pod,
		})
		wantErased(t, m.plan(t, Request{}), false, key)
	}
}
