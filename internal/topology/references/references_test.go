package references

import (
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
)

var gone = address.Set{}.With("10.0.0.2", "2001:db8::2", "cp2")

func TestRewrite(t *testing.T) {
	for name, tc := range map[string]struct {
		kind     Kind
		in, want string
		sole     bool
	}{
		"etcd servers, and not those that begin alike": {kind: APIServerManifest,
			in:   "    - --etcd-servers=https://10.0.0.21:2379,https://10.0.0.2:2379\n    - --etcd-cafile=/x\n",
			want: "    - --etcd-servers=https://10.0.0.21:2379\n    - --etcd-cafile=/x\n"},
		"the events override, quoted, in another IPv6 spelling": {kind: APIServerManifest,
			in:   `- "--etcd-servers-overrides=/events#https://[2001:DB8:0::2]:2383;https://[2001:db8::3]:2383"`,
			want: `- "--etcd-servers-overrides=/events#https://[2001:db8::3]:2383"`},
		"the only etcd server stays": {kind: APIServerManifest, sole: true,
			in: "- --etcd-servers=https://cp2:2379", want: "- --etcd-servers=https://cp2:2379"},
		"a static etcd's peers": {kind: EtcdManifest,
			in:   "- --initial-cluster=cp2=https://10.0.0.2:2380,cp3=https://10.0.0.3:2380\n- --initial-cluster-state=existing",
			want: "- --initial-cluster=cp3=https://10.0.0.3:2380\n- --initial-cluster-state=existing"},
		"an environment file with CRLF and a comment": {kind: EtcdEnv,
			in:   "#ETCD_INITIAL_CLUSTER=b=https://10.0.0.2:2380\r\nETCD_INITIAL_CLUSTER=\"a=https://10.0.0.1:2380,b=https://10.0.0.2:2380\"\r\n",
			want: "#ETCD_INITIAL_CLUSTER=b=https://10.0.0.2:2380\r\nETCD_INITIAL_CLUSTER=\"a=https://10.0.0.1:2380\"\r\n"},
		"nginx with a server a line": {kind: Nginx,
			in:   "upstream a {\n    server 10.0.0.2:6443;\n    server 10.0.0.21:6443;\n}\nserver {\n listen 6443;\n}\n",
			want: "upstream a {\n    server 10.0.0.21:6443;\n}\nserver {\n listen 6443;\n}\n"},
		"nginx on one line": {kind: Nginx,
			in:   "upstream a { server 10.0.0.2:6443 max_fails=0; server 10.0.0.3:6443; }\nserver { listen 1; }",
			want: "upstream a { server 10.0.0.3:6443; }\nserver { listen 1; }"},
		"nginx keeps its last upstream": {kind: Nginx, sole: true,
			in: "upstream a { server 10.0.0.2:6443; }", want: "upstream a { server 10.0.0.2:6443; }"},
		"haproxy": {kind: HAProxy,
			in:   "  default-server inter 15s\n  server cp1 10.0.0.1:6443 check\n  server cp2 [2001:db8::2]:6443 check\n",
			want: "  default-server inter 15s\n  server cp1 10.0.0.1:6443 check\n"},
		"a kubeconfig": {kind: Kubeconfig,
			in: "    server: https://10.0.0.2:6443\n", want: "    server: https://10.0.0.3:6443\n"},
		"kubeadm's settings, with unknown fields and a second document": {kind: KubeadmConfig,
			in: "controlPlaneEndpoint: 10.0.0.2:6443\nnovel: true\napiServer:\n  certSANs:\n  - cp2\n  - lb.example\n" +
				"  extraArgs:\n  - name: etcd-servers\n    value: https://cp2:2379,https://cp3:2379\n" +
				"etcd:\n  external:\n    endpoints: ['https://10.0.0.2:2379', 'https://10.0.0.3:2379']\n---\nkind: Other\n",
			want: "controlPlaneEndpoint: 10.0.0.3:6443\nnovel: true\napiServer:\n  certSANs:\n  - lb.example\n" +
				"  extraArgs:\n  - name: etcd-servers\n    value: https://cp3:2379\n" +
				"etcd:\n  external:\n    endpoints: ['https://10.0.0.3:2379']\n---\nkind: Other\n"},
	} {
		t.Run(name, func(t *testing.T) {
			change, found := Rewrite(File{Kind: tc.kind, Content: tc.in}, gone, "10.0.0.3:6443")
			if !found || change.New != tc.want || change.Sole != tc.sole {
				t.Errorf("found %v, sole %v, edits %q:\n%s\nwant:\n%s", found, change.Sole, change.Edits, change.New, tc.want)
			}
		})
	}
}

func TestASharedNameOrVirtualIPIsLeftAlone(t *testing.T) {
	for _, file := range []File{
		{Kind: Kubeconfig, Content: "server: https://lb.example:6443"},
		{Kind: Kubeconfig, Content: "# server: https://10.0.0.2:6443\nserver: https://127.0.0.1:6443"},
		{Kind: KubeadmConfig, Content: "controlPlaneEndpoint:   10.0.0.200:6443"},
		{Kind: KubeadmConfig, Content: "controlPlaneEndpoint: 10.0.0.2:6443\n---\n[broken"},
	} {
		if change, found := Rewrite(file, gone, "10.0.0.3:6443"); found || change.New != file.Content {
			t.Errorf("%q became %q", file.Content, change.New)
		}
	}
}

func FuzzRewriteChangesOnlyWhatItReports(f *testing.F) {
	f.Add(uint8(Nginx), "server 10.0.0.2:1; server b;")
	f.Add(uint8(KubeadmConfig), "a: &x {endpoints: [cp2, b]}\nb: *x\ncertSANs: {cp2: 1}")
	f.Add(uint8(APIServerManifest), "--etcd-servers-overrides=#;,cp2#cp2;a")
	f.Fuzz(func(t *testing.T, kind uint8, content string) {
		change, found := Rewrite(File{Kind: Kind(kind) % (Addresses + 1), Content: content}, gone, "10.0.0.3:6443")
		if !found && change.New != content {
			t.Errorf("%q silently became %q", content, change.New)
		}
	})
}

func TestRedirectPutsTheSuccessorInPlaceOfAGoneUpstream(t *testing.T) {
	gone := address.Set{"10.0.0.2"}
	for kind, c := range map[Kind][2]string{
		Nginx:   {"upstream a { server 10.0.0.2:6443 max_fails=0; server 10.0.0.21:6443; }", "upstream a { server [fd00::3]:6443 max_fails=0; server 10.0.0.21:6443; }"},
		HAProxy: {"  # server x 10.0.0.2:6443\n  server 10.0.0.2:6443 10.0.0.2:6443 check\n", "  # server x 10.0.0.2:6443\n  server 10.0.0.2:6443 [fd00::3]:6443 check\n"},
	} {
		if got := Redirect(File{Kind: kind, Content: c[0]}, gone, "[fd00::3]:6443").New; got != c[1] {
			t.Errorf("got %q, want %q", got, c[1])
		}
	}
}
