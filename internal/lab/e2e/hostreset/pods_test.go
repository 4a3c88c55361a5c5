//go:build e2e

package hostreset

import (
	"strings"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/reset"
)

// startPods defines pod NAME UID SCRIPT, which runs a script under that name in a pod's cgroup and
// waits until it has set its traps.
const startPods = `
pod() {
  cgroup=/sys/fs/cgroup/kubepods.slice/kubepods-pod$2.slice/cri-containerd-$(echo "$1" | sha256sum | cut -c -64).scope
  mkdir -p "$cgroup"; cp /bin/bash "/tmp/$1"
  unshare -m "/tmp/$1" -c "echo \$\$ >$cgroup/cgroup.procs; $3; touch /tmp/$1.up; while :; do read -r _ <>/tmp/never; done" >/dev/null 2>&1 &
  timeout 20 sh -c "until test -e /tmp/$1.up; do sleep 0.02; done"
}
mkfifo /tmp/never; rm /usr/local/bin/{crictl,kubeadm}
`

const addEth0 = `ip link add eth0 type bridge; ip address add 192.0.2.21/24 dev eth0; ip address add 192.0.2.99/32 dev eth0
`

func TestStoppingPods(t *testing.T) {
	onThrowaway(t, "a pod flushes its buffer while the network agent still runs, and a sandbox holds up nothing", func(w *worker) {
		w.sh(startPods + `touch /run/xtables.lock
pod logger 0a1b2c3d_1 'trap "sleep 1; echo logger >>/tmp/ended; exit" TERM'
pod agent 0a1b2c3d_2 'mount --bind /run/xtables.lock /run/xtables.lock; trap "echo agent >>/tmp/ended; exit" TERM'
pod pause 0a1b2c3d_1 'trap "echo pause >>/tmp/ended" TERM'`)
		// A reset that waited for the sandbox would outlast the test.
		options := kubeadm
		options.GracePeriod = new(time.Hour)
		w.reset(w.request(options))
		w.sh(`test "$(xargs </tmp/ended)" = 'logger agent'; not pgrep -x pause`)
	})
	onThrowaway(t, "a pod that ignores its stop signal is killed after the grace period", func(w *worker) {
		w.sh(startPods + `pod stubborn 0a1b2c3d_1 'trap "touch /tmp/signalled" TERM'`)
		options := kubeadm
		options.GracePeriod = new(time.Second)
		w.reset(w.request(options))
		w.sh(`there /tmp/signalled; not pgrep -x stubborn`)
	})
	onThrowaway(t, "without crictl, kube-vip gets its signal and its address goes even if it does not release it", func(w *worker) {
		w.sh(startPods + addEth0 + `address=192.0.2.99 pod kube-vip 0a1b2c3d 'trap "touch /tmp/signalled; exit" TERM'`)
		w.reset(w.request(kubeadm))
		w.sh(`test "$(ip -o -4 address show eth0 | awk '{ print $4 }')" = 192.0.2.21/24; there /tmp/signalled`)
	})
	onThrowaway(t, "the address of a kube-vip that was killed earlier goes, and the host's own stays", func(w *worker) {
		w.sh(addEth0 + `echo 'spec: {containers: [{env: [{name: address, value: "192.0.2.99,192.0.2.21"}]}]}' >/etc/kubernetes/manifests/kube-vip.yml`)
		warnings := w.reset(w.request(kubeadm))
		w.sh(`test "$(ip -o -4 address show eth0 | awk '{ print $4 }')" = 192.0.2.21/24`)
		w.mentions(warnings, "may be the host's own address")
	})
}

func TestAKubeletThatCannotBeStopped(t *testing.T) {
	onThrowaway(t, "a Node that reports is refused, until a reset has begun on its host", func(w *worker) {
		req := w.request(kubeadm)
		req.NodeAlive = true
		w.refuses(req, "the Node is still reporting")
		w.refuses(req, "the Node is still reporting")
		w.reset(w.request(kubeadm))
		w.reset(req)
	})
	onThrowaway(t, "a kubelet inside another program is found by its socket", func(w *worker) {
		w.sh(`mkdir /var/lib/kubelet/device-plugins
python3 -c 'import socket, time; s = socket.socket(socket.AF_UNIX); s.bind("/var/lib/kubelet/device-plugins/kubelet.sock"); s.listen(); open("/tmp/up", "w"); time.sleep(1000)' >/dev/null 2>&1 &
timeout 20 sh -c 'until test -e /tmp/up; do sleep 0.05; done'`)
		w.refuses(w.request(kubeadm), "runs outside kubelet.service")
	})
	onThrowaway(t, "a systemd that does not answer is not taken for one with no units", func(w *worker) {
		w.sh(`mkdir -p /run/systemd/system`)
		if _, err := reset.New().Reset(w.Context(), w.request(kubeadm)); err == nil || !strings.Contains(err.Error(), "systemd does not answer") {
			w.Errorf("got %v", err)
		}
		w.sh(`there /etc/kubernetes/kubelet.conf`)
	})
}
