//go:build e2e

package wide_test

import "github.com/kubenoderemove/kube-noderemove/internal/lab"

// variant is what a test has to know about one of the lab's variants.
type variant struct {
	// proof has a script for some of the hosts, which fails unless the host is what the variant claims.
	proof map[string]string
	// etcdOnly is a host that runs etcd and no kubelet.
	etcdOnly string
	// plainKubeadm has no inventory, and a load balancer with a virtual address.
	plainKubeadm bool
	eventsEtcd   bool
	haproxyPod   bool
}

var variants = map[string]variant{
	"kubeadm": {
		plainKubeadm: true,
		proof: map[string]string{
			"cp1": `test -z "$(command -v crictl etcdctl)"
				test -f /etc/kubernetes/manifests/etcd.yaml
				test -f /etc/kubernetes/pki/etcd/ca.key
				test ! -e /etc/kubernetes/ssl
				ip address | grep -F ` + lab.VirtualAddress,
			"w1": `test -z "$(command -v crictl)"
				grep -F ` + lab.VirtualAddress + `:8443 /etc/kubernetes/kubelet.conf`,
		},
	},
	"oldest": {
		etcdOnly: "e1", eventsEtcd: true, haproxyPod: true,
		proof: map[string]string{
			"e1": `test -z "$(command -v kubelet containerd)"
				etcd --version | grep -F 'Version: 3.4.'
				systemctl is-active etcd-events
				. /etc/etcd-events.env
				export ETCDCTL_CACERT ETCDCTL_CERT ETCDCTL_KEY ETCDCTL_ENDPOINTS
				etcdctl get --prefix --keys-only --limit 1 /registry/events/ | grep registry`,
			"cp1": `curl -sk https://localhost:6443/version | grep -F '"v1.29.'`,
			"w1": `kubelet --version | grep -F v1.29.
				pgrep -x haproxy`,
		},
	},
	"ipv6": {
		proof: map[string]string{"cp1": ipv6Proof, "w1": ipv6Proof},
	},
}

const ipv6Proof = `test -z "$(ip -4 address show scope global)"
	ip6tables-save | grep KUBE-SVC
	crictl version | grep -E 'RuntimeVersion: +v?2\.'
	test "$(stat -f -c %T /sys/fs/cgroup)" = cgroup2fs
	grep -x 'populated 1' /sys/fs/cgroup/kubepods.slice/cgroup.events`
