package etcdtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Authority is a certificate authority that lives in memory.
type Authority struct {
	// PEM is its certificate.
	PEM  []byte
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// Credentials are a certificate for both ends of a connection, its key and its CA, in PEM.
type Credentials struct{ CA, Cert, Key []byte }

// NewAuthority returns a new self-signed authority.
func NewAuthority(name string) *Authority {
	a := &Authority{cert: template(name), key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	a.cert.IsCA, a.cert.KeyUsage = true, x509.KeyUsageCertSign
	a.PEM = a.sign(a.cert, a.key)
	return a
}

// Issue returns credentials that are good for these IP addresses.
func (a *Authority) Issue(name string, ips ...string) Credentials {
	return a.issue(template(name), ips)
}

// IssueExpired returns credentials that expired in 1999.
func (a *Authority) IssueExpired(name string) Credentials {
	cert := template(name)
	cert.NotAfter = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)
	return a.issue(cert, nil)
}

func (a *Authority) issue(cert *x509.Certificate, ips []string) Credentials {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	cert.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	for _, ip := range ips {
		cert.IPAddresses = append(cert.IPAddresses, net.ParseIP(ip))
	}
	return Credentials{
		CA: a.PEM, Cert: a.sign(cert, key),
		Key: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}
}

// TLS presents the certificate, and trusts the CA alone.
func (c Credentials) TLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.CA)
	return &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{must(tls.X509KeyPair(c.Cert, c.Key))}, MinVersion: tls.VersionTLS12}
}

func (a *Authority) sign(cert *x509.Certificate, key *ecdsa.PrivateKey) []byte {
	der := must(x509.CreateCertificate(rand.Reader, cert, a.cert, key.Public(), a.key))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// template is valid on the real clock, and on that of testing/synctest, which starts in 2000.
func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature,
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC),
	}
}

// must is for calls that fail only on arguments that this package never passes.
func must[T any](value T, err error) T {
	if err != nil {
		panic("etcdtest: " + err.Error())
	}
	return value
}
