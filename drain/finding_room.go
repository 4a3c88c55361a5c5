package drain

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kubenoderemove/kube-noderemove/internal/fit"
)

const (
	// roomTimeout is how long a preview looks for room.
	roomTimeout = 12 * time.Second
	// firstNodes is how many nodes' pods are read at first, and how many side by side.
	firstNodes = 8
	// mostNodes is the largest batch that is read node by node.
	mostNodes = 128
)

// checkRoom judges the evicted pods of all the targets together.
func checkRoom(c *Client, o *previewFacts, reads *optionalReads) judge {
	misfits := map[*corev1.Pod]fit.Misfit{}
	evicted := slices.DeleteFunc(o.pods(func(t *target) []*corev1.Pod { return t.evicted }), func(pod *corev1.Pod) bool { return !needsRoom(pod) })
	if len(evicted) > 0 {
		reads.start("the capacity for the evicted pods", roomTimeout, func(ctx context.Context) error {
			found, err := c.findMisfits(ctx, o, evicted)
			for _, misfit := range found {
				misfits[misfit.Pod] = misfit
			}
			return err
		}, "list pods")
	}
	return func(found *findings, t *target) {
		for _, pod := range t.evicted {
			if misfit, ok := misfits[pod]; ok {
				found.add(noRoom(misfit), nameOf(pod).String())
			}
		}
	}
}

func noRoom(misfit fit.Misfit) Finding {
	f := Finding{Code: CodeNoRoom, Object: ownerOf(misfit.Pod), Remedy: "add a node that can run the pod, or scale down this or another workload first"}
	switch causes := strings.Join(misfit.Causes, ", "); {
	case causes == "":
		f.Message, f.Remedy = "no remaining node would accept a replacement", "add a node that matches the pod's node selector, affinity and tolerations"
	case misfit.Competes:
		f.Message = "the remaining nodes do not have room for all the evicted pods (" + causes + "), so some pods will stay Pending"
	default:
		f.Message = "a replacement will stay Pending, because no remaining node has room for it (" + causes + ")"
	}
	return f
}

// needsRoom reports whether evicting the pod makes a controller create another. A pod that is
// terminating or released may have its replacement already.
func needsRoom(pod *corev1.Pod) bool {
	return !finished(pod) && !unmanaged(pod) && controllerOf(pod).kind != "DaemonSet" && pod.DeletionTimestamp == nil && !stillReleased(pod)
}

// findMisfits returns, with an error, what it has proved so far.
func (c *Client) findMisfits(ctx context.Context, o *previewFacts, evicted []*corev1.Pod) ([]fit.Misfit, error) {
	cluster, err := fit.New(ctx, o.nodes, o.names, evicted)
	if err != nil {
		return nil, err
	}
	if err := c.readUntilRoom(ctx, cluster); err != nil {
		return cluster.Refused(), err
	}
	return cluster.Misfits(ctx)
}

// readUntilRoom reads the pods of a few nodes, then of more, and of all only if there is still no room.
func (c *Client) readUntilRoom(ctx context.Context, cluster *fit.Cluster) error {
	remaining, avoided := cluster.Remaining(), cluster.Avoided()
	for batch := firstNodes; ; batch *= 4 {
		names, more := cluster.Wanted(ctx, batch)
		if !more {
			return nil
		}
		// Beyond this, a request for each node costs more than reading all pods.
		if len(names) == 0 || batch > min(len(remaining)/4, mostNodes) {
			break
		}
		var mu sync.Mutex
		add := func(pod *corev1.Pod) {
			mu.Lock()
			defer mu.Unlock()
			cluster.Add(pod)
		}
		group, reading := errgroup.WithContext(ctx)
		group.SetLimit(firstNodes)
		for _, query := range avoided {
			group.Go(func() error {
				return c.eachPod(reading, query.Namespace, metav1.ListOptions{LabelSelector: query.Selector}, add)
			})
		}
		for _, name := range names {
			// The API server's cache has an index by node. In etcd, each of these requests would scan every pod.
			options := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", name).String(), ResourceVersion: "0"}
			group.Go(func() error { return c.eachPod(reading, metav1.NamespaceAll, options, add) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		cluster.MarkRead(names...)
		avoided = nil
	}
	if err := c.eachPod(ctx, metav1.NamespaceAll, metav1.ListOptions{}, cluster.Add); err != nil {
		return err
	}
	cluster.MarkRead(remaining...)
	return nil
}

func (c *Client) eachPod(ctx context.Context, namespace string, options metav1.ListOptions, use func(*corev1.Pod)) error {
	return readPages(ctx, c, c.kube.CoreV1().Pods(namespace).List, options, func(page *corev1.PodList) bool {
		for i := range page.Items {
			use(&page.Items[i])
		}
		return true
	})
}
