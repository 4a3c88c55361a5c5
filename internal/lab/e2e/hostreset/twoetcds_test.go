//go:build e2e

package hostreset

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// twoEtcds plants Kubespray's etcd, its events etcd with a third CA, and one that kubeadm itself sets up.
const twoEtcds = `
for name in etcd etcd-events; do
  ca=/etc/ssl/etcd/ssl/ca; [ $name = etcd ] || ca=/tmp/events-ca
  new="openssl req -x509 -newkey ed25519 -nodes"
  $new -subj /CN=etcd-ca -keyout $ca-key.pem -out $ca.pem
  $new -subj /CN=member -CA $ca.pem -CAkey $ca-key.pem -keyout /etc/ssl/etcd/ssl/member-$name-key.pem -out /etc/ssl/etcd/ssl/member-$name.pem
  put /var/lib/$name/member/snap/db
  printf 'ETCD_DATA_DIR=/var/lib/%s\nETCD_CERT_FILE=/etc/ssl/etcd/ssl/member-%s.pem\n' $name $name >/etc/$name.env
  printf '[Service]\nEnvironmentFile=/etc/%s.env\nExecStart=/usr/local/bin/etcd\n' $name >/etc/systemd/system/$name.service
done
cat >/tmp/kubeadm.yaml <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.11}
nodeRegistration: {name: cp1}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short)
encryptionAlgorithm: ECDSA-P256
etcd: {local: {dataDir: /srv/stacked}}
YAML
rm /etc/kubernetes/pki/ca.crt
for phase in 'certs ca' 'certs etcd-ca' 'certs etcd-server' 'etcd local'; do kubeadm init phase $phase --config /tmp/kubeadm.yaml; done
put /srv/stacked/member/snap/db
`

const (
	hostEtcdCA, eventsEtcdCA, stackedEtcdCA = "/etc/ssl/etcd/ssl/ca.pem", "/tmp/events-ca.pem", "/etc/kubernetes/pki/etcd/ca.crt"

	hostEtcdFiles    = ` /var/lib/etcd{,-events}/member/snap/db /etc/etcd{,-events}.env /etc/systemd/system/etcd{,-events}.service /etc/ssl/etcd/ssl/{ca,ca-key,member-etcd}.pem /usr/local/bin/etcd`
	stackedEtcdFiles = ` /srv/stacked/member/snap/db /etc/kubernetes/manifests/etcd.yaml /etc/kubernetes/pki/etcd/{ca,server}.{crt,key}`
)

func (w *worker) wipingEtcdOf(caFiles ...string) reset.Request {
	req := w.wipingEtcd(kubespray)
	for _, file := range caFiles {
		pool := x509.NewCertPool()
		if !pool.AppendCertsFromPEM([]byte(w.sh("cat " + file))) {
			w.Fatalf("%s has no certificate", file)
		}
		req.EtcdCAs = append(req.EtcdCAs, pool)
	}
	return req
}

func TestAHostWithTheEtcdsOfTwoClusters(t *testing.T) {
	for name, c := range map[string]struct {
		cas                []string
		ours, theirs, data string
	}{
		"Kubespray's": {[]string{hostEtcdCA, eventsEtcdCA}, hostEtcdFiles, stackedEtcdFiles, "/srv/stacked"},
		"kubeadm's":   {[]string{stackedEtcdCA}, stackedEtcdFiles, hostEtcdFiles, "/var/lib/etcd"},
	} {
		onThrowaway(t, fmt.Sprintf("only %s goes, also after interruptions and on a further run", name), func(w *worker) {
			w.sh(twoEtcds)
			req := w.wipingEtcdOf(c.cas...)
			for _, action := range []string{"delete files", "delete the CA"} {
				w.interruptAt(action, req)
				w.sh("there" + c.theirs)
			}
			for range 2 {
				w.mentions(w.reset(req), "etcd is kept", c.data)
				w.sh(noCredentials + "there" + c.theirs + "; gone" + c.ours)
			}
		})
	}
	onThrowaway(t, "both stay if the request does not say which is the cluster's", func(w *worker) {
		w.sh(twoEtcds)
		w.mentions(w.reset(w.wipingEtcd(kubespray)), "etcd is kept", "/srv/stacked", "/var/lib/etcd")
		w.sh(noCredentials + "there" + hostEtcdFiles + stackedEtcdFiles)
	})
	onThrowaway(t, "settings that have outlasted their data and their certificate go", func(w *worker) {
		w.sh(twoEtcds)
		req := w.wipingEtcdOf(stackedEtcdCA)
		w.sh(`rm -r /srv/stacked /etc/kubernetes/pki/etcd/server.crt /etc/ssl/etcd/ssl/member-etcd-events.pem`)
		w.reset(req)
		w.sh(noCredentials + "there" + hostEtcdFiles + "; gone" + stackedEtcdFiles)
	})
}

// interruptAt cancels a reset as it starts an action.
func (w *worker) interruptAt(action string, req reset.Request) reset.Result {
	w.Helper()
	ctx, cancel := context.WithCancel(w.Context())
	defer cancel()
	req.Progress = func(started string) {
		if started == action {
			cancel()
		}
	}
	result, err := reset.New().Reset(ctx, req)
	if !errors.Is(err, context.Canceled) {
		w.Fatalf("got %v, want the cancellation", err)
	}
	return result
}

func TestDedicatedDisks(t *testing.T) {
	onThrowaway(t, "they are emptied and stay mounted, without a finding", func(w *worker) {
		const disks = " /var/lib/{kubelet,containerd,etcd}"
		w.sh(kubesprayEtcd + `for dir in` + disks + `; do
  mv $dir /tmp/old; mkdir $dir; mount -t tmpfs tmpfs $dir; mkdir $dir/lost+found; mv /tmp/old/* $dir; rmdir /tmp/old
done`)
		req := w.wipingEtcd(kubespray)
		if warnings := slices.Concat(text.Strings(w.inspect(req).Findings), w.reset(req)); len(warnings) > 0 {
			w.Errorf("warnings: %q", warnings)
		}
		w.sh(noCredentials + `for dir in` + disks + `; do mountpoint -q $dir; test -z "$(ls -A -I lost+found $dir)"; done`)
	})
}
