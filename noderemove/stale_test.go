package noderemove_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/drain/draintest"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// colleague is a run of somebody else's, which may overlap with the test's own.
func (w *world) colleague(names ...string) *noderemove.Builder {
	return w.NewPlan(names...).WithRESTConfig(w.RESTConfig("cp2")).SkipConfirmation(true)
}

type gateway struct {
	api    http.RoundTripper
	answer func(*http.Request, http.RoundTripper) (*http.Response, error)
}

func (g gateway) RoundTrip(r *http.Request) (*http.Response, error) { return g.answer(r, g.api) }
func (g gateway) WrappedRoundTripper() http.RoundTripper            { return g.api }

// through puts a gateway between a plan and the API.
func (w *world) through(b *noderemove.Builder, answer func(*http.Request, http.RoundTripper) (*http.Response, error)) *noderemove.Builder {
	cfg := w.RESTConfig("cp1")
	cfg.Wrap(func(api http.RoundTripper) http.RoundTripper { return gateway{api, answer} })
	return b.WithRESTConfig(cfg)
}

func TestAGatewaysBare404DoesNotMeanThatTheNodeIsGone(t *testing.T) {
	simulate(t, "after a blocked drain, with ignore_missing", usual, func(w *world) {
		w.pin("w1")
		var routeIsLost atomic.Bool
		time.AfterFunc(9*time.Second, func() { routeIsLost.Store(true) })
		b := w.through(impatient(w.plan("w1")).IgnoreMissing(true), func(r *http.Request, api http.RoundTripper) (*http.Response, error) {
			if r.Method != http.MethodGet || !strings.HasSuffix(r.URL.Path, "/nodes/w1") || !routeIsLost.Swap(false) {
				return api.RoundTrip(r)
			}
			answer := httptest.NewRecorder()
			http.NotFound(answer, r)
			return answer.Result(), nil
		})
		w.fails(b, nil, "w1: drain", "pinned-w1")
		w.whole("w1")
		if routeIsLost.Load() {
			w.Error("no read of the Node got the gateway's answer")
		}
	})
}

func TestAGatewaysAnswerToAnEvictionDoesNotMeanThatThePodIsGone(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusConflict} {
		simulate(t, http.StatusText(status)+" on a machine that is off", usual, func(w *world) {
			w.Host("w2").PowerOff()
			w.failing("eviction default/web-w2", 1, simcluster.GatewayError(status))
			w.succeeds(w.plan("w2").NodePoweredOff(true))
			wantList(w, "evictions", []int{w.count("eviction default/web-w2")}, 2)
		})
	}
}

func TestAnUndoStopsARunThatHasNotReachedTheNodeYet(t *testing.T) {
	for name, prepare := range map[string]func(*world){
		"which no run had touched":      func(*world) {},
		"which an earlier run cordoned": func(w *world) { w.succeeds(w.plan("w2").Tags("cordon")) },
	} {
		simulate(t, name, sized(3, 3, 0), func(w *world) {
			w.waive(simcluster.CordonedFirst)
			prepare(w)
			w.fails(w.plan("w1", "w2").Serial(1).WithAfterHook(func(ctx context.Context, at noderemove.HookPoint) error {
				if at.Target.Name != "w1" || at.Step != noderemove.StepDrain {
					return nil
				}
				_, err := w.colleague("w2").Undo(true).Start(ctx).Wait()
				return err
			}), noderemove.ErrUncordoned, "w2")
			w.gone("w1")
			w.whole("w2")
			w.wantCordoned("w2", false)
		})
	}
}

func TestAnUndoOnASlowLinkDoesNotUncordonDuringAReset(t *testing.T) {
	simulate(t, "the reset begins between the undo's check and its write", usual, func(w *world) {
		w.fails(stopAt(w.plan("w1"), noderemove.StepReset), io.EOF)
		w.fails(w.undo("w1").WrapDrainer(func(d drain.Drainer) drain.Drainer {
			return &draintest.Fake{TB: w, OnUncordon: func(ctx context.Context, node drain.Node) error {
				_, _ = stopAt(w.colleague("w1"), noderemove.StepDelete).Start(ctx).Wait()
				return d.Uncordon(ctx, node)
			}}
		}), noderemove.ErrCannotUndo)
		w.wantCordoned("w1", true)
	})
}

func TestANodeThatIsUndoneAtTheLastMomentIsNotDeleted(t *testing.T) {
	simulate(t, "without a reset", usual, func(w *world) {
		w.waive(simcluster.ResetFirst)
		w.on("delete nodes w1", 1, func(do func() error) error {
			_, err := w.colleague("w1").Undo(true).Start(w.Context()).Wait()
			return errors.Join(err, do())
		})
		w.fails(w.plan("w1").ResetNodes(false), noderemove.ErrUncordoned)
		w.whole("w1")
	})
}

func TestATargetIsJudgedAgainWhenItsTurnComes(t *testing.T) {
	simulate(t, "one that has died meanwhile is refused at once", sized(3, 3, 0), func(w *world) {
		w.waive(simcluster.CordonedFirst)
		w.after("delete nodes w1", w.Host("w2").PowerOff)
		w.fails(w.plan("w1", "w2").Serial(1), noderemove.ErrNodeUnreachable, "w2")
		w.wantCordoned("w2", false)
	})
	simulate(t, "one that has come back is drained with care", sized(3, 3, 0), func(w *world) {
		w.waive(simcluster.CordonedFirst, simcluster.DrainedFirst)
		w.pin("w2")
		w.Host("w2").ChangeNode(unreachable)
		w.after("delete nodes w1", func() {
			w.Host("w2").ChangeNode(func(n *corev1.Node) { simapi.Readiness(n).Status = corev1.ConditionTrue })
		})
		time.AfterFunc(time.Minute, func() { w.API.Remove(simapi.Budget("pinned", 0)) })
		w.after("w2: stop the kubelet", func() { wantList(w, "pods left", w.podsOn("w2", "app=pinned")) })
		w.succeeds(w.plan("w1", "w2").Serial(1).AllowUngracefulRemoval(true))
	})
}

func (w *world) podsOn(node, selector string) (names []string) {
	pods, err := w.Admin.CoreV1().Pods("").List(w.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node, LabelSelector: selector})
	w.must(err)
	for _, pod := range pods.Items {
		names = append(names, pod.Name)
	}
	return names
}

func TestTheOperatorsClockIsAnHourSlow(t *testing.T) {
	simulate(t, "an undo still uncordons the Node", usual, func(w *world) {
		clusterTime := func() time.Time { return time.Now().Add(time.Hour).UTC() }
		dated := func(r *http.Request, api http.RoundTripper) (*http.Response, error) {
			answer, err := api.RoundTrip(r)
			if err == nil {
				answer.Header.Set("Date", clusterTime().Format(http.TimeFormat))
			}
			return answer, err
		}
		w.succeeds(w.through(w.plan("w1").DrainOnly(true), dated))
		w.Host("w1").ChangeNode(func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, TimeAdded: &metav1.Time{Time: clusterTime()}}}
		})
		w.succeeds(w.through(w.undo("w1"), dated))
		w.wantCordoned("w1", false)
	})
}

func TestIsRetryableJudgesEachFailure(t *testing.T) {
	simulate(t, "a passing one first, and a lasting one second", usual, func(w *world) {
		w.pin("w1")
		second := simapi.Budget("twice", 1)
		second.Name = "second"
		w.API.Add(simapi.Pod("twice", "w2", "twice"), simapi.Budget("twice", 1), second)
		_, err := w.run(impatient(w.plan("w1", "w2")).Forks(1).AnyErrorsFatal(false))
		if w.wantError(err, nil, "w1: drain", "w2: drain"); noderemove.IsRetryable(err) {
			w.Errorf("it is retryable: %v", err)
		}
	})
}

func TestAnEventHandlerThatPanicsStopsTheRun(t *testing.T) {
	simulate(t, "and not the process", usual, func(w *world) {
		w.fails(w.plan("w1").WithEventHandler(func(e noderemove.Event) {
			if e.Step == noderemove.StepDrain {
				panic("oops")
			}
		}), noderemove.ErrPermanent, "event handler", "oops")
		w.whole("w1")
	})
}

func TestAResetThatNeverStartedCanBeUndone(t *testing.T) {
	for name, wrap := range map[string]func(reset.Resetter) reset.Resetter{
		"with the plain resetter": func(r reset.Resetter) reset.Resetter { return r },
		"with a wrapped one":      func(r reset.Resetter) reset.Resetter { return struct{ reset.Resetter }{r} },
	} {
		simulate(t, name, usual, func(w *world) {
			w.after("eviction", func() { w.failing("host w1: ", always, executor.ErrUnreachable) })
			w.fails(w.plan("w1").WrapResetter(wrap), executor.ErrUnreachable, "w1: reset")
			w.succeeds(w.undo("w1"))
			w.wantCordoned("w1", false)
		})
	}
}

func TestACheckBeforeTheDrainThatGetsNoAnswerSaysSo(t *testing.T) {
	simulate(t, "in the report", usual, func(w *world) {
		job := simapi.Pod("report", "w2", "report")
		job.OwnerReferences[0].Kind, job.OwnerReferences[0].APIVersion = "Job", "batch/v1"
		w.API.Add(job)
		time.AfterFunc(time.Minute, func() { w.API.Remove(job) })
		w.after("patch nodes w2", func() { w.failing(" jobs", always, apierrors.NewServiceUnavailable("overloaded")) })
		b := w.plan("w2").SkipConfirmation(false).WithConfirmer(noderemove.Prompt(strings.NewReader("yes\n"), io.Discard))
		w.mentions(strings.Join(codes(w.succeeds(b).Findings), " "), "not-checked")
	})
}

func TestOneSlowStatusPatchDoesNotLeaveADrainInProgress(t *testing.T) {
	for name, slowly := range map[string]func(do func() error) error{
		"if its answer is late": func(do func() error) error { defer time.Sleep(3 * time.Second); return do() },
		"if its effect is late": func(do func() error) error { time.Sleep(time.Minute); return do() },
	} {
		simulate(t, name, usual, func(w *world) {
			w.on("patch nodes/status", 1, slowly)
			w.succeeds(w.plan("w1").DrainOnly(true))
			time.Sleep(2 * time.Minute)
			wantList(w, "conditions", w.drainConditions("w1"), "DrainInProgress=False", "Drained=True")
		})
	}
}

func TestAWaitSaysWhatItWaitsForEveryHalfMinute(t *testing.T) {
	for name, c := range map[string]struct {
		block func(*world)
		pod   string
	}{
		"a budget that never changes": {func(w *world) { w.pin("w1") }, "pinned-w1"},
		"a pod that ignores SIGTERM":  {func(w *world) { w.API.Behave(simapi.Behavior{StopDelay: time.Hour}) }, "db-0"},
	} {
		simulate(t, name, usual, func(w *world) {
			c.block(w)
			w.fails(w.plan("w1").DrainRetries(0), nil, "w1: drain")
			// The command prints no line twice in a row.
			said := slices.CompactFunc(slices.Clone(w.events), func(a, b noderemove.Event) bool { return a.String() == b.String() })
			for i := 1; i < len(said); i++ {
				if silence := said[i].Time.Sub(said[i-1].Time); silence > 30*time.Second {
					w.Errorf("nothing new was said for %s after: %s", silence, said[i-1])
				}
			}
			w.mentions(said[len(said)-2].Message, c.pod)
		})
	}
}
