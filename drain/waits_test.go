package drain_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

var waitingForJobs = drain.Request{Node: w1.Node, WaitFor: labels.SelectorFromSet(labels.Set{"app": "job"}), HonorMarks: true, RequireCordon: true}

func jobPod(name string) *corev1.Pod {
	pod := simapi.Pod(name, "w1", "job")
	pod.OwnerReferences[0].Kind = "Job"
	return pod
}

func TestTheWaitForPodsEndsWhenEachHasFinishedLeftOrLostItsMark(t *testing.T) {
	inWorld(t, func(w *world) {
		job, late, marked := jobPod("job"), jobPod("late"), simapi.Pod("marked", "w1", "web")
		marked.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
		set, daemon := simapi.DaemonPod("job", "w1")
		w.Add(job, marked, set, daemon, simapi.Pod("web", "w1", "web"))
		time.AfterFunc(time.Second, func() { w.Add(late) })
		time.AfterFunc(10*time.Second, func() { job.Status.Phase = corev1.PodSucceeded; w.Add(job) })
		time.AfterFunc(20*time.Second, func() { marked.Annotations = nil; w.Add(marked) })
		time.AfterFunc(30*time.Second, func() { w.Remove(late) })
		w.allowOnly(drain.Permissions()...)
		w.must(w.drainer.WaitForPods(w.ctx(), waitingForJobs))
		if took := time.Since(w.began); took != 30*time.Second || len(w.Writes()) > 0 {
			w.Errorf("ended after %v and %v", took, w.Writes())
		}
		w.drains(waitingForJobs, 3, 30*time.Second)
	})
}

func TestAPodThatIsLeftToFinishIsNeverEvicted(t *testing.T) {
	for why, mark := range map[string]func(*corev1.Pod){
		`"app=job"`: func(pod *corev1.Pod) { pod.Labels["app"] = "job" },
		"karpenter.sh/do-not-disrupt=true": func(pod *corev1.Pod) {
			pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
		},
		"safe-to-evict=false": func(pod *corev1.Pod) {
			pod.Annotations = map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
		},
		"drain=wait-completed": func(pod *corev1.Pod) { pod.Labels["cluster.x-k8s.io/drain"] = "wait-completed" },
	} {
		simulate(t, why, func(w *world) {
			pod := simapi.Pod("busy", "w1", "web")
			mark(pod)
			w.Add(pod)
			req := waitingForJobs
			req.BypassBudgets, req.Surge = true, true
			w.timesOut(req, "default/busy [unfinished: ", why)
			w.blocked(w.drainer.WaitForPods(w.ctx(), req), context.DeadlineExceeded, "default/busy [unfinished: ", why)
			previews, err := w.drainer.Preview(w.ctx(), req)
			w.must(err)

			req.NoWait = true
			w.must(w.drainer.WaitForPods(w.ctx(), req))
			if left := w.drains(req, 0, 2*deadline).Left; len(left) != 1 || len(w.Writes()) > 0 || fmt.Sprint(previews[0].Awaited) != "[default/busy]" {
				w.Errorf("left %v after %v, with the preview %+v", left, w.Writes(), previews[0])
			}
			w.drains(w1, 1, 2*deadline)
		})
	}
}

func TestAnUncordonEndsTheWaitForPods(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Add(jobPod("job"))
		time.AfterFunc(time.Second, func() { w.Add(simapi.Node("w1")) })
		w.blocked(w.drainer.WaitForPods(w.ctx(), waitingForJobs), drain.ErrUncordoned, "default/job")
	})
}

// countsAndDrains returns the workloads as they were before the drain.
func (w *world) countsAndDrains(evicted int) []drain.Workload {
	w.Helper()
	workloads, err := w.drainer.Workloads(w.ctx(), w1)
	w.must(err)
	w.drains(w1, evicted, 0)
	return workloads
}

func TestTheWaitForReplacementsEndsWhenWorkloadsAreAsReadyAsBefore(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(slowStart)
		w.AddDeployment("web", "w1", "w2")
		db, bare := simapi.Pod("db-0", "w1", "db"), simapi.Pod("bare", "w1", "bare")
		db.OwnerReferences[0].Kind, bare.OwnerReferences = "StatefulSet", nil
		w.Add(db, bare, jobPod("job"))
		w.allowOnly(drain.Permissions()...)
		workloads := w.countsAndDrains(4)
		w.must(w.drainer.WaitForReplacements(w.ctx(), w1, workloads))
		if took := time.Since(w.began); took != 10*time.Second || fmt.Sprint(workloads, workloads[1].Ready) != "[StatefulSet default/db Deployment default/web] 2" {
			w.Errorf("waited %v for %#v", took, workloads)
		}
	})
}

func TestAWorkloadThatStaysShortIsNamed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(verySlowStart)
		w.AddDeployment("web", "w1", "w2")
		w.allowOnly(drain.Permissions()...)
		// A later try counts fewer ready pods. The first count holds.
		workloads := slices.Concat(w.countsAndDrains(1), []drain.Workload{{Kind: "Deployment", Namespace: "default", Name: "web", Ready: 1}})
		w.blocked(w.drainer.WaitForReplacements(w.ctx(), w1, workloads), context.DeadlineExceeded,
			"evicted from w1 have not been replaced", "Deployment default/web [replacement: 1 of 2 pods are ready; web-", "is not ready]")
	})
}

func TestPodsThatAreNoLongerWantedAreNotWaitedFor(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(verySlowStart)
		scaled, deleted := w.AddDeployment("scaled", "w1", "w2"), w.AddDeployment("deleted", "w1")
		workloads := w.countsAndDrains(2)
		*scaled.Spec.Replicas = 1
		w.Add(scaled)
		w.Remove(deleted)
		w.must(w.drainer.WaitForReplacements(w.ctx(), w1, workloads))
	})
}

func TestAScaleDownIsNoticedWithoutPermissionToGetStatefulSets(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(verySlowStart)
		db := simapi.Pod("db-0", "w2", "db")
		db.OwnerReferences[0].Kind = "StatefulSet"
		w.Add(db)
		d := w.AddDeployment("web", "w1", "w2")
		w.allowOnly(slices.Concat(drain.Permissions(), drain.SurgePermissions())...)
		workloads := slices.Concat([]drain.Workload{{Kind: "StatefulSet", Namespace: "default", Name: "db", Ready: 1}}, w.countsAndDrains(1))
		*d.Spec.Replicas = 1
		w.Add(d)
		w.must(w.drainer.WaitForReplacements(w.ctx(), w1, workloads))
	})
}

func TestAReplicaSetThatHasOutlivedItsDeploymentIsWaitedFor(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(simapi.Behavior{StartDelay: time.Minute})
		pod := simapi.Pod("web", "w1", "web")
		pod.Labels["pod-template-hash"], pod.OwnerReferences[0].Name = "abc", "web-abc"
		w.Add(pod)
		w.must(w.drainer.WaitForReplacements(w.ctx(), w1, w.countsAndDrains(1)))
		if took := time.Since(w.began); took < time.Minute {
			w.Errorf("ended after %v", took)
		}
	})
}

func TestAPodThatRunsToCompletionNeedsNoReplacement(t *testing.T) {
	inWorld(t, func(w *world) {
		pod := simapi.Pod("build", "w1", "build")
		pod.OwnerReferences[0].Kind, pod.Spec.RestartPolicy = "TaskRun", corev1.RestartPolicyNever
		w.Add(pod)
		previews, err := w.drainer.Preview(w.ctx(), surging)
		w.must(err)
		if workloads := w.countsAndDrains(1); len(workloads) > 0 || len(previews[0].Findings) != 1 || previews[0].Findings[0].Code != finding.JobLosesWork {
			w.Errorf("workloads %v, findings %v", workloads, previews[0].Findings)
		}
	})
}

func TestTheWaitForReplacementsNamesItsWorkloadsWhenPodsCannotBeListed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.AddDeployment("web", "w1")
		workloads := w.countsAndDrains(1)
		w.refuse(is("list", "pods"), always, errors.New("etcdserver: no leader"))
		w.blocked(w.drainer.WaitForReplacements(w.ctx(), w1, workloads), context.DeadlineExceeded,
			"have not been replaced", "no leader", "Deployment default/web [api: ")
	})
}

func TestPreviewWarnsOfWebhooks(t *testing.T) {
	here, elsewhere := simapi.Pod("hook-1", "w1", "hook"), simapi.Pod("hook-2", "w2", "hook")
	for name, c := range map[string]struct {
		resource string
		edit     func(*admissionv1.ValidatingWebhook)
		pods     []*corev1.Pod
		want     string
	}{
		"down, for evictions":   {"pods/eviction", nil, nil, "must approve evictions, but its Service default/hook has no ready endpoint"},
		"down, for new pods":    {"pods", nil, nil, "must approve new pods, but"},
		"only on the target":    {"*/*", nil, []*corev1.Pod{here}, "runs only on the nodes to be drained"},
		"not if also elsewhere": {"*/*", nil, []*corev1.Pod{here, elsewhere}, ""},
		"not for other objects": {"configmaps", nil, nil, ""},
		"not if it may fail":    {"pods", func(h *admissionv1.ValidatingWebhook) { h.FailurePolicy = new(admissionv1.Ignore) }, nil, ""},
		"not for other pods": {"pods", func(h *admissionv1.ValidatingWebhook) {
			h.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"inject": "true"}}
		}, nil, ""},
		"not for other namespaces": {"pods", func(h *admissionv1.ValidatingWebhook) {
			h.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: "other"}}
		}, nil, ""},
	} {
		simulate(t, name, func(w *world) {
			w.addPods(1, "w1", "web")
			w.addWebhook(c.resource, c.edit, c.pods...)
			previews, err := w.drainer.Preview(w.ctx(), w1)
			w.must(err)
			got := withoutAllReplicas(previews[0].Findings)
			if c.want == "" && len(got) > 0 || c.want != "" && (len(got) != 1 || got[0].Code != finding.Webhook || !strings.Contains(got[0].Message, c.want)) {
				w.Errorf("got %#v", got)
			}
		})
	}
}

func TestWebhooksThatCannotBeReadGiveOneFindingAndStopNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addPods(1, "w1", "web")
		w.Add(simapi.Node("w3"), simapi.Pod("db", "w3", "db"))
		w.allowOnly(drain.Permissions()...)
		previews, err := w.drainer.Preview(w.ctx(), w1, drain.Request{Node: drain.Node{Name: "w3"}})
		w.must(err)
		if got := withoutAllReplicas(slices.Concat(previews[0].Findings, previews[1].Findings)); len(got) != 1 || got[0].Code != finding.NotChecked {
			w.Errorf("got %#v", got)
		}
		w.drains(w1, 1, 0)
	})
}

func TestAMarkWithADurationEndsThatLongAfterThePodStarted(t *testing.T) {
	inWorld(t, func(w *world) {
		pod := simapi.Pod("marked", "w1", "web")
		pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "30m"}
		pod.Status.StartTime = &metav1.Time{Time: time.Now().Add(20*time.Second - 30*time.Minute)}
		w.Add(pod)
		w.must(w.drainer.WaitForPods(w.ctx(), waitingForJobs))
		if took := time.Since(w.began); took < 20*time.Second || took > 21*time.Second {
			w.Errorf("ended after %v", took)
		}
		w.wantFindings(finding.DoNotDisrupt, []drain.Request{w1})
	})
}
