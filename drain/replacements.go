package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Workload is the controller of evicted pods. For a Deployment's pods it is the Deployment.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Ready is how many ready pods it had before the evictions.
	Ready int `json:"ready"`
}

func (w Workload) controller() pods.Controller {
	return pods.Controller{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name}
}

func (w Workload) String() string { return w.controller().String() }

// expected leaves out the workloads that nothing should wait for.
func (r Request) expected(workloads []Workload) []Workload {
	return slices.DeleteFunc(slices.Clone(workloads), func(w Workload) bool { return slices.Contains(r.Stranded, w.String()) })
}

// Workloads returns the controllers of the ready pods that a drain would evict,
// with their ready pods as they are now. Pods that remain on the node or run to
// completion do not count, and [Request.Stranded] is left out. It changes
// nothing. Call it before [Client.Drain], and keep the result for
// [Request.Workloads] and [Client.WaitForReplacements].
func (c *Client) Workloads(ctx context.Context, req Request) ([]Workload, error) {
	found, err := c.survey(ctx, req)
	if err != nil {
		return nil, err
	}
	var workloads []Workload
	for _, pod := range found.Leaving {
		w := Workload{Kind: pod.Owner.Kind, Namespace: pod.Namespace, Name: pod.Owner.Name}
		if pod.IsReplicated() && (pods.IsServing(pod.Pod) || pods.IsReleased(pod.Pod)) && !slices.Contains(workloads, w) {
			workloads = append(workloads, w)
		}
	}
	workloads = req.expected(workloads)
	v := api.NewView()
	defer v.Close()
	r := c.newRecovery(ctx, v, workloads)
	if err := v.AwaitStart(ctx); err != nil {
		return nil, err
	}
	going := sets.New(pods.Names(found.Leaving)...)
	for i, w := range workloads {
		ready, beforeSurge := 0, 0
		for _, replica := range r.replicasOf(w) {
			switch {
			case replica.Release != nil:
				beforeSurge = max(beforeSurge, replica.Release.Ready)
			case replica.Ready && (replica.Node != req.Node.Name || going.Has(replica.Name)):
				ready++
			}
		}
		workloads[i].Ready = cmp.Or(beforeSurge, ready)
	}
	return workloads, nil
}

// WaitForReplacements waits until each workload has, on other nodes, as many
// ready pods as it had before the drain. Pass it what [Client.Workloads]
// returned, and give ctx a deadline. If a workload still has too few ready pods
// when ctx ends, the error is a [*BlockedError].
//
// It needs only [Permissions]. If it may also get Deployments and StatefulSets,
// it notices when one is scaled down or a Deployment is deleted, and stops
// waiting for the pods that are no longer wanted. Where it cannot ask, it takes a
// workload as scaled down once it has had pods, all of them ready, for a minute.
func (c *Client) WaitForReplacements(ctx context.Context, req Request, workloads []Workload) error {
	if req.Node.Name == "" {
		return errNoNode
	}
	v := api.NewView()
	defer v.Close()
	node := c.nodeSource(req.Node.Name).Watch(ctx, v, nil)
	r := c.newRecovery(ctx, v, req.expected(workloads))
	all := slices.SortedFunc(maps.Values(r.workloads), func(a, b Workload) int { return cmp.Compare(a.String(), b.String()) })
	replaces := func(r *pods.Replica) bool {
		// The scheduler likes an empty node. A replacement that it puts there moves only when the Node is deleted.
		hasReturned := r.IgnoresCordon && (req.Skip == nil || !req.Skip.Matches(r.Labels))
		return (r.Node != req.Node.Name || hasReturned) && r.Release == nil
	}
	err := await(ctx, req, v, func() (left []Blocker, _ error) {
		for _, w := range all {
			if lacks := r.lacks(ctx, w, replaces); !r.seemsScaledDown(w, replaces) && lacks != "" {
				left = append(left, Blocker{Workload: w.String(), Cause: CauseReplacement, Detail: lacks})
			}
		}
		return left, req.allows(node.Get("", req.Node.Name))
	})
	if blocked, ok := errors.AsType[*BlockedError](err); ok && len(blocked.Blockers) == 0 && !api.IsFinal(err) {
		for _, w := range all {
			unlisted := Blocker{Workload: w.String(), Cause: CauseAPI, Detail: "its pods could not be listed"}
			blocked.Blockers = append(blocked.Blockers, unlisted)
		}
	}
	return err
}

const (
	// scaleInterval is how often a long wait asks whether a workload still wants its pods.
	scaleInterval = 10 * time.Second
	// creationTime is how long a controller may take to create a pod that it wants.
	creationTime = time.Minute
	unknownScale = math.MaxInt32
)

// recovery follows the pods of some workloads on all nodes.
type recovery struct {
	cluster   *pods.Cluster
	workloads map[pods.Controller]Workload
	pods      map[string]*api.Mirror[*pods.Replica] // by namespace
	scales    map[pods.Controller]scale
	lastBusy  map[pods.Controller]time.Time // when it last had no pod, or one that was not ready
}

// scale is how many pods a workload was last seen to want.
type scale struct {
	wanted int
	at     time.Time
}

// newRecovery keeps the highest count of a workload that is named twice.
func (c *Client) newRecovery(ctx context.Context, v *api.View, workloads []Workload) *recovery {
	r := &recovery{
		cluster: c.cluster, workloads: map[pods.Controller]Workload{},
		scales: map[pods.Controller]scale{}, lastBusy: map[pods.Controller]time.Time{},
	}
	namespaces := sets.New[string]()
	for _, w := range workloads {
		w.Ready = max(w.Ready, r.workloads[w.controller()].Ready)
		r.workloads[w.controller()], r.scales[w.controller()] = w, scale{unknownScale, time.Now()}
		namespaces.Insert(w.Namespace)
	}
	r.pods = c.replicas.Share(ctx, v, c.cluster.ReplicasIn, namespaces.UnsortedList()...)
	return r
}

func (r *recovery) replicasOf(w Workload) []*pods.Replica {
	owner := w.controller()
	return r.pods[w.Namespace].In(w.Namespace, func(replica *pods.Replica) bool { return replica.Owner == owner })
}

// lacks returns how a workload falls short of its ready pods, or nothing.
func (r *recovery) lacks(ctx context.Context, w Workload, counts func(*pods.Replica) bool) string {
	ready, troubles := 0, []string(nil)
	for _, replica := range r.replicasOf(w) {
		switch {
		case !counts(replica):
		case replica.Ready:
			ready++
		default:
			troubles = append(troubles, replica.Name.Name+" "+replica.Trouble)
		}
	}
	if ready < w.Ready && time.Since(r.scales[w.controller()].at) >= scaleInterval {
		r.scales[w.controller()] = scale{r.wantedBy(ctx, w), time.Now()}
	}
	needed := min(w.Ready, r.scales[w.controller()].wanted)
	switch {
	case !r.pods[w.Namespace].IsFresh():
		return "its pods could not be listed"
	case ready >= needed:
		return ""
	case len(troubles) > 0:
		return fmt.Sprintf("%d of %d pods are ready; %s", ready, needed, slices.Min(troubles))
	}
	return fmt.Sprintf("%d of %d pods are ready", ready, needed)
}

// seemsScaledDown is for a workload whose replicas cannot be read, for lack of a permission or because of its kind.
func (r *recovery) seemsScaledDown(w Workload, counts func(*pods.Replica) bool) bool {
	owner, replicas := w.controller(), r.replicasOf(w)
	isBusy := len(replicas) == 0 || slices.ContainsFunc(replicas, func(r *pods.Replica) bool { return !r.Ready || !counts(r) })
	if isBusy || !r.pods[w.Namespace].IsFresh() || r.lastBusy[owner].IsZero() {
		r.lastBusy[owner] = time.Now()
	}
	return r.scales[owner].wanted == unknownScale && time.Since(r.lastBusy[owner]) >= creationTime
}

// wantedBy returns the workload's replicas, or what was last known if it gets no answer.
func (r *recovery) wantedBy(ctx context.Context, w Workload) int {
	wanted, apps := r.scales[w.controller()].wanted, r.cluster.AppsV1()
	err := r.cluster.Send(ctx, func(ctx context.Context) error {
		switch w.Kind {
		case pods.Deployment:
			found, err := apps.Deployments(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
			if err == nil {
				wanted = int(ptr.Deref(found.Spec.Replicas, 1))
			}
			return err
		case pods.StatefulSet:
			// Other API groups have a StatefulSet too, so a missing one is not known to be deleted.
			if found, err := apps.StatefulSets(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{}); err == nil {
				wanted = int(ptr.Deref(found.Spec.Replicas, 1))
			}
		}
		return nil
	})
	// A ReplicaSet can outlive its Deployment, and then still wants its pods.
	if kube.IsGone(err) && !slices.ContainsFunc(r.replicasOf(w), func(r *pods.Replica) bool { return r.Release == nil }) {
		return 0
	}
	return wanted
}

// HoldsLocalTraffic reports whether a Service with externalTrafficPolicy: Local may have ready pods on the node
// and on no node that stays. Its load balancer then has no other node to send traffic to. It changes nothing.
func (c *Client) HoldsLocalTraffic(ctx context.Context, req Request) (bool, error) {
	found, err := c.survey(ctx, req)
	if err != nil {
		return false, err
	}
	servedElsewhere := func(e pods.Endpoint) bool { return e.Ready && !found.reader.Leaving.Has(e.Node) }
	for _, pod := range pods.Where(found.Leaving, func(p pods.Pod) bool { return pods.IsServing(p.Pod) }) {
		services, err := found.reader.ServicesOf(ctx, pod.Pod)
		for _, service := range services {
			if service.IsLocal {
				endpoints, err := c.cluster.Endpoints(ctx, pod.Namespace, service.Name)
				if err != nil || !slices.ContainsFunc(endpoints, servedElsewhere) {
					return true, err
				}
			}
		}
		if err != nil {
			return true, err
		}
	}
	return false, nil
}
