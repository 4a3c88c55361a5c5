//go:build e2e

package hostreset

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/reset"
)

func TestProfiles(t *testing.T) {
	sideBySide(t,
		scenario{"kubespray leaves a clean host that does not register after a reboot", kubesprayCleans},
		scenario{"kubeadm keeps what is not the cluster's, and the host joins again", kubeadmKeeps})
}

// listFiles leaves out what changes by itself on a running host.
const listFiles = `find /etc /opt /root /usr/local /var/lib /var/log -path /var/log/journal -prune -o -print 2>/dev/null | sort`

// startFlushingPod needs a second after its stop signal to write its last file.
const startFlushingPod = `
cat >/etc/kubernetes/manifests/flushing.yaml <<'YAML'
apiVersion: v1
kind: Pod
metadata: {name: flushing, namespace: kube-system}
spec:
  containers:
    - name: flushing
      image: localhost/lab/busybox:1
      command: [sh, -c, "trap 'sleep 1; touch /srv/flushed; exit' TERM; touch /srv/started; sleep 1000 & wait"]
      volumeMounts: [{name: srv, mountPath: /srv}]
  volumes: [{name: srv, hostPath: {path: /srv}}]
YAML
timeout 60 sh -c 'until test -e /srv/started; do sleep 0.2; done'
`

func kubesprayCleans(w *worker) {
	w.sh(startFlushingPod + `
mkdir -p /root/.kube; cp /etc/kubernetes/kubelet.conf /root/.kube/config
put /etc/systemd/resolved.conf.d/kubespray.conf /etc/dnsmasq.d/own.conf /usr/local/bin/own-tool
mkdir -p /etc/dhcp
printf '%s\n' 'timeout 30;' '# Ansible entries BEGIN' 'supersede domain-name-servers 10.233.0.3;' '# Ansible entries END' 'retry 60;' >/etc/dhcp/dhclient.conf
ln -sf ../sysctl.conf /etc/sysctl.d/99-sysctl.conf
for device in vxlan.calico dummy0 cilium_host kube-bridge nodelocaldns own0; do ip link add $device type bridge; done
ip route add blackhole 10.233.99.0/26 proto bird
ipset create KUBE-CLUSTER-IP hash:ip
ipset create own hash:ip`)
	options := kubespray
	options.Layout.NetworkPlugin = "calico"
	req := w.request(options)
	req.NodeAlive = true

	before := strings.Split(w.sh(listFiles), "\n")
	inspection := w.inspect(req)
	w.mentions(inspection.Leftovers, "kubelet.service is enabled", "processes of pods", "/etc/kubernetes", "device cni0", "rules in iptables", "DNS settings")
	w.sh(`systemctl is-active --quiet kubelet; gone /run/noderemove-reset.lock`)

	if warnings := w.reset(req); len(warnings) > 0 {
		w.Errorf("warnings on a healthy host: %q", warnings)
	}
	w.sh(noNode + noPodNetwork + noKubespray + noRuntime + `
gone /etc/nginx /root/.kube /etc/systemd/resolved.conf.d/kubespray.conf /sys/class/net/{vxlan.calico,dummy0,cilium_host,kube-bridge,nodelocaldns}
there /etc/sysctl.d/99-sysctl.conf /srv/flushed /sys/class/net/own0
not pgrep -x sleep
test "$(ipset list -n)" = own
test -z "$(ip route show proto bird)"
test "$(cat /etc/dhcp/dhclient.conf)" = $'timeout 30;\nretry 60;'`)
	after := strings.Split(w.sh(listFiles), "\n")
	for _, file := range before {
		listed := slices.ContainsFunc(inspection.Paths, func(p string) bool { return strings.HasPrefix(file+"/", p+"/") })
		if !listed && !slices.Contains(after, file) && !strings.Contains(file, ".wants/") {
			w.Errorf("%s is gone, and was not among the paths", file)
		}
	}

	w.reset(req)
	req.NodeAlive = false
	w.do("", "kubectl", "delete", "node", w.name)
	w.reboot()
	w.sh(noNode)
	if left := w.inspect(req).Leftovers; len(left) > 0 {
		w.Errorf("leftovers after a reboot: %q", left)
	}
}

func kubeadmKeeps(w *worker) {
	w.sh(startForeignContainer + `
put /root/.kube/cache/own
cp /etc/kubernetes/kubelet.conf /root/.kube/config
cp /etc/kubernetes/{manifests/nginx-proxy.yml,kubeadm-config.yaml} /root/`)
	options := kubeadm
	options.GracePeriod = new(5 * time.Second)
	if warnings := w.reset(w.request(options)); len(warnings) > 0 {
		w.Errorf("warnings on a healthy host: %q", warnings)
	}
	const kept = `there /usr/local/bin/{kubelet,kubeadm,crictl} /etc/nginx/nginx.conf /etc/cni/net.d/10-lab.conflist /root/.kube/cache/own`
	w.sh(noNode + noPodNetwork + foreignContainerRuns + kept + `
gone /root/.kube/config
test -z "$(crictl pods -q)"`)

	w.do("", "kubectl", "delete", "node", w.name)
	w.reboot()
	w.sh(noNode)
	if node := w.do("", "kubectl", "get", "node", w.name, "--ignore-not-found"); node != "" {
		w.Fatalf("registered again: %s", node)
	}
	w.sh(`mv /root/nginx-proxy.yml /etc/kubernetes/manifests/; kubeadm join --config /root/kubeadm-config.yaml`)
	w.lab.WaitForJoin(w.name)
}

func TestNarrowedResets(t *testing.T) {
	sideBySide(t,
		scenario{"kept paths, a kept runtime and a web server survive", keptThingsSurvive},
		scenario{"no choice of tags deletes under a kubelet, and other runtimes' files go", tagsAndOtherRuntimes})
}

// startVirtualIP holds an address until it gets SIGTERM, as kube-vip does.
const startVirtualIP = `
cat >/etc/kubernetes/manifests/kube-vip.yaml <<'YAML'
apiVersion: v1
kind: Pod
metadata: {name: kube-vip, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
    - name: kube-vip
      image: localhost/lab/busybox:1
      env: [{name: address, value: 10.77.0.99}]
      securityContext: {capabilities: {add: [NET_ADMIN]}}
      command: [sh, -c, "printf kube-vip >/proc/self/comm; trap 'ip address del 10.77.0.99/32 dev eth0; exit' TERM; ip address add 10.77.0.99/32 dev eth0; sleep 1000 & wait"]
YAML
timeout 60 sh -c 'until ip address | grep -q 10.77.0.99; do sleep 0.2; done'
`

func keptThingsSurvive(w *worker) {
	const hostile = "/srv/it's $(touch pwned) `touch pwned`;\n* [a]\\"
	w.sh(startForeignContainer + startVirtualIP + `
ip link add dummy0 type bridge; ip address add 10.77.1.1/32 dev dummy0
put /var/lib/kubelet/plugins/{mine/deep/file,mine/other,.hidden,'*'} /var/lib/kubelet/pv1/file /etc/kubernetes/ssl/{own.key,other.key} /opt/cni/own/file
put /etc/nginx/sites-enabled/shop /srv/volume/file /srv/bystander/file
mkdir /var/lib/kubelet/volume; mount --bind /srv/volume /var/lib/kubelet/volume
put $'/srv/it\'s $(touch pwned) \x60touch pwned\x60;\n* [a]\\/member/db'
iptables -A INPUT -p tcp --dport 9999 -j DROP`)
	options := kubespray
	options.KeepRuntime, options.KeepNetwork = true, true
	options.KeepPaths = []string{"/var/lib/kubelet/plugins/mine/deep/", "/var/lib/kubelet/volume", "/etc/kubernetes/pki/own.key", "/opt/cni", "/var/log/pods/absent"}
	options.Layout.EtcdDataDir, options.Layout.NetworkPlugin = hostile, "calico"
	req := w.request(options)
	req.WipeEtcd, req.Volumes = true, volumesAt("/var/lib/kubelet/pv1", "/")
	networkStarted := w.sh(`systemctl show -p InvocationID systemd-networkd`)

	w.mentions(w.reset(req), "kubeadm reset is skipped", "PersistentVolume pv0 needs it")
	w.sh(noPodNetwork + foreignContainerRuns + `
there /var/lib/kubelet/{plugins/mine/deep/file,volume/file,pv1/file} /etc/kubernetes/pki/own.key /opt/cni/{own/file,bin/bridge} /etc/nginx/{nginx.conf,sites-enabled/shop}
gone /var/lib/kubelet/{plugins/{mine/other,.hidden,'*'},pods} /etc/kubernetes/{ssl/other.key,ssl/ca.crt,kubelet.env} /var/log/pods /usr/local/bin/kubelet
there /sys/class/net/dummy0
test -z "$(ip address | grep 10.77.0.99)"
gone /pwned /root/pwned /home/deploy/pwned
test "$(echo /srv/*)" = '/srv/bystander /srv/volume'
iptables -C INPUT -p tcp --dport 9999 -j DROP
test "$(systemctl show -p InvocationID systemd-networkd)" = ` + networkStarted)
}

func tagsAndOtherRuntimes(w *worker) {
	with := func(tags, skip []string) reset.Request {
		options := kubespray
		options.Tags, options.SkipTags = tags, skip
		return w.request(options)
	}
	w.reset(with([]string{"iptables"}, nil))
	w.sh(`
not systemctl is-active --quiet kubelet
test -z "$(iptables-save | grep KUBE-)"
there /etc/kubernetes/kubelet.conf /sys/class/net/cni0
put /srv/volume/file; mkdir /var/lib/kubelet/plugins/volume; mount --bind /srv/volume /var/lib/kubelet/plugins/volume
systemctl enable --now kubelet`)

	w.mentions(w.reset(with([]string{"files"}, []string{"services", "mounts", "containerd"})), "regardless of the tags")
	w.sh(noNode + noKubespray + `there /srv/volume/file /sys/class/net/cni0; systemctl is-active --quiet containerd`)

	// The lab has neither CRI-O nor Docker. These are their files, units and packages, with no program behind them.
	const service = `service() { printf '[Service]\nExecStart=/bin/sleep inf\n[Install]\nWantedBy=multi-user.target\n' >/etc/systemd/system/$1.service; systemctl enable --now $1; }
`
	w.sh(service + `
service crio
put /srv/crio/overlay/layer /etc/crio/crio.conf /usr/local/bin/{crio,pinns}
printf '[crio]\nroot = "/srv/crio"\n[crio.other]\nroot = "/srv/volume"\n' >/etc/crio/crio.conf
mount --bind /srv/crio/overlay /srv/crio/overlay`)
	req := with(nil, nil)
	req.Options.Layout.ContainerManager = "crio"
	w.reset(req)
	w.sh(`gone /srv/crio /etc/crio /usr/local/bin/{crio,pinns}; not pgrep -x sleep; there /srv/volume/file; systemctl is-active --quiet containerd`)

	w.sh(service + `
service docker; service cri-dockerd
put /srv/docker/volumes/metadata.db /etc/docker/daemon.json /tmp/deb/usr/share/docker-ce/file /tmp/deb/DEBIAN/control
echo '{"data-root": "/srv/docker"}' >/etc/docker/daemon.json
printf 'Package: docker-ce\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: stand-in\n' >/tmp/deb/DEBIAN/control
dpkg-deb --build /tmp/deb /tmp/docker.deb; dpkg --install /tmp/docker.deb; echo docker-ce hold | dpkg --set-selections`)
	req.Options.Layout.ContainerManager = "docker"
	w.reset(req)
	w.sh(`gone /srv/docker /etc/docker /usr/share/docker-ce /var/lib/containerd; not pgrep -x 'sleep|containerd'`)
}
