package noderemove_test

import (
	"crypto/x509"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

func TestAResetIsToldWhichEtcdIsTheClusters(t *testing.T) {
	for _, action := range []string{"stop the kubelet", "delete state and settings", "delete the cluster's CA"} {
		simulate(t, "beside another cluster's, also on a rerun after a failure to "+action, usual, func(w *world) {
			ours := x509.NewCertPool()
			ours.AppendCertsFromPEM([]byte(w.Host("cp1").Machine().Files["/etc/ssl/etcd/ssl/ca.pem"]))
			w.write("cp3", "/etc/kubernetes/pki/etcd/ca.crt", string(etcdtest.NewAuthority("etcd-ca").PEM))
			w.failing(action, 1, &executor.ExitError{Status: 1})
			first, second := w.plan("cp3"), w.plan("cp3")
			requests := []*[]reset.Request{w.resetRequests(first), w.resetRequests(second)}
			w.fails(first, nil, "cp3: reset")
			w.succeeds(second)
			for i, made := range requests {
				if req := (*made)[0]; !req.WipeEtcd || len(req.EtcdCAs) != 1 || !req.EtcdCAs[0].Equal(ours) {
					w.Errorf("run %d: WipeEtcd is %t, with %d CAs", i+1, req.WipeEtcd, len(req.EtcdCAs))
				}
			}
		})
	}
}
