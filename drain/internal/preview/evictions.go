package preview

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// checkPods reports what the classification of each pod has found.
func checkPods(f *facts, reads *optionalReads) func(*Target) {
	for _, t := range f.targets {
		reads.note("whether an eviction makes a Job fail permanently", t.JobsErr, optionalTimeout, "list jobs.batch")
	}
	return func(t *Target) {
		for _, p := range t.Evicted {
			if p.Harm.IsLoss() {
				t.add(p.Harm, p)
			}
			// Accepting a mark is no reason to take all the pods of a StatefulSet at once.
			if p.Harm.IsLoss() && p.Owner.Kind != pods.StatefulSet {
				t.strand(p)
			}
		}
	}
}

// checkEvictions warns of evictions that will wait, or that are harder on a pod than it asks for.
func checkEvictions(f *facts, _ *optionalReads) func(*Target) {
	return func(t *Target) {
		for _, p := range t.Evicted {
			t.checkBudgets(p)
			if own := p.Spec.TerminationGracePeriodSeconds; p.Grace != nil && own != nil && *own > *p.Grace {
				t.notice(finding.New(finding.GracePeriodCut, "the grace period of %ds is shortened to %ds", *own, *p.Grace).
					About(p.Object()).WithRemedy("leave drain_grace_period unset, so that each pod gets at least its own"), p)
			}
			if f.takesTurns(t, p) {
				t.notice(finding.New(finding.OneAtATime,
					"%s has no PodDisruptionBudget, so each pod leaves when the last is ready again", p.Owner).
					About(p.Object()).WithRemedy("to let more go at once, give it a PodDisruptionBudget"), p)
			}
			if p.Harm.Code != "" {
				t.notice(p.Harm, p)
			}
		}
	}
}

// takesTurns reports whether the pod is one of several of a StatefulSet that leave one at a time.
func (f *facts) takesTurns(t *Target, p pods.Pod) bool {
	if p.Owner.Kind != pods.StatefulSet || t.NoWait || len(t.budgets[p.ID()]) > 0 || slices.Contains(t.Stranded, p.Object()) {
		return false
	}
	siblings := f.evicted(func(other pods.Pod) bool { return other.Owner == p.Owner && pods.IsServing(other.Pod) })
	return pods.IsServing(p.Pod) && len(siblings) > 1
}

func (t *Target) checkBudgets(p pods.Pod) {
	bs := t.budgets[p.ID()]
	if !bs.Hold(p.Pod) || t.Surges(p) && len(bs) == 1 && bs[0].IsMet() {
		return
	}
	code, remedy := finding.Budget, "add a healthy replica or relax the PodDisruptionBudget"
	if len(bs) > 1 {
		code, remedy = finding.SeveralBudgets, "change their selectors so that only one matches"
	}
	// This will stop the drain, so it is reported even for a pod that has a loss.
	t.add(finding.New(code, "the eviction will wait, because %s%s", bs.Why(p.Pod), t.whyNoSurge(p)).
		About("PodDisruptionBudget "+bs[0].Name).WithRemedy("%s", remedy), p)
}

// whyNoSurge is the end of a finding that a surge would have prevented.
func (t *Target) whyNoSurge(p pods.Pod) string {
	if reason := t.surge.Refused[p.ID()]; reason != "" {
		return "; its replacement is not started first, because " + reason
	}
	return ""
}

// checkWebhooks warns of a webhook that is down, or that goes down with the targets.
func checkWebhooks(f *facts, reads *optionalReads) func(*Target) {
	var hooks []pods.Webhook
	reads.start("the admission webhooks", pods.WebhookTimeout, func(ctx context.Context) (err error) {
		var leaving []pods.Pod
		for _, t := range f.targets {
			leaving = append(leaving, t.Leaving...)
		}
		hooks, err = f.WebhooksFor(ctx, leaving)
		return err
	}, "list validatingwebhookconfigurations.admissionregistration.k8s.io",
		"list mutatingwebhookconfigurations.admissionregistration.k8s.io", listEndpointSlices)
	return func(t *Target) {
		for _, h := range hooks {
			service := h.ClientConfig.Service.Namespace + "/" + h.ClientConfig.Service.Name
			isUp := slices.ContainsFunc(h.Endpoints, func(e pods.Endpoint) bool { return e.Ready })
			staysUp := slices.ContainsFunc(h.Endpoints, func(e pods.Endpoint) bool { return e.Ready && !f.Leaving.Has(e.Node) })
			stopping := pods.Where(t.Evicted, func(p pods.Pod) bool { return h.IsServedBy(p) && !t.Surges(p) })
			judged := "new pods"
			if slices.ContainsFunc(t.Leaving, h.JudgesEviction) {
				judged = "evictions"
			}
			needs := fmt.Sprintf("the admission webhook %s must approve %s, but its Service %s", h.Name, judged, service)
			switch {
			case !isUp && slices.ContainsFunc(t.Leaving, h.Concerns):
				t.add(finding.New(finding.Webhook, "%s has no ready endpoint", needs).About(h.Configuration).
					WithRemedy("start the webhook's pods, or delete %s if it is no longer used", h.Configuration))
			case isUp && !staysUp && len(stopping) > 0:
				t.add(finding.New(finding.Webhook, "%s runs only on the nodes to be drained", needs).About(h.Configuration).
					WithRemedy("run one of its pods on another node first"), stopping...)
			}
		}
	}
}

// checkReleased names the pods that a killed run has left outside their ReplicaSets, on any node.
func checkReleased(f *facts, reads *optionalReads) func(*Target) {
	var elsewhere []*corev1.Pod
	reads.start("the pods that another run has released", optionalTimeout, func(ctx context.Context) error {
		for _, name := range slices.Sorted(maps.Keys(f.Nodes)) {
			if !hasRemoval(f.Nodes[name]) || slices.ContainsFunc(f.targets, func(t *Target) bool { return t.Node == name }) {
				continue
			}
			found, err := f.OnNode(name).All(ctx)
			if err != nil {
				return err
			}
			elsewhere = append(elsewhere, found...)
		}
		return nil
	}, listPods)
	return func(t *Target) {
		for _, pod := range slices.Concat(t.All, elsewhere) {
			if !pods.IsRecorded(pod) {
				continue
			}
			p, node := pods.Pod{Pod: pod, Owner: pods.ControllerOf(pod)}, pod.Spec.NodeName
			t.add(finding.New(finding.ReleasedPod,
				"a surge has taken it out of its ReplicaSet on %s, so %s no longer controls it", node, p.Owner).
				About(p.Object()).WithRemedy("a drain of %s finishes the surge, and an undo gives the pod back", node), p)
		}
		elsewhere = nil // The first target's findings name them.
	}
}

// hasRemoval reports whether a run has left its notes on a Node.
func hasRemoval(node *corev1.Node) bool {
	for key := range node.Annotations {
		if strings.HasPrefix(key, "kube-noderemove/") {
			return true
		}
	}
	return false
}
