package noderemove_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// impatient gives up on a drain after one try of ten seconds.
func impatient(b *noderemove.Builder) *noderemove.Builder {
	return b.DrainRetries(0).DrainTimeout(10 * time.Second)
}

func TestBudgetThatNeverYields(t *testing.T) {
	simulate(t, "four tries of six minutes, and then etcd, host and Node are untouched", usual, func(w *world) {
		w.pin("cp3")
		began := time.Now()
		report, err := w.run(w.plan("cp3"))
		w.took(began, 4*360*time.Second+30*time.Second, 4*360*time.Second+35*time.Second)
		blocked, _ := errors.AsType[*drain.BlockedError](err)
		step, _ := errors.AsType[*noderemove.StepError](err)
		if blocked == nil || blocked.Blockers[0].Cause != drain.CauseBudget || step.Node != "cp3" || step.Step != noderemove.StepDrain {
			w.Fatalf("got %v", err)
		}
		w.mentions(w.said(noderemove.EventRetrying), "attempt 1 of 4", "attempt 3 of 4")
		w.mentions(w.said(noderemove.EventProgress), "default/pinned-cp3 [budget")
		w.wantSteps(report.Targets[0].Steps, "cordon=done drain=failed volumes=pending replacements=pending api-server=pending etcd=pending references=pending reset=pending delete=pending")
		w.whole("cp3")
		w.wantMembers("cp1", "cp2", "cp3")
		w.wantCordoned("cp3", true)
	})
	simulate(t, "tries, timeout and delay follow the options", usual, func(w *world) {
		w.pin("w1")
		began := time.Now()
		w.fails(w.plan("w1").DrainRetries(2).DrainTimeout(20*time.Second).DrainRetryDelay(3*time.Second), context.DeadlineExceeded, "pinned-w1")
		w.took(began, 66*time.Second, 67*time.Second)
	})
	simulate(t, "an ungraceful removal goes on after one try, and waits for no volume", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		w.pin("w1")
		began := time.Now()
		report := w.succeeds(w.plan("w1").AllowUngracefulRemoval(true).DrainTimeout(time.Minute))
		w.took(began, time.Minute, 61*time.Second)
		w.wantSteps(report.Targets[0].Steps, "cordon=done drain=done volumes=skipped reset=done delete=done")
		w.mentions(strings.Join(text.Strings(report.Findings), "\n"), "pinned-w1")
		w.gone("w1")
	})
	simulate(t, "drain_disable_eviction deletes the held pod alone, after the last try", usual, func(w *world) {
		w.pin("w1")
		began := time.Now()
		w.after("delete pods", func() { w.took(began, 30*time.Second, 31*time.Second) })
		w.succeeds(impatient(w.plan("w1")).DrainRetries(1).DrainDisableEviction(true))
		if w.count("delete pods") != 1 || w.count("delete pods default/pinned-w1") != 1 {
			w.Errorf("the writes were %v", w.writes())
		}
	})
	simulate(t, "drain_skip_selector leaves the pod in place", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		w.pin("w1")
		w.succeeds(w.plan("w1").DrainSkipSelector("app=pinned"))
		if w.count("pinned-w1") != 0 || w.count("eviction default/web-w1") == 0 {
			w.Errorf("the writes were %v", w.writes())
		}
	})
	simulate(t, "cancellation ends the wait at once", usual, func(w *world) {
		w.pin("w1")
		ctx, cancel := context.WithCancel(w.Context())
		time.AfterFunc(5*time.Second, cancel)
		began := time.Now()
		_, err := w.build(w.plan("w1").AllowUngracefulRemoval(true)).Run(ctx)
		w.wantError(err, context.Canceled)
		w.took(began, 5*time.Second, 5*time.Second)
		w.whole("w1")
	})
}

func TestGracePeriod(t *testing.T) {
	for name, c := range map[string]struct {
		set  func(*noderemove.Builder) *noderemove.Builder
		want int64
		says string
	}{
		"is 300 s by default":   {func(b *noderemove.Builder) *noderemove.Builder { return b }, 300, "grace 300s"},
		"can be the pod's own":  {func(b *noderemove.Builder) *noderemove.Builder { return b.DrainGracePeriod(-1) }, -1, "their own grace period"},
		"is zero with a notice": {func(b *noderemove.Builder) *noderemove.Builder { return b.DrainGracePeriod(0) }, 0, "killed immediately"},
	} {
		simulate(t, name, usual, func(w *world) {
			w.mentions(w.build(c.set(w.plan("w2"))).String(), c.says)
			w.succeeds(c.set(w.plan("w2")))
			var sent []int64
			for _, req := range w.API.Writes() {
				if eviction := new(policyv1.Eviction); req.Subresource == "eviction" && req.Decode(eviction) == nil {
					if sent = append(sent, -1); eviction.DeleteOptions.GracePeriodSeconds != nil {
						sent[len(sent)-1] = *eviction.DeleteOptions.GracePeriodSeconds
					}
				}
			}
			wantList(w, "grace periods", sent, c.want)
		})
	}
}

func TestVolumeThatStaysAttachedStopsTheRemoval(t *testing.T) {
	for name, limit := range map[string]time.Duration{"by default": 900 * time.Second, "with a timeout": time.Minute} {
		simulate(t, name, usual, func(w *world) {
			w.API.Add(simapi.Attachment("stuck", "w2"))
			b := w.plan("w2")
			if limit == time.Minute {
				b.VolumeDetachTimeout(limit)
			}
			began := time.Now()
			w.fails(b, context.DeadlineExceeded, "w2: volumes", "stuck")
			w.took(began, limit, limit+time.Second)
			w.whole("w2")
		})
	}
}

func TestUncordonOnFailure(t *testing.T) {
	simulate(t, "undoes the cordon and the label, also of a node that never got its turn", usual, func(w *world) {
		w.pin("w1")
		w.fails(impatient(w.plan("w1", "cp3")).UncordonOnFailure(true).LoadBalancerDelay(time.Second), nil, "pinned-w1")
		for _, name := range []string{"w1", "cp3"} {
			w.wantCordoned(name, false)
			if _, labelled := w.Host(name).Node().Labels[corev1.LabelNodeExcludeBalancers]; labelled {
				w.Errorf("%s is still out of the load balancers", name)
			}
		}
	})
	simulate(t, "works after cancellation", usual, func(w *world) {
		w.pin("w1")
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		_, err := w.build(w.plan("w1").UncordonOnFailure(true)).Run(ctx)
		w.wantError(err, context.DeadlineExceeded)
		w.wantCordoned("w1", false)
	})
	simulate(t, "keeps somebody else's cordon", usual, func(w *world) {
		w.pin("w1")
		w.Host("w1").ChangeNode(func(n *corev1.Node) { n.Spec.Unschedulable = true })
		w.fails(impatient(w.plan("w1")).UncordonOnFailure(true), nil, "pinned-w1")
		w.wantCordoned("w1", true)
	})
	simulate(t, "keeps the cordon once the reset has begun", usual, func(w *world) {
		w.failing("remove the pods", always, &executor.ExitError{Status: 1})
		w.fails(w.plan("w1").UncordonOnFailure(true), nil, "w1: reset")
		w.wantCordoned("w1", true)
	})
}

func TestLoadBalancerDelay(t *testing.T) {
	simulate(t, "counts from the label, across runs", usual, func(w *world) {
		began := time.Now()
		ctx, cancel := context.WithTimeout(w.Context(), 40*time.Second)
		defer cancel()
		_, err := w.build(w.plan("w1").LoadBalancerDelay(time.Minute)).Run(ctx)
		w.wantError(err, context.DeadlineExceeded, "load-balancers")
		if _, labelled := w.Host("w1").Node().Labels[corev1.LabelNodeExcludeBalancers]; !labelled {
			w.Error("the label is missing")
		}
		w.after("stop the kubelet", func() { w.took(began, time.Minute, 61*time.Second) })
		w.succeeds(w.plan("w1").LoadBalancerDelay(time.Minute))
		w.gone("w1")
	})
	simulate(t, "is off by default", usual, func(w *world) {
		w.succeeds(w.plan("w1"))
		if w.wrote(corev1.LabelNodeExcludeBalancers) {
			w.Error("the label was set")
		}
	})
}

func (w *world) wrote(text string) bool {
	return slices.ContainsFunc(w.API.Writes(), func(r simapi.Request) bool { return strings.Contains(string(r.Body), text) })
}

func (w *world) neverLoggedInTo(name string) {
	w.Helper()
	if logins, _ := w.Host(name).Logins(); logins != 0 {
		w.Errorf("%d connections went to %s", logins, name)
	}
}

func TestWithoutReset(t *testing.T) {
	simulate(t, "no connection reaches a live target, and plan and report say how to stop it", usual, func(w *world) {
		w.waive(simcluster.ResetFirst)
		w.mentions(w.build(w.inventoryOnly("cp1").ResetNodes(false)).String(), "kubelet can register again", "API server is still running")
		report := w.succeeds(w.inventoryOnly("cp1").ResetNodes(false))
		w.mentions(strings.Join(text.Strings(report.Findings), "\n"), "systemctl disable --now kubelet")
		w.neverLoggedInTo("cp1")
		w.wantMembers("cp2", "cp3")
	})
	simulate(t, "a dead first control plane goes at once, past a dead worker", usual, func(w *world) {
		w.waive(simcluster.DrainedFirst)
		w.Host("cp1").PowerOff()
		w.Host("w2").PowerOff()
		began := time.Now()
		report := w.succeeds(w.inventoryOnly("cp1").ResetNodes(false).AllowUngracefulRemoval(true))
		w.took(began, 0, 3*time.Second)
		w.mentions(strings.Join(text.Strings(report.Findings), "\n"), "default/web-cp1")
		w.neverLoggedInTo("cp1")
		w.wantMembers("cp2", "cp3")
		if w.Host("cp1").Node() != nil || w.wrote(corev1.TaintNodeOutOfService) {
			w.Errorf("the writes were %v", w.writes())
		}
	})
	simulate(t, "an unreachable Node is refused unless an option accepts it", usual, func(w *world) {
		w.Host("w1").PowerOff()
		w.refuses(w.plan("w1").ResetNodes(false), noderemove.ErrNodeUnreachable, "allow_ungraceful_removal", "node_powered_off")
		w.refuses(w.plan("w1").AllowUngracefulRemoval(true), executor.ErrUnreachable, "reset_nodes=false")
	})
}

func TestNodePoweredOff(t *testing.T) {
	simulate(t, "taints the Node, and keeps it until its volume is free", usual, func(w *world) {
		w.Host("w1").PowerOff()
		w.Host("w1").ChangeNode(func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "mine", Effect: corev1.TaintEffectNoSchedule}}
		})
		w.after("eviction", func() {
			if taints := w.Host("w1").Node().Spec.Taints; len(taints) != 2 || taints[1].Key != corev1.TaintNodeOutOfService {
				w.Errorf("the taints are %v", taints)
			}
		})
		w.wantSteps(w.succeeds(w.plan("w1").NodePoweredOff(true)).Targets[0].Steps, "cordon=done drain=done volumes=done reset=skipped delete=done")
		w.inOrder("eviction", "delete nodes w1")
		w.neverLoggedInTo("w1")
	})
	simulate(t, "says what becomes of the taint beside other options", usual, func(w *world) {
		w.Host("w1").PowerOff()
		w.mentions(w.build(w.plan("w1").NodePoweredOff(true).AllowUngracefulRemoval(true)).String(), "before they are detached")
		w.API.Add(simapi.Attachment("stuck", "w1"))
		report := w.fails(w.plan("w1").NodePoweredOff(true).UncordonOnFailure(true), nil, "w1: volumes")
		w.mentions(strings.Join(text.Strings(report.Findings), "\n"), corev1.TaintNodeOutOfService)
	})
	simulate(t, "is refused on a Ready Node", usual, func(w *world) {
		w.refuses(w.plan("w1").NodePoweredOff(true), noderemove.ErrIdentity, "Ready")
	})
	simulate(t, "is refused while the kubelet still reports", usual, func(w *world) {
		w.Host("w1").ChangeNode(func(n *corev1.Node) { simapi.Readiness(n).Status = corev1.ConditionFalse })
		w.refuses(w.plan("w1").NodePoweredOff(true), noderemove.ErrIdentity)
	})
	simulate(t, "is refused while the host's etcd member answers", usual, func(w *world) {
		w.Host("cp3").ChangeNode(unreachable)
		w.refuses(w.plan("cp3").NodePoweredOff(true), noderemove.ErrIdentity)
	})
}
