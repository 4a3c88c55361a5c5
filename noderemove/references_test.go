package noderemove_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// naming lists the files and ConfigMaps that hold a host's address.
func (w *world) naming(name string) (places []string) {
	for place, content := range w.State() {
		if strings.Contains(content, w.Host(name).Address+":") {
			places = append(places, place)
		}
	}
	return slices.Sorted(slices.Values(places))
}

func uncorrected(report *noderemove.Report) (places []string) {
	for _, ref := range report.References {
		if !ref.Corrected {
			places = append(places, ref.Host+":"+ref.Place)
		}
	}
	return slices.Sorted(slices.Values(places))
}

func TestReferences(t *testing.T) {
	simulate(t, "the ConfigMaps are corrected, and each file that is left is reported", usual, func(w *world) {
		report := w.succeeds(w.plan("cp1"))
		wantList(w, "what names cp1", w.naming("cp1"), "cp2:/etc/etcd.env", "cp2:"+simcluster.APIServerManifest,
			"cp3:/etc/etcd.env", "cp3:"+simcluster.APIServerManifest, "w1:/etc/nginx/nginx.conf", "w2:/etc/nginx/nginx.conf")
		wantList(w, "what is reported", uncorrected(report), w.naming("cp1")...)
		w.mentions(w.State()["ConfigMap cluster-info"], w.Host("cp2").APIEndpoint())
		w.mentions(w.State()["ConfigMap kubeadm-config"], w.Host("cp2").Address+":2379", w.Host("cp3").Address+":2379")
	})
	simulate(t, "a load balancer's name stays", usual, func(w *world) {
		w.API.Add(simcluster.ConfigMap("kube-public", "cluster-info", "kubeconfig", simcluster.Kubeconfig("api.example.com:6443")))
		w.succeeds(w.plan("cp1"))
		wantList(w, "writes to cluster-info", []int{w.count("update configmaps kube-public")}, 0)
	})
	simulate(t, "survivors that reach the API through a live target alone are a refusal", usual, func(w *world) {
		w.API.Add(simcluster.ConfigMap("kube-system", "kube-proxy", "kubeconfig.conf", simcluster.Kubeconfig(w.Host("cp1").APIEndpoint())))
		w.Host("cp2").Change(func(m *simcluster.Machine) {
			m.Files[simcluster.KubeletConf] = simcluster.Kubeconfig(w.Host("cp1").APIEndpoint())
		})
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "kube-proxy", "kubelet.conf on cp2", "load balancer")
		w.Host("cp1").PowerOff()
		w.mentions(w.build(w.described("cp1").NodePoweredOff(true)).String(), "remain disconnected")
	})
	simulate(t, "so are those that use a name for it", usual, func(w *world) {
		w.API.Add(simcluster.ConfigMap("kube-system", "kube-proxy", "kubeconfig.conf", simcluster.Kubeconfig("k8s-api:6443")))
		pointAt := func(name string) {
			w.Host("cp2").Change(func(m *simcluster.Machine) {
				m.Files["/etc/hosts"] = "127.0.0.1 localhost # k8s-api\r\n" + w.Host(name).Address + "\tapi K8s-API\r\n"
			})
		}
		pointAt("cp1")
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "kube-proxy", "k8s-api")
		pointAt("cp2")
		w.succeeds(w.plan("cp1"))
	})
	simulate(t, "so is a pod network that was given the target's address", usual, func(w *world) {
		cilium := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "cilium"}}
		cilium.Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{{Name: "KUBERNETES_SERVICE_HOST", Value: w.Host("cp1").Address}}}}
		w.API.Add(cilium, simcluster.ConfigMap("kube-system", "kubernetes-services-endpoint", "KUBERNETES_SERVICE_HOST", w.Host("cp1").Address))
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "DaemonSet kube-system/cilium", "kubernetes-services-endpoint")
		w.succeeds(w.plan("cp2"))
	})
	simulate(t, "Calico's record in etcd is flagged", usual, func(w *world) {
		w.API.Add(simcluster.ConfigMap("kube-system", "calico-config", "etcd_endpoints", "https://"+w.Host("cp1").Address+":2379"))
		w.mentions(strings.Join(text.Strings(w.succeeds(w.plan("w1")).Findings), "\n"), "calicoctl delete node w1")
	})
	simulate(t, "a survivor that cannot be read is named, and stops nothing", usual, func(w *world) {
		w.Host("w2").Freeze()
		w.mentions(strings.Join(w.succeeds(w.plan("cp3").UpdateSurvivors(true)).FollowUps, "\n"), "w2 could not be read")
	})
}

func TestUpdateSurvivors(t *testing.T) {
	for name, cfg := range map[string]simcluster.Config{"host etcd": usual, "the events cluster": {Events: true}, "stacked etcd": {Stacked: true}} {
		simulate(t, "nothing names the host afterwards with "+name, cfg, func(w *world) {
			report := w.succeeds(w.plan("cp1").UpdateSurvivors(true))
			wantList(w, "what names cp1", w.naming("cp1"))
			wantList(w, "what is reported", uncorrected(report))
			w.mentions(w.State()["w1:/etc/nginx/nginx.conf"], w.Host("cp2").APIEndpoint(), w.Host("cp3").APIEndpoint())
		})
	}
	simulate(t, "an edit that breaks a host is put back, and the next host is not touched", usual, func(w *world) {
		before := w.State()
		w.Host("cp2").Change(func(m *simcluster.Machine) { m.BrokenByEdits = true })
		w.fails(w.plan("cp1").UpdateSurvivors(true), nil, "cp2", "the old file was restored")
		w.wantUnchanged(before, "cp2:"+simcluster.APIServerManifest, "cp3:"+simcluster.APIServerManifest)
		w.whole("cp1")
	})
	simulate(t, "an edit is put back if the run is cancelled before the host is healthy", usual, func(w *world) {
		before := w.State()
		ctx, cancel := context.WithCancel(w.Context())
		w.after("replace "+simcluster.APIServerManifest, func() { time.AfterFunc(time.Second, cancel) })
		_, err := w.build(w.plan("cp1").UpdateSurvivors(true)).Run(ctx)
		w.wantError(err, context.Canceled)
		w.wantUnchanged(before, "cp2:"+simcluster.APIServerManifest)
	})
	simulate(t, "the only API server is never restarted", sized(2, 1, 1), func(w *world) {
		report := w.succeeds(w.described("cp1").UpdateSurvivors(true))
		wantList(w, "what is reported", uncorrected(report), "cp2:"+simcluster.APIServerManifest)
		w.mentions(strings.Join(report.FollowUps, "\n"), "from --etcd-servers")
	})
	simulate(t, "a survivor whose address leads elsewhere is not edited", sized(3, 3, 0), func(w *world) {
		w.misroute("w1", "cp3")
		w.succeeds(w.plan("cp3").UpdateSurvivors(true))
		wantList(w, "what names cp3", w.naming("cp3"), "w1:/etc/nginx/nginx.conf")
		wantList(w, "edits of the target", []int{w.count("host cp3: replace")}, 0)
	})
}

func (w *world) wantUnchanged(before map[string]string, places ...string) {
	w.Helper()
	for _, place := range places {
		if now := w.State()[place]; now != before[place] || now == "" {
			w.Errorf("%s is now:\n%s", place, now)
		}
	}
}

func TestEvenNumberOfEtcdHosts(t *testing.T) {
	simulate(t, "is left to do for Kubespray, and an odd one is not", usual, func(w *world) {
		w.mentions(strings.Join(w.succeeds(w.described("cp3")).FollowUps, "\n"), "ignore_assert_errors")
		b := w.plan("cp2").WithHosts(slices.Delete(w.Inventory(), 2, 3)...)
		w.lacks(strings.Join(w.succeeds(b).FollowUps, "\n"), "ignore_assert_errors")
	})
}
