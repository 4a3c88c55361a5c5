package surge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// PutBack gives the released pods on a node back to their ReplicaSets.
func PutBack(ctx context.Context, c *pods.Cluster, node string) error {
	all, err := c.OnNode(node).All(ctx)
	if err != nil {
		return fmt.Errorf("cannot look for pods that a surge has detached from their ReplicaSets on %s: %w", text.Line(node), err)
	}
	returns := map[types.NamespacedName]*homecoming{}
	for _, pod := range slices.DeleteFunc(all, func(pod *corev1.Pod) bool { return !pods.IsRecorded(pod) }) {
		record := pods.RecordOn(pod)
		set := types.NamespacedName{Namespace: pod.Namespace, Name: record.Deployment + "-" + record.Hash}
		if returns[set] == nil {
			returns[set] = &homecoming{Cluster: c, node: node, set: set, hash: record.Hash}
		}
		returns[set].pods = append(returns[set].pods, pods.NameOf(pod))
	}
	results := make(chan error, len(returns))
	for _, h := range returns {
		go func() { results <- h.run(ctx) }()
	}
	for range returns {
		err = errors.Join(err, <-results)
	}
	return err
}

// homecoming puts released pods back into one ReplicaSet.
type homecoming struct {
	*pods.Cluster
	node, hash string
	set        types.NamespacedName
	pods       []pods.Name
	// A pod whose request fails is set aside, so that it does not keep the others released.
	setAside []pods.Name
	fault    error
}

func (h *homecoming) run(ctx context.Context) error {
	if err := h.restore(ctx); err != nil {
		h.setAside, h.fault = append(h.setAside, h.pods...), cmp.Or(h.fault, err)
	}
	if h.fault == nil {
		return nil
	}
	return fmt.Errorf("cannot give %s back to ReplicaSet %s: %w; drain the node again or undo the surge",
		some(h.setAside), text.Line(h.set.String()), h.fault)
}

func (h *homecoming) restore(ctx context.Context) error {
	set, err := api.Find(ctx, h.Client, h.AppsV1().ReplicaSets(h.set.Namespace).Get, h.set.Name)
	if err != nil {
		return err
	}
	if set == nil || set.DeletionTimestamp != nil {
		h.each(ctx, func(ctx context.Context, _ *pods.Cluster, pod pods.Name) error {
			return h.Evict(ctx, pod.Namespace, pod.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}})
		})
		return nil
	}
	source := h.ReplicasIn(h.set.Namespace).WithLabels(pods.SelectorOf(set.Spec.Selector).String())
	members, err := source.All(ctx)
	if err != nil {
		return err
	}
	members = slices.DeleteFunc(members, func(r *pods.Replica) bool { return slices.Contains(h.pods, r.Name) })
	excess := min(len(members)+len(h.pods)-int(ptr.Deref(set.Spec.Replicas, 1)), len(h.pods))
	// Without the cost, a replacement that is ready for a moment could be kept in place of the pod that has
	// been serving. A refusal must not keep a pod released, and the ReplicaSet drops unready pods first anyway.
	for _, r := range h.leastProven(members, excess) {
		_ = h.Send(ctx, func(ctx context.Context) error { return costing(new(lowestCost)).apply(ctx, h.Cluster, r.Name) })
	}
	h.each(ctx, patch{Labels: map[string]*string{pods.HashLabel: &h.hash}}.apply)
	if err := h.awaitAdoption(ctx); err != nil {
		return err
	}
	// The pods' records go last, so that an undo which is cut short before this is repeated.
	if members, err = source.All(ctx); err != nil {
		return err
	}
	for _, r := range slices.DeleteFunc(members, func(r *pods.Replica) bool { return r.Cost != lowestCost }) {
		err := h.Retry(ctx, func(ctx context.Context) error { return costing(nil).apply(ctx, h.Cluster, r.Name) })
		if err != nil && !kube.IsGone(err) {
			return err
		}
	}
	h.each(ctx, patch{Annotations: map[string]*string{pods.ReleaseAnnotation: nil}}.apply)
	return nil
}

func (h *homecoming) each(ctx context.Context, request func(context.Context, *pods.Cluster, pods.Name) error) {
	h.pods = slices.DeleteFunc(h.pods, func(pod pods.Name) bool {
		err := h.Retry(ctx, func(ctx context.Context) error { return request(ctx, h.Cluster, pod) })
		if err == nil || kube.IsGone(err) {
			return false
		}
		h.setAside, h.fault = append(h.setAside, pod), cmp.Or(h.fault, err)
		return true
	})
}

// lowestCost asks a ReplicaSet to delete a pod before any other that is as ready.
const lowestCost = "-2147483648"

func costing(cost *string) patch {
	return patch{Annotations: map[string]*string{corev1.PodDeletionCost: cost}}
}

// leastProven picks n pods on other nodes: the unready, then the newest. It leaves a user's own cost alone.
func (h *homecoming) leastProven(members []*pods.Replica, n int) []*pods.Replica {
	members = slices.DeleteFunc(members, func(r *pods.Replica) bool { return r.Node == h.node || r.Cost != "" && r.Cost != lowestCost })
	proof := func(r *pods.Replica) int {
		if r.Ready {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(members, func(a, b *pods.Replica) int {
		return cmp.Or(cmp.Compare(proof(a), proof(b)), b.Created.Compare(a.Created))
	})
	return members[:max(0, min(n, len(members)))]
}

// awaitAdoption returns once each pod has a controller again or is leaving.
func (h *homecoming) awaitAdoption(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	waiting := slices.Clone(h.pods)
	for looks := 0; ; looks++ {
		now, err := h.OnNode(h.node).Read(ctx)
		if err == nil {
			waiting = slices.DeleteFunc(waiting, func(name pods.Name) bool {
				pod := now.Get(name.Namespace, name.Name)
				return pod == nil || pod.UID != name.UID || !pods.IsLive(pod) ||
					metav1.GetControllerOfNoCopy(pod) != nil && !pods.IsReleased(pod)
			})
		}
		if len(waiting) == 0 {
			return nil
		}
		if api.IsFinal(err) || wait.Sleep(ctx, api.Backoff(looks)) != nil {
			return fmt.Errorf("kube-controller-manager has not yet adopted %s (%w)", some(waiting), cmp.Or(err, ctx.Err()))
		}
	}
}

func some(names []pods.Name) string { return text.Line(text.Some(text.Strings(names), 3)) }
