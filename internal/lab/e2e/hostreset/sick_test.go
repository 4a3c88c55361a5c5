//go:build e2e

package hostreset

import "testing"

func TestSickHosts(t *testing.T) {
	sideBySide(t,
		scenario{"a hung runtime, a full disk and a login that prints and is not bash", hungAndFull},
		scenario{"a stopped runtime, no crictl, no kubeadm, half reset, and BusyBox for tools", bareAndHalfReset})
}

func hungAndFull(w *worker) {
	w.sh(`
printf '#!/bin/sh\necho Welcome; echo Beware >&2\nexec /bin/dash "$@"\n' >/bin/chatty; chmod +x /bin/chatty
usermod --shell /bin/chatty deploy
kill -STOP "$(systemctl show -p MainPID --value containerd)"
for size in 1G 64M 1M 4K; do while fallocate -l $size "$(mktemp /var/fill.XXXXXX 2>/dev/null)" 2>/dev/null; do :; done; done
not dd if=/dev/zero of=/var/fill.last bs=64K count=1 conv=fsync`)
	w.mentions(w.reset(w.request(kubespray)), "does not answer")
	w.sh(noNode + noPodNetwork + noKubespray + noRuntime + `test -z "$(ip netns list)"`)
}

func bareAndHalfReset(w *worker) {
	w.sh(startVirtualIP + `
systemctl stop containerd
rm -r /usr/local/bin/{crictl,kubeadm} /etc/kubernetes/{manifests,kubelet.conf} /etc/systemd/system/kubelet.service /var/lib/kubelet/config.yaml
put /var/volume/canary; mkdir '/var/lib/kubelet/plugins/a volume'; mount --bind /var/volume '/var/lib/kubelet/plugins/a volume'
` + useBusyBox)
	w.reset(w.request(kubespray))
	w.sh(noNode + noPodNetwork + noKubespray + noRuntime + `there /var/volume/canary; test -z "$(ip address | grep 10.77.0.99)"`)
}

const useBusyBox = `
tar -xOf /opt/lab/images/busybox.tar layer.tar | tar -xO ./usr/local/bin/busybox >/opt/busybox; chmod +x /opt/busybox
for tool in sh awk cat cmp cut find grep head id mount readlink rm rmdir sed setsid sleep stat sync tail timeout tr umount unshare; do
  ln -s /opt/busybox /usr/local/sbin/$tool
done
ln -sf /opt/busybox /bin/sh
`
