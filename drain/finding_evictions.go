package drain

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// checkEvictions warns of evictions that will wait, or that will be harder on a pod than the request means them to be.
func checkEvictions(_ *Client, o *previewFacts, _ *optionalReads) judge {
	return func(found *findings, t *target) {
		for _, pod := range t.evicted {
			if reason := t.surge.refused[nameOf(pod)]; reason != "" && hasServiceToLose(pod) {
				found.add(Finding{
					Code: CodeCannotSurge, Object: ownerOf(pod), Message: "the replacement cannot be started first, because " + reason,
					Remedy: "run another replica on a remaining node, or expect downtime",
				}, nameOf(pod).String())
			}
			o.checkBudgets(found, pod, slices.Contains(t.surging, pod))
			checkGracePeriod(found, t.req, pod)
		}
	}
}

func (o *previewFacts) checkBudgets(found *findings, pod *corev1.Pod, surges bool) {
	bs := governing(slices.Collect(maps.Values(o.budgets[pod.Namespace])), pod)
	// One more healthy pod is all that a budget lacks if it is just met.
	if !bs.hold(pod) || surges && len(bs) == 1 && bs[0].status.CurrentHealthy >= bs[0].status.DesiredHealthy {
		return
	}
	cause, why := bs.why(pod)
	f := Finding{
		Code: CodeBudget, Object: "PodDisruptionBudget " + bs[0].name, Message: "the eviction will wait, because " + why,
		Remedy: "add a healthy replica or relax the PodDisruptionBudget",
	}
	if cause == CauseSeveralBudgets {
		f.Code, f.Remedy = CodeSeveralBudgets, "change their selectors so that only one matches"
	}
	found.add(f, nameOf(pod).String())
}

func checkGracePeriod(found *findings, req Request, pod *corev1.Pod) {
	if ours, own := req.graceSeconds(), pod.Spec.TerminationGracePeriodSeconds; ours != nil && own != nil && *own > *ours {
		found.add(Finding{
			Code: CodeGracePeriodCut, Object: ownerOf(pod), Message: fmt.Sprintf("the grace period of %ds is shortened to %ds", *own, *ours),
			Remedy: "give the drain a longer grace period, or -1 to keep each pod's own",
		}, nameOf(pod).String())
	}
}
