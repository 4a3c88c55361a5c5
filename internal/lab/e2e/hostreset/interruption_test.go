//go:build e2e

package hostreset

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/executor/executortest"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

func TestInterruptionsAndEtcd(t *testing.T) {
	sideBySide(t,
		scenario{"a reset that is cancelled, cut after each action and rebooted keeps its order and finishes", cutEverywhere},
		scenario{"etcd stays without WipeEtcd, and an earlier run's command is waited for", etcdAndEarlierRun})
}

// plantHostEtcd makes a worker look like a host of etcd whose data is not in the usual place.
const plantHostEtcd = `
put /srv/etcd{,-events}/member/db /etc/ssl/etcd/ssl/{ca.pem,member-key.pem} /usr/local/bin/etcdctl
echo 'ETCD_DATA_DIR=/srv/etcd' >/etc/etcd.env
echo 'ETCD_DATA_DIR="/srv/etcd-events"' >/etc/etcd-events.env
echo 'ETCD_CERT_FILE=/etc/ssl/etcd/ssl/member-w1.pem' | tee -a /etc/etcd{,-events}.env
printf '[Service]\nEnvironmentFile=/etc/etcd.env\nExecStart=/bin/sleep inf\n[Install]\nWantedBy=multi-user.target\n' >/etc/systemd/system/etcd.service
systemctl enable --now etcd
`

func cutEverywhere(w *worker) {
	w.sh(plantHostEtcd + `
put /srv/kubelet/pods/file /srv/containerd/tmpmounts/file /etc/default/kubelet
echo 'KUBELET_EXTRA_ARGS="--root-dir=/srv/kubelet"' >/etc/default/kubelet
sed -i '1a root = "/srv/containerd"' /etc/containerd/config.toml`)
	const inOrder = `
needs() { test ! -e "$1" || there "$2"; }
needs /srv/etcd /etc/etcd.env; needs /srv/etcd-events /etc/etcd-events.env; needs /srv/containerd /etc/containerd/config.toml
needs /etc/nginx /etc/kubernetes/manifests/nginx-proxy.yml
for p in /srv/{etcd,kubelet,containerd} /var/lib/kubelet /etc/etcd.env /usr/local/bin/kubelet /sys/class/net/cni0; do
  needs $p /etc/kubernetes/pki/ca.crt; needs $p /etc/ssl/etcd/ssl/ca.pem
done
not systemctl is-enabled --quiet kubelet`
	req := w.request(kubespray)
	req.WipeEtcd = true

	ctx, cancel := context.WithCancel(w.Context())
	defer cancel()
	cancelled := req
	cancelled.Progress = func(action string) {
		if action == "stop the pods" {
			time.AfterFunc(200*time.Millisecond, cancel)
		}
	}
	if _, err := reset.New().Reset(ctx, cancelled); !errors.Is(err, context.Canceled) {
		w.Fatalf("got %v, want the cancellation", err)
	}
	w.sh(inOrder)

	// Each run loses the reply to the first action that no run has got to yet.
	cut := map[string]bool{"inspect the host": true, "restart the network": true, "look for leftovers": true}
	lossy := req
	lossy.Executor = executortest.Func(func(ctx context.Context, cmd executor.Command) (executor.Result, error) {
		result, err := w.root.Run(ctx, cmd)
		if err != nil || cut[cmd.Name] {
			return result, err
		}
		cut[cmd.Name] = true
		return executor.Result{}, executor.ErrConnectionLost
	})
	for !cut["delete the CA"] {
		_, err := reset.New().Reset(w.Context(), lossy)
		failed, ok := errors.AsType[*reset.ActionError](err)
		if !ok || !errors.Is(err, executor.ErrConnectionLost) {
			w.Fatalf("got %v, want the lost connection", err)
		}
		if failed.Action == "delete data" {
			w.reboot()
		}
		w.sh(inOrder)
	}
	w.Logf("cut after %d actions", len(cut)-2)
	w.reset(req)
	w.sh(noNode + noPodNetwork + noKubespray + noRuntime + `
gone /srv/{etcd,etcd-events,kubelet,containerd} /etc/etcd{,-events}.env /etc/ssl/etcd /usr/local/bin/etcdctl /etc/systemd/system/etcd.service
not pgrep -x sleep`)
}

// stackedEtcd has its data in another place than its container sees, as after a restore.
const stackedEtcd = `
put /srv/restored/member/db /etc/kubernetes/ssl/etcd/ca.crt /var/lib/etcd/member/db
cat >/etc/kubernetes/manifests/etcd.yaml <<'YAML'
apiVersion: v1
kind: Pod
metadata: {name: etcd, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
    - name: etcd
      image: localhost/lab/busybox:1
      command: [sh, -c, "printf etcd >/proc/self/comm; trap exit TERM; sleep 1000 & wait", --data-dir=/data]
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, hostPath: {path: /srv/restored}}]
YAML
timeout 60 sh -c 'until pgrep -x etcd; do sleep 0.2; done'
`

func etcdAndEarlierRun(w *worker) {
	w.sh(plantHostEtcd + stackedEtcd)
	pod := w.sh(`pgrep -x etcd`)
	req := w.request(kubespray)
	req.Options.KeepPaths = []string{"/usr/local/bin/kubeadm"}
	w.mentions(w.reset(req), "etcd is kept", "the container runtime is kept", "kubeadm reset is skipped")
	w.sh(`
there /srv/{etcd,etcd-events,restored}/member/db /var/lib/etcd/member/db /etc/etcd{,-events}.env /etc/ssl/etcd/ssl/{ca.pem,member-key.pem}
there /etc/kubernetes/{manifests/etcd.yaml,ssl/etcd/ca.crt} /usr/local/bin/etcdctl
gone /etc/kubernetes/{kubelet.conf,ssl/ca.crt} /var/lib/kubelet
systemctl is-active --quiet etcd; systemctl is-enabled --quiet etcd
for name in kubelet kube-proxy nginx; do not pgrep -x $name; done
test "$(pgrep -x etcd)" = ` + pod)

	// This kubeadm is slow, and notes if two of it ever run at once.
	w.sh(`rm /usr/local/bin/kubeadm; cat >/usr/local/bin/kubeadm <<'SCRIPT'
#!/bin/sh
echo "start $*" >>/run/kubeadm.log
[ -e /run/slow ] || { touch /run/slow; sleep 5; }
echo end >>/run/kubeadm.log
SCRIPT
chmod +x /usr/local/bin/kubeadm`)
	req = w.request(kubespray)
	req.WipeEtcd = true
	abandoned := req
	abandoned.Executor = executortest.Func(func(ctx context.Context, cmd executor.Command) (executor.Result, error) {
		if cmd.Name != "run kubeadm reset" {
			return w.root.Run(ctx, cmd)
		}
		done := make(chan struct{})
		w.Cleanup(func() { <-done })
		go func() {
			defer close(done)
			_, _ = w.root.Run(w.Context(), cmd) // as if its caller had been killed
		}()
		w.sh(`timeout 30 sh -c 'until test -e /run/slow; do sleep 0.1; done'`)
		return executor.Result{}, executor.ErrConnectionLost
	})
	if _, err := reset.New().Reset(w.Context(), abandoned); !errors.Is(err, executor.ErrConnectionLost) {
		w.Fatalf("got %v, want the lost connection", err)
	}
	w.reset(req)
	w.sh(noNode + noKubespray + noRuntime + `
test "$(cut -d ' ' -f 1 /run/kubeadm.log | xargs)" = 'start end start end'
grep -q -- '--skip-phases=remove-etcd-member --cri-socket=unix:///run/containerd/containerd.sock' /run/kubeadm.log
there /var/lib/etcd/member/db # no setting names it
gone /srv/{etcd,etcd-events,restored} /etc/etcd{,-events}.env /etc/ssl/etcd
not pgrep -x 'etcd|sleep'`)
}
