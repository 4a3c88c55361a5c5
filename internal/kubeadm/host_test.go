package kubeadm_test

import (
	"cmp"
	"context"
	"crypto/x509"
	"slices"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// answering plays a host that has these files, and the usual facts unless files names them too.
type answering map[string]string

func (files answering) Run(_ context.Context, cmd executor.Command) (executor.Result, error) {
	var out []string
	for _, name := range append([]string{"machine-id", "addresses", "kubelet"}, strings.Fields(string(cmd.Stdin))...) {
		if content, found := files[name]; found {
			out = append(out, name, content)
		}
	}
	out = append(out, "uid", cmp.Or(files["uid"], "0\n"), cmp.Or(files["end"], "end"), "", "")
	return executor.Result{Stdout: []byte(strings.Join(out, "\x00"))}, nil
}

func read(t *testing.T, host answering) *kubeadm.Host {
	t.Helper()
	facts, err := kubeadm.ReadHost(t.Context(), host, reset.Layout{})
	if err != nil {
		t.Fatal(err)
	}
	return facts
}

func TestAnAnswerThatCannotBeTrustedIsAnError(t *testing.T) {
	for words, host := range map[string]answering{
		"not run as root": {"uid": "1000\n"},
		"incomplete":      {"end": "en"},
		"larger than":     {"/etc/hosts": strings.Repeat("x", 1<<20+1)},
	} {
		if _, err := kubeadm.ReadHost(t.Context(), host, reset.Layout{}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}

func TestAddressesLeaveOutThoseOfKubeProxy(t *testing.T) {
	facts := read(t, answering{"addresses": "2: eth0 inet 192.0.2.1/24 x\n3: kube-ipvs0 inet 192.0.2.9/32 x\n2: eth0 inet6 2001:DB8:0::1/64 x\n"})
	if want := (address.Set{"192.0.2.1", "2001:db8::1"}); !slices.Equal(facts.Addresses, want) {
		t.Errorf("got %v, want %v", facts.Addresses, want)
	}
}

func TestAnAPIServerThatWasSetAsideIsStillKnown(t *testing.T) {
	const manifest = "spec: {containers: [{command: [kube-apiserver, --advertise-address=192.0.2.1]}]}"
	for path, stopped := range map[string]bool{"kube-apiserver.yaml": false, ".kube-apiserver.yaml.stopped": true} {
		facts := read(t, answering{"/etc/kubernetes/manifests/" + path: manifest})
		if facts.APIServer.APIEndpoint() != "192.0.2.1:6443" || facts.APIServerStopped != stopped {
			t.Errorf("%s: the flags are %v, and stopped is %t", path, facts.APIServer, facts.APIServerStopped)
		}
	}
}

func TestWhoseCAAHostHolds(t *testing.T) {
	ours, theirs := etcdtest.NewAuthority("kubernetes").PEM, etcdtest.NewAuthority("kubernetes").PEM
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(ours)
	const ssl, pki = "/etc/kubernetes/ssl/ca.crt", "/etc/kubernetes/pki/ca.crt"
	for name, c := range map[string]struct {
		host answering
		want kubeadm.Owner
	}{
		"none":            {answering{}, kubeadm.Nobody},
		"ours":            {answering{pki: string(ours)}, kubeadm.Ours},
		"in a bundle":     {answering{ssl: string(theirs) + string(ours)}, kubeadm.Ours},
		"a namesake":      {answering{ssl: string(theirs)}, kubeadm.Another},
		"one of each":     {answering{ssl: string(ours), pki: string(theirs)}, kubeadm.Another},
		"not a PEM block": {answering{ssl: "garbage"}, kubeadm.Another},
	} {
		if got := read(t, c.host).ClusterOwner(pool); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAnExpiredEtcdCertificateGivesWayToTheNext(t *testing.T) {
	authority := etcdtest.NewAuthority("etcd")
	expired, good := authority.IssueExpired("old"), authority.Issue("good")
	host := answering{
		"/etc/etcd.env": "ETCDCTL_CACERT=/ca\nETCDCTL_CERT=/old\nETCDCTL_KEY=/old-key\nETCD_TRUSTED_CA_FILE=/ca\nETCD_CERT_FILE='/good'\nETCD_KEY_FILE=/good-key\n",
		"/ca":           string(authority.PEM), "/old": string(expired.Cert), "/old-key": string(expired.Key), "/good": string(good.Cert), "/good-key": string(good.Key),
	}
	if cfg, err := read(t, host).EtcdTLS(t.Context(), host, "cp1"); err != nil || cfg.Certificates[0].Leaf.Subject.CommonName != "good" {
		t.Errorf("the good certificate was not chosen: %v", err)
	}
	delete(host, "/good")
	if _, err := read(t, host).EtcdTLS(t.Context(), host, "cp1"); err == nil || !strings.Contains(err.Error(), "/old expired on 1999-01-01; renew") {
		t.Errorf("got %v", err)
	}
}

func TestAHostWithAnotherClustersEtcdBesideOurs(t *testing.T) {
	ours, theirs := etcdtest.NewAuthority("etcd").Issue("ours"), etcdtest.NewAuthority("etcd").Issue("theirs")
	const ourCA, theirCA = "/etc/kubernetes/pki/etcd/ca.crt", "/etc/ssl/etcd/ssl/ca.pem"
	pod := func(words string) string { return "spec: {containers: [{command: [" + words + "]}]}" }
	host := answering{
		"/etc/kubernetes/manifests/kube-apiserver.yaml": pod("kube-apiserver, --etcd-cafile=" + ourCA + ", --etcd-certfile=/ours, --etcd-keyfile=/our-key"),
		"/etc/kubernetes/manifests/etcd.yaml":           pod("etcd, '--initial-advertise-peer-urls=https://cp1:2380', --trusted-ca-file=" + ourCA),
		"/etc/etcd.env":                                 "ETCDCTL_CACERT=" + theirCA + "\nETCDCTL_CERT=/theirs\nETCDCTL_KEY=/their-key\n",

		ourCA: string(ours.CA), "/ours": string(ours.Cert), "/our-key": string(ours.Key),
		theirCA: string(theirs.CA), "/theirs": string(theirs.Cert), "/their-key": string(theirs.Key),
	}
	facts, pool := read(t, host), ours.TLS().RootCAs
	if cfg, err := facts.EtcdTLS(t.Context(), host, "cp1"); err != nil || !cfg.RootCAs.Equal(pool) {
		t.Errorf("the client does not trust the API server's etcd: %v", err)
	}
	if owner := facts.EtcdOwner(pool); owner != kubeadm.Ours {
		t.Errorf("the owner is %v", owner)
	}
	if !facts.EtcdCA(func(urls []string) bool { return slices.Contains(urls, "https://cp1:2380") }).Equal(pool) {
		t.Error("the CA is not the member's")
	}
	if facts.EtcdCA(func([]string) bool { return false }) != nil {
		t.Error("one of two CAs was guessed")
	}
}
