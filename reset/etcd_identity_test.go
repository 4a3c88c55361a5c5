package reset

import (
	"crypto/x509"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
)

func TestOnlyAnEtcdThatTheClustersCAIssuedIsWiped(t *testing.T) {
	ours, namesake := etcdtest.NewAuthority("etcd-ca"), etcdtest.NewAuthority("etcd-ca")
	pool := ours.Issue("client").TLS().RootCAs
	for name, c := range map[string]struct {
		cert  []byte
		cas   []*x509.CertPool
		wiped bool
	}{
		"the cluster's":                 {ours.Issue("member").Cert, []*x509.CertPool{pool}, true},
		"the events cluster's":          {ours.Issue("member").Cert, []*x509.CertPool{nil, x509.NewCertPool(), pool}, true},
		"one that has expired":          {ours.IssueExpired("member").Cert, []*x509.CertPool{pool}, true},
		"a CA of the same name":         {namesake.Issue("member").Cert, []*x509.CertPool{pool}, false},
		"our CA later in the same file": {append(namesake.Issue("member").Cert, ours.PEM...), []*x509.CertPool{pool}, false},
		"no certificate":                {[]byte("garbage"), []*x509.CertPool{pool}, false},
		"a cluster without TLS":         {ours.Issue("member").Cert, []*x509.CertPool{x509.NewCertPool()}, false},
		"WipeEtcd alone":                {namesake.Issue("member").Cert, nil, true},
	} {
		t.Run(name, func(t *testing.T) {
			req := everything
			req.EtcdCAs = c.cas
			p := node(map[string]string{"/etc/ssl/etcd/ssl/member-cp1.pem": string(c.cert)}).plan(t, req)
			wantDeleted(t, p, c.wiped, "/var/lib/etcd/member/db", etcdEnv, "/etc/ssl/etcd/ssl/ca.pem", "/etc/systemd/system/etcd.service")
			if stopped, warned := len(p.etcdUnitsToStop()) > 0, len(p.findings) > 0; stopped != c.wiped || warned == c.wiped {
				t.Errorf("stopped is %t, and the warnings are %q", stopped, p.warnings())
			}
		})
	}
}

func TestWipeEtcdAloneTakesTheMainAndTheEventsEtcdOfOneCA(t *testing.T) {
	ca := etcdtest.NewAuthority("etcd-ca")
	p := node(map[string]string{
		"/etc/ssl/etcd/ssl/member-cp1.pem": string(ca.Issue("main").Cert), "/etc/ssl/etcd/ssl/member-events.pem": string(ca.Issue("events").Cert),
		etcdEventsEnv: "ETCD_CERT_FILE=/etc/ssl/etcd/ssl/member-events.pem\nETCD_DATA_DIR=/var/lib/etcd-events", "/var/lib/etcd-events/member/db": "",
	}).plan(t, everything)
	wantDeleted(t, p, true, "/var/lib/etcd/member/db", "/var/lib/etcd-events/member/db")
}
