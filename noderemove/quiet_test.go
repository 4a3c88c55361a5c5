package noderemove_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func TestControlPlaneLeavesQuietly(t *testing.T) {
	for name, cfg := range map[string]simcluster.Config{"host etcd": usual, "stacked etcd": {Stacked: true}} {
		simulate(t, "its API server has left the Service before its member leaves, with "+name, cfg, func(w *world) {
			var stopped time.Time
			w.after("stop the API server", func() { stopped = time.Now() })
			w.after("remove cp3", func() { w.took(stopped, 2*time.Second, 3*time.Second) })
			w.succeeds(w.plan("cp3"))
			w.gone("cp3")
		})
	}
	simulate(t, "the last API server that serves is never stopped", sized(2, 1, 3), func(w *world) {
		w.after("eviction", func() { w.failing("cp2: get /readyz", always, apierrors.NewInternalError(errors.New("etcd is slow"))) })
		w.fails(w.plan("cp1"), noderemove.ErrLastControlPlane)
		wantList(w, "stops", []int{w.count("stop the API server")}, 0)
	})
	simulate(t, "if etcd then refuses, the report says how to start it, and a rerun finishes", usual, func(w *world) {
		var refusing atomic.Bool
		refusing.Store(true)
		w.on("remove cp3", always, func(do func() error) error {
			if refusing.Load() {
				return errors.New("etcdserver: unhealthy cluster")
			}
			return do()
		})
		for range 2 {
			w.mentions(strings.Join(w.fails(w.plan("cp3"), nil, "cp3: etcd").FollowUps, "\n"),
				"API server of cp3 is stopped", "mv "+simcluster.StoppedAPIServerManifest+" "+simcluster.APIServerManifest)
		}
		refusing.Store(false)
		w.lacks(strings.Join(w.succeeds(w.plan("cp3")).FollowUps, "\n"), "is stopped")
		w.gone("cp3")
	})
	simulate(t, "uncordon_on_failure starts it again", usual, func(w *world) {
		before := w.Host("cp3").Machine().Files
		report := w.fails(w.plan("cp3").UncordonOnFailure(true).WithBeforeHook(hookAt(noderemove.StepEtcd, func() error { return io.EOF })), io.EOF)
		if w.wantCordoned("cp3", false); !maps.Equal(before, w.Host("cp3").Machine().Files) || w.count("stop the API server") != 1 {
			w.Errorf("the writes were %v", w.writes())
		}
		wantList(w, "left to do", report.FollowUps)
	})
	simulate(t, "uncordon_on_failure waits for a slow start", usual, func(w *world) {
		b := w.plan("cp3").UncordonOnFailure(true).WithBeforeHook(hookAt(noderemove.StepEtcd, func() error {
			ready := time.Now().Add(2 * time.Minute)
			w.on("cp3: get /readyz", always, func(do func() error) error {
				if time.Now().Before(ready) {
					return apierrors.NewInternalError(errors.New("it is starting"))
				}
				return do()
			})
			return io.EOF
		}))
		w.fails(b, io.EOF)
		w.wantCordoned("cp3", false)
	})
	simulate(t, "without a login it is skipped, with a finding", usual, func(w *world) {
		w.waive(simcluster.ResetFirst)
		w.mentions(fmt.Sprint(codes(w.succeeds(w.plan("cp3").ResetNodes(false)).Findings)), "api-server-not-stopped")
	})
}

func TestSurge(t *testing.T) {
	simulate(t, "moves a single replica under a budget, and the plan says so", usual, func(w *world) {
		w.API.AddDeployment("shop", "w1")
		w.API.Add(simapi.Budget("shop", 0))
		w.mentions(w.build(w.plan("w1").DrainSurge(true)).String(), "get their replacement first: default/shop-0")
		w.succeeds(w.plan("w1").DrainSurge(true))
	})
	simulate(t, "needs its rights only when it is on", usual, func(w *world) {
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool { return r.Resource == "pods" && r.Verb == "patch" })
		w.refuses(w.plan("w1").DrainSurge(true), noderemove.ErrPermission, "patch pods")
		w.succeeds(w.plan("w1"))
	})
}

func TestPodsThatAreLeftToFinish(t *testing.T) {
	job := simapi.Pod("report", "w1", "report")
	marked := simapi.Pod("report", "w1", "report")
	marked.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
	simulate(t, "are waited for by selector, for longer than the drain would take", usual, func(w *world) {
		w.API.Add(job)
		time.AfterFunc(50*time.Minute, func() { w.API.Remove(job) })
		began := time.Now()
		w.succeeds(w.plan("w1").DrainWaitSelector("app=report"))
		w.took(began, 50*time.Minute, 51*time.Minute)
		w.mentions(w.said(noderemove.EventProgress), "w1 wait: 1 of 1 pod left: default/report")
		wantList(w, "evictions of it", []int{w.count("eviction default/report")}, 0)
	})
	simulate(t, "fail the removal after drain_wait_timeout, by their mark", usual, func(w *world) {
		w.API.Add(marked)
		began := time.Now()
		w.fails(w.plan("w1").DrainHonorMarks(true), noderemove.ErrGaveUp, "drain_wait_timeout", "default/report")
		w.took(began, time.Hour, time.Hour+time.Second)
		w.whole("w1")
	})
	simulate(t, "are evicted after it in an ungraceful removal", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		w.API.Add(marked)
		w.succeeds(w.plan("w1").DrainHonorMarks(true).DrainWaitTimeout(time.Minute).AllowUngracefulRemoval(true))
		wantList(w, "evictions of it", []int{w.count("eviction default/report")}, 1)
	})
}

func TestRetiringAPool(t *testing.T) {
	simulate(t, "with serial, a failed drain leaves the later nodes untouched", sized(1, 3, 0), func(w *world) {
		w.waive(simcluster.CordonedFirst)
		w.pin("w1")
		before := w.State()
		w.fails(impatient(w.plan("w1", "w2", "w3")).Serial(1), nil, "w1: drain")
		wantList(w, "the later Nodes", []string{w.State()["w2 Node"], w.State()["w3 Node"]}, before["w2 Node"], before["w3 Node"])
	})
	simulate(t, "the next node waits until the workloads are ready again", sized(1, 3, 0), func(w *world) {
		w.waive(simcluster.CordonedFirst)
		w.API.AddDeployment("shop", "w1", "w2")
		w.API.Behave(simapi.Behavior{StartDelay: time.Minute})
		began := time.Now()
		w.succeeds(w.plan("w1", "w2").Serial(1).WaitForReplacements(true).WithEventHandler(func(e noderemove.Event) {
			if e.Node == "w2" && e.Step == noderemove.StepCordon {
				w.took(began, time.Minute, 62*time.Second)
			}
		}))
		w.gone("w1", "w2")
	})
	simulate(t, "a replacement that never gets ready stops the removal, and the next run too", usual, func(w *world) {
		w.API.AddDeployment("shop", "w1")
		w.API.Behave(simapi.Behavior{StartDelay: 100 * time.Hour})
		for range 2 {
			w.fails(w.plan("w1").DrainSurge(false), noderemove.ErrGaveUp, "w1: replacements", "Deployment default/shop")
		}
		w.whole("w1")
	})
}
