package drain_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
)

// overhead is the most requests that a drain may make beside its evictions.
const overhead = 16

func TestAFullNodeCostsOneRequestAPod(t *testing.T) {
	for _, namespaces := range []int{1, 3, 110} {
		simulate(t, fmt.Sprint(namespaces, " namespaces"), func(w *world) {
			w.Behave(simapi.Behavior{StopDelay: 20 * time.Second})
			for i := range 110 {
				pod := simapi.Pod(fmt.Sprint("web-", i), "w1", "web")
				set, daemon := simapi.DaemonPod(fmt.Sprint("daemon-", i), "w1")
				namespace := fmt.Sprint("team-", i%namespaces)
				pod.Namespace, set.Namespace, daemon.Namespace = namespace, namespace, namespace
				w.Add(pod, set, daemon)
			}
			w.drains(w1, 110, 20*time.Second)
			if got := len(w.Requests()); got > 110+overhead+4 {
				w.Errorf("%d requests", got)
			}
			for _, req := range w.Requests() {
				if req.Resource == "pods" && !req.IsWrite() && req.Query.Get("fieldSelector") != "spec.nodeName=w1" {
					w.Errorf("%v reads other nodes' pods", req)
				}
			}
		})
	}
}

func TestEachEvictionComesTheMomentTheBudgetAllows(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(simapi.Behavior{StartDelay: 2500 * time.Millisecond})
		w.addPods(20, "w1", "web")
		w.Add(simapi.Budget("web", 1))
		w.drains(w1, 20, 19*2500*time.Millisecond)
		if got := w.count(isEviction); got != 20 {
			w.Errorf("%d evictions were asked for", got)
		}
	})
}

func TestConcurrentDrainsShareABudgetAndABoundOnRequests(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(simapi.Behavior{StartDelay: time.Second})
		var mu sync.Mutex
		var inFlight, most int
		note := func(n int) { mu.Lock(); inFlight += n; most = max(most, inFlight); mu.Unlock() }
		w.on(func(req simapi.Request) bool { return req.Verb != "watch" }, always, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
			note(1)
			w.stall(10 * time.Millisecond)
			note(-1)
			serve(out)
		})
		var drains sync.WaitGroup
		for i := range 5 {
			node := simapi.Node(fmt.Sprint("n", i))
			node.Spec.Unschedulable = true
			w.Add(node, simapi.Pod("db-"+node.Name, node.Name, "db"))
			w.addPods(30, node.Name, node.Name)
		}
		w.Add(simapi.Budget("db", 1))
		for i := range 5 {
			drains.Go(func() { w.drains(drain.Request{Node: drain.Node{Name: fmt.Sprint("n", i)}}, 31, 5*time.Second) })
		}
		drains.Wait()
		if lists, evictions := w.count(is("list", "poddisruptionbudgets")), w.count(isEviction); most != 32 || lists != 1 || evictions != 155 {
			w.Errorf("%d requests at once, %d lists of budgets, %d evictions", most, lists, evictions)
		}
	})
}

func TestABudgetThatNeverYieldsIsAskedSeldomAndEndsAtTheDeadline(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Add(simapi.Pod("db-0", "w1", "db"), simapi.Budget("db", 0))
		req, reports := w1, 0
		req.Progress = func(drain.Progress) { reports++ }
		w.timesOut(req, "default/db-0", "default/db allows no disruption (1 of 1 pods healthy, 1 needed)")
		if got := w.count(isEviction); got < 2 || got > 13 || reports != 1 {
			w.Errorf("%d evictions, %d reports", got, reports)
		}
	})
}

func TestAnOperatorThatMovesAPodOnlyWhenAskedIsAskedAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		vm := simapi.Pod("vm", "w1", "vm")
		w.Add(vm, simapi.Budget("vm", 0))
		w.on(isEviction, 1, func(out http.ResponseWriter, _ func(http.ResponseWriter)) {
			w.Remove(vm)
			simapi.Fail(out, apierrors.NewTooManyRequests(`admission webhook "vm.example.com" denied the request: migrating`, 0))
		})
		w.drains(w1, 1, 0)
	})
}

func TestAnUnprocessedBudgetDoesNotCostItsRetryAfter(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(simapi.Behavior{FrozenBudgets: true})
		budget := simapi.Budget("web", 1)
		budget.Status = policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: 1}
		w.Add(simapi.Pod("web-0", "w1", "web"), budget)
		w.on(isEviction, 1, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
			budget.Generation = 1
			w.Add(budget)
			time.AfterFunc(200*time.Millisecond, func() {
				budget.Status.ObservedGeneration = 1
				w.Add(budget)
			})
			serve(out)
		})
		w.drains(w1, 1, 200*time.Millisecond)
		if got := w.count(isEviction); got != 2 {
			w.Errorf("%d evictions, want one refused and one accepted", got)
		}
	})
}

func TestAPodThatAdmissionRefusesDoesNotUseUpItsBudget(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addPods(2, "w1", "web")
		w.Add(simapi.Budget("web", 1))
		w.refuse(func(req simapi.Request) bool { return req.Name == "web-000" }, always,
			apierrors.NewBadRequest("admission webhook \"w\" denied the request: \x1b[2Jno"))
		if left := w.timesOut(w1, `[admission: admission webhook "w" denied the request: \x1b[2Jno]`); len(left) != 1 {
			w.Errorf("left: %v", left)
		}
	})
}

func TestBypassingBudgetsDoesNotBypassAdmission(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Add(simapi.Pod("db-0", "w1", "db"), simapi.Budget("db", 0))
		w.refuse(isEviction, always, apierrors.NewTooManyRequests(`admission webhook "w" denied the request: mind the disruption budget`, 0))
		req := w1
		req.BypassBudgets = true
		w.timesOut(req, "[admission:")
		if w.count(is("delete", "pods")) > 0 {
			w.Error("the pod was deleted")
		}
	})
}

func TestEvictionsCarryTheUIDAndNeverAnUnmeantGracePeriodOfZero(t *testing.T) {
	for name, c := range map[string]struct {
		grace *time.Duration
		want  string
	}{
		"unset": {nil, "own"}, "negative": {new(-time.Second), "own"}, "zero": {new(time.Duration(0)), "0"},
		"under a second": {new(time.Millisecond), "1"}, "five minutes": {new(5 * time.Minute), "300"},
	} {
		simulate(t, name, func(w *world) {
			pod := simapi.Pod("web-0", "w1", "web")
			pod.UID = "the-pod"
			w.Add(pod)
			w.drains(drain.Request{Node: w1.Node, GracePeriod: c.grace}, 1, 0)
			options, got := w.evictions()[0].DeleteOptions, "own"
			if options.GracePeriodSeconds != nil {
				got = fmt.Sprint(*options.GracePeriodSeconds)
			}
			if got != c.want || *options.Preconditions.UID != pod.UID {
				w.Errorf("grace period %s, want %s; UID %s", got, c.want, *options.Preconditions.UID)
			}
		})
	}
}

func TestATerminatingPodIsEvictedOnlyToShortenItsGracePeriod(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Behave(simapi.Behavior{StopDelay: time.Second})
		for name, grace := range map[string]int64{"quick": 5, "slow": 3600} {
			pod := simapi.Pod(name, "w1", "web")
			pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.Now()), &grace
			w.Add(pod)
		}
		w.drains(drain.Request{Node: w1.Node, GracePeriod: new(time.Minute)}, 2, time.Second)
		if got := w.evictions(); len(got) != 1 || got[0].Name != "slow" {
			w.Errorf("evictions: %v", got)
		}
	})
}

func TestAFinalizerIsNeverStripped(t *testing.T) {
	inWorld(t, func(w *world) {
		pod := simapi.Pod("kept", "w1", "web")
		pod.Finalizers = []string{"example.com/never"}
		w.Add(pod)
		w.timesOut(w1, "default/kept [finalizer: blocked by finalizer example.com/never]")
		if got := w.Writes(); len(got) != 1 || !isEviction(got[0]) {
			w.Errorf("writes: %v", got)
		}
	})
}

func TestAPodBoundToTheNodeByNameDoesNotLoop(t *testing.T) {
	inWorld(t, func(w *world) {
		var generation atomic.Int32
		w.Add(simapi.Pod("pinned-0", "w1", "pinned"))
		w.on(isEviction, always, func(out http.ResponseWriter, serve func(http.ResponseWriter)) {
			w.Add(simapi.Pod(fmt.Sprint("pinned-", generation.Add(1)), "w1", "pinned"))
			serve(out)
		})
		if got := w.drains(w1, 2, 0).Returned; len(got) != 1 || got[0].Name != "pinned-2" {
			w.Errorf("returned: %v", got)
		}
	})
}

func TestDaemonPodsGoOnlyIfFinishedOrOrphaned(t *testing.T) {
	inWorld(t, func(w *world) {
		set, live := simapi.DaemonPod("live", "w1")
		failed := live.DeepCopy()
		failed.Name, failed.Status.Phase = "failed", corev1.PodFailed
		_, orphan := simapi.DaemonPod("orphan", "w1")
		w.Add(set, live, failed, orphan)
		pods, err := w.drainer.Pods(w.ctx(), w1)
		if w.must(err); fmt.Sprint(pods) != "[default/failed default/orphan-w1]" || len(w.Writes()) > 0 {
			w.Errorf("pods %v, writes %v", pods, w.Writes())
		}
		w.drains(w1, 2, 0)
	})
}

func TestAPassOverADeadNodeWaitsForNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		dns := simapi.Pod("dns", "w1", "dns")
		dns.Spec.Priority = new(int32(2_000_000_000))
		w.Add(simapi.DeadNode("w1"), dns)
		w.addPods(3, "w1", "web")
		w.Add(simapi.Pod("db-0", "w1", "db"), simapi.Budget("db", 0))
		left := w.drains(drain.Request{Node: w1.Node, NoWait: true}, 0, 0).Left
		silent := slices.DeleteFunc(slices.Clone(left), func(b drain.Blocker) bool { return b.Cause != drain.CauseSilentKubelet })
		if asked := w.evictions(); len(left) != 5 || len(silent) != 4 || len(asked) != 5 || asked[4].Name != "dns" {
			w.Errorf("left %v after %d evictions", left, len(asked))
		}
	})
}

func TestTheClustersClockSaysWhetherAGracePeriodIsOver(t *testing.T) {
	for name, c := range map[string]struct {
		clusterIsAhead, graceLeft time.Duration
		want                      drain.Cause
	}{
		"our clock is fast, and the pod still has time": {-time.Hour, 20 * time.Second, drain.CauseTerminating},
		"our clock is slow, and its time is over":       {time.Hour, -time.Minute, drain.CauseSilentKubelet},
	} {
		simulate(t, name, func(w *world) {
			clusterTime := time.Now().Add(c.clusterIsAhead)
			w.Intercept(func(out http.ResponseWriter, _ simapi.Request, serve func(http.ResponseWriter)) {
				out.Header().Set("Date", clusterTime.UTC().Format(http.TimeFormat))
				serve(out)
			})
			w.Behave(simapi.Behavior{StopDelay: deadline})
			pod := simapi.Pod("db-0", "w1", "db")
			pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(clusterTime.Add(c.graceLeft))), new(int64(30))
			w.Add(pod)
			if left := w.drains(drain.Request{Node: w1.Node, NoWait: true}, 0, 0).Left; len(left) != 1 || left[0].Cause != c.want {
				w.Errorf("left %v, want the cause %s", left, c.want)
			}
		})
	}
}

func TestCancellationEndsTheWaitAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Add(simapi.Pod("db-0", "w1", "db"))
		w.refuse(isEviction, always, apierrors.NewTooManyRequests("slow down", 60))
		ctx, cancel := context.WithCancel(w.Context())
		time.AfterFunc(500*time.Millisecond, cancel)
		_, err := w.drainer.Drain(ctx, w1)
		w.blocked(err, context.Canceled, "default/db-0 [api: slow down]")
		if took := time.Since(w.began); took != 500*time.Millisecond {
			w.Errorf("ended after %v", took)
		}
	})
}

// everyCall tries each method that takes a node, and returns their errors.
func everyCall(ctx context.Context, c *drain.Client, req drain.Request) map[string]error {
	errs := map[string]error{"Cordon": c.Cordon(ctx, req.Node), "Uncordon": c.Uncordon(ctx, req.Node), "WaitForVolumes": c.WaitForVolumes(ctx, req)}
	_, errs["Preview"] = c.Preview(ctx, req)
	_, errs["Pods"] = c.Pods(ctx, req)
	_, errs["Volumes"] = c.Volumes(ctx, req)
	_, errs["Drain"] = c.Drain(ctx, req)
	return errs
}

func TestABlankNameDoesNotMeanThePodsWithoutANode(t *testing.T) {
	inWorld(t, func(w *world) {
		w.Add(simapi.Pod("unscheduled", "", "web"))
		for name, err := range everyCall(w.ctx(), w.drainer, drain.Request{}) {
			if err == nil || len(w.Requests()) > 0 {
				w.Errorf("%s: got %v after %v", name, err, w.Requests())
			}
		}
	})
}
