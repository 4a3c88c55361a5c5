package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// The marks by which other tools are told to leave a pod alone.
const (
	karpenterAnnotation  = "karpenter.sh/do-not-disrupt"
	autoscalerAnnotation = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	clusterAPILabel      = "cluster.x-k8s.io/drain"
)

func markOn(pod *corev1.Pod) string {
	switch drain := pod.Labels[clusterAPILabel]; {
	case karpenterProtects(pod):
		return karpenterAnnotation + "=" + pod.Annotations[karpenterAnnotation]
	case pod.Annotations[autoscalerAnnotation] == "false":
		return autoscalerAnnotation + "=false"
	case drain == "wait-completed" || drain == "skip":
		return clusterAPILabel + "=" + drain
	}
	return ""
}

// karpenterProtects reads the mark as Karpenter does: "true", or a duration that counts from the pod's start.
func karpenterProtects(pod *corev1.Pod) bool {
	mark := pod.Annotations[karpenterAnnotation]
	if mark == "" || mark == "true" {
		return mark == "true"
	}
	lasts, err := time.ParseDuration(mark)
	return err == nil && lasts > 0 && (pod.Status.StartTime == nil || time.Since(pod.Status.StartTime.Time) < lasts)
}

// awaits returns why a pod is left to finish by itself, or nothing if it may be evicted.
func (r Request) awaits(pod *corev1.Pod) string {
	switch {
	case finished(pod):
	case r.WaitFor != nil && r.WaitFor.Matches(labels.Set(pod.Labels)):
		return fmt.Sprintf("it is allowed to finish, because it matches the selector %q", r.WaitFor)
	case r.HonorMarks && markOn(pod) != "":
		return "it is allowed to finish, because it is marked " + markOn(pod)
	}
	return ""
}

// WaitForPods waits until each pod that [Request.WaitFor] or
// [Request.HonorMarks] selects has finished, has left the node, or is no longer
// selected. It changes nothing. Call it between Cordon and Drain, so that the
// other pods on the node keep running while these finish, and give ctx a
// deadline.
//
// It returns immediately with [Request.NoWait]. If pods remain, the error is a
// [*BlockedError].
func (c *Client) WaitForPods(ctx context.Context, req Request) error {
	if req.Node.Name == "" {
		return errNoNode
	}
	if req.NoWait || req.WaitFor == nil && !req.HonorMarks {
		return nil
	}
	v := newView()
	defer v.close()
	nodes, pods := attach(v, c.nodeSource(req.Node.Name).follow(ctx, nil)), attach(v, c.podSource(req.Node.Name).follow(ctx, nil))
	var awaited []*corev1.Pod
	return await(ctx, req, v, func() ([]Blocker, error) {
		if err := req.allows(nodes.get("", req.Node.Name)); err != nil {
			return nil, err
		}
		// Only a listing ends the wait. It also finds the pods that came late.
		if !slices.ContainsFunc(awaited, func(pod *corev1.Pod) bool { return stillAwaited(req, pod, pods) }) {
			found, err := c.survey(ctx, req)
			if err != nil {
				return nil, err
			}
			awaited = slices.DeleteFunc(found.leaving, func(pod *corev1.Pod) bool { return req.awaits(pod) == "" })
		} else {
			awaited = slices.DeleteFunc(awaited, func(pod *corev1.Pod) bool { return !stillAwaited(req, pod, pods) })
		}
		var left []Blocker
		for _, pod := range awaited {
			left = append(left, Blocker{Pod: nameOf(pod), Cause: CauseUnfinished, Detail: req.awaits(pod)})
		}
		return left, nil
	})
}

func stillAwaited(req Request, pod *corev1.Pod, pods *mirror[*corev1.Pod]) bool {
	now := pods.get(pod.Namespace, pod.Name)
	return now != nil && now.UID == pod.UID && req.awaits(now) != ""
}
