package noderemove_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

const nginxConf = "/etc/nginx/nginx.conf"

func (w *world) write(host, path, content string) {
	w.Host(host).Change(func(m *simcluster.Machine) { m.Files[path] = content })
}

func (w *world) proxyOfW1(upstreams ...string) {
	w.write("w1", nginxConf, "upstream kube_apiserver {\n  server "+strings.Join(upstreams, ";\n  server ")+";\n}\n")
}

func (w *world) api(host string) string { return w.Host(host).APIEndpoint() }

func (w *world) lacks(text string, words ...string) {
	w.Helper()
	for _, word := range words {
		if strings.Contains(text, word) {
			w.Errorf("%q should not be in:\n%s", word, text)
		}
	}
}

func TestWorkersAreNotCutOff(t *testing.T) {
	const gone = "127.10.9.9:6443"
	simulate(t, "a proxy that lists only the target and addresses that are gone is refused", usual, func(w *world) {
		w.proxyOfW1(w.api("cp1"), gone)
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "nginx.conf on w1", "update_survivors")
		w.succeeds(w.plan("cp2"))
	})
	simulate(t, "an upstream that is dead, or is another target, does not count", sized(5, 1, 0), func(w *world) {
		w.proxyOfW1(w.api("cp1"), w.api("cp4"), w.api("cp5"))
		w.Host("cp4").PowerOff()
		w.refuses(w.plan("cp1", "cp5"), noderemove.ErrDependedOn, "nginx.conf on w1")
		w.succeeds(w.plan("cp1"))
	})
	simulate(t, "a kubelet.conf that names the target is refused", usual, func(w *world) {
		w.write("w2", simcluster.KubeletConf, simcluster.Kubeconfig(w.api("cp1")))
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "kubelet.conf on w2")
	})
	simulate(t, "update_survivors corrects both before the target stops serving", usual, func(w *world) {
		w.proxyOfW1(w.api("cp1"), gone)
		w.write("w2", simcluster.KubeletConf, simcluster.Kubeconfig(w.api("cp1")))
		w.mentions(w.build(w.plan("cp1").UpdateSurvivors(true)).String(), "restarts kubelet on w2")
		w.succeeds(w.plan("cp1").UpdateSurvivors(true))
		w.inOrder("w1: replace "+nginxConf, "w2: replace "+simcluster.KubeletConf, "stop the API server")
		w.mentions(w.State()["w1:"+nginxConf], w.api("cp2"))
		wantList(w, "what names cp1", w.naming("cp1"))
	})
	simulate(t, "the only other upstream dies during the drain", sized(5, 1, 0), func(w *world) {
		w.proxyOfW1(w.api("cp1"), w.api("cp4"))
		w.after("eviction", w.Host("cp4").PowerOff)
		w.fails(w.plan("cp1"), noderemove.ErrDependedOn, "nginx.conf on w1")
		w.whole("cp1")
	})
	simulate(t, "a host's own proxy for something else is no reason to refuse", usual, func(w *world) {
		w.Host("w1").Change(func(m *simcluster.Machine) { delete(m.Files, "/etc/kubernetes/manifests/nginx-proxy.yml") })
		w.proxyOfW1(w.Host("cp1").Address + ":30080")
		w.succeeds(w.plan("cp1"))
	})
	simulate(t, "an API server whose other etcd endpoints are gone is refused", usual, func(w *world) {
		w.Host("cp3").Change(func(m *simcluster.Machine) {
			m.Files[simcluster.APIServerManifest] = strings.NewReplacer(w.Host("cp2").Address+":2379", "127.10.9.8:2379", w.Host("cp3").Address+":2379", "127.10.9.9:2379").
				Replace(m.Files[simcluster.APIServerManifest])
		})
		w.refuses(w.plan("cp1"), noderemove.ErrDependedOn, "kube-apiserver.yaml on cp3")
	})
	simulate(t, "a control plane whose kubelet has stopped, but whose API server serves, is not dead", usual, func(w *world) {
		w.API.Add(simcluster.ConfigMap("kube-system", "kube-proxy", "kubeconfig.conf", simcluster.Kubeconfig(w.api("cp1"))))
		w.Host("cp1").ChangeNode(unreachable)
		w.refuses(w.plan("cp1").AllowUngracefulRemoval(true), noderemove.ErrDependedOn, "kube-proxy")
	})
	simulate(t, "a warning about the whole run is in the events, the report and the JSON", usual, func(w *world) {
		w.API.Add(simcluster.ConfigMap("kube-system", "kube-proxy", "kubeconfig.conf", simcluster.Kubeconfig(w.api("cp1"))))
		w.Host("cp1").PowerOff()
		report := w.succeeds(w.described("cp1").NodePoweredOff(true))
		w.mentions(w.said(noderemove.EventWarning), "remain disconnected")
		w.mentions(w.marshal(report), "remain disconnected", `"code":"cut-off"`)
	})
	simulate(t, "a name that cannot be resolved is not passed in silence", usual, func(w *world) {
		w.API.Add(simcluster.ConfigMap("kube-system", "kube-proxy", "kubeconfig.conf", simcluster.Kubeconfig("api.invalid:6443")))
		w.mentions(w.marshal(w.build(w.plan("cp1"))), `"code":"not-checked"`, "api.invalid")
	})
	simulate(t, "an API server that answers its probe with 429 does not count as serving", sized(2, 1, 1), func(w *world) {
		w.failing("api cp2: get /readyz", always, apierrors.NewTooManyRequests("busy", 0))
		w.refuses(w.plan("cp1"), noderemove.ErrLastControlPlane)
	})
}

func TestRootsKubeconfigAndAnOperatorThatNameTheTarget(t *testing.T) {
	prepare := func(w *world) {
		operator := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "cilium-operator"}}
		operator.Spec.Template.Spec.Containers = []corev1.Container{{Env: []corev1.EnvVar{{Name: "KUBERNETES_SERVICE_HOST", Value: w.Host("cp1").Address}}}}
		w.API.Add(operator)
		w.write("cp2", "/root/.kube/config", simcluster.Kubeconfig(w.api("cp1")))
	}
	simulate(t, "are reported", usual, func(w *world) {
		prepare(w)
		w.mentions(strings.Join(w.succeeds(w.plan("cp1")).FollowUps, "\n"), "Deployment kube-system/cilium-operator", "/root/.kube/config on cp2")
	})
	simulate(t, "are corrected with update_survivors", usual, func(w *world) {
		prepare(w)
		wantList(w, "what is reported", uncorrected(w.succeeds(w.plan("cp1").UpdateSurvivors(true))))
		wantList(w, "what names cp1", w.naming("cp1"))
		operator, err := w.Admin.AppsV1().Deployments("kube-system").Get(w.Context(), "cilium-operator", metav1.GetOptions{})
		w.must(err)
		wantList(w, "the operator's API host", []string{operator.Spec.Template.Spec.Containers[0].Env[0].Value}, w.Host("cp2").Address)
	})
	simulate(t, "are not checked by a user who may not list Deployments, and nothing is refused", usual, func(w *world) {
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool {
			return r.Resource == "deployments" || r.Namespace == "kube-node-lease"
		})
		w.mentions(w.marshal(w.succeeds(w.plan("cp1").UpdateSurvivors(true))), `"code":"not-checked"`, "Deployments")
	})
}

func TestRestartOfARemainingAPIServer(t *testing.T) {
	simulate(t, "the next one waits until the kubelet has reported, and the plan names both", usual, func(w *world) {
		w.Host("cp2").Change(func(m *simcluster.Machine) { m.KubeletLag = time.Minute })
		w.mentions(w.build(w.plan("cp1").UpdateSurvivors(true)).String(), "restarts kube-apiserver on cp2, cp3")
		var first time.Time
		w.after("cp2: replace "+simcluster.APIServerManifest, func() { first = time.Now() })
		w.after("cp3: replace "+simcluster.APIServerManifest, func() { w.took(first, time.Minute, 70*time.Second) })
		w.succeeds(w.plan("cp1").UpdateSurvivors(true))
		wantList(w, "what names cp1", w.naming("cp1"))
	})
}

func TestManyWorkers(t *testing.T) {
	prepare := func(w *world) (mostOpen *atomic.Int64) {
		for i := range 10 {
			w.Host(fmt.Sprint("w", 1+15*i)).Freeze()
		}
		mostOpen = new(atomic.Int64)
		w.on("read the host's facts", always, func(do func() error) error {
			time.Sleep(100 * time.Millisecond)
			mostOpen.Store(max(mostOpen.Load(), int64(w.OpenLogins())))
			return do()
		})
		return mostOpen
	}
	simulate(t, "a bounded number are read, and a finding names the rest", sized(3, 150, 0), func(w *world) {
		mostOpen := prepare(w)
		began := time.Now()
		w.mentions(w.marshal(w.succeeds(w.plan("cp3"))), `"code":"not-checked"`, "only 64 workers are read")
		if w.took(began, 0, 40*time.Second); mostOpen.Load() > 70 {
			w.Errorf("%d connections were open at once", mostOpen.Load())
		}
	})
	simulate(t, "update_survivors corrects them all, over a bounded number of connections", sized(3, 150, 0), func(w *world) {
		mostOpen := prepare(w)
		w.succeeds(w.plan("cp3").UpdateSurvivors(true))
		if left := w.naming("cp3"); len(left) != 10 || mostOpen.Load() > 70 {
			w.Errorf("%d connections were open at once, and cp3 is still named in %v", mostOpen.Load(), left)
		}
	})
}
