package noderemove_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
	"github.com/kubenoderemove/kube-noderemove/reset/resettest"
)

// resetRequests records what the plan asks of a resetter that really resets.
func (w *world) resetRequests(b *noderemove.Builder) *[]reset.Request {
	var requests []reset.Request
	b.WithResetter(&resettest.Fake{TB: w, OnInspect: simcluster.Resetter{}.Inspect, OnReset: func(ctx context.Context, req reset.Request) (reset.Result, error) {
		requests = append(requests, req)
		return simcluster.Resetter{}.Reset(ctx, req)
	}})
	return &requests
}

func TestAnotherApplicationsEtcdStays(t *testing.T) {
	const packaged = "/var/lib/etcd/default/member"
	simulate(t, "on a worker that shows no other trace of etcd", usual, func(w *world) {
		w.write("w1", packaged, "")
		w.succeeds(w.plan("w1"))
		wantList(w, "files", slices.Collect(maps.Keys(w.Host("w1").Machine().Files)), packaged)
	})
	simulate(t, "on a worker that is a client of the cluster's etcd", usual, func(w *world) {
		const ca = "/etc/ssl/etcd/ssl/ca.pem"
		w.write("w1", ca, w.Host("cp1").Machine().Files[ca])
		w.write("w1", simcluster.EtcdData, "")
		w.succeeds(w.plan("w1"))
		wantList(w, "files", slices.Collect(maps.Keys(w.Host("w1").Machine().Files)), simcluster.EtcdData)
	})
	simulate(t, "but a rerun after the member has left wipes the cluster's own, also without TLS", usual, func(w *world) {
		w.Host("cp3").Change(func(m *simcluster.Machine) { delete(m.Files, "/etc/ssl/etcd/ssl/ca.pem") })
		w.failing("stop the kubelet", 1, &executor.ExitError{Status: 1})
		w.fails(w.plan("cp3"), nil, "cp3: reset")
		w.succeeds(w.plan("cp3"))
		w.gone("cp3")
	})
}

func TestOtherDistributions(t *testing.T) {
	as := func(w *world, name string, edit func(*corev1.Node)) *noderemove.Builder {
		w.Host(name).ChangeNode(edit)
		return w.plan(name).WithResetter(nil)
	}
	version := func(v string) func(*corev1.Node) {
		return func(n *corev1.Node) { n.Status.NodeInfo.KubeletVersion = v }
	}
	for remedy, edit := range map[string]func(*corev1.Node){
		"k3s-uninstall.sh": version("v1.33.1+k3s1"), "rke2-uninstall.sh": version("v1.33.1+rke2r1"), "k0s reset": version("v1.33.1+k0s"),
		"talosctl reset": func(n *corev1.Node) { n.Status.NodeInfo.OSImage = "Talos (v1.10.3)" }, "provider": version("v1.33.1-eks-473151a"),
	} {
		simulate(t, "a worker is not reset, but can be drained and deleted: "+remedy, usual, func(w *world) {
			w.waive(simcluster.ResetFirst)
			w.refuses(as(w, "w1", edit), errors.ErrUnsupported, remedy, "reset_nodes=false")
			w.succeeds(as(w, "w1", edit).ResetNodes(false))
			w.neverLoggedInTo("w1")
		})
	}
	simulate(t, "a k3s Node with etcd alone is no worker", usual, func(w *world) {
		b := as(w, "w1", func(n *corev1.Node) { version("v1.33.1+k3s1")(n); n.Labels["node-role.kubernetes.io/etcd"] = "true" }).ResetNodes(false)
		w.refuses(b, errors.ErrUnsupported, "k3s", "quorum")
		w.succeeds(b.Tags("pre-remove"))
	})
}

func TestExpiredCredentials(t *testing.T) {
	expire := func(w *world, hosts ...string) {
		for _, host := range hosts {
			w.Host(host).ExpireAdminConf()
		}
	}
	simulate(t, "the next control plane's admin.conf is used", usual, func(w *world) {
		expire(w, "cp1")
		w.succeeds(w.inventoryOnly("w1"))
	})
	simulate(t, "if all have expired, the error says how to renew them", usual, func(w *world) {
		expire(w, "cp1", "cp2", "cp3")
		w.refuses(w.inventoryOnly("w1"), nil, "expired on 1999-01-01", "kubeadm certs renew admin.conf")
	})
}

func TestRefusalsNameTheRealCause(t *testing.T) {
	simulate(t, "a regenerated machine ID has a remedy, which works", usual, func(w *world) {
		w.Host("w1").Change(func(m *simcluster.Machine) { m.MachineID = "regenerated" })
		w.refuses(w.plan("w1"), noderemove.ErrIdentity, "regenerated, run systemctl restart kubelet")
		w.Host("w1").ChangeNode(func(n *corev1.Node) { n.Status.NodeInfo.MachineID = "regenerated" })
		w.succeeds(w.plan("w1"))
	})
	simulate(t, "a name cannot be looked up because etcd does not answer", sized(2, 1, 1), func(w *world) {
		down := errors.New("etcd is out of reach")
		w.failing("status", always, down)
		if err := w.refusal(w.plan("e1"), down); errors.Is(err, noderemove.ErrInvalid) {
			w.Errorf("it is called bad input: %v", err)
		}
	})
	simulate(t, "an access review that gets no answer is not taken for a yes in silence", usual, func(w *world) {
		w.failing("selfsubjectaccessreviews", always, apierrors.NewBadRequest("no"))
		w.mentions(w.build(w.plan("w1")).String(), "did not report whether this user has every permission")
	})
}

func TestOnlyTheCallersRealNodeIsRefused(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
	t.Setenv("POD_NAMESPACE", "operators")
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, usual)
		hostname, err := os.Hostname()
		w.must(err)
		w.API.Add(simapi.Pod(hostname, "w1", "namesake"))
		w.build(w.plan("w1"))

		for _, name := range []string{"w1", "w2"} {
			w.Host(name).ChangeNode(func(n *corev1.Node) { n.Status.NodeInfo.BootID = strings.TrimSpace(string(boot)) })
		}
		w.build(w.plan("w2").ResetNodes(false))
	})
}
