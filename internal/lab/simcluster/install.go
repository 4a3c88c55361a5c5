package simcluster

import (
	"encoding/base64"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// Files of a host.
const (
	APIServerManifest        = manifestDir + "kube-apiserver.yaml"
	StoppedAPIServerManifest = manifestDir + ".kube-apiserver.yaml.stopped"
	EtcdManifest             = manifestDir + "etcd.yaml"
	ClusterCA                = "/etc/kubernetes/ssl/ca.crt"
	KubeletConf              = "/etc/kubernetes/kubelet.conf"
	EtcdData                 = "/var/lib/etcd/member"

	manifestDir = "/etc/kubernetes/manifests/"
	nginxConf   = "/etc/nginx/nginx.conf"
	etcdCA      = "/etc/ssl/etcd/ssl/ca.pem"
	etcdCert    = "/etc/ssl/etcd/ssl/member-host.pem"
	etcdKey     = "/etc/ssl/etcd/ssl/member-host-key.pem"
)

const (
	apiPort              = "6443"
	etcdPort, eventsPort = 2379, 2383
	argumentPrefix       = "    - "
)

// APIEndpoint is the host:port of the host's API server.
func (h *Host) APIEndpoint() string { return net.JoinHostPort(h.Address, apiPort) }

func (h *Host) url(port int) string {
	return "https://" + net.JoinHostPort(h.Address, strconv.Itoa(port))
}

func (c *Cluster) etcdURLs(port int) (urls []string) {
	for _, h := range c.with(noderemove.RoleEtcd) {
		urls = append(urls, h.url(port))
	}
	return urls
}

// install lays the host out as Kubespray does.
func (h *Host) install() {
	c, files := h.cluster, h.state.Files
	if h.isNode() {
		h.state.Kubelet = true
		files[ClusterCA], files[KubeletConf], files["/var/lib/kubelet"] = string(pki().kube.PEM), Kubeconfig("localhost:6443"), ""
	}
	if h.has(noderemove.RoleControlPlane) || h.has(noderemove.RoleEtcd) {
		creds := pki().etcdClient
		files[etcdCA], files[etcdCert], files[etcdKey] = string(creds.CA), string(creds.Cert), string(creds.Key)
	}
	if h.has(noderemove.RoleEtcd) {
		h.installEtcd()
	}
	if h.has(noderemove.RoleControlPlane) {
		files["/etc/kubernetes/admin.conf"] = Kubeconfig(h.APIEndpoint()) + adminCredentials(pki().admin)
		h.installStaticPod("kube-apiserver", h.apiServerArgs())
	} else if h.isNode() {
		files[manifestDir+"nginx-proxy.yml"], files[nginxConf] = "kind: Pod\n", "stream {\n  upstream kube_apiserver {\n"
		for _, cp := range c.with(noderemove.RoleControlPlane) {
			files[nginxConf] += "    server " + cp.APIEndpoint() + ";\n"
		}
		files[nginxConf] += "  }\n}\n"
	}
}

func (h *Host) installEtcd() {
	for _, e := range h.cluster.Etcd {
		h.state.Files["/var/lib/"+e.name+"/member"] = ""
		var peers []string
		for _, peer := range h.cluster.with(noderemove.RoleEtcd) {
			peers = append(peers, peer.Name+"="+peer.url(e.port+1))
		}
		var args []string
		var env string
		for _, setting := range [][2]string{
			{"advertise-client-urls", h.url(e.port)}, {"initial-advertise-peer-urls", h.url(e.port + 1)},
			{"initial-cluster", strings.Join(peers, ",")}, {"trusted-ca-file", etcdCA}, {"cert-file", etcdCert}, {"key-file", etcdKey},
			{"data-dir", "/var/lib/" + e.name},
		} {
			args = append(args, "--"+setting[0]+"="+setting[1])
			env += "ETCD_" + strings.ToUpper(strings.ReplaceAll(setting[0], "-", "_")) + "=" + setting[1] + "\n"
		}
		if h.cluster.cfg.Stacked && h.isNode() && e.port == etcdPort {
			h.installStaticPod("etcd", args)
		} else {
			h.state.Files["/etc/"+e.name+".env"] = env
		}
	}
}

func (h *Host) apiServerArgs() []string {
	c := h.cluster
	servers := strings.Join(c.etcdURLs(etcdPort), ",")
	if c.cfg.Stacked {
		servers = "https://127.0.0.1:2379"
	}
	args := []string{
		"--advertise-address=" + h.Address, "--etcd-servers=" + servers,
		"--etcd-cafile=" + etcdCA, "--etcd-certfile=" + etcdCert, "--etcd-keyfile=" + etcdKey,
	}
	if c.cfg.Events {
		args = append(args, "--etcd-servers-overrides=/events#"+strings.Join(c.etcdURLs(eventsPort), ";"))
	}
	return args
}

func (h *Host) installStaticPod(program string, args []string) {
	manifest := "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - command:\n"
	for _, arg := range append([]string{program}, args...) {
		manifest += argumentPrefix + arg + "\n"
	}
	manifest += "    volumeMounts: [{name: host, mountPath: /}]\n  volumes: [{name: host, hostPath: {path: /}}]\n"
	path := manifestDir + program + ".yaml"
	h.state.Files[path], h.staticPods[path] = manifest, &staticPod{original: manifest}
}

// Kubeconfig names the API server at a host:port, and no user.
func Kubeconfig(endpoint string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
clusters:
- name: cluster
  cluster:
    certificate-authority-data: %s
    server: https://%s
`, base64.StdEncoding.EncodeToString(pki().kube.PEM), endpoint)
}

// ExpireAdminConf gives a control plane an admin.conf whose certificate has expired.
func (h *Host) ExpireAdminConf() {
	h.Change(func(m *Machine) {
		m.Files["/etc/kubernetes/admin.conf"] = Kubeconfig(h.APIEndpoint()) + adminCredentials(pki().kube.IssueExpired("kubernetes-admin"))
	})
}

func adminCredentials(admin etcdtest.Credentials) string {
	return fmt.Sprintf(`current-context: admin
contexts:
- name: admin
  context: {cluster: cluster, user: admin}
users:
- name: admin
  user:
    client-certificate-data: %s
    client-key-data: %s
`, base64.StdEncoding.EncodeToString(admin.Cert), base64.StdEncoding.EncodeToString(admin.Key))
}

// Secrets are pieces of the hosts' private keys, in the forms in which they could leak.
func Secrets() (secrets []string) {
	for _, key := range [][]byte{pki().admin.Key, pki().etcdClient.Key} {
		secrets = append(secrets, strings.Split(string(key), "\n")[2], base64.StdEncoding.EncodeToString(key)[100:160])
	}
	return secrets
}
