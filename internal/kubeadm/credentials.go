package kubeadm

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
)

func (h *Host) clusterCAPaths() []string {
	return []string{path.Join(h.layout.KubeCertDir, "ca.crt"), h.kube("pki/ca.crt")}
}

func (h *Host) etcdCAPaths() []string {
	return []string{path.Join(h.layout.EtcdCertDir, "ca.pem"), path.Join(h.layout.KubeCertDir, "etcd/ca.crt"), h.kube("pki/etcd/ca.crt")}
}

// Owner says which cluster's CA a host has.
type Owner int

// The owners.
const (
	Nobody Owner = iota
	Ours
	Another
)

// ClusterOwner compares the host's Kubernetes CA with ours.
func (h *Host) ClusterOwner(ours *x509.CertPool) Owner { return h.owner(h.clusterCAPaths(), ours) }

// EtcdOwner compares the host's etcd CAs with ours. One that is ours is enough, because the host may
// run another cluster's etcd as well.
func (h *Host) EtcdOwner(ours *x509.CertPool) Owner {
	paths := h.etcdCAPaths()
	if slices.ContainsFunc(paths, func(p string) bool { return h.owner([]string{p}, ours) == Ours }) {
		return Ours
	}
	return h.owner(paths, ours)
}

// EtcdCA returns the CA that the settings of the host's member with these peer URLs name, or else the
// only etcd CA that the host holds. It is nil if there is neither.
func (h *Host) EtcdCA(isMember func(peerURLs []string) bool) *x509.CertPool {
	peerURLs := h.etcdValues("initial-advertise-peer-urls")
	for i, ca := range h.etcdValues("trusted-ca-file") {
		if ca != "" && isMember(SplitList(peerURLs[i])) {
			pool, _ := cert.NewPoolFromBytes([]byte(h.files[ca]))
			return pool
		}
	}
	var only *x509.CertPool
	for _, p := range h.etcdCAPaths() {
		pool, err := cert.NewPoolFromBytes([]byte(h.files[p]))
		if err != nil {
			continue
		}
		if only != nil && !only.Equal(pool) {
			return nil
		}
		only = pool
	}
	return only
}

// owner takes any CA that is not provably ours for another's.
func (h *Host) owner(paths []string, ours *x509.CertPool) Owner {
	owner := Nobody
	for _, p := range paths {
		if !h.has(p) {
			continue
		}
		if !hasAnyOf(h.files[p], ours) {
			return Another
		}
		owner = Ours
	}
	return owner
}

// hasAnyOf wants a certificate itself in the pool: a company's root may have signed other clusters' CAs too.
func hasAnyOf(bundle string, pool *x509.CertPool) bool {
	certs, _ := cert.ParseCertsPEM([]byte(bundle))
	return pool != nil && slices.ContainsFunc(certs, func(c *x509.Certificate) bool {
		with := pool.Clone()
		with.AddCert(c)
		return with.Equal(pool)
	})
}

// AdminConfig returns the credentials in admin.conf. It takes embedded ones only: a path or a
// command in another machine's file must not be followed on this one.
func (h *Host) AdminConfig() (*rest.Config, error) {
	name := h.kube("admin.conf")
	if !h.has(name) {
		return nil, fmt.Errorf("it has no %s", name)
	}
	file, err := clientcmd.Load([]byte(h.files[name]))
	if err != nil { // the parser's words may quote a key
		return nil, fmt.Errorf("its %s is not a valid kubeconfig", name)
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil || file.Clusters[current.Cluster] == nil || file.AuthInfos[current.AuthInfo] == nil {
		return nil, fmt.Errorf("its %s has a missing or incomplete current context", name)
	}
	cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
	if len(cluster.CertificateAuthorityData) == 0 || len(user.ClientKeyData) == 0 && user.Token == "" {
		return nil, fmt.Errorf("its %s has no embedded credentials", name)
	}
	if certs, _ := cert.ParseCertsPEM(user.ClientCertificateData); len(certs) > 0 {
		if err := checkExpiry(certs[0], name, "kubeadm certs renew admin.conf"); err != nil {
			return nil, err
		}
	}
	return &rest.Config{Host: cluster.Server, BearerToken: user.Token, TLSClientConfig: rest.TLSClientConfig{
		CAData: cluster.CertificateAuthorityData, CertData: user.ClientCertificateData, KeyData: user.ClientKeyData,
	}}, nil
}

// EtcdTLS reads the host's own etcd client certificate, wherever its layout keeps one.
func (h *Host) EtcdTLS(ctx context.Context, host executor.Executor, name string) (*tls.Config, error) {
	admin := path.Join(h.layout.EtcdCertDir, "admin-"+name)
	candidates := slices.DeleteFunc([][]string{ // CA, certificate, key
		{h.env(etcdEnv, "ETCDCTL_CACERT"), h.env(etcdEnv, "ETCDCTL_CERT"), h.env(etcdEnv, "ETCDCTL_KEY")},
		{h.APIServer["etcd-cafile"], h.APIServer["etcd-certfile"], h.APIServer["etcd-keyfile"]},
		{h.etcdCAPaths()[0], admin + ".pem", admin + "-key.pem"},
		{h.Etcd["trusted-ca-file"], h.Etcd["cert-file"], h.Etcd["key-file"]},
		{h.env(etcdEnv, "ETCD_TRUSTED_CA_FILE"), h.env(etcdEnv, "ETCD_CERT_FILE"), h.env(etcdEnv, "ETCD_KEY_FILE")},
	}, func(paths []string) bool {
		return slices.ContainsFunc(paths, func(p string) bool { return !path.IsAbs(p) })
	})
	files, err := probe(ctx, host, slices.Concat(candidates...))
	if err != nil {
		return nil, err
	}
	// The host may have another cluster's etcd too. The API server's CA shows which is this cluster's.
	if ours, err := cert.NewPoolFromBytes([]byte(files[h.APIServer["etcd-cafile"]])); err == nil {
		candidates = slices.DeleteFunc(candidates, func(c []string) bool { return !hasAnyOf(files[c[0]], ours) })
	}
	var expired error
	for _, c := range candidates {
		roots := x509.NewCertPool()
		pair, err := tls.X509KeyPair([]byte(files[c[1]]), []byte(files[c[2]]))
		if err != nil || !roots.AppendCertsFromPEM([]byte(files[c[0]])) {
			continue
		}
		if err = checkExpiry(pair.Leaf, c[1], "kubeadm certs renew all, or with the tool that issued it"); err == nil {
			return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, nil
		}
		expired = cmp.Or(expired, err)
	}
	return nil, cmp.Or(expired, errors.New("it has no etcd client certificate"))
}

func checkExpiry(c *x509.Certificate, file, renewal string) error {
	if time.Now().Before(c.NotAfter) {
		return nil
	}
	return reason.Mark(fmt.Errorf("the certificate in %s expired on %s; renew it on that host with %s",
		file, c.NotAfter.Format(time.DateOnly), renewal), reason.ErrPermanent)
}
