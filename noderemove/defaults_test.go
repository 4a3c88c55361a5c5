package noderemove_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func (w *world) annotate(node string, annotations map[string]string) {
	w.Host(node).ChangeNode(func(n *corev1.Node) { n.Annotations = annotations })
}

func TestALossRefusesARemovalUntilItIsAccepted(t *testing.T) {
	withVolume := func(edit func(*corev1.PersistentVolume)) func(*world) {
		return func(w *world) {
			pod, claim, pv := simapi.StatefulPod("db-0", "w2", "db", "data")
			edit(pv)
			w.API.Add(pod, claim, pv)
		}
	}
	for loss, arrange := range map[string]func(*world){
		"last-copy:default/store-0":        func(w *world) { w.addLocalVolumes(1, "w2") },
		"last-copy:linstor.csi.linbit.com": withVolume(func(pv *corev1.PersistentVolume) { pv.Spec.CSI.Driver = "linstor.csi.linbit.com" }),
		"deleted-with-node:default/data": withVolume(func(pv *corev1.PersistentVolume) {
			pv.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: "w2"}}
		}),
		"bare-pod:default/debug": func(w *world) { w.API.Add(barePod("debug", "w2")) },
		"do-not-disrupt:default/train": func(w *world) {
			pod := simapi.Pod("train-1", "w2", "train")
			pod.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "on-completion"}
			w.API.Add(pod)
		},
		"managed-node:w2": func(w *world) { w.annotate("w2", map[string]string{"cluster.x-k8s.io/machine": "m2"}) },
		"last-route-reflector:w2": func(w *world) {
			w.annotate("w2", map[string]string{"projectcalico.org/RouteReflectorClusterID": "1.0.0.1"})
		},
	} {
		simulate(t, loss, usual, func(w *world) {
			arrange(w)
			w.refuses(w.plan("w2"), noderemove.ErrLossNotAccepted, "--accept "+loss)
			began := time.Now()
			report := w.succeeds(w.plan("w2").AcceptLosses(loss))
			if w.took(began, 0, 5*time.Second); len(report.Findings) != 1 || report.Findings[0].AcceptedBy != "accept_losses" {
				w.Errorf("the findings are %+v", report.Findings)
			}
		})
	}
}

func TestWorkThatWouldBeLostIsWaitedFor(t *testing.T) {
	simulate(t, "a Job that cannot retry, and a workflow's pod, while the other pods run on", usual, func(w *world) {
		job, pod := simapi.JobPod("report", "w2", 0)
		_, step := simapi.JobPod("step", "w2", 0)
		step.OwnerReferences[0].APIVersion, step.OwnerReferences[0].Kind = "argoproj.io/v1alpha1", "Workflow"
		w.API.Add(job, pod, step)
		time.AfterFunc(30*time.Minute, func() { w.API.Remove(pod) })
		time.AfterFunc(50*time.Minute, func() { w.API.Remove(step) })
		began := time.Now()
		w.after("eviction", func() { w.took(began, 50*time.Minute, 51*time.Minute) })
		plan := w.build(w.plan("w2"))
		w.mentions(plan.String(), "are allowed to finish first: default/report-0, default/step-0")
		wantList(w, "findings", w.succeeds(w.plan("w2").ExpectDigest(plan.Digest)).Findings)
	})
	simulate(t, "and not even an ungraceful removal evicts it until that is accepted", usual, func(w *world) {
		w.API.Add(simapi.JobPod("report", "w2", 0))
		w.fails(w.plan("w2").AllowUngracefulRemoval(true), noderemove.ErrGaveUp, "default/report-0", "--accept job-loses-work")
		began := time.Now()
		report := w.succeeds(w.plan("w2").AcceptLosses("job-loses-work"))
		w.took(began, 0, 5*time.Second)
		wantList(w, "codes", codes(report.Findings), "job-loses-work")
	})
	simulate(t, "except on a dead node", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		w.API.Add(simapi.JobPod("report", "w2", 0))
		w.API.Add(barePod("debug", "w2"))
		w.addLocalVolumes(1, "w2")
		w.Host("w2").PowerOff()
		began := time.Now()
		w.succeeds(w.plan("w2").ResetNodes(false).AllowUngracefulRemoval(true))
		w.took(began, 0, 3*time.Second)
	})
}

func TestAPodThatNeedsLongToStopGetsItsTimeInOneAttempt(t *testing.T) {
	simulate(t, "with 900 s", usual, func(w *world) {
		pod := simapi.Pod("db", "w2", "db")
		pod.Spec.TerminationGracePeriodSeconds = new(int64(900))
		w.API.Add(pod)
		w.API.Behave(simapi.Behavior{StopDelay: 890 * time.Second})
		w.mentions(w.build(w.plan("w2")).String(), "grace 300s to 900s, 4 attempts of 960s")
		w.mentions(w.build(w.plan("w2").DrainGracePeriod(300*time.Second)).String(), "900s is shortened to 300s", "4 attempts of 360s")
		w.succeeds(w.plan("w2").DrainRetries(0))
		if !w.wrote(`"gracePeriodSeconds":900`) {
			w.Errorf("the writes were %v", w.writes())
		}
	})
}

func (w *world) replacementsRun() {
	list, err := w.API.PipeClient().CoreV1().Pods("default").List(w.Context(), metav1.ListOptions{FieldSelector: "status.phase=Pending"})
	if err != nil {
		w.Error(err)
	}
	for _, pod := range list.Items {
		pod.Status.Phase = corev1.PodRunning
		w.API.Add(&pod)
	}
}

func TestTheOnlyReplicaBehindAService(t *testing.T) {
	simulate(t, "gets its replacement first, and the report names it", usual, func(w *world) {
		w.API.AddDeployment("shop", "w2")
		w.API.Behave(simapi.Behavior{StartDelay: time.Minute})
		report := w.succeeds(w.plan("w2"))
		if got := w.API.Replicas("default", "shop"); got.FewestReady != 1 || len(report.Findings) > 0 {
			w.Errorf("it has %+v, with the findings %v", got, report.Findings)
		}
		encoded, err := json.Marshal(report.Targets[0])
		w.must(err)
		w.mentions(string(encoded), `"evicted":[{"namespace":"default","name":"shop-0"`)
	})
	simulate(t, "keeps running if its replacement cannot start", usual, func(w *world) {
		w.API.AddDeployment("shop", "w2")
		w.API.Behave(simapi.Behavior{StartDelay: 100 * time.Hour})
		w.fails(w.plan("w2"), noderemove.ErrGaveUp, "w2: drain", "default/shop-0 [surge")
		if w.whole("w2"); w.API.Replicas("default", "shop").FewestReady != 1 {
			w.Error("it was evicted")
		}
	})
	simulate(t, "is evicted after one attempt if its replacement runs and waits for it", usual, func(w *world) {
		w.API.AddDeployment("shop", "w2")
		w.API.Behave(simapi.Behavior{StartDelay: 100 * time.Hour})
		time.AfterFunc(time.Minute, func() { w.replacementsRun(); w.API.Behave(simapi.Behavior{}) })
		began := time.Now()
		report := w.succeeds(w.plan("w2").DrainRetries(0).DrainSkipSelector("app=web"))
		w.took(began, 360*time.Second, 365*time.Second)
		wantList(w, "codes", codes(report.Findings), "cannot-surge")
		w.waive(simcluster.DrainedFirst)
	})
	simulate(t, "is evicted plainly, with a notice, under the role of version 1.1", usual, func(w *world) {
		w.API.AddDeployment("shop", "w2")
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool {
			return r.Resource == "pods" && r.Verb == "patch" || r.Group == "batch" || r.Group == "networking.k8s.io" ||
				slices.Contains([]string{"services", "deployments", "replicasets", "statefulsets"}, r.Resource)
		})
		w.mentions(fmt.Sprint(w.succeeds(w.plan("w2")).Findings), "will have no ready pod", "may not", "patch pods")
	})
}

func TestReplacementsAreWaitedFor(t *testing.T) {
	cannotStart := func(w *world) {
		w.API.AddDeployment("shop", "w1", "w2")
		w.API.Behave(simapi.Behavior{StartDelay: 100 * time.Hour})
	}
	simulate(t, "one that cannot start stops the run before the reset, and each remedy works", usual, func(w *world) {
		cannotStart(w)
		report := w.fails(w.plan("w2"), noderemove.ErrGaveUp, "w2: replacements", "Deployment default/shop", "wait_for_replacements=false")
		if w.whole("w2"); !report.Targets[0].CanUndo {
			w.Error("it cannot be undone")
		}
		w.succeeds(w.plan("w2").WaitForReplacements(false))
	})
	simulate(t, "also by a run whose tags choose only that", usual, func(w *world) {
		cannotStart(w)
		w.succeeds(w.plan("w2").Tags("cordon", "drain"))
		w.fails(w.plan("w2").Tags("replacements").WaitForReplacements(true), noderemove.ErrGaveUp, "Deployment default/shop")
	})
	simulate(t, "but not that of a pod which is pinned to a drained node", usual, func(w *world) {
		w.addLocalVolumes(1, "w2")
		w.API.Behave(simapi.Behavior{NoReplacements: true})
		began := time.Now()
		w.succeeds(w.plan("w2").DrainOnly(true).WaitForReplacements(true).DrainSkipSelector("app=web"))
		w.took(began, 0, time.Second)
	})
	simulate(t, "and the removal ends within a second of the last", usual, func(w *world) {
		w.API.AddDeployment("shop", "w1", "w2")
		w.API.AddDeployment("single", "w2")
		w.API.Behave(simapi.Behavior{StartDelay: time.Minute})
		w.waive(simcluster.ResetFirst)
		began := time.Now()
		w.succeeds(w.plan("w2").ResetNodes(false))
		w.took(began, time.Minute, 61*time.Second)
	})
}

func TestAStatefulSetWithoutABudgetLosesOnePodAtATime(t *testing.T) {
	simulate(t, "with two of three on the target", usual, func(w *world) {
		for i, node := range []string{"w2", "w2", "w1"} {
			pod := simapi.Pod(fmt.Sprint("db-", i), node, "db")
			pod.OwnerReferences[0].Kind = "StatefulSet"
			w.API.Add(pod)
		}
		w.API.Behave(simapi.Behavior{StartDelay: time.Minute})
		began := time.Now()
		w.after("eviction default/db-1", func() { w.took(began, time.Minute, 61*time.Second) })
		wantList(w, "codes", codes(w.succeeds(w.plan("w2")).Findings), "one-at-a-time")
	})
}

func TestTwoRunsDoNotRemoveTheLastTwoWorkers(t *testing.T) {
	simulate(t, "the second stops after its cordon", usual, func(w *world) {
		w.waive(simcluster.CordonedFirst)
		d := simapi.Deployment("shop")
		d.Spec.Template.Spec.NodeSelector = map[string]string{"pool": "a"}
		for _, name := range []string{"w1", "w2"} {
			w.Host(name).ChangeNode(func(n *corev1.Node) { n.Labels["pool"] = "a" })
		}
		w.API.Deploy(d, "w1", "w2")
		other := w.build(w.plan("w1").Tags("cordon"))
		own := w.plan("w2")
		w.Leaving("w1", "w2")
		w.fails(own.WithAfterHook(hookAt(noderemove.StepCordon, func() error {
			_, err := other.Run(w.Context())
			return err
		})), noderemove.ErrLossNotAccepted, "no-room:default/shop")
		wantList(w, "evictions", []int{w.count("eviction")}, 0)
	})
	simulate(t, "or the last two that can use a volume", usual, func(w *world) {
		w.waive(simcluster.CordonedFirst)
		_, claim, pv := simapi.StatefulPod("", "", "", "zonal")
		pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: "In", Values: []string{"w1", "w2"}}},
		}}}}
		w.API.Add(claim, pv)
		w.succeeds(w.plan("w1").Tags("cordon"))
		w.refuses(w.plan("w2"), noderemove.ErrLossNotAccepted, "last-copy:default/zonal")
	})
}

func TestTheLabelForLoadBalancersWaitsUntilLocalTrafficIsServedElsewhere(t *testing.T) {
	simulate(t, "with a surge", usual, func(w *world) {
		d := w.API.AddDeployment("shop", "w2")
		w.API.Add(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "shop"}, Spec: corev1.ServiceSpec{
			Selector: d.Spec.Selector.MatchLabels, ExternalTrafficPolicy: corev1.ServiceExternalTrafficPolicyLocal,
		}})
		w.API.Behave(simapi.Behavior{StartDelay: time.Minute})
		w.after("eviction default/shop-0", func() {
			if w.wrote(corev1.LabelNodeExcludeBalancers) {
				w.Error("the label came before the replacement served")
			}
		})
		began := time.Now()
		w.succeeds(w.plan("w2").DrainSurge(true).LoadBalancerDelay(30 * time.Second))
		w.took(began, 90*time.Second, 95*time.Second)
	})
}

func TestAnUndoThatLeavesSomebodyElsesCordonStopsTheDrain(t *testing.T) {
	simulate(t, "while a budget holds a pod", usual, func(w *world) {
		w.pin("w2")
		w.Host("w2").ChangeNode(func(n *corev1.Node) { n.Spec.Unschedulable = true })
		time.AfterFunc(time.Minute, func() { w.annotate("w2", nil) })
		began := time.Now()
		w.fails(w.plan("w2"), noderemove.ErrUncordoned, "undone")
		w.took(began, time.Minute, 61*time.Second)
	})
}

func TestAPlanListsNodesAndVolumesOnce(t *testing.T) {
	simulate(t, "with a reset", usual, func(w *world) {
		w.build(w.plan("w2"))
		wantList(w, "lists", []int{w.count("list nodes"), w.count("list persistentvolumes")}, 1, 1)
	})
}
