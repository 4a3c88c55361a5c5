package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// Workload is the controller of evicted pods. For a Deployment's pods it is the Deployment.
type Workload struct {
	// APIVersion is empty in what version 1.1 has stored.
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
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
		w := Workload{APIVersion: pods.OwnerAPI(pod.Pod), Kind: pod.Owner.Kind, Namespace: pod.Namespace, Name: pod.Owner.Name}
		if pod.IsReplicated() && (pods.IsServing(pod.Pod) || pods.IsReleased(pod.Pod)) {
			workloads = append(workloads, w)
		}
	}
	v := api.NewView()
	defer v.Close()
	recoveries := c.newRecoveries(ctx, v, req.expected(workloads))
	if err := await(ctx, Request{}, v, func() ([]Blocker, error) { return nil, nil }); err != nil {
		return nil, errors.Unwrap(err) // The pods could not be listed, and nothing is blocked.
	}
	going := sets.New(pods.Names(found.Leaving)...)
	var counted []Workload
	for _, r := range recoveries {
		ready, beforeSurge := 0, 0
		for _, replica := range r.replicas() {
			switch {
			case replica.Release != nil:
				beforeSurge = max(beforeSurge, replica.Release.Ready)
			case replica.Ready && (replica.Node != req.Node.Name || going.Has(replica.Name)):
				ready++
			}
		}
		r.Ready = cmp.Or(beforeSurge, ready)
		counted = append(counted, r.Workload)
	}
	return counted, nil
}

// WaitForReplacements waits until each workload has, on other nodes, as many
// ready pods as it had before the drain. Pass it what [Client.Workloads]
// returned, and give ctx a deadline. If a workload still has too few ready pods
// when ctx ends, the error is a [*BlockedError].
//
// It needs only [Permissions]. If it may also get Deployments, StatefulSets and
// ReplicaSets, it notices when one is scaled down or deleted, and stops waiting
// for the pods that are no longer wanted. Where it cannot ask, it takes a workload
// as scaled down once it has had pods, all of them ready, for a minute.
// [Request.Warn] then gets a notice with the code "not-checked".
func (c *Client) WaitForReplacements(ctx context.Context, req Request, workloads []Workload) error {
	if req.Node.Name == "" {
		return errNoNode
	}
	v := api.NewView()
	defer v.Close()
	node := c.nodeSource(req.Node.Name).Watch(ctx, v, nil)
	all := c.newRecoveries(ctx, v, req.expected(workloads))
	slices.SortFunc(all, func(a, b *recovery) int { return cmp.Compare(a.String(), b.String()) })
	replaces := func(r *pods.Replica) bool {
		// The scheduler likes an empty node. A replacement that it puts there moves only when the Node is deleted.
		hasReturned := r.IgnoresCordon && (req.Skip == nil || !req.Skip.Matches(r.Labels))
		return (r.Node != req.Node.Name || hasReturned) && r.Release == nil
	}
	var assumed []Finding
	err := await(ctx, req, v, func() (left []Blocker, _ error) {
		assumed = nil
		for _, r := range all {
			switch lacks := r.lacks(ctx, replaces); {
			case lacks == "":
			case r.seemsScaledDown():
				assumed = append(assumed, r.notChecked(lacks))
			default:
				left = append(left, Blocker{Workload: r.String(), Cause: CauseReplacement, Detail: lacks})
			}
		}
		return left, req.allows(node.Get("", req.Node.Name))
	})
	if err == nil && req.Warn != nil {
		req.Warn(finding.Add(nil, req.Node.Name, assumed...)...)
	}
	if blocked, ok := errors.AsType[*BlockedError](err); ok && len(blocked.Blockers) == 0 && !api.IsFinal(err) {
		for _, w := range all {
			unlisted := Blocker{Workload: w.String(), Cause: CauseAPI, Detail: "its pods could not be listed"}
			blocked.Blockers = append(blocked.Blockers, unlisted)
		}
	}
	return err
}
