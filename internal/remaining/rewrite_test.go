package remaining

import (
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
)

var gone = address.Set{}.With("10.0.0.2", "2001:db8::2", "cp2")

func TestRewrite(t *testing.T) {
	for name, tc := range map[string]struct {
		kind     kubeadm.Kind
		in, want string
		sole     bool
	}{
		"etcd servers, and not those that begin alike": {kind: kubeadm.APIServerManifest,
			in:   "    - --etcd-servers=https://10.0.0.21:2379,https://10.0.0.2:2379\n    - --etcd-cafile=/x\n",
			want: "    - --etcd-servers=https://10.0.0.21:2379\n    - --etcd-cafile=/x\n"},
		"the events override, quoted, in another IPv6 spelling": {kind: kubeadm.APIServerManifest,
			in:   `- "--etcd-servers-overrides=/events#https://[2001:DB8:0::2]:2383;https://[2001:db8::3]:2383"`,
			want: `- "--etcd-servers-overrides=/events#https://[2001:db8::3]:2383"`},
		"the only etcd server stays": {kind: kubeadm.APIServerManifest, sole: true,
			in: "- --etcd-servers=https://cp2:2379", want: "- --etcd-servers=https://cp2:2379"},
		"a static etcd's peers": {kind: kubeadm.EtcdManifest,
			in:   "- --initial-cluster=cp2=https://10.0.0.2:2380,cp3=https://10.0.0.3:2380\n- --initial-cluster-state=existing",
			want: "- --initial-cluster=cp3=https://10.0.0.3:2380\n- --initial-cluster-state=existing"},
		"an environment file with CRLF and a comment": {kind: kubeadm.EtcdEnv,
			in:   "#ETCD_INITIAL_CLUSTER=b=https://10.0.0.2:2380\r\nETCD_INITIAL_CLUSTER=\"a=https://10.0.0.1:2380,b=https://10.0.0.2:2380\"\r\n",
			want: "#ETCD_INITIAL_CLUSTER=b=https://10.0.0.2:2380\r\nETCD_INITIAL_CLUSTER=\"a=https://10.0.0.1:2380\"\r\n"},
		"nginx with a server a line": {kind: kubeadm.Nginx,
			in:   "upstream a {\n    server 10.0.0.2:6443;\n    server 10.0.0.21:6443;\n}\nserver {\n listen 6443;\n}\n",
			want: "upstream a {\n    server 10.0.0.21:6443;\n}\nserver {\n listen 6443;\n}\n"},
		"nginx on one line": {kind: kubeadm.Nginx,
			in:   "upstream a { server 10.0.0.2:6443 max_fails=0; server 10.0.0.3:6443; }\nserver { listen 1; }",
			want: "upstream a { server 10.0.0.3:6443; }\nserver { listen 1; }"},
		"nginx keeps its last upstream": {kind: kubeadm.Nginx, sole: true,
			in: "upstream a { server 10.0.0.2:6443; }", want: "upstream a { server 10.0.0.2:6443; }"},
		"haproxy": {kind: kubeadm.HAProxy,
			in:   "  default-server inter 15s\n  server cp1 10.0.0.1:6443 check\n  server cp2 [2001:db8::2]:6443 check\n",
			want: "  default-server inter 15s\n  server cp1 10.0.0.1:6443 check\n"},
		"a kubeconfig": {kind: kubeadm.Kubeconfig,
			in: "    server: https://10.0.0.2:6443\n", want: "    server: https://10.0.0.3:6443\n"},
		"kubeadm's settings, with unknown fields and a second document": {kind: kubeadm.Config,
			in: "controlPlaneEndpoint: 10.0.0.2:6443\nnovel: true\napiServer:\n  certSANs:\n  - cp2\n  - lb.example\n" +
				"  extraArgs:\n  - name: etcd-servers\n    value: https://cp2:2379,https://cp3:2379\n" +
				"etcd:\n  external:\n    endpoints: ['https://10.0.0.2:2379', 'https://10.0.0.3:2379']\n---\nkind: Other\n",
			want: "controlPlaneEndpoint: 10.0.0.3:6443\nnovel: true\napiServer:\n  certSANs:\n  - lb.example\n" +
				"  extraArgs:\n  - name: etcd-servers\n    value: https://cp3:2379\n" +
				"etcd:\n  external:\n    endpoints: ['https://10.0.0.3:2379']\n---\nkind: Other\n"},
	} {
		t.Run(name, func(t *testing.T) {
			change, found := rewrite(kubeadm.File{Kind: tc.kind, Content: tc.in}, gone, "10.0.0.3:6443")
			if !found || change.result != tc.want || change.byHand != tc.sole {
				t.Errorf("found %v, sole %v, edits %q:\n%s\nwant:\n%s", found, change.byHand, change.steps, change.result, tc.want)
			}
		})
	}
}

func TestASharedNameOrVirtualIPIsLeftAlone(t *testing.T) {
	for _, file := range []kubeadm.File{
		{Kind: kubeadm.Kubeconfig, Content: "server: https://lb.example:6443"},
		{Kind: kubeadm.Kubeconfig, Content: "# server: https://10.0.0.2:6443\nserver: https://127.0.0.1:6443"},
		{Kind: kubeadm.Config, Content: "controlPlaneEndpoint:   10.0.0.200:6443"},
		{Kind: kubeadm.Config, Content: "controlPlaneEndpoint: 10.0.0.2:6443\n---\n[broken"},
	} {
		if change, found := rewrite(file, gone, "10.0.0.3:6443"); found || change.result != file.Content {
			t.Errorf("%q became %q", file.Content, change.result)
		}
	}
}

func FuzzRewriteChangesOnlyWhatItReports(f *testing.F) {
	f.Add(uint8(kubeadm.Nginx), "server 10.0.0.2:1; server b;")
	f.Add(uint8(kubeadm.Config), "a: &x {endpoints: [cp2, b]}\nb: *x\ncertSANs: {cp2: 1}")
	f.Add(uint8(kubeadm.APIServerManifest), "--etcd-servers-overrides=#;,cp2#cp2;a")
	f.Fuzz(func(t *testing.T, kind uint8, content string) {
		change, found := rewrite(kubeadm.File{Kind: kubeadm.Kind(kind) % (kubeadm.OtherText + 1), Content: content}, gone, "10.0.0.3:6443")
		if !found && change.result != content {
			t.Errorf("%q silently became %q", content, change.result)
		}
	})
}

func TestRedirectPutsTheSuccessorInPlaceOfAGoneUpstream(t *testing.T) {
	gone := address.Set{"10.0.0.2"}
	for kind, c := range map[kubeadm.Kind][2]string{
		kubeadm.Nginx:   {"upstream a { server 10.0.0.2:6443 max_fails=0; server 10.0.0.21:6443; }", "upstream a { server [fd00::3]:6443 max_fails=0; server 10.0.0.21:6443; }"},
		kubeadm.HAProxy: {"  # server x 10.0.0.2:6443\n  server 10.0.0.2:6443 10.0.0.2:6443 check\n", "  # server x 10.0.0.2:6443\n  server 10.0.0.2:6443 [fd00::3]:6443 check\n"},
	} {
		if got := redirect(kubeadm.File{Kind: kind, Content: c[0]}, gone, "[fd00::3]:6443").result; got != c[1] {
			t.Errorf("got %q, want %q", got, c[1])
		}
	}
}

func TestAddressesAreFoundInAnyText(t *testing.T) {
	for text, want := range map[string]string{
		"--master=https://10.0.0.2:6443/api, then 10.0.0.21.":     "10.0.0.21 10.0.0.2:6443",
		"socat TCP:10.0.0.2:6443 TCP6:[2001:DB8::2]:6443":         "10.0.0.2:6443 [2001:DB8::2]:6443",
		`{"to":[10.0.0.2:6443,cp2:6443],"ip":"2001:db8::2"}`:      "10.0.0.2:6443 2001:db8::2 cp2:6443",
		"allow 10.0.0.2/32;\r\nhost: cp2.example\r\nuser: cp2":    "10.0.0.2 cp2.example",
		"# 10.0.0.2\n  bind 10.0.0.9:6443\nto 127.0.0.1:6443 ::1": "",
	} {
		if got := strings.Join(addressesIn(text), " "); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
