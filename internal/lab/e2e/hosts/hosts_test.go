//go:build e2e

// Package hosts_test removes hosts that the ordinary lab does not have: a QEMU guest with Debian's
// own kernel, and a host with Docker. `lab test --hosts` runs it.
package hosts_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

const (
	guest, dockerHost  = "w2", "w1"
	openPort, shutPort = "8098", "8099"
)

func use(t *testing.T) *lab.Lab {
	t.Helper()
	if lab.Variant() != "guest" {
		t.Fatal("this test needs the lab's variant guest: run `internal/lab/lab test --hosts`")
	}
	return lab.Use(t)
}

func TestAContainerOfTheHostsDockerStaysReachable(t *testing.T) {
	l := use(t)
	l.Sh(dockerHost, `systemctl start docker; docker load </opt/lab/images/busybox.tar
docker run --detach --name shop --publish 8080:8080 localhost/lab/busybox:1 sh -c 'echo open >/tmp/index.html; httpd -f -p 8080 -h /tmp'`)
	reachable := func() error {
		client := http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
		response, err := client.Get("http://" + net.JoinHostPort(lab.Address(dockerHost), "8080"))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); string(body) != "open\n" {
			return fmt.Errorf("it answered %q", body)
		}
		return nil
	}
	l.Eventually("the container answers", reachable)
	const docker = `docker inspect --format '{{.State.StartedAt}}' shop; iptables-save | grep -E '^-A.*(DOCKER|docker0)'`
	before := l.Sh(dockerHost, docker)

	report := l.Remove(l.Plan(dockerHost).ResetProfile(reset.ProfileKubespray))

	if err := reachable(); err != nil {
		t.Error(err)
	}
	if after := l.Sh(dockerHost, docker); after != before {
		t.Errorf("the container and its rules were\n%s\nand are\n%s", before, after)
	}
	if !strings.Contains(fmt.Sprint(report.Findings), "the container runtime is kept") {
		t.Errorf("findings: %v", report.Findings)
	}
	l.Sh(dockerHost, `docker run --rm localhost/lab/busybox:1 true; test ! -e /etc/kubernetes; test -z "$(iptables-save | grep KUBE-)"`)
}

// The second removal starts from the host that has joined again after the first.
func TestAGuestWithItsOwnKernel(t *testing.T) {
	l := use(t)
	l.Sh(guest, `test "$(stat -fc %T /sys/fs/cgroup)" = cgroup2fs; grep -qw memory /sys/fs/cgroup/kubepods.slice/cgroup.controllers
cp /etc/kubernetes/{kubeadm-config.yaml,manifests/nginx-proxy.yml} /opt
mkdir -p /srv/nfs; echo '/srv/nfs *(rw,no_root_squash,no_subtree_check,fsid=0)' >/etc/exports
printf '[nfsd]\ngrace-time=10\nlease-time=10\n' >/etc/nfs.conf`)
	l.Do("kubectl", "-n", "kube-system", "patch", "daemonset", "kube-proxy", "-p", `{"spec": {"template": {"spec": {"affinity": {"nodeAffinity":
		{"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions":
		[{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["w2"]}]}]}}}}}}}`)

	first := t.Run("IPVS, a live NFS server and ufw, in the kubeadm profile", func(t *testing.T) {
		l := l.For(t)
		l.Sh(guest, "ufw allow 22/tcp; ufw allow "+openPort+"/tcp; ufw default deny incoming; ufw --force enable")
		prepare(t, l, "ipvs", `test -e /sys/class/net/kube-ipvs0; ipvsadm --save -n | grep -q 10.233.0.1:443; ipset list -n | grep -q KUBE-`)
		const ownRules = `iptables-save | grep -E 'ufw|^:(INPUT|FORWARD) DROP' | sed 's/ \[.*//'`
		before := l.Sh(guest, ownRules)

		l.Remove(l.Plan(guest))

		if after := l.Sh(guest, ownRules); after != before {
			t.Errorf("ufw's rules were\n%s\nand are\n%s", before, after)
		}
		wantCleanAlsoAfterAReboot(t, l)
		l.Do("kubectl", "-n", "kube-system", "delete", "daemonset", "kube-proxy-ipvs")
		l.Do("kubectl", "delete", "daemonset", "nfs")
		l.Sh(guest, `ufw disable; rm /srv/nfs/log; cp /opt/nginx-proxy.yml /etc/kubernetes/manifests
kubeadm join --config /opt/kubeadm-config.yaml; systemctl enable kubelet`)
		l.WaitForJoin(guest)
	})
	if !first {
		return
	}
	t.Run("nftables, a dead NFS server and firewalld, in the kubespray profile", func(t *testing.T) {
		l := l.For(t)
		l.Sh(guest, `sed -i 's#</zone>#<port port="`+openPort+`" protocol="tcp"/></zone>#' /usr/lib/firewalld/zones/public.xml
systemctl enable --now firewalld; firewall-cmd --state`)
		prepare(t, l, "nftables", `nft list table ip kube-proxy | grep -q 10.233.0.1`)
		const killServer = `nft 'add table ip dead; add chain ip dead in { type filter hook input priority -10; }
add rule ip dead in tcp dport 2049 drop'`
		l.Sh(guest, killServer+"; sleep 2")
		plan := l.Plan(guest).ResetProfile(reset.ProfileKubespray).ResetGracePeriod(time.Second)

		err := lab.Attempt(t.Context(), plan)
		if mount, ok := errors.AsType[*reset.MountError](err); !ok || !mount.Hung || !strings.Contains(mount.Paths[0], "kubernetes.io~nfs") {
			t.Fatalf("got %v, want the name of the mount that has writes for its server", err)
		}
		wantFirewall(t)

		t.Log("The server comes back for long enough to take the writes. Then the mount is idle, and its server dead.")
		l.Sh(guest, `nft delete table ip dead; timeout 200 sh -c 'while grep -qs kubepods /proc/[0-9]*/cgroup; do sleep 3; done'
grep -q more /srv/nfs/log; grep -q kubernetes.io~nfs /proc/mounts; `+killServer)
		l.Remove(plan)

		wantCleanAlsoAfterAReboot(t, l)
	})
}

// prepare gives the guest a kube-proxy in this mode, the device of a node-local DNS cache, and a pod
// that writes to a hard NFS mount. It is a DaemonSet's, so the drain leaves the mount to the reset.
func prepare(t *testing.T, l *lab.Lab, mode, proof string) {
	t.Helper()
	startKubeProxy(t, l, mode)
	l.Sh(guest, `systemctl start nfs-server; ip link add nodelocaldns type dummy; ip address add 169.254.25.10/32 dev nodelocaldns`)
	l.Apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nfs}
spec:
  selector: {matchLabels: {app: nfs}}
  template:
    metadata: {labels: {app: nfs}}
    spec:
      nodeSelector: {kubernetes.io/hostname: %s}
      containers:
        - name: writer
          image: localhost/lab/busybox:1
          command: [sh, -c, "trap exit TERM; echo precious >/data/log; sync /data/log; while sleep 1; do echo more; done >>/data/log"]
          resources: {limits: {memory: 64Mi}}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, nfs: {server: %s, path: /}}]`, guest, lab.Address(guest)))
	l.Eventually("kube-proxy has written its rules, and the pod its file", func() error {
		_, err := l.TrySh(guest, proof+`; grep -q 'kubernetes.io~nfs.*hard' /proc/mounts; grep -q precious /srv/nfs/log; sync`)
		if err != nil {
			time.Sleep(2 * time.Second) // a login takes much of the guest's processor
		}
		return err
	})
	wantFirewall(t)
}

// startKubeProxy copies the cluster's DaemonSet for the guest, since the other hosts' kernel has no IPVS.
func startKubeProxy(t *testing.T, l *lab.Lab, mode string) {
	t.Helper()
	const namespace = metav1.NamespaceSystem
	client, meta := l.Client("cp1"), metav1.ObjectMeta{Name: "kube-proxy-" + mode}
	config, errConfig := client.CoreV1().ConfigMaps(namespace).Get(t.Context(), "kube-proxy", metav1.GetOptions{})
	set, errSet := client.AppsV1().DaemonSets(namespace).Get(t.Context(), "kube-proxy", metav1.GetOptions{})
	if err := errors.Join(errConfig, errSet); err != nil {
		t.Fatal(err)
	}
	config.Data["config.conf"] = strings.Replace(config.Data["config.conf"], "mode: iptables", "mode: "+mode, 1)
	pod := &set.Spec.Template
	pod.Labels = map[string]string{"app": meta.Name}
	pod.Spec.Affinity, pod.Spec.NodeSelector = nil, map[string]string{corev1.LabelHostname: guest}
	pod.Spec.Volumes[0].ConfigMap.Name = meta.Name
	set.Spec.Selector.MatchLabels = pod.Labels
	_, errConfig = client.CoreV1().ConfigMaps(namespace).Create(t.Context(),
		&corev1.ConfigMap{ObjectMeta: meta, Data: config.Data}, metav1.CreateOptions{})
	_, errSet = client.AppsV1().DaemonSets(namespace).Create(t.Context(),
		&appsv1.DaemonSet{ObjectMeta: meta, Spec: set.Spec}, metav1.CreateOptions{})
	if err := errors.Join(errConfig, errSet); err != nil {
		t.Fatal(err)
	}
}

// wantFirewall needs no listener: only a port that the firewall lets through refuses the connection.
func wantFirewall(t *testing.T) {
	t.Helper()
	for _, port := range []string{openPort, shutPort} {
		_, err := net.DialTimeout("tcp", net.JoinHostPort(lab.Address(guest), port), 2*time.Second)
		if errors.Is(err, syscall.ECONNREFUSED) != (port == openPort) {
			t.Errorf("port %s: %v", port, err)
		}
	}
}

// reboot cuts the power, so that a deletion that has not reached the disk is lost.
func reboot(l *lab.Lab) {
	l.Do("stop", guest)
	l.Do("start", guest)
	l.Sh(guest, "systemctl is-system-running --wait || :")
}

func wantCleanAlsoAfterAReboot(t *testing.T, l *lab.Lab) {
	t.Helper()
	wantClean := func() {
		l.WantClean(guest)
		if left := l.Sh(guest, `ls /sys/class/net | grep -vxE 'lo|eth0' || :; ipvsadm --save; ipset list -n; nft list tables | grep kube || :
grep -qx precious /srv/nfs/log; grep -vx 0 /proc/sys/net/ipv4/conf/all/route_localnet || :`); left != "" {
			t.Errorf("the guest still has:\n%s", left)
		}
		wantFirewall(t)
	}
	wantClean()
	reboot(l)
	wantClean()
	if node := l.Do("kubectl", "get", "node", guest, "--ignore-not-found"); node != "" {
		t.Fatalf("it has registered again: %s", node)
	}
}
