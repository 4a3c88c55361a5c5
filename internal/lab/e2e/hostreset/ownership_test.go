//go:build e2e

package hostreset

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// noCredentials is what every reset of a throwaway host must achieve, whatever it keeps.
const noCredentials = `
gone /etc/kubernetes/{kubelet.conf,ssl/ca.crt} /var/lib/kubelet/{pki,pods/0a1b,config.yaml}
`

func volumesAt(paths ...string) []reset.Volume {
	var volumes []reset.Volume
	for i, p := range paths {
		volumes = append(volumes, reset.Volume{Name: fmt.Sprint("pv", i), Path: p})
	}
	return volumes
}

func TestVolumes(t *testing.T) {
	onThrowaway(t, "a volume in a directory that goes is kept, however its path leads there", func(w *worker) {
		const data = `/var/lib/kubelet/{pv1,plugins/{plain,linked,bound,relative,inner,disk/pv}}/data /var/lib/containerd/pv2/data /var/lib/calico/file /srv/far/data`
		w.sh(`k=/var/lib/kubelet/plugins; mkdir -p $k/disk /mnt/bound /srv/outer/inner; mount -t tmpfs tmpfs $k/disk
put ` + data + `
ln -s ../var/lib/kubelet/plugins/linked /srv/link; ln -s /srv/far $k/hop; ln -s $k/hop /srv/chain
mount --bind $k/bound /mnt/bound; mount --bind $k/inner /srv/outer/inner`)
		req := w.request(kubespray)
		req.Volumes = volumesAt("/var/lib/kubelet/pv1", "/var/lib/containerd/pv2/", "/var/lib/kubelet//plugins/plain", "/srv/link", "/mnt/bound",
			"var/lib/kubelet/plugins/relative", "/srv/outer", "/var/lib/kubelet/plugins/disk/pv", "/var/lib/calico", "/srv/chain", "/absent", "", "/a\x00b")
		w.mentions(text.Strings(w.inspect(req).Findings), "/var/lib/kubelet/pv1 is kept, because PersistentVolume pv0", "pv1", "pv9")
		w.mentions(w.reset(req), "/var/lib/containerd/pv2 is kept", "kubeadm reset is skipped")
		w.sh(noCredentials + `there ` + data + ` /srv/{link,chain}/data; gone /var/lib/kubelet/plugins/driver /var/lib/containerd/io.*`)
	})
	onThrowaway(t, "volumes that hold the whole host, and thousands of others, do not stop the reset", func(w *worker) {
		w.sh(`put /var/lib/app/data /var/lib/kubelet/app/data; mkdir -p /var/lib/kubelet/plugins/many/pv{0..999}`)
		paths := []string{"/", "/var/lib", ".", "/var/lib/kubelet/../../../.."}
		for i := range 5000 {
			paths = append(paths, fmt.Sprint("/var/lib/kubelet/plugins/many/pv", i))
		}
		req := w.request(kubespray)
		req.Volumes = volumesAt(paths...)
		w.mentions(w.reset(req), "PersistentVolume pv1 uses /var/lib, which contains", "980 more")
		w.sh(noCredentials + `there /var/lib/app/data /var/lib/kubelet/app/data /var/lib/kubelet/plugins/many/pv{0..999}`)
	})
	onThrowaway(t, "a volume that is made while the pods stop is kept", func(w *worker) {
		req := w.request(kubeadm)
		req.Volumes = volumesAt("/var/lib/kubelet/plugins/late")
		req.Progress = func(action string) {
			if action == "stop the pods" {
				w.sh(`put /var/lib/kubelet/plugins/late/data`)
			}
		}
		if _, err := reset.New().Reset(w.Context(), req); err != nil {
			w.Fatal(err)
		}
		w.sh(noCredentials + `there /var/lib/kubelet/plugins/late/data`)
	})
	onThrowaway(t, "a volume on a dead network mount does not stop the reset", func(w *worker) {
		w.sh(`mkdir /mnt/nas; python3 -c ` + shellescape.Quote(fuseServer) + ` /mnt/nas >/dev/null 2>&1 &
timeout 20 sh -c 'until mountpoint -q /mnt/nas; do sleep 0.1; done'; kill -STOP $!; rm /usr/local/bin/kubeadm`)
		req := w.request(kubeadm)
		req.Volumes = volumesAt("/mnt/nas/one", "/mnt/nas/two")
		result, err := reset.New().Reset(w.Context(), req)
		if err != nil {
			w.Fatal(err)
		}
		w.mentions(text.Strings(result.Findings), "the mount at /mnt/nas does not answer")
		w.sh(noCredentials)
	})
}

const (
	packagedEtcd = `put /var/lib/etcd/default/member/snap/db /etc/default/etcd
printf '[Service]\nEnvironmentFile=-/etc/default/etcd\nExecStart=/usr/bin/etcd\n' >/usr/lib/systemd/system/etcd.service
`
	kubesprayEtcd = `put /var/lib/etcd/member/snap/db /etc/ssl/etcd/ssl/member-cp1{,-key}.pem
printf 'ETCD_DATA_DIR=/var/lib/etcd\nETCD_CERT_FILE=/etc/ssl/etcd/ssl/member-cp1.pem\n' >/etc/etcd.env
printf '[Service]\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/local/bin/etcd\n' >/etc/systemd/system/etcd.service
`
	restoredEtcd = `put /srv/restored/member/snap/db
echo 'spec: {containers: [{command: [etcd, --data-dir=/d], volumeMounts: [{name: d, mountPath: /d}]}], volumes: [{name: d, hostPath: {path: /srv/restored}}]}' >/etc/kubernetes/manifests/etcd.yaml
`
)

func (w *worker) wipingEtcd(o reset.Options) reset.Request {
	req := w.request(o)
	req.WipeEtcd = true
	return req
}

func TestWhoseEtcd(t *testing.T) {
	onThrowaway(t, "a worker without etcd loses its client certificates and gets no warning", func(w *worker) {
		w.sh(`put /etc/ssl/etcd/ssl/node-w1{,-key}.pem; mkdir /var/lib/etcd`)
		if warnings := w.reset(w.request(kubespray)); len(warnings) > 0 {
			w.Errorf("warnings: %q", warnings)
		}
		w.sh(noCredentials + `gone /etc/ssl/etcd`)
	})
	onThrowaway(t, "a packaged etcd stays, whatever the caller says", func(w *worker) {
		w.sh(packagedEtcd)
		w.mentions(w.reset(w.wipingEtcd(kubespray)), "etcd is kept", "/var/lib/etcd")
		w.sh(noCredentials + `there /var/lib/etcd/default/member/snap/db`)
	})
	onThrowaway(t, "another etcd's data and a snapshot stay in the directory of the cluster's", func(w *worker) {
		w.sh(packagedEtcd + kubesprayEtcd + `put /var/lib/etcd/snapshot.db /var/backups/etcd-2026-01-02_03:04:05/snapshot.db`)
		w.mentions(w.reset(w.wipingEtcd(kubespray)), "default, snapshot.db", "snapshots are kept", "/var/backups/etcd-2026-01-02_03:04:05")
		w.reset(w.wipingEtcd(kubespray))
		w.sh(`there /var/lib/etcd/{default/member/snap/db,snapshot.db} /var/backups/etcd-*/snapshot.db
gone /var/lib/etcd/member /etc/etcd.env /etc/systemd/system/etcd.service /etc/ssl/etcd /usr/local/bin/etcd`)
	})
	onThrowaway(t, "another application's etcd with the usual names stays beside a stacked one, also on a second run", func(w *worker) {
		w.sh(kubesprayEtcd + restoredEtcd + `printf 'ETCD_DATA_DIR=/var/lib/etcd\nETCD_ADVERTISE_CLIENT_URLS=http://localhost:3379\n' >/etc/etcd.env`)
		for range 2 {
			w.mentions(w.reset(w.wipingEtcd(kubespray)), "etcd is kept")
			w.sh(noCredentials + `gone /srv/restored /etc/kubernetes; there /var/lib/etcd/member/snap/db /etc/etcd.env /etc/systemd/system/etcd.service /usr/local/bin/etcd`)
		}
	})
	onThrowaway(t, "an etcd under another unit name keeps the certificates that it uses", func(w *worker) {
		w.sh(`put /etc/ssl/etcd/ssl/member-shop{,-key}.pem
printf '[Service]\nExecStart=/usr/bin/etcd --cert-file=/etc/ssl/etcd/ssl/member-shop.pem\n' >/etc/systemd/system/shop-db.service`)
		w.mentions(w.reset(w.request(kubespray)), "etcd is kept", "shop-db.service")
		w.sh(noCredentials + `there /etc/ssl/etcd/ssl/{ca,member-shop,member-shop-key}.pem`)
	})
	onThrowaway(t, "data that a running etcd has open is not deleted", func(w *worker) {
		w.sh(kubesprayEtcd + `cp /bin/sleep /tmp/etcd; /tmp/etcd 1000 </var/lib/etcd/member/snap/db >/dev/null 2>&1 &`)
		if _, err := reset.New().Reset(w.Context(), w.wipingEtcd(kubeadm)); err == nil || !strings.Contains(err.Error(), "still uses /var/lib/etcd/member/snap/db") {
			w.Errorf("got %v", err)
		}
		w.sh(`there /var/lib/etcd/member/snap/db`)
	})
}

func TestSharedFiles(t *testing.T) {
	onThrowaway(t, "the distribution's sysctl link and the files of packages stay", func(w *worker) {
		w.sh(`echo vm.swappiness=1 >>/etc/sysctl.conf; ln -sf ../sysctl.conf /etc/sysctl.d/99-sysctl.conf
put /tmp/deb/{DEBIAN/control,opt/cni/bin/packaged,etc/crictl.yaml}
printf 'Package: tools\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: stand-in\n' >/tmp/deb/DEBIAN/control
dpkg-deb --build /tmp/deb /tmp/tools.deb; dpkg --install /tmp/tools.deb`)
		warnings := w.reset(w.request(kubespray))
		w.sh(noCredentials + `grep -q swappiness /etc/sysctl.d/99-sysctl.conf; test -z "$(dpkg --verify tools)"; gone /opt/cni/bin/bridge`)
		w.mentions(warnings, "a package owns them: /etc/crictl.yaml, /opt/cni/bin/packaged")
	})
	onThrowaway(t, "a kubelet root that holds other things loses only the kubelet's entries", func(w *worker) {
		w.sh(`put /data/{pods/0a1b/file,pki/kubelet.key,pki/shop.key,cpu_manager_state,db/rows,.hidden} /data/lib/{other,containerd/tmpmounts/file}
mkdir /data/disk; mount -t tmpfs tmpfs /data/disk; put /data/disk/file
echo 'KUBELET_EXTRA_ARGS=--root-dir=/data' >/etc/default/kubelet; echo 'root = "/data/lib/containerd"' >/etc/containerd/config.toml`)
		hostPaths := w.inspect(w.request(kubespray)).HostPaths
		w.reset(w.request(kubespray))
		w.sh(noCredentials + `there /data/{pki/shop.key,db/rows,.hidden,lib/other,disk/file}; gone /data/{pods,pki/kubelet.key,cpu_manager_state,lib/containerd}`)
		if !slices.Equal(hostPaths, []string{"/data"}) {
			w.Errorf("paths from the host's settings: %q", hostPaths)
		}
	})
	onThrowaway(t, "containerd's settings are read as TOML", func(w *worker) {
		w.sh(`put /srv/{real,quoted}/tmpmounts/file
printf '"root" = """/srv/real"""\nnote = """\nstate = "/srv/quoted"\n"""\n' >/etc/containerd/config.toml`)
		w.reset(w.request(kubespray))
		w.sh(`there /srv/quoted/tmpmounts/file; gone /srv/real`)
	})
	onThrowaway(t, "a path on a read-only file system stays", func(w *worker) {
		w.sh(`put /usr/libexec/kubernetes/plugin; mount --bind -o ro /usr/libexec /usr/libexec`)
		w.mentions(text.Strings(w.inspect(w.request(kubespray)).Findings), "/usr/libexec is mounted read-only: /usr/libexec/kubernetes")
		w.reset(w.request(kubespray))
		w.sh(noCredentials)
	})
	onThrowaway(t, "the cluster's lines go from resolv.conf and hosts", func(w *worker) {
		w.sh(`printf '%s\n' '# Ansible entries BEGIN' 'domain cluster.local' 'search default.svc.cluster.local svc.cluster.local example.org' \
  'nameserver 10.96.0.10' 'nameserver 192.0.2.53' 'options ndots:2 timeout:2 attempts:2' '# Ansible entries END' '# mine' >/run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf
printf '%s\n' '127.0.0.1 localhost' '# Ansible inventory hosts BEGIN' '192.0.2.11 cp1.cluster.local cp1' '# Ansible inventory hosts END' '192.0.2.9 nas' >/etc/hosts`)
		w.reset(w.request(kubespray))
		w.sh(`test "$(cat /etc/resolv.conf)" = $'search example.org\nnameserver 192.0.2.53\n# mine'
test "$(cat /etc/hosts)" = $'127.0.0.1 localhost\n192.0.2.9 nas'`)
	})
	onThrowaway(t, "an immutable resolv.conf is edited and stays immutable", func(w *worker) {
		w.sh(`printf '%s\n' '# Ansible entries BEGIN' 'nameserver 10.96.0.10' 'nameserver 192.0.2.53' '# Ansible entries END' >/run/resolv.conf
chattr +i /run/resolv.conf; mount --bind /run/resolv.conf /etc/resolv.conf`)
		w.reset(w.request(kubespray))
		w.sh(noCredentials + `test "$(cat /etc/resolv.conf)" = 'nameserver 192.0.2.53'; not test -w /etc/resolv.conf`)
	})
	onThrowaway(t, "the trust bundle is rebuilt and copies of credentials go", func(w *worker) {
		w.sh(`cp /etc/ssl/etcd/ssl/ca.pem /usr/local/share/ca-certificates/etcd-ca.crt; cp /etc/ssl/etcd/ssl/ca.pem /tmp/ca.pem
sed -i '6,$d' /etc/ca-certificates.conf; update-ca-certificates --fresh; openssl verify /tmp/ca.pem
put /etc/kubernetes/tmp/kubeadm-backup-manifests/file /root/.kube/config
printf 'clusters: [{name: c, cluster: {certificate-authority-data: %s}}]\n' "$(base64 -w0 /etc/kubernetes/ssl/ca.crt)" |
  tee /etc/kubernetes/{admin.conf.4537.2026-01-02@03:04:05~,admin.conf.old} >/root/.kube/config.1~`)
		w.reset(w.request(kubeadm))
		w.sh(`not openssl verify /tmp/ca.pem; not grep -qF "$(sed -n 2p /tmp/ca.pem)" /etc/ssl/certs/ca-certificates.crt
test -z "$(find /etc/ssl/certs -xtype l)"
gone /etc/kubernetes/{admin.conf.*,tmp} /root/.kube/config.1~ /usr/local/share/ca-certificates/etcd-ca.crt; there /root/.kube/config`)
	})
	onThrowaway(t, "rules that iptables cannot read are removed with nft", func(w *worker) {
		w.sh(`nft 'add table ip nat; add chain ip nat OUTPUT { type nat hook output priority -100; }; add chain ip nat KUBE-SERVICES
add rule ip nat KUBE-SERVICES numgen random mod 2 vmap { 0 : accept, 1 : drop }
add rule ip nat OUTPUT jump KUBE-SERVICES; add rule ip nat OUTPUT tcp dport 9 accept comment "not jump KUBE-SERVICES"'
iptables-nft-save >/tmp/saved 2>&1 || :; grep -q incompatible /tmp/saved`)
		w.reset(w.request(kubeadm))
		w.sh(`not nft list chain ip nat KUBE-SERVICES; nft list chain ip nat OUTPUT | grep -q 'dport 9'`)
	})
	onThrowaway(t, "rules that no tool can read are reported", func(w *worker) {
		w.sh(`rm /usr/sbin/nft; printf '#!/bin/sh\necho "table is incompatible, use nft" >&2; exit 1\n' >/usr/local/sbin/iptables-nft-save; chmod +x /usr/local/sbin/*`)
		w.mentions(w.reset(w.request(kubeadm)), "cannot list all rules with iptables")
	})
}

func TestManifestsThatWereSetAside(t *testing.T) {
	for _, options := range []reset.Options{kubeadm, kubespray} {
		onThrowaway(t, "they go without a finding, also after an interruption, in the profile "+string(options.Profile), func(w *worker) {
			w.sh(`cd /etc/kubernetes/manifests; put ./.kube-apiserver.yaml.stopped ./.keepalived.{yaml,yml,service}.stopped
echo 'spec: {containers: [{env: [{name: address, value: 192.0.2.100}]}]}' >.kube-vip.yaml.stopped
ip address add 192.0.2.11/24 dev lo; ip address add 192.0.2.100/32 dev lo
printf '#!/bin/sh\n' >/tmp/kubeadm; install /tmp/kubeadm /usr/local/bin/kubeadm`)
			result := w.interruptAt("delete files", w.request(options))
			if warnings := slices.Concat(text.Strings(result.Findings), w.reset(w.request(options))); len(warnings) > 0 {
				w.Errorf("warnings: %q", warnings)
			}
			w.sh(noCredentials + `gone /etc/kubernetes/manifests/.kube-{apiserver,vip}.yaml.stopped /etc/kubernetes/manifests/.keepalived.{yaml,yml,service}.stopped
test -z "$(ip -o address show to 192.0.2.100)"; test -n "$(ip -o address show to 192.0.2.11)"`)
		})
	}
}
