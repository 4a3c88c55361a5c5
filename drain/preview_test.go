package drain_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func onHosts(hosts ...string) *corev1.NodeSelector {
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: hosts}},
	}}}
}

func localVolume(name string, hosts ...string) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: onHosts(hosts...)},
		ClaimRef:     &corev1.ObjectReference{Namespace: "default", Name: "for-" + name},
	}}
}

func taintedW2(effect corev1.TaintEffect) *corev1.Node {
	node := simapi.Node("w2")
	node.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: effect}}
	return node
}

func TestPreviewWarns(t *testing.T) {
	const homeless = "no-room ReplicaSet default/web: default/web: no remaining node would accept a replacement"
	for name, c := range map[string]struct {
		arrange func(w *world, web *corev1.Pod)
		want    []string
	}{
		"of nothing if all is well": {func(w *world, _ *corev1.Pod) {
			w.Add(simapi.Budget("web", 1), taintedW2(corev1.TaintEffectPreferNoSchedule), localVolume("zonal", "w1", "w2"), localVolume("other", "w9"))
		}, nil},
		"of a budget that allows nothing, once for all its pods": {func(w *world, _ *corev1.Pod) {
			w.addPods(110, "w1", "db")
			w.Add(simapi.Pod("db-far", "w2", "db"))
			w.Add(simapi.Budget("db", 0))
		}, []string{"budget PodDisruptionBudget default/db: default/db-000, default/db-001, default/db-002 and 107 more: the eviction will wait, because PodDisruptionBudget default/db allows no disruption (111 of 111 pods healthy, 111 needed)"}},
		"of two budgets": {func(w *world, _ *corev1.Pod) {
			second := simapi.Budget("web", 1)
			second.Name, second.Spec.Selector = "all", &metav1.LabelSelector{}
			w.Add(simapi.Budget("web", 1), second)
		}, []string{"several-budgets PodDisruptionBudget default/all: default/web: the eviction will wait, because the Eviction API refuses pods that match more than one PodDisruptionBudget (default/all, default/web)"}},
		"not of a budget without a selector, or of another namespace": {func(w *world, _ *corev1.Pod) {
			none, foreign := simapi.Budget("web", 0), simapi.Budget("web", 0)
			none.Spec.Selector, foreign.Namespace = nil, "other"
			w.Add(none, foreign)
		}, nil},
		"of a node selector": {func(_ *world, web *corev1.Pod) { web.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "w1"} }, []string{homeless}},
		"of node affinity": {func(_ *world, web *corev1.Pod) {
			web.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: onHosts("w1")}}
		}, []string{homeless}},
		"of a taint":     {func(w *world, _ *corev1.Pod) { w.Add(taintedW2(corev1.TaintEffectNoSchedule)) }, []string{homeless}},
		"of a dead node": {func(w *world, _ *corev1.Pod) { w.Add(simapi.DeadNode("w2")) }, []string{homeless}},
		"not of a tolerated taint": {func(w *world, web *corev1.Pod) {
			w.Add(taintedW2(corev1.TaintEffectNoExecute))
			web.Spec.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
		}, nil},
		"of a longer grace period": {func(_ *world, web *corev1.Pod) { web.Spec.TerminationGracePeriodSeconds = new(int64(3600)) },
			[]string{"grace-period-cut ReplicaSet default/web: default/web: the grace period of 3600s is shortened to 300s"}},
		"of pinned volumes, in use or not": {func(w *world, _ *corev1.Pod) { w.Add(localVolume("a", "w1"), localVolume("b", "w1", "w9")) },
			[]string{
				"last-copy PersistentVolumeClaim default/for-a: no remaining node can use PersistentVolume a (claim default/for-a)",
				"last-copy PersistentVolumeClaim default/for-b: no remaining node can use PersistentVolume b (claim default/for-b)",
			}},
		"of a Node that does not exist": {func(w *world, _ *corev1.Pod) { w.Remove(simapi.Node("w1")) },
			[]string{"not-checked Node w1: there is no Node named w1, so the PersistentVolumes that depend on it are unknown"}},
	} {
		simulate(t, name, func(w *world) {
			web := simapi.Pod("web", "w1", "web")
			c.arrange(w, web)
			w.Add(web, simapi.Pod("web-2", "w2", "web"))
			previews, err := w.drainer.Preview(w.ctx(), drain.Request{Node: w1.Node, GracePeriod: new(5 * time.Minute)})
			w.must(err)
			var got []string
			for i, f := range previews[0].Findings {
				got = append(got, fmt.Sprintf("%s %s: %s", f.Code, f.Object, f.Message))
				if warning := previews[0].Findings[i].String(); f.Node != "w1" || f.Remedy == "" || warning != f.Message+"; "+f.Remedy {
					w.Errorf("finding %#v has the warning %q", f, warning)
				}
			}
			if !slices.Equal(got, c.want) || len(w.Writes()) > 0 {
				w.Errorf("got %q and writes %v, want %q", got, w.Writes(), c.want)
			}
		})
	}
}

func TestAnotherTargetIsNoPlaceToGo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Add(simapi.Pod("web", "w1", "web"), localVolume("zonal", "w1", "w2"))
		previews, err := w.drainer.Preview(w.ctx(), w1, drain.Request{Node: drain.Node{Name: "w2"}})
		if w.must(err); len(withoutAllReplicas(previews[0].Findings)) != 2 || len(previews[1].Findings) != 1 || len(previews[1].Pods) != 0 {
			w.Errorf("got %+v", previews)
		}
	})
}

func TestPreviewNamesWhatWillNotComeBack(t *testing.T) {
	inWorld(t, func(w *world) {
		bare, scratch := simapi.Pod("bare", "w1", "web"), simapi.Pod("scratch", "w1", "web")
		bare.OwnerReferences = nil
		scratch.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
		done := bare.DeepCopy()
		done.Name, done.Status.Phase = "done", corev1.PodSucceeded
		w.Add(bare, scratch, done, simapi.Pod("other", "w2", "web"))
		w.Add(simapi.DaemonPod("daemon", "w1"))
		previews, err := w.drainer.Preview(w.ctx(), w1)
		w.must(err)
		if got := fmt.Sprint(previews[0].Pods, previews[0].Unmanaged, previews[0].EmptyDir, losses(previews...)); got != "[default/bare default/done default/scratch] [default/bare] [default/scratch] [bare-pod:default/bare]" {
			w.Errorf("got %s", got)
		}
	})
}
