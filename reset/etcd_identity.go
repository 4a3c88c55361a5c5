package reset

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"path"
	"slices"
	"strings"
	"time"
)

// clusterEtcds picks the settings of the cluster's own etcds from those of all the host's.
func (p *plan) clusterEtcds(all []settingsFile) []settingsFile {
	if !p.WipeEtcd {
		return nil
	}
	installed := where(all, p.setUpByInstaller)
	if len(p.EtcdCAs) > 0 {
		return where(installed, func(file settingsFile) bool {
			if cert := p.serverCertificate(file); cert != nil {
				return issuedByAny(cert, p.EtcdCAs)
			}
			return p.isErased(file)
		})
	}
	if len(installed) > 1 && p.haveDifferentIssuers(installed) {
		return nil
	}
	return installed
}

// setUpByInstaller reports whether settings show an etcd of Kubespray's or kubeadm's. A static pod is
// among the cluster's manifests. Anyone may write /etc/etcd.env, so there the certificate's name must show it.
func (p *plan) setUpByInstaller(file settingsFile) bool {
	certs := file.values(etcdCertSetting)
	kubeDirs := []string{kubeadmConfigDir, path.Clean(p.layout.KubeConfigDir), path.Clean(p.layout.KubeCertDir)}
	for _, cert := range certs {
		kubeadms := strings.HasSuffix(cert, "/etcd/server.crt") && (file.isManifest() || isInsideAny(cert, kubeDirs))
		if !kubeadms && !matchesAny(path.Base(cert), "member-*.pem") {
			return false
		}
	}
	return (file.isManifest() || len(certs) > 0) && len(file.values(etcdWithoutTLS)) == 0
}

// serverCertificate is nil if the settings name none that can be read. The CA that an etcd trusts
// would be weaker evidence: another cluster's etcd may accept this cluster's clients.
func (p *plan) serverCertificate(file settingsFile) *x509.Certificate {
	paths := etcdPaths(file, etcdCertSetting, "--cert-file")
	if len(paths) == 0 {
		return nil
	}
	at := paths[len(paths)-1]                           // the last setting wins
	if cert, known := p.facts.certificates[at]; known { // it is read once, because the reset deletes it
		return cert
	}
	return ask(p, p.facts.certificates, "certificate", at)
}

// isErased reports whether an etcd's data is gone. Without its certificate too, its settings are
// only what an interrupted reset left behind.
func (p *plan) isErased(file settingsFile) bool {
	dirs := etcdDirs(file)
	return len(dirs) > 0 && len(etcdPaths(file, etcdCertSetting, "--cert-file")) > 0 &&
		!slices.ContainsFunc(dirs, func(dir string) bool {
			return slices.ContainsFunc(p.list(dir), func(name string) bool { return matchesAny(name, etcdData) })
		})
}

func (p *plan) haveDifferentIssuers(files []settingsFile) bool {
	var certs []*x509.Certificate
	for _, file := range files {
		if cert := p.serverCertificate(file); cert != nil {
			certs = append(certs, cert)
		}
	}
	return slices.ContainsFunc(certs, func(c *x509.Certificate) bool {
		return !bytes.Equal(c.RawIssuer, certs[0].RawIssuer) || !bytes.Equal(c.AuthorityKeyId, certs[0].AuthorityKeyId)
	})
}

// issuedByAny follows no intermediate, since a company's root may have signed other clusters' CAs too.
// A certificate that has expired, as on a host that was long off, still shows whose it is.
func issuedByAny(cert *x509.Certificate, pools []*x509.CertPool) bool {
	at := time.Now()
	if at.After(cert.NotAfter) {
		at = cert.NotAfter
	} else if at.Before(cert.NotBefore) {
		at = cert.NotBefore
	}
	return slices.ContainsFunc(pools, func(pool *x509.CertPool) bool {
		if pool == nil { // Verify would take the system's roots
			return false
		}
		_, err := cert.Verify(x509.VerifyOptions{Roots: pool, CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
		return err == nil
	})
}

// parseCertificate returns the first certificate of a PEM file, or nil.
func parseCertificate(text string) *x509.Certificate {
	block, rest := pem.Decode([]byte(text))
	for block != nil && block.Type != "CERTIFICATE" {
		block, rest = pem.Decode(rest)
	}
	if block == nil {
		return nil
	}
	cert, _ := x509.ParseCertificate(block.Bytes)
	return cert
}
