package drain_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

func anyRequest(simapi.Request) bool { return true }

func TestNoSingleFaultAtAnyRequestStopsADrain(t *testing.T) {
	faults := map[string]func(http.ResponseWriter, func(http.ResponseWriter)){
		"a 500": func(out http.ResponseWriter, _ func(http.ResponseWriter)) {
			simapi.Fail(out, errors.New("etcdserver: leader changed"))
		},
		"a dropped request": func(http.ResponseWriter, func(http.ResponseWriter)) { simapi.Drop() },
	}
	requests := []string{
		"get nodes", "patch nodes", "list nodes", "watch nodes", "list pods", "watch pods", "create pods", "list daemonsets",
		"list poddisruptionbudgets", "watch poddisruptionbudgets", "list volumeattachments",
	}
	for name, fault := range faults {
		for _, request := range requests {
			simulate(t, name+" for "+request, func(w *world) {
				w.Behave(simapi.Behavior{StartDelay: time.Second, StopDelay: time.Second})
				w.Add(simapi.DaemonPod("daemon", "w1"))
				w.addPods(2, "w1", "web")
				w.Add(simapi.Node("w1"), simapi.Budget("web", 1))
				verb, resource, _ := strings.Cut(request, " ")
				w.on(is(verb, resource), 1, fault)
				w.must(w.drainer.Cordon(w.ctx(), w1.Node))
				w.drains(w1, 2, 4*time.Second)
				w.must(w.drainer.WaitForVolumes(w.ctx(), w1))
				if w.count(is(verb, resource)) < 2 {
					w.Error("the request was not repeated")
				}
			})
		}
	}
}

func TestALostAnswerDoesNotCostTheSuccessorItsLife(t *testing.T) {
	inWorld(t, func(w *world) {
		pod := simapi.Pod("db-0", "w1", "db")
		pod.OwnerReferences[0].Kind = "StatefulSet"
		w.Add(pod)
		first, pods := make(chan types.UID, 1), w.PipeClient().CoreV1().Pods("default")
		uid := func() types.UID {
			found, err := pods.Get(w.Context(), "db-0", metav1.GetOptions{})
			if err != nil {
				w.Error(err)
			}
			return found.UID
		}
		// With the watch mute too, the drain cannot know that its first request took effect.
		w.on(is("watch", "pods"), 1, func(out http.ResponseWriter, _ func(http.ResponseWriter)) { w.mute(out) })
		w.on(isEviction, 1, func(_ http.ResponseWriter, serve func(http.ResponseWriter)) {
			serve(httptest.NewRecorder())
			first <- uid()
			simapi.Drop()
		})
		w.drains(w1, 1, time.Second)
		if successor := <-first; w.count(isEviction) != 2 || uid() != successor {
			w.Errorf("after %d evictions db-0 is %s, want %s", w.count(isEviction), uid(), successor)
		}
	})
}

// mute opens a watch and sends nothing.
func (w *world) mute(out http.ResponseWriter) {
	out.Header().Set("Content-Type", "application/json")
	out.(http.Flusher).Flush()
	w.stall(time.Hour)
}

func TestADrainSurvivesBadWatches(t *testing.T) {
	isWatch := func(req simapi.Request) bool { return req.Verb == "watch" }
	for name, c := range map[string]struct {
		arrange func(*world)
		within  time.Duration
	}{
		"broken": {func(w *world) { time.AfterFunc(4990*time.Millisecond, w.BreakWatches) }, 11 * time.Second},
		"mute": {func(w *world) {
			w.on(isWatch, 3, func(out http.ResponseWriter, _ func(http.ResponseWriter)) { w.mute(out) })
		}, 66 * time.Second},
		"expired":     {func(w *world) { w.refuse(isWatch, 3, apierrors.NewResourceExpired("too old")) }, 11 * time.Second},
		"never to be": {func(w *world) { w.refuse(isWatch, always, errors.New("no streams here")) }, 20 * time.Second},
	} {
		simulate(t, name, func(w *world) {
			w.Behave(simapi.Behavior{StartDelay: 5 * time.Second, StopDelay: 5 * time.Second})
			w.addPods(2, "w1", "web")
			w.Add(simapi.Budget("web", 1))
			c.arrange(w)
			w.drains(w1, 2, c.within)
		})
	}
}

func TestADrainSurvivesARestartOfTheAPIServer(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(simapi.Behavior{StartDelay: 5 * time.Second})
		w.addPods(3, "w1", "web")
		w.Add(simapi.Budget("web", 1))
		time.AfterFunc(time.Second, w.BreakWatches)
		w.on(anyRequest, always, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
			switch age := time.Since(w.began); {
			case age < time.Second || age > 50*time.Second:
				serve(out)
			case age < 45*time.Second:
				simapi.Drop()
			default:
				simapi.Fail(out, apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("the roles are not read yet")))
			}
		})
		w.drains(w1, 3, time.Minute)
	})
}

func TestAnAPIThatStaysDownIsNamedAtTheDeadline(t *testing.T) {
	inWorld(t, func(w *world) {
		w.refuse(anyRequest, always, apierrors.NewServiceUnavailable("etcd is away"))
		w.timesOut(w1, "etcd is away")
	})
}

func TestTheDeadlineHoldsWithASlowAPIAndHundredsOfPods(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addPods(400, "w1", "web")
		w.on(isEviction, always, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
			w.stall(35 * time.Second)
			serve(out)
		})
		if left := w.timesOut(w1, "default/web-399"); len(left) > 200 {
			w.Errorf("%d pods are left: evictions did not run side by side", len(left))
		}
	})
}

func TestTheCallersRateLimitHolds(t *testing.T) {
	inWorld(t, func(w *world) {
		cfg := w.PipeConfig()
		cfg.QPS, cfg.Burst = 2, 1
		w.drainer = drain.New(kubernetes.NewForConfigOrDie(cfg))
		w.addPods(110, "w1", "web")
		w.drains(w1, 110, time.Minute)
		if took := time.Since(w.began); took < 55*time.Second {
			w.Errorf("110 evictions at two a second took %v", took)
		}
	})
}

func TestAnOverloadedServerGetsThePauseItAsksFor(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addPods(100, "w1", "web")
		w.on(isEviction, always, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
			if time.Since(w.began) < 7*time.Second {
				simapi.Fail(out, apierrors.NewTooManyRequests("overloaded", 7))
				return
			}
			serve(out)
		})
		w.drains(w1, 100, 7*time.Second)
		if refused := w.count(isEviction) - 100; refused > 32 {
			w.Errorf("%d evictions were sent during the pause", refused)
		}
	})
}

func TestAPodInANamespaceThatIsBeingDeletedIsWaitedFor(t *testing.T) {
	inWorld(t, func(w *world) {
		pod := simapi.Pod("web-0", "w1", "web")
		w.Add(pod, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}, Status: corev1.NamespaceStatus{Phase: corev1.NamespaceTerminating}})
		time.AfterFunc(20*time.Second, func() { w.Remove(pod) })
		req, said := w1, ""
		req.Progress = func(p drain.Progress) {
			for _, b := range p.Blockers {
				said += b.String()
			}
		}
		w.drains(req, 1, 20*time.Second)
		if said != "default/web-0 [terminating: its namespace is being deleted]" {
			w.Errorf("progress said %q", said)
		}
	})
}

func TestA404IsNotTakenForSuccess(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addPods(1, "w1", "web")
		w.refuse(isEviction, always, apierrors.NewNotFound(corev1.Resource("proxy"), "route"))
		w.timesOut(w1, "default/web-000 [api:")
	})
}

func TestEachListedPermissionIsNeededAndItsLackFailsAtOnce(t *testing.T) {
	for _, missing := range drain.Permissions() {
		simulate(t, missing.Verb+" "+missing.Resource, func(w *world) {
			w.addPods(1, "w1", "web")
			w.addDaemonWithVolume()
			w.Deny(func(a authorizationv1.ResourceAttributes) bool {
				return a.Verb == missing.Verb && a.Resource == missing.Resource
			})
			refused := false
			for name, err := range everyCall(w.ctx(), w.drainer, w1) {
				if refused = refused || err != nil; err != nil && !errors.Is(err, drain.ErrForbidden) {
					w.Errorf("%s: %v", name, err)
				}
			}
			if took := time.Since(w.began); !refused || took > 0 {
				w.Errorf("refused: %t, after %v", refused, took)
			}
		})
	}
}

func TestANodeWithAnotherUIDIsNeverTouched(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addPods(1, "w1", "web")
		for name, err := range everyCall(w.ctx(), w.drainer, drain.Request{Node: drain.Node{Name: "w1", UID: "older"}}) {
			if !errors.Is(err, drain.ErrNodeReplaced) || len(w.Writes()) > 0 {
				w.Errorf("%s: got %v after %v", name, err, w.Writes())
			}
		}
	})
}

func TestANodeReplacedMidDrainEndsIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Add(simapi.Pod("db-0", "w1", "db"), simapi.Budget("db", 0))
		successor := simapi.Node("w1")
		successor.UID = "newer"
		time.AfterFunc(time.Second, func() { w.Add(successor) })
		_, err := w.drainer.Drain(w.ctx(), w1)
		w.blocked(err, drain.ErrNodeReplaced, "default/db-0")
	})
}

func TestCordonAndUncordonWriteOnlyWhatChanges(t *testing.T) {
	inWorld(t, func(w *world) {
		for range 2 {
			w.must(w.drainer.Uncordon(w.ctx(), w1.Node))
			w.must(w.drainer.Cordon(w.ctx(), drain.Node{Name: "w2"}))
		}
		nodes, err := w.PipeClient().CoreV1().Nodes().List(w.ctx(), metav1.ListOptions{})
		if w.must(err); nodes.Items[0].Spec.Unschedulable || !nodes.Items[1].Spec.Unschedulable || len(w.Writes()) != 2 {
			w.Errorf("nodes %v after %v", nodes.Items, w.Writes())
		}
		if err := w.drainer.Cordon(w.ctx(), drain.Node{Name: "absent"}); !apierrors.IsNotFound(err) {
			w.Errorf("got %v", err)
		}
	})
}

func TestClientGoLogsOnlyToTheContextsLogger(t *testing.T) {
	var global, given lineCounter
	klog.SetLogger(global.logger())
	defer klog.ClearLogger()
	inWorld(t, func(w *world) {
		w.on(anyRequest, always, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
			out.Header().Set("Warning", `299 - "a word from the server"`)
			serve(out)
		})
		w.addPods(1, "w1", "web")
		w.drains(w1, 1, 0)
		_, err := w.drainer.Drain(klog.NewContext(w.ctx(), given.logger()), w1)
		w.must(err)
	})
	if global.lines.Load() > 0 || given.lines.Load() == 0 {
		t.Errorf("%d lines went to the global logger, %d to the given one", global.lines.Load(), given.lines.Load())
	}
}

type lineCounter struct{ lines atomic.Int32 }

func (c *lineCounter) logger() logr.Logger {
	return funcr.New(func(string, string) { c.lines.Add(1) }, funcr.Options{})
}
