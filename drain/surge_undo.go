package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// UndoSurge gives the pods that a surge has detached on the node back to their
// ReplicaSets, which then delete the replacements. A pod whose ReplicaSet has
// been deleted in the meantime is evicted, because nothing else would remove
// it.
//
// [Client.Drain] does this itself when it fails, so UndoSurge is only needed
// after a drain was killed. It is safe to repeat. If no pod is detached, it
// changes nothing and needs only [Permissions].
func (c *Client) UndoSurge(ctx context.Context, node Node) error {
	if _, err := c.getNode(ctx, node); err != nil {
		return err
	}
	return c.putBack(ctx, node.Name)
}

func (c *Client) putBack(ctx context.Context, node string) error {
	pods, err := c.podSource(node).all(ctx)
	if err != nil {
		return fmt.Errorf("cannot look for pods that a surge has detached from their ReplicaSets on %s: %w", text.Line(node), err)
	}
	sets := map[types.NamespacedName][]*corev1.Pod{}
	for _, pod := range pods {
		if recorded(pod) {
			r := recordOn(pod)
			set := types.NamespacedName{Namespace: pod.Namespace, Name: r.Deployment + "-" + r.Hash}
			sets[set] = append(sets[set], pod)
		}
	}
	results := make(chan error, len(sets))
	for set, members := range sets {
		go func() {
			left, err := c.returnTo(ctx, node, set, recordOn(members[0]).Hash, namesOf(members))
			if err != nil {
				err = fmt.Errorf("cannot give %s back to ReplicaSet %s: %w; drain the node again or undo the surge", some(left), text.Line(set.String()), err)
			}
			results <- err
		}()
	}
	for range sets {
		err = errors.Join(err, <-results)
	}
	return err
}

// returnTo puts released pods back into one ReplicaSet. With an error, it returns those that are not back.
func (c *Client) returnTo(ctx context.Context, node string, name types.NamespacedName, hash string, pods []Pod) (left []Pod, fault error) {
	set, err := getIfExists(ctx, c, c.kube.AppsV1().ReplicaSets(name.Namespace).Get, name.Name)
	if err != nil {
		return pods, err
	}
	// A pod whose request fails is set aside, so that it does not keep the others released.
	each := func(request func(context.Context, Pod) error) {
		pods = slices.DeleteFunc(pods, func(pod Pod) bool {
			err := c.retry(ctx, func(ctx context.Context) error { return request(ctx, pod) })
			if err == nil || absent(err) {
				return false
			}
			left, fault = append(left, pod), cmp.Or(fault, err)
			return true
		})
	}
	patchEach := func(patch podPatch) {
		each(func(ctx context.Context, pod Pod) error { return c.patchPod(ctx, pod, patch) })
	}
	if set == nil || set.DeletionTimestamp != nil {
		each(func(ctx context.Context, pod Pod) error {
			return c.evict(ctx, pod, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}})
		})
		return left, fault
	}

	members, err := c.replicaSource(name.Namespace, selectorOf(set.Spec.Selector).String()).all(ctx)
	if err != nil {
		return pods, err
	}
	members = slices.DeleteFunc(members, func(r replica) bool { return slices.Contains(pods, r.Pod) })
	excess := len(members) + len(pods) - int(ptr.Deref(set.Spec.Replicas, 1))
	c.dropFirst(ctx, replacementsAmong(members, node, min(excess, len(pods))))
	patchEach(podPatch{Labels: map[string]*string{hashLabel: &hash}})
	if len(pods) == 0 {
		return left, fault
	}
	if err := c.awaitAdoption(ctx, node, pods); err != nil {
		return slices.Concat(left, pods), cmp.Or(fault, err)
	}
	patchEach(podPatch{Annotations: map[string]*string{releaseAnnotation: nil}})
	return left, fault
}

// replacementsAmong picks the n pods on other nodes that are least proven: the unready, then the newest.
func replacementsAmong(members []replica, node string, n int) []replica {
	members = slices.DeleteFunc(members, func(r replica) bool { return r.node == node })
	proof := func(r replica) int {
		if r.ready {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(members, func(a, b replica) int {
		return cmp.Or(cmp.Compare(proof(a), proof(b)), b.created.Compare(a.created))
	})
	return members[:max(0, min(n, len(members)))]
}

// dropFirst asks a ReplicaSet to delete these pods before any other that is as ready. Without it, a
// replacement that is ready for a moment could be kept in place of the pod that has been serving.
func (c *Client) dropFirst(ctx context.Context, pods []replica) {
	lowest := podPatch{Annotations: map[string]*string{corev1.PodDeletionCost: new(strconv.Itoa(math.MinInt32))}}
	for _, pod := range pods {
		// A refusal must not keep a pod released. The ReplicaSet drops unready pods first in any case.
		_ = c.send(ctx, func(ctx context.Context) error { return c.patchPod(ctx, pod.Pod, lowest) })
	}
}

// awaitAdoption returns once each pod has a controller again or is leaving.
func (c *Client) awaitAdoption(ctx context.Context, node string, released []Pod) error {
	ctx, cancel := context.WithTimeout(ctx, retryTimeout)
	defer cancel()
	for looks := 0; ; looks++ {
		pods, err := c.podSource(node).all(ctx)
		if err == nil {
			released = namesOf(slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
				adopted := metav1.GetControllerOfNoCopy(pod) != nil && releaseOf(pod) == nil
				return !slices.Contains(released, nameOf(pod)) || adopted || pod.DeletionTimestamp != nil || finished(pod)
			}))
			if len(released) == 0 {
				return nil
			}
		}
		if final(err) || wait.Sleep(ctx, backoff(looks)) != nil {
			return fmt.Errorf("kube-controller-manager has not yet adopted %s (%w)", some(released), cmp.Or(err, ctx.Err()))
		}
	}
}

// some names the first few pods.
func some(pods []Pod) string {
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = pod.String()
	}
	return text.Line(text.Some(names, namesShown))
}
