package preview

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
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

// needingRoom returns the evicted pods whose controllers create another that can run elsewhere. A pod that
// is terminating or released may have its replacement already.
func (f *facts) needingRoom() (all []pods.Pod) {
	for _, t := range f.targets {
		pinned := slices.DeleteFunc(slices.Clone(f.volumes), func(v volume) bool { return !f.isPinned(v, t) })
		all = append(all, pods.Where(t.Evicted, func(p pods.Pod) bool {
			return p.HasController() && p.Owner.Kind != pods.DaemonSet && !p.ServesItsNode() &&
				pods.IsLive(p.Pod) && !pods.IsReleased(p.Pod) &&
				!slices.ContainsFunc(pinned, func(v volume) bool { return v.isUsedBy(p.Pod) })
		})...)
	}
	return all
}

// checkRoom judges the evicted pods of all the targets together.
func checkRoom(f *facts, reads *optionalReads) func(*Target) {
	var misfits []fit.Misfit
	var evicted []*corev1.Pod
	for _, p := range f.needingRoom() {
		evicted = append(evicted, p.Pod)
	}
	if len(evicted) > 0 {
		reads.start("the capacity for the evicted pods", roomTimeout, func(ctx context.Context) (err error) {
			misfits, err = f.findMisfits(ctx, evicted)
			return err
		}, listPods)
	}
	return func(t *Target) {
		// Where pods compete, the scheduler may leave any of them Pending.
		competing := slices.ContainsFunc(misfits, func(m fit.Misfit) bool { return m.Competes })
		for _, p := range t.Evicted {
			i := slices.IndexFunc(misfits, func(m fit.Misfit) bool { return m.Pod == p.Pod })
			if i >= 0 {
				t.add(noRoom(misfits[i]).About(p.Object()), p)
			}
			if i >= 0 || competing {
				t.strand(p)
			}
		}
	}
}

func noRoom(misfit fit.Misfit) finding.Finding {
	causes := strings.Join(misfit.Causes, ", ")
	if causes == "" {
		return finding.New(finding.NoRoom, "no remaining node would accept a replacement").
			WithRemedy("add a node that matches the pod's node selector, affinity and tolerations")
	}
	message := "a replacement will stay Pending, because no remaining node has room for it (%s)"
	if misfit.Competes {
		message = "the remaining nodes do not have room for all the evicted pods (%s), so some pods will stay Pending"
	}
	return finding.New(finding.NoRoom, message, causes).
		WithRemedy("add a node that can run the pod, or scale down this or another workload first")
}

// checkSpread reports replacements that a topology spread constraint keeps Pending.
func checkSpread(f *facts, reads *optionalReads) func(*Target) {
	spread := pods.Where(f.needingRoom(), func(p pods.Pod) bool { return fit.MustSpread(p.Pod) })
	var peers map[string][]fit.Peer
	peersIn := func(ctx context.Context, namespace string) ([]fit.Peer, error) {
		return api.NewSource(f.Client, f.CoreV1().Pods(namespace), func(pod *corev1.Pod) (fit.Peer, bool) {
			return fit.Peer{Node: pod.Spec.NodeName, Labels: pod.Labels}, pods.IsLive(pod)
		}).All(ctx)
	}
	reads.start("the topology spread constraints", optionalTimeout, func(ctx context.Context) (err error) {
		peers, err = pods.ByNamespace(ctx, spread, peersIn)
		return err
	}, listPods)
	return func(t *Target) {
		const remedy = "set nodeTaintsPolicy: Honor in the constraint, so that it ignores nodes that take no pods"
		for _, p := range pods.Where(spread, func(p pods.Pod) bool { return p.Spec.NodeName == t.Node && !t.mentioned.Has(p.ID()) }) {
			key, lasts := fit.Skewed(p.Pod, f.Nodes, f.Leaving, peers[p.Namespace])
			if key == "" {
				continue
			}
			found := finding.New(finding.TopologySpread, "its topology spread constraint on %s counts the cordoned node, so a replacement "+
				"can start only when the Node is deleted or back in service", key)
			if lasts && !t.Temporary {
				found = finding.New(finding.NoRoom, "its topology spread constraint on %s counts nodes that do not accept it, "+
					"so a replacement will stay Pending", key)
			}
			t.add(found.About(p.Object()).WithRemedy(remedy), p)
			t.strand(p)
		}
	}
}

// findMisfits returns, with an error, what it has proved so far.
func (f *facts) findMisfits(ctx context.Context, evicted []*corev1.Pod) ([]fit.Misfit, error) {
	cluster, err := fit.New(ctx, f.Nodes, f.Leaving, evicted)
	if err != nil {
		return nil, err
	}
	if err := f.readUntilRoom(ctx, cluster); err != nil {
		return cluster.Refused(), err
	}
	return cluster.Misfits(ctx)
}

// readUntilRoom reads the pods of a few nodes, then of more, and of all only if there is still no room.
func (f *facts) readUntilRoom(ctx context.Context, cluster *fit.Cluster) error {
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
				return f.eachPod(reading, query.Namespace, metav1.ListOptions{LabelSelector: query.Selector}, add)
			})
		}
		for _, name := range names {
			// The API server's cache has an index by node. In etcd, each of these requests would scan every pod.
			options := metav1.ListOptions{FieldSelector: "spec.nodeName=" + name, ResourceVersion: "0"}
			group.Go(func() error { return f.eachPod(reading, metav1.NamespaceAll, options, add) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		cluster.MarkRead(names...)
		avoided = nil
	}
	if err := f.eachPod(ctx, metav1.NamespaceAll, metav1.ListOptions{}, cluster.Add); err != nil {
		return err
	}
	cluster.MarkRead(remaining...)
	return nil
}

func (f *facts) eachPod(ctx context.Context, namespace string, options metav1.ListOptions, use func(*corev1.Pod)) error {
	return api.EachPage(ctx, f.Client, f.CoreV1().Pods(namespace).List, options, func(page *corev1.PodList) bool {
		for i := range page.Items {
			use(&page.Items[i])
		}
		return true
	})
}
