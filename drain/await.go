package drain

import (
	"cmp"
	"context"
	"time"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// await calls look whenever the view changes, and every second, until it finds nothing left.
func await(ctx context.Context, req Request, v *api.View, look func() ([]Blocker, error)) error {
	progress := &reporter{report: req.Progress}
	var state Progress
	blocked := func(err error) error {
		progress.flush(state)
		return &BlockedError{Node: req.Node.Name, Blockers: state.Blockers, Err: err}
	}
	for {
		started, fault := v.State()
		pause := time.Second
		if started && !api.IsFinal(fault) {
			left, err := look()
			// The deadline must not hide the fault that kept the watches from working.
			if ctx.Err() == nil || fault == nil {
				fault = cmp.Or(err, fault)
			}
			if err == nil || len(left) > 0 {
				state = Progress{Left: len(left), Total: max(state.Total, len(left)), Blockers: left}
			}
			if err == nil && len(left) == 0 {
				progress.flush(state)
				return nil
			}
			pause = progress.offer(func() Progress { return state })
		}
		if api.IsFinal(fault) {
			return blocked(fault)
		}
		select {
		case <-ctx.Done():
			return blocked(kube.Ended(ctx, fault))
		case <-v.Changed:
		case <-time.After(pause):
		}
	}
}

// WaitForPods waits until each pod that is left to finish has finished, has
// left the node, or may be evicted after all. [Request.WaitFor],
// [Request.HonorMarks] and [Request.Accepts] choose those pods. It changes
// nothing. Call it between Cordon and Drain, so that the other pods on the node
// keep running while these finish, and give ctx a deadline.
//
// It returns immediately with [Request.NoWait]. If pods remain, the error is a
// [*BlockedError].
func (c *Client) WaitForPods(ctx context.Context, req Request) error {
	if req.Node.Name == "" {
		return errNoNode
	}
	if req.NoWait {
		return nil
	}
	v := api.NewView()
	defer v.Close()
	node, onNode := c.nodeSource(req.Node.Name).Watch(ctx, v, nil), c.cluster.OnNode(req.Node.Name).Watch(ctx, v, nil)
	var found nodeSurvey
	var awaited []pods.Pod
	isAwaited := func(p pods.Pod) bool { return p.Fate == pods.Awaited }
	return await(ctx, req, v, func() (left []Blocker, err error) {
		if err := req.allows(node.Get("", req.Node.Name)); err != nil {
			return nil, err
		}
		awaited = pods.Where(awaited, func(p pods.Pod) bool {
			now := onNode.Get(p.Namespace, p.Name)
			return now != nil && now.UID == p.UID && isAwaited(found.Classify(now))
		})
		// Only a listing ends the wait. It also finds the pods that came late.
		if len(awaited) == 0 {
			if found, err = c.surveyToEvict(ctx, req); err != nil {
				return nil, err
			}
			awaited = pods.Where(found.Leaving, isAwaited)
		}
		for _, p := range awaited {
			left = append(left, Blocker{Pod: p.ID(), Cause: CauseUnfinished, Detail: p.Why})
		}
		return left, nil
	})
}
