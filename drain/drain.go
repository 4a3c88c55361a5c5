package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/internal/wait"
)

// Drain evicts the node's pods and waits until they have left. It does not cordon. It goes on through
// any fault but [ErrForbidden], [ErrNodeReplaced] and [ErrUncordoned] until ctx ends, so give ctx a deadline.
func (c *Client) Drain(ctx context.Context, req Request) (Result, error) {
	if req.Node.Name == "" {
		return Result{}, errNoNode
	}
	var result Result
	progress := &reporter{report: req.Progress}
	taken := sets.New[Pod]()
	// Only a listing ends the drain, never what a watch has shown.
	for round := 0; ; round++ {
		found, err := persist(ctx, func() (census, error) { return c.survey(ctx, req) })
		if err == nil {
			err = req.allows(found.node)
		}
		if err != nil {
			return result, &BlockedError{Node: req.Node.Name, Err: err}
		}
		result.Returned = nil
		found.leaving = slices.DeleteFunc(found.leaving, func(pod *corev1.Pod) bool {
			if taken.Has(nameOf(pod)) || !returned(pod, round) {
				return false
			}
			result.Returned = append(result.Returned, nameOf(pod))
			return true
		})
		for _, pod := range found.leaving {
			taken.Insert(nameOf(pod))
		}
		result.Evicted = len(taken) - len(found.leaving)
		if len(found.leaving) == 0 {
			progress.flush(Progress{Total: len(taken)})
			return result, nil
		}

		e := c.newEviction(ctx, req, found)
		err = e.run(ctx, progress, len(taken))
		if err == nil && req.NoWait {
			err = e.lookAgain(ctx)
		}
		left := e.blockers()
		e.view.close()
		result.noteLosses(e.evicted())
		result.Evicted = len(taken) - len(left)
		if err == nil && !req.NoWait {
			continue
		}
		progress.flush(Progress{Left: len(left), Total: len(taken), Blockers: left})
		if err != nil {
			return result, &BlockedError{Node: req.Node.Name, Blockers: left, Err: err}
		}
		result.Left = left
		return result, nil
	}
}

func (r *Result) noteLosses(evicted []*corev1.Pod) {
	for _, pod := range evicted {
		if unmanaged(pod) {
			r.Unmanaged = append(r.Unmanaged, nameOf(pod))
		}
		if hasEmptyDir(pod) {
			r.EmptyDir = append(r.EmptyDir, nameOf(pod))
		}
	}
}

// returned reports whether evicting a pod, first seen in this round, would only bring the next one.
// A pod that the scheduler placed just before the cordon can show up late, so the second round still
// takes those. Any later one was bound to the node by name.
func returned(pod *corev1.Pod, round int) bool {
	return round > 1 || round == 1 && toleratesCordon(pod)
}

// persist repeats a read until it succeeds, ctx ends or there is no hope.
func persist[T any](ctx context.Context, read func() (T, error)) (T, error) {
	for failures := 1; ; failures++ {
		found, err := read()
		if err == nil || final(err) {
			return found, err
		}
		if wait.Sleep(ctx, backoff(failures)) != nil {
			return found, ended(ctx, err)
		}
	}
}

// ended is the error of a context that has ended, with the fault that was being retried, if any.
func ended(ctx context.Context, fault error) error {
	switch {
	case fault == nil:
		return ctx.Err()
	case errors.Is(fault, ctx.Err()):
		return fault
	}
	return fmt.Errorf("%w; last fault: %w", ctx.Err(), fault)
}
