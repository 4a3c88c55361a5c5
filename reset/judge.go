package reset

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

// kubespraySecrets have no form by which to know them, and no flag need name them.
const kubespraySecrets = `*cloud_config* *cloud-config* cloud.conf *.token known_tokens.csv known_users.csv`

const doubtOfOtherPod = "a static pod names it as a key or a token, but that pod is not known to be the cluster's"

var (
	kubeconfigText = regexp.MustCompile(`(?m)^clusters:|"clusters"\s*:`)
	privateKeyText = regexp.MustCompile(`(?m)^-----BEGIN [A-Z ]*PRIVATE KEY-----`)
	// secretText is a Secret's manifest, a service account's token, or a bootstrap token on its own.
	secretText = regexp.MustCompile(`(?m)^kind: *"?Secret\b|\beyJ[\w-]+\.eyJ[\w-]+\.|^[a-z0-9]{6}\.[a-z0-9]{16}\s*$`)
	// clusterSecretText is a bootstrap token, the key of kubeadm's uploaded certificates, or the keys that encrypt etcd's data.
	clusterSecretText = regexp.MustCompile(`[Tt]oken.*\b[a-z0-9]{6}\.[a-z0-9]{16}\b|certificateKey"?: *"?[0-9a-f]{64}|` +
		`(?m:^\W*kind"?: *"?EncryptionConfig)`)
)

// judge tells this cluster's credentials from other files by their contents.
type judge struct {
	found map[string]foundFile
	// caFiles are where the host has the cluster's CA.
	caFiles []string
	kubeCA  *x509.CertPool
	// issuers are kubeCA and the CAs of the cluster's etcd.
	issuers []*x509.CertPool
}

// verdict is what a file is. The zero value is a file that has nothing to do with the cluster.
type verdict struct {
	ours bool
	// rest is what must stay of a kubeconfig, and keyFiles are the keys and tokens that its removed users name.
	rest     []byte
	keyFiles []string
	// doubt says why the file, or what stays of it, could not be judged.
	doubt string
}

func (p *plan) newJudge() judge {
	j := judge{found: p.facts.found, caFiles: clusterCAs(p.layout), kubeCA: poolOf(p.facts.clusterCA())}
	j.issuers = append([]*x509.CertPool{j.kubeCA}, p.EtcdCAs...)
	for file, part := range map[string]part{
		path.Join(p.layout.EtcdCertDir, "ca.pem"):            partEtcdCerts,
		path.Join(p.layout.KubeConfigDir, "pki/etcd/ca.crt"): partKubeadmEtcdCerts,
	} {
		if len(p.EtcdCAs) == 0 && p.removes[part] {
			j.issuers = append(j.issuers, poolOf(j.found[p.look(file).real()].text))
		}
	}
	return j
}

// poolOf leaves out a CA that has issued another in the bundle: a company's root may have signed other clusters' CAs too.
func poolOf(bundle string) *x509.CertPool {
	pool := x509.NewCertPool()
	certs, _ := cert.ParseCertsPEM([]byte(bundle))
	for _, ca := range certs {
		if !slices.ContainsFunc(certs, func(c *x509.Certificate) bool { return !c.Equal(ca) && c.CheckSignatureFrom(ca) == nil }) {
			pool.AddCert(ca)
		}
	}
	return pool
}

// holdsCA reports whether a pool has one of a bundle's certificates.
func holdsCA(pool *x509.CertPool, bundle string) bool {
	certs, _ := cert.ParseCertsPEM([]byte(bundle))
	return pool != nil && slices.ContainsFunc(certs, func(c *x509.Certificate) bool {
		with := pool.Clone()
		with.AddCert(c)
		return with.Equal(pool)
	})
}

// judge needs no proof for a file that is doomed, which means that the table deletes it anyway.
func (j judge) judge(file string, found foundFile, at place, doomed bool) verdict {
	text := found.text
	isKey, isKubeconfig := privateKeyText.MatchString(text), kubeconfigText.MatchString(text)
	switch {
	case found.unread != "":
		return verdict{doubt: found.unread}
	case at.origin == namedByComponent, doomed && (isKey || isKubeconfig):
		return verdict{ours: true}
	case isKubeconfig, at.origin == inHome && path.Base(file) == "config":
		return j.kubeconfig(file, text)
	case isKey:
		return j.key(text)
	case at.origin == inClusterDir && (clusterSecretText.MatchString(text) || matchesAny(path.Base(file), kubespraySecrets)):
		return verdict{ours: true}
	case clusterSecretText.MatchString(text) || secretText.MatchString(text):
		return verdict{doubt: "nothing shows which cluster its secret belongs to"}
	case strings.HasPrefix(text, "-----BEGIN CERTIFICATE-") && parseCertificate(text) == nil:
		return verdict{doubt: "it is not a valid certificate"}
	case at.origin == namedByOtherPod:
		return verdict{doubt: doubtOfOtherPod}
	}
	return verdict{}
}

// key goes by the key's certificate, which may be in any file that was found.
func (j judge) key(text string) verdict {
	v := verdict{doubt: "it is a private key without a certificate that shows whose it is"}
	for _, other := range j.found {
		if parseCertificate(other.text) == nil {
			continue
		}
		pair, err := tls.X509KeyPair([]byte(other.text), []byte(text))
		if err != nil {
			continue
		}
		if issuedByAny(pair.Leaf, j.issuers) {
			return verdict{ours: true}
		}
		v = verdict{}
	}
	return v
}

// kubeconfig takes out the contexts for this cluster, and the clusters and users that no other context needs.
func (j judge) kubeconfig(file, text string) verdict {
	config, err := clientcmd.Load([]byte(text))
	if err != nil { // its message may quote a key
		return verdict{doubt: "it is not a valid kubeconfig"}
	}
	if strings.Count("\n"+text, "\nclusters:") > 1 { // only one of them has been loaded
		return verdict{doubt: "it is several kubeconfigs, one after another"}
	}
	var v verdict
	clusters, users := map[string]bool{}, map[string]bool{}
	hasCA, isUnproved := map[string]bool{}, map[string]bool{}
	for name, c := range config.Clusters {
		caFile := besides(file, c.CertificateAuthority)
		ca := string(c.CertificateAuthorityData) + j.found[caFile].text
		clusters[name], hasCA[name] = slices.Contains(j.caFiles, caFile) || holdsCA(j.kubeCA, ca), ca != ""
	}
	for name, u := range config.AuthInfos {
		c := parseCertificate(string(u.ClientCertificateData) + j.found[besides(file, u.ClientCertificate)].text)
		users[name] = c != nil && issuedByAny(c, j.issuers)
		isUnproved[name] = c == nil && u.Token+u.TokenFile+u.Password+u.ClientKey+string(u.ClientKeyData) != ""
	}
	removed := maps.Clone(config.Contexts)
	maps.DeleteFunc(config.Contexts, func(_ string, c *api.Context) bool { return clusters[c.Cluster] || users[c.AuthInfo] })
	maps.DeleteFunc(removed, func(name string, _ *api.Context) bool { return config.Contexts[name] != nil })
	for _, c := range removed {
		clusters[c.Cluster], users[c.AuthInfo] = clusters[c.Cluster] || !hasCA[c.Cluster], true
	}
	for _, name := range slices.Sorted(maps.Keys(config.Contexts)) {
		c := config.Contexts[name]
		clusters[c.Cluster], users[c.AuthInfo] = false, false
		if !hasCA[c.Cluster] && isUnproved[c.AuthInfo] {
			v.doubt = "nothing shows which cluster its context " + name + " opens"
		}
	}
	before := len(config.Clusters) + len(config.AuthInfos)
	maps.DeleteFunc(config.Clusters, func(name string, _ *api.Cluster) bool { return clusters[name] })
	for _, name := range slices.Sorted(maps.Keys(config.AuthInfos)) {
		if !users[name] {
			continue
		}
		if key := cmp.Or(config.AuthInfos[name].ClientKey, config.AuthInfos[name].TokenFile); key != "" {
			v.keyFiles = append(v.keyFiles, besides(file, key))
		}
		delete(config.AuthInfos, name)
	}
	left := len(config.Clusters) + len(config.AuthInfos)
	v.ours = left < before || len(removed) > 0
	if !v.ours || left+len(config.Contexts) == 0 {
		return v
	}
	if removed[config.CurrentContext] != nil {
		config.CurrentContext = "" // another one would send the next command to another cluster
	}
	v.rest, err = clientcmd.Write(*config)
	if err != nil {
		return verdict{doubt: "it cannot be written again without this cluster's entries"}
	}
	return v
}

// besides resolves a path in a kubeconfig as kubectl does.
func besides(kubeconfig, file string) string {
	if file == "" || path.IsAbs(file) {
		return file
	}
	return path.Join(path.Dir(kubeconfig), file)
}
