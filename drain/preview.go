package drain

import (
	"cmp"
	"context"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/preview"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// Finding is a loss or a notice. A loss is identified by its code and its object, which is a workload
// or a claim wherever the pod has one.
type Finding = finding.Finding

// Preview is what a drain of one node would do.
type Preview struct {
	// Pods are the pods that would be evicted.
	Pods []Pod `json:"pods,omitempty"`
	// Unmanaged are the Pods that no controller recreates.
	Unmanaged []Pod `json:"unmanaged,omitempty"`
	// EmptyDir are the Pods whose emptyDir data would be lost.
	EmptyDir []Pod `json:"emptyDir,omitempty"`
	// Surge are the Pods whose replacement is started first.
	Surge []Pod `json:"surge,omitempty"`
	// Awaited are the Pods that are allowed to finish first.
	Awaited []Pod `json:"awaited,omitempty"`
	// Findings report what the drain would lose, and what may block it.
	Findings []Finding `json:"-"`
	// LeftToDo lists what needs manual cleanup if the node never returns, with the
	// commands for it.
	LeftToDo []string `json:"leftToDo,omitempty"`
	// Stranded are the workloads that have a loss, or whose replacements cannot start while the Node is
	// cordoned. Pass them on in [Request.Stranded].
	Stranded []string `json:"-"`
	// LongestGracePeriod is how long the slowest pod may take to stop.
	LongestGracePeriod time.Duration `json:"-"`
	// Skipped are the checks that lacked a permission or an answer. Only the first Preview of a call has them.
	Skipped []finding.Skipped `json:"-"`
}

// PreviewOptions tell a preview what the caller knows and needs.
type PreviewOptions struct {
	// Nodes and Volumes are all those of the cluster, if the caller has just listed them.
	Nodes   []corev1.Node
	Volumes []corev1.PersistentVolume
	// IsLeaving, if set, picks further Nodes that count as gone, like [Request.AlsoLeaving].
	IsLeaving func(*corev1.Node) bool
	// OnlyLosses leaves out the checks that can find no loss, and [Preview.Surge].
	OnlyLosses bool
}

// Preview reports what draining these nodes together would do, with one result
// for each request. None of these nodes counts as a destination for evicted
// pods. It changes nothing.
//
// It needs only [Permissions]. A check that lacks an additional permission, or
// gets no answer in time, is skipped. The first result then has one finding
// with the code "not-checked" for all such checks.
func (c *Client) Preview(ctx context.Context, reqs ...Request) ([]Preview, error) {
	return c.PreviewWith(ctx, PreviewOptions{}, reqs...)
}

// PreviewLosses is [Client.Preview] with [PreviewOptions.OnlyLosses], for a final check before a drain.
func (c *Client) PreviewLosses(ctx context.Context, reqs ...Request) ([]Preview, error) {
	return c.PreviewWith(ctx, PreviewOptions{OnlyLosses: true}, reqs...)
}

// PreviewWith is [Client.Preview] with options.
func (c *Client) PreviewWith(ctx context.Context, options PreviewOptions, reqs ...Request) ([]Preview, error) {
	if len(reqs) == 0 {
		return nil, nil
	}
	in := preview.Input{Nodes: options.Nodes, Volumes: options.Volumes, IsLeaving: options.IsLeaving, OnlyLosses: options.OnlyLosses}
	for _, req := range reqs {
		if req.Node.Name == "" {
			return nil, errNoNode
		}
		in.Policies = append(in.Policies, req.policy())
	}
	targets, skipped, err := preview.Run(ctx, c.readerFor(reqs...), in)
	if err != nil {
		return nil, err
	}
	previews := make([]Preview, len(reqs))
	for i, t := range targets {
		if err := reqs[i].Node.is(t.Object); err != nil {
			return nil, err
		}
		previews[i] = previewOf(t)
	}
	previews[0].Skipped = skipped
	previews[0].Findings = append(previews[0].Findings, finding.OfSkipped(skipped)...)
	return previews, nil
}

func previewOf(t *preview.Target) Preview {
	p := Preview{
		Pods:      pods.Names(t.Leaving),
		Unmanaged: pods.Names(pods.Where(t.Evicted, func(p pods.Pod) bool { return !p.HasController() })),
		EmptyDir:  pods.Names(pods.Where(t.Evicted, pods.Pod.HasEmptyDir)),
		Surge:     pods.Names(pods.Where(t.Evicted, t.Surges)),
		Awaited:   pods.Names(pods.Where(t.Leaving, func(p pods.Pod) bool { return p.Fate == pods.Awaited })),
		Findings:  t.Findings(), LeftToDo: t.LeftToDo, Stranded: t.Stranded,
	}
	for _, pod := range t.Evicted {
		seconds := *cmp.Or(pod.Grace, pod.DeletionGracePeriodSeconds, pod.Spec.TerminationGracePeriodSeconds, new(int64(0)))
		p.LongestGracePeriod = max(p.LongestGracePeriod, time.Duration(min(seconds, math.MaxInt32))*time.Second)
	}
	return p
}
