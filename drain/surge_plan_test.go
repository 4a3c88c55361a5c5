package drain_test

import (
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func TestPreviewSaysWhyAPodCannotSurge(t *testing.T) {
	onHash := metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "pod-template-hash", Operator: metav1.LabelSelectorOpExists}}}
	withClaim := func(mode corev1.PersistentVolumeAccessMode) func(*world, *appsv1.Deployment) {
		return func(w *world, d *appsv1.Deployment) {
			d.Spec.Template.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
			w.Add(&corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "data"},
				Spec:       corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{mode}},
			})
		}
	}
	policy := func(namespace string, spec networkingv1.NetworkPolicySpec) func(*world, *appsv1.Deployment) {
		return func(w *world, _ *appsv1.Deployment) {
			w.Add(&networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "p"}, Spec: spec})
		}
	}
	for name, c := range map[string]struct {
		arrange func(*world, *appsv1.Deployment)
		want    string
	}{
		"Recreate": {func(_ *world, d *appsv1.Deployment) { d.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType }, "strategy Recreate"},
		"no maxSurge": {func(_ *world, d *appsv1.Deployment) {
			d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromString("0%"))}
		}, "maxSurge: 0"},
		"tolerates the cordon": {func(_ *world, d *appsv1.Deployment) {
			d.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		}, "a cordon does not keep"},
		"inline disk": {func(_ *world, d *appsv1.Deployment) {
			d.Spec.Template.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{ISCSI: &corev1.ISCSIVolumeSource{}}}}
		}, "a disk"},
		"ReadWriteOnce":                             {withClaim(corev1.ReadWriteOnce), "PersistentVolumeClaim data"},
		"ReadWriteMany is fine":                     {withClaim(corev1.ReadWriteMany), ""},
		"NetworkPolicy":                             {policy("default", networkingv1.NetworkPolicySpec{PodSelector: onHash}), "NetworkPolicy default/p"},
		"another namespace's NetworkPolicy is fine": {policy("other", networkingv1.NetworkPolicySpec{PodSelector: onHash}), ""},
		"peer of a NetworkPolicy": {policy("other", networkingv1.NetworkPolicySpec{Ingress: []networkingv1.NetworkPolicyIngressRule{{
			From: []networkingv1.NetworkPolicyPeer{{NamespaceSelector: &metav1.LabelSelector{}, PodSelector: &onHash}},
		}}}), "NetworkPolicy other/p"},
		"budget": {func(w *world, _ *appsv1.Deployment) {
			budget := simapi.Budget("web", 1)
			budget.Spec.Selector = &onHash
			w.Add(budget)
		}, "PodDisruptionBudget default/web"},
		"another ReplicaSet would adopt it": {func(w *world, d *appsv1.Deployment) {
			w.Add(&appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "greedy"}, Spec: appsv1.ReplicaSetSpec{Selector: d.Spec.Selector}})
		}, "ReplicaSet greedy"},
	} {
		simulate(t, name, func(w *world) {
			d := simapi.Deployment("web")
			c.arrange(w, d)
			w.Deploy(d, "w1")
			w.wantNoSurge(c.want)
		})
	}
	simulate(t, "Service", func(w *world) {
		w.AddDeployment("web", "w1")
		pod, err := w.PipeClient().CoreV1().Pods("default").Get(w.ctx(), "web-0", metav1.GetOptions{})
		w.must(err)
		w.Add(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "blue"}, Spec: corev1.ServiceSpec{Selector: pod.Labels}})
		w.wantNoSurge("Service blue")
	})
	simulate(t, "StatefulSet", func(w *world) {
		pod := simapi.Pod("db-0", "w1", "db")
		pod.OwnerReferences[0].Kind = "StatefulSet"
		w.Add(pod)
		w.wantNoSurge("StatefulSet")
	})
}

// wantNoSurge checks that the one pod on w1 is evicted without a surge, for a reason. With none, it must surge.
func (w *world) wantNoSurge(reason string) {
	w.Helper()
	previews, err := w.drainer.Preview(w.ctx(), surging)
	w.must(err)
	p, result := previews[0], w.drains(surging, 1, time.Second)
	if reason == "" {
		if len(p.Findings) > 0 || len(p.Surge) != 1 || len(result.Surged) != 1 {
			w.Errorf("preview %+v, result %+v", p, result)
		}
		return
	}
	if len(p.Findings) != 1 || p.Findings[0].Code != finding.AllReplicas || !strings.Contains(p.Findings[0].Message, reason) ||
		len(p.Surge) > 0 || w.count(is("patch", "pods")) > 0 {
		w.Errorf("preview %+v, writes %v", p, w.Writes())
	}
}
