//go:build e2e

package hostreset

import (
	_ "embed"
	"errors"
	"slices"
	"testing"

	"al.essio.dev/pkg/shellescape"

	"github.com/kubenoderemove/kube-noderemove/reset"
)

func TestMounts(t *testing.T) {
	sideBySide(t,
		scenario{"canaries survive behind a subPath and bind, busy and late mounts", canariesSurvive},
		scenario{"dangerous paths are refused, a hung mount is named, an own disk is emptied", ownDisksAndDeadMounts})
}

const subPathPod = `
apiVersion: v1
kind: Pod
metadata: {name: subpath}
spec:
  nodeName: w1
  containers:
    - name: idle
      image: localhost/lab/busybox:1
      volumeMounts: [{name: data, mountPath: /data, subPath: sub}]
  volumes: [{name: data, hostPath: {path: /var/volumes/pv}}]
`

func canariesSurvive(w *worker) {
	// /var/volumes is on the kubelet's own file system, so device numbers tell nothing.
	w.sh(`put /var/volumes/{pv/sub,bind,busy,late,stacked,covered,logs,tree,linked,racing}/canary`)
	w.do(subPathPod, "kubectl", "apply", "-f", "-")
	w.Cleanup(func() { w.do("", "kubectl", "delete", "pod", "subpath", "--force", "--ignore-not-found") })
	w.do("", "kubectl", "wait", "--for=condition=Ready", "--timeout=60s", "pod/subpath")
	const busy = "/var/lib/kubelet/plugins/busy \n\\040 $(touch pwned)\r"
	w.sh(`
grep -q volume-subpaths /proc/mounts
bind() { mkdir -p "$2"; mount --bind "/var/volumes/$1" "$2"; }
k=/var/lib/kubelet/plugins
bind bind "$k/with space/and"$'\t'"tab"
bind stacked $k/stack; mount --make-private $k/stack; bind stacked $k/stack
bind covered $k/cover/under; mount -t tmpfs tmpfs $k/cover
mv /var/log/containers /var/container-logs; ln -s ../container-logs /var/log/containers; bind logs /var/log/containers/a_mounted_one
mkdir /var/volumes/tree/inner $k/tree; mount -t tmpfs tmpfs /var/volumes/tree/inner; put /var/volumes/tree/inner/canary
mount --rbind /var/volumes/tree $k/tree
ln -s /var/volumes/linked $k/link
put $k/csi/{frozen/file,log}; chattr +i $k/csi/frozen/file $k/csi/frozen; chattr +a $k/csi/log
chattr +i /var/volumes/bind/canary
bind busy ` + shellescape.Quote(busy) + `
(cd ` + shellescape.Quote(busy) + `; sleep inf >/dev/null 2>&1 & echo $! >/run/holder)`)
	const untouched = `there /var/lib/kubelet/{config.yaml,pki} /etc/kubernetes/{kubelet.conf,ssl/ca.crt}`
	req := w.request(kubeadm)

	if actions := w.failsOnMount(req, busy, false); slices.Contains(actions, "run kubeadm reset") {
		w.Errorf("kubeadm ran with a volume mounted: %q", actions)
	}
	w.sh(untouched + `; mountpoint -q ` + shellescape.Quote(busy) + `; kill "$(cat /run/holder)"`)

	const late = "/var/lib/kubelet/plugins/late one"
	for _, before := range []string{"run kubeadm reset", "delete files"} {
		req.Progress = func(action string) {
			if action == before {
				w.sh(`mkdir -p '` + late + `'; mount --bind /var/volumes/late '` + late + `'`)
			}
		}
		w.failsOnMount(req, late, false)
		w.sh(`there /var/volumes/late/canary /etc/kubernetes/ssl/ca.crt`)
	}

	// This rm mounts a volume on the host after the last check, and then does its work.
	w.sh(`
mkdir -p /var/lib/kubelet/plugins/racing; rm /usr/local/bin/kubeadm
cat >/usr/local/sbin/rm <<'SCRIPT'
#!/bin/sh
case "$*" in *' /var/lib/kubelet' | *' /var/lib/kubelet '*) nsenter -t 1 -m mount --bind /var/volumes/racing /var/lib/kubelet/plugins/racing && touch /run/raced ;; esac
exec /bin/rm "$@"
SCRIPT
chmod +x /usr/local/sbin/rm`)
	w.reset(w.request(kubeadm))
	w.sh(noNode + `
there /run/raced /var/volumes/{pv/sub,bind,busy,late,stacked,covered,logs,tree,tree/inner,linked,racing}/canary
lsattr /var/volumes/bind/canary | grep -q '^[^ ]*i'
gone /var/lib/kubelet /pwned
empty /var/log/containers`)
}

//go:embed testdata/fuse.py
var fuseServer string

func ownDisksAndDeadMounts(w *worker) {
	w.sh(`mknod /dev/fuse c 10 229; echo ` + shellescape.Quote(fuseServer) + ` >/run/fuse.py`)
	serve := func(dir string) {
		w.sh(`mkdir -p ` + dir + `; python3 /run/fuse.py ` + dir + ` >/dev/null 2>&1 & echo $! >/run/server
timeout 20 sh -c 'until mountpoint -q ` + dir + `; do sleep 0.1; done'`)
	}
	req := w.request(kubespray)
	req.WipeEtcd = true

	etcdDataIn := func(dir string) string {
		return `printf '%s\n' ETCD_CERT_FILE=/etc/ssl/etcd/ssl/member-w1.pem ETCD_DATA_DIR=` + dir + ` >/etc/etcd.env`
	}
	w.sh(`ln -s /usr /var/lib/etcd; ` + etcdDataIn("/var/lib/etcd"))
	w.refuses(req, "/var/lib/etcd resolves to /usr")
	w.sh(`rm /var/lib/etcd; mkdir /var/lib/etcd; mount --bind /home /var/lib/etcd`)
	w.refuses(req, "/var/lib/etcd is or contains a system or home directory")
	w.sh(`umount /var/lib/etcd; ` + etcdDataIn("/var/lib"))
	w.refuses(req, "/var/lib is or contains")
	w.sh(etcdDataIn("/var/lib/etcd"))
	serve("/var/lib/etcd")
	w.refuses(req, "network mount (fuse.sshfs at /var/lib/etcd)")

	w.sh(`kill -STOP "$(cat /run/server)"`)
	_, err := reset.New().Inspect(w.Context(), req)
	if mount, ok := errors.AsType[*reset.MountError](err); !ok || !mount.Hung || mount.Paths[0] != "/var/lib/etcd" {
		w.Fatalf("got %v, want the hung mount's name", err)
	}
	w.sh(`kill -KILL "$(cat /run/server)"; timeout 20 sh -c 'until umount -c /var/lib/etcd; do sleep 0.1; done'; systemctl is-active --quiet kubelet`)

	serve("/var/lib/kubelet/plugins/remote")
	w.sh(`mount -t tmpfs tmpfs /var/lib/kubelet/plugins/remote/sub; kill -STOP "$(cat /run/server)"`)
	w.failsOnMount(req, "/var/lib/kubelet/plugins/remote/sub", true)
	w.sh(`there /var/lib/kubelet/config.yaml; kill -CONT "$(cat /run/server)"`)

	// /var/lib/cni becomes a bind from another place, so that each mount in it shows twice.
	w.sh(`
mount -t tmpfs tmpfs /var/lib/etcd; put /var/lib/etcd/member/db /var/disk/{kubelet/results/file,neighbour} /var/volume/canary
mkdir -p /var/lib/cni /var/disk/kubelet/results/volume; mount --bind /var/disk/kubelet /var/lib/cni; mount --bind /var/volume /var/lib/cni/results/volume
test "$(grep -c '/volume ' /proc/mounts)" = 2`)
	w.reset(req)
	w.sh(noNode + noKubespray + noRuntime + `
mountpoint -q /var/lib/etcd; mountpoint -q /var/lib/cni
empty /var/lib/etcd /var/disk/kubelet
there /var/disk/neighbour /var/volume/canary`)
}
