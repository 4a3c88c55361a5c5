package noderemove_test

import (
	"fmt"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func TestAPodThatTheDrainHasNotSeenIsStillALoss(t *testing.T) {
	for loss, arrive := range map[string]func(*world){
		"bare-pod:default/debug":        func(w *world) { w.API.Add(barePod("debug", "w2")) },
		"job-loses-work:default/report": func(w *world) { w.API.Add(simapi.JobPod("report", "w2", 0)) },
	} {
		simulate(t, loss+" that arrives after the drain", usual, func(w *world) {
			w.fails(w.plan("w2").WithAfterHook(hookAt(noderemove.StepVolumes, func() error {
				arrive(w)
				return nil
			})), noderemove.ErrLossNotAccepted, "--accept "+loss)
			w.whole("w2")
			w.succeeds(w.plan("w2").AcceptLosses(loss))
		})
		simulate(t, loss+" when the tags skip the drain", usual, func(w *world) {
			arrive(w)
			w.refuses(w.plan("w2").SkipTags("pre-remove"), noderemove.ErrLossNotAccepted, "--accept "+loss)
		})
	}
}

func statefulPod(name, node string) *corev1.Pod {
	pod := simapi.Pod(name, node, "ledger")
	pod.OwnerReferences[0].Kind = "StatefulSet"
	return pod
}

func TestNoRemovalWaitsForAReplacementThatWillNotCome(t *testing.T) {
	simulate(t, "an operator that tolerates every taint comes back to the drained node", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		operator := func(name string) *corev1.Pod {
			pod := simapi.Pod(name, "w2", "operator")
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			return pod
		}
		w.API.Add(operator("operator-1"))
		w.API.Behave(simapi.Behavior{NoReplacements: true})
		w.after("eviction default/operator-1", func() { w.API.Add(operator("operator-2")) })
		began := time.Now()
		report := w.succeeds(w.plan("w2").DrainSkipSelector("app=web"))
		w.took(began, 0, 5*time.Second)
		wantList(w, "codes", codes(report.Findings), "all-replicas", "pods-returned")
	})
	simulate(t, "an autoscaler scales down a Deployment that this user may not read", usual, func(w *world) {
		d := w.API.AddDeployment("dns", "cp1", "w1", "w2")
		w.API.Behave(simapi.Behavior{StartDelay: time.Second}) // so that the replacement is never ready
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool { return r.Resource == "deployments" })
		w.after("eviction default/dns-2", func() {
			d.Spec.Replicas = new(int32(2))
			w.API.Add(d)
		})
		began := time.Now()
		report := w.succeeds(w.plan("w2"))
		w.took(began, time.Minute, 70*time.Second)
		w.mentions(fmt.Sprint(report.Findings), "Deployment default/dns is taken as scaled down", "was not checked")
	})
	simulate(t, "a StatefulSet is deleted between a drain and the removal", usual, func(w *world) {
		w.API.Add(statefulPod("ledger-0", "w2"))
		w.succeeds(w.plan("w2").DrainOnly(true))
		left, err := w.API.PipeClient().CoreV1().Pods("default").List(w.Context(), metav1.ListOptions{LabelSelector: "app=ledger"})
		w.must(err)
		w.API.Behave(simapi.Behavior{NoReplacements: true})
		w.API.Remove(&left.Items[0])
		began := time.Now()
		w.succeeds(w.plan("w2"))
		w.took(began, 0, 5*time.Second)
	})
	simulate(t, "a StatefulSet has a pinned pod on another target", sized(3, 3, 0), func(w *world) {
		claim, pv := simapi.LocalVolume("data", "w1", "/mnt/data")
		pinned := statefulPod("ledger-0", "w1")
		pinned.Spec.Volumes = simapi.PodWithClaims("", "", claim.Name).Spec.Volumes
		w.API.Add(claim, pv, pinned, statefulPod("ledger-1", "w2"))
		for _, target := range w.build(w.plan("w1", "w2").AcceptLosses("last-copy")).Targets {
			wantList(w, "stranded on "+target.Name, target.Drain.Stranded, "StatefulSet default/ledger")
		}
	})
}

func TestAWorkloadWithNoPodIsNotTakenAsScaledDown(t *testing.T) {
	simulate(t, "although its replicas cannot be read", usual, func(w *world) {
		w.API.Add(statefulPod("ledger-0", "w2"))
		w.API.Behave(simapi.Behavior{NoReplacements: true})
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool { return r.Resource == "statefulsets" })
		w.fails(w.plan("w2"), noderemove.ErrGaveUp, "StatefulSet default/ledger [replacement: 0 of 1")
		w.whole("w2")
	})
}

func TestTheRemedyOfALossLiftsItsRefusal(t *testing.T) {
	refused := func(w *world, words ...string) { w.refuses(w.plan("w2"), noderemove.ErrLossNotAccepted, words...) }
	simulate(t, "bare-pod, run elsewhere", usual, func(w *world) {
		w.API.Add(barePod("debug", "w2"))
		refused(w, "run it on another node and delete it here")
		w.API.Remove(barePod("debug", "w2"))
		w.API.Add(barePod("debug", "w1"))
		w.succeeds(w.plan("w2"))
	})
	simulate(t, "bare-pod, given a controller", usual, func(w *world) {
		w.API.Add(barePod("debug", "w2"))
		refused(w, "give it a controller")
		w.API.Add(simapi.Pod("debug", "w2", "debug"))
		w.succeeds(w.plan("w2"))
	})
	simulate(t, "no-room, with a node that matches", usual, func(w *world) {
		d := simapi.Deployment("shop")
		d.Spec.Template.Spec.NodeSelector = map[string]string{"pool": "a"}
		w.API.Deploy(d, "w2")
		refused(w, "add a node that matches the pod's node selector")
		w.Host("w1").ChangeNode(func(n *corev1.Node) { n.Labels["pool"] = "a" })
		w.succeeds(w.plan("w2"))
	})
	simulate(t, "no-room, with another workload scaled down", usual, func(w *world) {
		oneCPU := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
		for _, name := range []string{"w1", "w2"} {
			w.Host(name).ChangeNode(func(n *corev1.Node) {
				n.Labels["pool"], n.Status.Allocatable = "a", oneCPU.DeepCopy()
				n.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("110")
			})
		}
		shop, batch := simapi.Deployment("shop"), simapi.Deployment("batch")
		shop.Spec.Template.Spec.NodeSelector = map[string]string{"pool": "a"}
		shop.Spec.Template.Spec.Containers[0].Resources.Requests = oneCPU
		batch.Spec.Template.Spec.Containers[0].Resources.Requests = oneCPU
		w.API.Deploy(shop, "w2")
		batch = w.API.Deploy(batch, "w1")
		refused(w, "too little cpu", "scale down this or another workload")
		batch.Spec.Replicas = new(int32(0))
		w.API.Add(batch)
		time.Sleep(time.Second)
		w.succeeds(w.plan("w2"))
	})
	simulate(t, "deleted-with-node, without the owner", usual, func(w *world) {
		pod, claim, pv := simapi.StatefulPod("db-0", "w2", "db", "data")
		pv.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: "w2"}}
		w.API.Add(pod, claim, pv)
		const patch = `{"metadata":{"ownerReferences":null}}`
		refused(w, fmt.Sprintf("kubectl patch pv data --type=merge -p '%s'", patch))
		volumes := w.API.PipeClient().CoreV1().PersistentVolumes()
		_, err := volumes.Patch(w.Context(), "data", types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		w.must(err)
		w.succeeds(w.plan("w2"))
	})
	simulate(t, "deleted-with-node, with only a drain", usual, func(w *world) {
		w.Host("w2").ChangeNode(func(n *corev1.Node) { n.Finalizers = []string{"topolvm.io/node"} })
		refused(w, "keep the Node with --drain-only")
		w.succeeds(w.plan("w2").DrainOnly(true))
	})
	simulate(t, "last-route-reflector, with another reflector", usual, func(w *world) {
		const annotation = "projectcalico.org/RouteReflectorClusterID"
		w.annotate("w2", map[string]string{annotation: "1.0.0.1"})
		refused(w, "give it the annotation "+annotation)
		w.annotate("w1", map[string]string{annotation: "1.0.0.1"})
		w.succeeds(w.plan("w2"))
	})
	simulate(t, "managed-node, once its controller has deleted the Node", usual, func(w *world) {
		w.annotate("w2", map[string]string{"cluster.x-k8s.io/machine": "m2", "cluster.x-k8s.io/cluster-namespace": "fleet"})
		refused(w, "kubectl -n fleet delete machine m2")
		w.API.Remove(w.Host("w2").Node())
		w.succeeds(w.plan("w2").IgnoreMissing(true))
	})
}
