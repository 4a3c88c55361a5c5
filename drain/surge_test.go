package drain_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

var (
	surging   = drain.Request{Node: w1.Node, Surge: true, RequireCordon: true}
	slowStart = simapi.Behavior{StartDelay: 10 * time.Second}
	// verySlowStart outlasts any deadline.
	verySlowStart = simapi.Behavior{StartDelay: time.Hour}
)

// wantServing checks that an app has so many ready pods and no others, and never had fewer.
func (w *world) wantServing(app string, pods int) {
	w.Helper()
	if got, want := w.Replicas("default", app), (simapi.Replicas{Ready: pods, FewestReady: pods}); got != want {
		w.Errorf("%s has %+v, want %+v", app, got, want)
	}
}

// wantUnchanged checks that these pods are still running, and show no trace of a surge.
func (w *world) wantUnchanged(names ...string) {
	w.Helper()
	for _, name := range names {
		pod, err := w.PipeClient().CoreV1().Pods("default").Get(w.Context(), name, metav1.GetOptions{})
		if w.must(err); pod.DeletionTimestamp != nil || len(pod.Annotations) > 0 || len(pod.OwnerReferences) != 1 {
			w.Errorf("%s has changed: %+v", name, pod.ObjectMeta)
		}
	}
}

// allowOnly plays a role.
func (w *world) allowOnly(allowed ...authorizationv1.ResourceAttributes) {
	w.Deny(func(a authorizationv1.ResourceAttributes) bool {
		a.Namespace, a.Name = "", ""
		return !slices.Contains(allowed, a)
	})
}

// allAtOnce returns a Deployment whose maxSurge lets all its pods surge together.
func allAtOnce(app string) *appsv1.Deployment {
	d := simapi.Deployment(app)
	d.Spec.Strategy.RollingUpdate = &appsv1.RollingUpdateDeployment{MaxSurge: new(intstr.FromString("100%"))}
	return d
}

func podQuota(pods int64) *corev1.ResourceQuota {
	return &corev1.ResourceQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "tight"},
		Spec:       corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(pods, resource.DecimalSI)}},
	}
}

func TestASurgeKeepsEveryReplicaServing(t *testing.T) {
	for name, c := range map[string]struct {
		nodes  []string
		budget bool
	}{
		"one replica":                {[]string{"w1"}, false},
		"one replica with a budget":  {[]string{"w1"}, true},
		"three replicas on the node": {[]string{"w1", "w1", "w1"}, false},
		"one of two, with a budget":  {[]string{"w1", "w2"}, true},
	} {
		simulate(t, name, func(w *world) {
			w.Behave(slowStart)
			w.Deploy(allAtOnce("web"), c.nodes...)
			if c.budget {
				w.Add(simapi.Budget("web", 0))
			}
			w.allowOnly(append(drain.Permissions(), drain.SurgePermissions()...)...)
			previews, err := w.drainer.Preview(w.ctx(), surging)
			w.must(err)
			result := w.drains(surging, strings.Count(strings.Join(c.nodes, ""), "w1"), 11*time.Second)
			w.wantServing("web", len(c.nodes))
			if p := previews[0]; !slices.Equal(p.Surge, p.Pods) || !slices.Equal(result.Surged, p.Pods) || len(result.Unmanaged) > 0 ||
				len(p.Findings) != 1 || p.Findings[0].Code != finding.NotChecked {
				w.Errorf("preview %+v, result %+v", p, result)
			}
		})
	}
}

func TestAPodWithAReplicaElsewhereIsSimplyEvicted(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(slowStart)
		w.AddDeployment("web", "w1", "w2")
		if result := w.drains(surging, 1, 0); len(result.Surged) > 0 || len(w.Writes()) != 1 {
			w.Errorf("surged %v with %v", result.Surged, w.Writes())
		}
	})
}

func TestTwentyDeploymentsSurgeSideBySide(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(slowStart)
		for i := range 20 {
			w.AddDeployment(fmt.Sprint("app", i), "w1")
		}
		w.drains(surging, 20, 11*time.Second)
		for i := range 20 {
			w.wantServing(fmt.Sprint("app", i), 1)
		}
	})
}

func TestTwoDrainsDoNotCountOnTheSameReplacement(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(slowStart)
		w.Add(simapi.Node("w3"), podQuota(3))
		w.must(w.drainer.Cordon(w.ctx(), drain.Node{Name: "w2"}))
		w.AddDeployment("web", "w1", "w2")
		var drains sync.WaitGroup
		for _, node := range []string{"w1", "w2"} {
			drains.Go(func() { w.drains(drain.Request{Node: drain.Node{Name: node}, Surge: true}, 1, 21*time.Second) })
		}
		drains.Wait()
		w.wantServing("web", 2)
	})
}

func TestTheOldPodStaysUntilItsReplacementTakesTraffic(t *testing.T) {
	for want, arrange := range map[string]func(*world, *appsv1.Deployment){
		"is not yet an endpoint of Service web": func(w *world, _ *appsv1.Deployment) {
			w.Behave(simapi.Behavior{EndpointDelay: 30 * time.Second})
		},
		"has not been ready for minReadySeconds (30s)": func(_ *world, d *appsv1.Deployment) { d.Spec.MinReadySeconds = 30 },
	} {
		simulate(t, want, func(w *world) {
			d := simapi.Deployment("web")
			arrange(w, d)
			w.Deploy(d, "w1")
			req, said := surging, ""
			req.Progress = func(p drain.Progress) { said += fmt.Sprint(p.Blockers) }
			if w.drains(req, 1, 34*time.Second); time.Since(w.began) < 30*time.Second || !strings.Contains(said, want) {
				w.Errorf("ended after %v, and said %s", time.Since(w.began), said)
			}
		})
	}
}

func TestAPodGoesBackIfItsReplacementDoesNotCome(t *testing.T) {
	for want, arrange := range map[string]func(*world, *appsv1.Deployment){
		"is not ready":          func(w *world, _ *appsv1.Deployment) { w.Behave(verySlowStart) },
		"exceeded quota: tight": func(w *world, _ *appsv1.Deployment) { w.Add(podQuota(3)) },
		// The replacements are ready here, and the ReplicaSet would rather drop the pods that share a node.
		"minReadySeconds": func(w *world, d *appsv1.Deployment) {
			d.Spec.MinReadySeconds = 3600
			w.Add(simapi.Node("w3"))
		},
		"denied the request": func(w *world, _ *appsv1.Deployment) {
			w.refuse(func(req simapi.Request) bool { return req.Name == "web-1" }, always, apierrors.NewBadRequest(`admission webhook "w" denied the request`))
		},
	} {
		simulate(t, want, func(w *world) {
			d := allAtOnce("web")
			arrange(w, d)
			w.Deploy(d, "w1", "w1", "w1")
			w.timesOut(surging, "default/web-0", "[surge: ", want)
			w.wantServing("web", 3)
			if w.count(isEviction) > 0 {
				w.Errorf("evictions: %v", w.evictions())
			}
			if want != "denied the request" {
				w.wantUnchanged("web-0", "web-1", "web-2")
			}
		})
	}
}

func TestASurgeFollowsChangesToItsDeployment(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*world, *appsv1.Deployment)
		want   simapi.Replicas
	}{
		"scaled up":   {func(w *world, d *appsv1.Deployment) { *d.Spec.Replicas = 4; w.Add(d) }, simapi.Replicas{Ready: 4, FewestReady: 2}},
		"scaled down": {func(w *world, d *appsv1.Deployment) { *d.Spec.Replicas = 1; w.Add(d) }, simapi.Replicas{Ready: 1, FewestReady: 1}},
		"rolled out": {func(w *world, d *appsv1.Deployment) { d.Spec.Template.Labels["version"] = "2"; w.Add(d) },
			simapi.Replicas{Ready: 2, FewestReady: 2}},
		"deleted": {func(w *world, d *appsv1.Deployment) { w.Remove(d) }, simapi.Replicas{}},
	} {
		simulate(t, name, func(w *world) {
			w.Behave(slowStart)
			d := w.Deploy(allAtOnce("web"), "w1", "w1")
			time.AfterFunc(5*time.Second, func() { c.change(w, d) })
			w.drains(surging, 2, 11*time.Second)
			time.Sleep(time.Minute)
			if got := w.Replicas("default", "web"); got != c.want {
				w.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestAnUncordonPutsReleasedPodsBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(slowStart)
		w.AddDeployment("web", "w1")
		time.AfterFunc(time.Second, func() { w.Add(simapi.Node("w1")) })
		_, err := w.drainer.Drain(w.ctx(), surging)
		w.blocked(err, drain.ErrUncordoned)
		w.wantServing("web", 1)
		w.wantUnchanged("web-0")
	})
}

func TestARequestInFlightAtCancellationDoesNotOvertakeThePutBack(t *testing.T) {
	for name, match := range map[string]func(simapi.Request) bool{"release": is("patch", "pods"), "eviction": isEviction} {
		simulate(t, name, func(w *world) {
			w.Behave(slowStart)
			w.AddDeployment("web", "w1")
			ctx, cancel := context.WithCancel(w.ctx())
			defer cancel()
			w.on(match, 1, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
				cancel()
				w.stall(2 * time.Second)
				serve(out)
			})
			_, err := w.drainer.Drain(ctx, surging)
			w.blocked(err, context.Canceled)
			time.Sleep(time.Minute)
			w.wantServing("web", 1)
		})
	}
}

// abandonSurge leaves the pods of w1 released, as a killed process does.
func (w *world) abandonSurge() {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), time.Second)
	defer cancel()
	client := w.mortalClient(func(simapi.Request) fate {
		if ctx.Err() != nil {
			return killedBefore
		}
		return served
	}, cancel)
	if _, err := client.Drain(ctx, surging); err == nil || w.Replicas("default", "web").Orphans == 0 {
		w.Fatalf("no pod is released: %v", err)
	}
}

func TestAReleasedPodThatALaterDrainLeavesInPlaceGoesBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(verySlowStart)
		w.AddDeployment("web", "w1")
		w.abandonSurge()
		w.drains(drain.Request{Node: w1.Node, Skip: labels.Everything()}, 0, time.Minute)
		w.wantServing("web", 1)
	})
}

func TestUndoEvictsAReleasedPodWhoseDeploymentHasBeenDeleted(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(verySlowStart)
		d := w.AddDeployment("web", "w1")
		w.abandonSurge()
		pod, err := w.PipeClient().CoreV1().Pods("default").Get(w.ctx(), "web-0", metav1.GetOptions{})
		w.must(err)
		pod.OwnerReferences = nil // as version 1.1 left it
		w.Add(pod)
		w.Remove(d)
		w.must(w.drainer.UndoSurge(w.ctx(), w1.Node))
		w.wantServing("web", 0)
	})
}

func TestUndoFailsUntilTheReplicaSetIsSeenToAdopt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(verySlowStart)
		w.AddDeployment("web", "w1")
		w.abandonSurge()
		w.Behave(simapi.Behavior{ControllerDelay: time.Hour})
		if err := w.drainer.UndoSurge(w.ctx(), w1.Node); err == nil || !strings.Contains(err.Error(), "adopted default/web-0") {
			w.Errorf("got %v", err)
		}
	})
}

func TestUndoWithNothingReleasedOnlyReads(t *testing.T) {
	inWorld(t, func(w *world) {
		w.AddDeployment("web", "w1")
		// A copy of a released pod has its record, and another UID.
		copied := simapi.Pod("copy", "w1", "other")
		copied.Annotations = map[string]string{"kube-noderemove/released": `{"uid":"the-original","podTemplateHash":"h","deployment":"web"}`}
		w.Add(copied)
		w.allowOnly(drain.Permissions()...)
		if w.must(w.drainer.UndoSurge(w.ctx(), w1.Node)); len(w.Writes()) > 0 {
			w.Errorf("writes: %v", w.Writes())
		}
	})
}

func TestEachSurgePermissionIsNeeded(t *testing.T) {
	for _, missing := range drain.SurgePermissions() {
		simulate(t, missing.Verb+" "+missing.Resource, func(w *world) {
			w.Behave(simapi.Behavior{StartDelay: time.Second, EndpointDelay: time.Hour})
			w.AddDeployment("web", "w1")
			w.Deny(func(a authorizationv1.ResourceAttributes) bool {
				return a.Verb == missing.Verb && a.Resource == missing.Resource
			})
			ctx, cancel := context.WithTimeout(w.Context(), 2*time.Second)
			defer cancel()
			if _, err := w.drainer.Drain(ctx, surging); !errors.Is(err, drain.ErrForbidden) || w.count(isEviction) > 0 {
				w.Errorf("got %v after %v", err, w.Writes())
			}
		})
	}
}

func TestUndoPutsTheOtherPodsBackWhenOneIsRefused(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(verySlowStart)
		w.Deploy(allAtOnce("web"), "w1", "w1", "w1")
		w.abandonSurge()
		w.refuse(func(req simapi.Request) bool { return req.Name == "web-0" }, always, apierrors.NewBadRequest(`admission webhook "w" denied the request`))
		err := w.drainer.UndoSurge(w.ctx(), w1.Node)
		if got := w.Replicas("default", "web"); !strings.Contains(fmt.Sprint(err), "give default/web-0 back") || got.Orphans != 1 || got.FewestReady != 3 {
			w.Errorf("got %+v and %v", got, err)
		}
	})
}

// readyAfter makes a pod unready, and ready again after a while if it has not been evicted.
func (w *world) readyAfter(name string, delay time.Duration) {
	pods := w.PipeClient().CoreV1().Pods("default")
	set := func(status corev1.ConditionStatus) {
		if pod, err := pods.Get(w.Context(), name, metav1.GetOptions{}); err == nil {
			pod.Status.Conditions[0].Status = status
			w.Add(pod)
		}
	}
	set(corev1.ConditionFalse)
	time.AfterFunc(delay, func() { set(corev1.ConditionTrue) })
}

func TestAPodThatBecomesReadyDuringTheDrainSurges(t *testing.T) {
	simulate(t, "held by its budget", func(w *world) {
		w.Behave(slowStart)
		w.AddDeployment("web", "w1")
		w.Add(simapi.Budget("web", 0))
		w.readyAfter("web-0", 5*time.Second)
		previews, err := w.drainer.Preview(w.ctx(), surging)
		w.must(err)
		if result := w.drains(surging, 1, 16*time.Second); len(result.Surged) != 1 || len(previews[0].Surge) > 0 {
			w.Errorf("preview %+v, result %+v", previews[0], result)
		}
	})
	simulate(t, "and is not taken for its neighbour's replacement", func(w *world) {
		w.Behave(simapi.Behavior{StartDelay: time.Minute, StopDelay: 10 * time.Second})
		d := simapi.Deployment("dns")
		d.Spec.Template.Spec.PriorityClassName = "system-cluster-critical"
		w.Deploy(d, "w1", "w1")
		w.addPods(1, "w1", "web")
		w.readyAfter("dns-0", 5*time.Second)
		w.drains(surging, 3, 2*time.Minute)
		if got := w.Replicas("default", "dns"); got.FewestReady == 0 || got.Orphans > 0 {
			w.Errorf("got %+v", got)
		}
	})
}

func TestAPodThatStaysUnreadyIsSimplyEvicted(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(slowStart)
		w.AddDeployment("web", "w1")
		w.readyAfter("web-0", time.Hour)
		if result := w.drains(surging, 1, time.Second); len(result.Surged) > 0 || len(w.Writes()) != 1 {
			w.Errorf("surged %v with %v", result.Surged, w.Writes())
		}
	})
}
