package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// putBackTimeout is how long a drain that has ended may take to put released pods back.
const putBackTimeout = 15 * time.Second

// Drain evicts the node's pods and waits until they have left. It does not
// cordon the node. It retries after any error except [ErrForbidden],
// [ErrNodeReplaced] and [ErrUncordoned] until ctx ends, so give ctx a deadline.
//
// Before it returns, it gives any pods that a surge has detached back to their
// ReplicaSets. For this it may run up to 20 seconds longer than ctx.
func (c *Client) Drain(ctx context.Context, req Request) (Result, error) {
	if req.Node.Name == "" {
		return Result{}, errNoNode
	}
	t := try{client: c, req: req, progress: &reporter{report: req.Progress}, taken: sets.New[Pod]()}
	left, err := t.run(ctx)
	if t.mayHaveReleased {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), putBackTimeout)
		defer cancel()
		switch fault := c.putBack(ctx, req.Node.Name); {
		case err == nil:
			err = fault
		case fault != nil:
			err = fmt.Errorf("%w; %w", err, fault)
		}
	}
	if err != nil {
		return t.result, &BlockedError{Node: req.Node.Name, Blockers: left, Err: err}
	}
	t.result.Left = left
	return t.result, nil
}

// A try is the state of one call of Drain.
type try struct {
	client          *Client
	req             Request
	progress        *reporter
	taken           sets.Set[Pod]
	latest          nodePods
	result          Result
	mayHaveReleased bool
}

// run returns the pods that are left.
func (t *try) run(ctx context.Context) ([]Blocker, error) {
	// Only a listing ends the drain, never what a watch has shown.
	for round := 0; ; round++ {
		found, err := t.nextPods(ctx, round)
		if err != nil {
			return nil, err
		}
		if len(found.leaving) == 0 {
			t.progress.flush(Progress{Total: len(t.taken)})
			return nil, nil
		}
		e, err := t.prepare(ctx, found)
		if err != nil {
			return nil, err
		}
		err = e.run(ctx, t.progress, len(t.taken))
		if err == nil && t.req.NoWait {
			err = e.lookAgain(ctx)
		}
		left := e.blockers()
		e.view.close()
		t.note(e)
		t.result.Evicted = len(t.taken) - len(left)
		if err != nil || t.req.NoWait {
			t.progress.flush(Progress{Left: len(left), Total: len(t.taken), Blockers: left})
			return left, err
		}
	}
}

// nextPods lists the pods that this round is to evict.
func (t *try) nextPods(ctx context.Context, round int) (nodePods, error) {
	found, err := retryRead(ctx, func() (nodePods, error) {
		found, err := t.client.surveyAfter(ctx, t.req, t.latest)
		if err != nil || !t.req.Surge || t.req.NoWait || !slices.ContainsFunc(found.leaving, onItsWayBack) {
			return found, err
		}
		// An undo was cut short. The ReplicaSet may be about to drop a replacement, so it is finished first.
		if err := t.client.putBack(ctx, t.req.Node.Name); err != nil {
			return found, err
		}
		return t.client.surveyAfter(ctx, t.req, found)
	})
	if err != nil {
		return found, err
	}
	t.latest = found
	t.mayHaveReleased = slices.ContainsFunc(found.listing.all(), recorded)
	t.result.Returned = nil
	found.leaving = slices.DeleteFunc(found.leaving, func(pod *corev1.Pod) bool {
		if t.taken.Has(nameOf(pod)) || !returned(pod, round) {
			return false
		}
		t.result.Returned = append(t.result.Returned, nameOf(pod))
		return true
	})
	t.taken.Insert(namesOf(found.leaving)...)
	t.result.Evicted = len(t.taken) - len(found.leaving)
	return found, t.req.allows(found.node)
}

// prepare reads what must be known before the first of these pods is touched.
func (t *try) prepare(ctx context.Context, found nodePods) (*eviction, error) {
	c, node := t.client, t.req.Node.Name
	planner := c.newSurgePlanner(sets.New(node))
	plan, err := retryRead(ctx, func() (surgePlan, error) { return planner.plan(ctx, t.req, found.leaving) })
	if err != nil {
		return nil, err
	}
	t.mayHaveReleased = t.mayHaveReleased || len(plan.pods) > 0
	// Webhooks only set the order, and reading them is not among the required permissions. The preview
	// reports when they cannot be read.
	hooks, _ := c.webhooksFor(ctx, found.leaving)
	return c.newEviction(ctx, t.req, found, plan, hooks), nil
}

// note adds to the result what became of a round's pods.
func (t *try) note(e *eviction) {
	for _, pod := range e.evicted() {
		if unmanaged(pod) {
			t.result.Unmanaged = append(t.result.Unmanaged, nameOf(pod))
		}
		if hasEmptyDir(pod) {
			t.result.EmptyDir = append(t.result.EmptyDir, nameOf(pod))
		}
		if s := e.surges[controllerOf(pod)]; s != nil && s.released.Has(nameOf(pod)) {
			t.result.Surged = append(t.result.Surged, nameOf(pod))
		}
	}
}

// returned reports whether evicting a pod, first seen in this round, would only bring the next one.
// A pod that the scheduler placed just before the cordon can show up late, so the second round still
// takes those. Any later one was bound to the node by name.
func returned(pod *corev1.Pod, round int) bool {
	return round > 1 || round == 1 && toleratesCordon(pod)
}

// retryRead repeats a read until it succeeds, ctx ends or the error is permanent.
func retryRead[T any](ctx context.Context, read func() (T, error)) (T, error) {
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
	return fmt.Errorf("%w; last error: %w", ctx.Err(), fault)
}
