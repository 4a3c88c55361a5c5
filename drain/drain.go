package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/surge"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/fit"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// putBackTimeout is how long a drain that has ended may take to put released pods back.
const putBackTimeout = 15 * time.Second

// Drain evicts the node's pods and waits until they have left. It does not
// cordon the node. It retries until ctx ends, so give ctx a deadline. It ends
// early only with [ErrForbidden], [ErrNodeReplaced], [ErrUncordoned], the error
// of [Request.Guard], or a loss that [Request.Accepts] refuses.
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
		switch fault := surge.PutBack(ctx, c.cluster, req.Node.Name); {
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

// UndoSurge gives the pods that a surge has detached on the node back to their
// ReplicaSets, which then delete the replacements. A pod whose ReplicaSet has
// been deleted in the meantime is evicted.
//
// [Client.Drain] does this itself when it fails, so UndoSurge is only needed
// after a drain was killed. It is safe to repeat. If no pod is detached, it
// changes nothing and needs only [Permissions].
func (c *Client) UndoSurge(ctx context.Context, node Node) error {
	if _, err := c.getNode(ctx, node); err != nil {
		return err
	}
	return surge.PutBack(ctx, c.cluster, node.Name)
}

// A try is the state of one call of Drain.
type try struct {
	client          *Client
	req             Request
	progress        *reporter
	taken           sets.Set[Pod]
	result          Result
	mayHaveReleased bool
}

// run returns the pods that are left.
func (t *try) run(ctx context.Context) ([]Blocker, error) {
	// Only a listing ends the drain, never what a watch has shown.
	for round := 0; ; round++ {
		e, err := persist(ctx, func() (*eviction, error) { return t.prepare(ctx, round) })
		if err != nil {
			return nil, err
		}
		if e == nil {
			t.progress.flush(Progress{Total: len(t.taken)})
			return nil, nil
		}
		t.taken.Insert(pods.Names(e.found.Leaving)...)
		err = e.run(ctx, t.progress, len(t.taken))
		if err == nil && t.req.NoWait {
			err = e.lookAgain(ctx)
		}
		left := e.blockers()
		e.view.Close()
		t.note(e)
		t.result.Evicted = len(t.taken) - len(left)
		if err != nil || t.req.NoWait {
			t.progress.flush(Progress{Left: len(left), Total: len(t.taken), Blockers: left})
			return left, err
		}
	}
}

// prepare reads what must be known before the first of a round's pods is touched. It returns nil if there are none.
func (t *try) prepare(ctx context.Context, round int) (*eviction, error) {
	found, err := t.nextPods(ctx, round)
	if err != nil || len(found.Leaving) == 0 {
		return nil, err
	}
	covers, err := found.reader.Covers(ctx, surge.Candidates(found.Policy, found.Leaving))
	if err != nil {
		return nil, err
	}
	plan, err := surge.NewPlanner(found.reader, covers).Plan(ctx, found.Policy, found.Leaving)
	if err != nil {
		return nil, err
	}
	t.mayHaveReleased = t.mayHaveReleased || len(plan.Pods) > 0
	// Webhooks only set the order, and reading them is not among the required permissions. The preview
	// reports when they cannot be read.
	hooks, _ := t.client.cluster.WebhooksFor(ctx, found.Leaving)
	mounts, err := found.reader.Mounts(ctx, found.Leaving)
	if errors.Is(err, ErrForbidden) {
		unknown := finding.Skipped{
			Subject: "whether a pod serves a volume to other pods on the node", Permissions: []string{"list services"},
		}
		t.result.Findings = finding.Add(t.result.Findings, t.req.Node.Name, finding.OfSkipped([]finding.Skipped{unknown})...)
	} else if err != nil {
		return nil, err
	}
	return t.client.newEviction(ctx, t.req, found, plan, ranking{hooks, mounts}), nil
}

// nextPods lists the pods that this round is to evict.
func (t *try) nextPods(ctx context.Context, round int) (nodeSurvey, error) {
	found, err := t.client.surveyToEvict(ctx, t.req)
	onItsWayBack := func(p pods.Pod) bool { return pods.IsRecorded(p.Pod) && !pods.IsReleased(p.Pod) }
	if err == nil && slices.ContainsFunc(surge.Candidates(found.Policy, found.Leaving), onItsWayBack) {
		// An undo was cut short. The ReplicaSet may be about to drop a replacement, so it is finished first.
		if err = surge.PutBack(ctx, t.client.cluster, t.req.Node.Name); err == nil {
			found, err = t.client.surveyToEvict(ctx, t.req)
		}
	}
	if err != nil {
		return found, err
	}
	t.mayHaveReleased = slices.ContainsFunc(found.All, pods.IsRecorded)
	// Evicting a pod that was bound to the node by name would only bring the next one. A pod that the
	// scheduler placed just before the cordon can show up late, so the second round still takes those.
	returned := func(p pods.Pod) bool {
		return !t.taken.Has(p.ID()) && (round > 1 || round == 1 && fit.ToleratesCordon(p.Pod))
	}
	t.result.Returned = pods.Names(pods.Where(found.Leaving, returned))
	found.Leaving = slices.DeleteFunc(found.Leaving, returned)
	return found, t.req.allows(found.node)
}

// note adds to the result what became of a round's pods.
func (t *try) note(e *eviction) {
	r := &t.result
	for _, d := range e.all {
		if d.wasFinished || slices.Contains(e.waiting, d) && !d.accepted() && d.DeletionTimestamp == nil {
			continue
		}
		r.Pods = append(r.Pods, d.ID())
		if !d.HasController() {
			r.Unmanaged = append(r.Unmanaged, d.ID())
		}
		if d.harm.IsLoss() {
			r.Findings = append(r.Findings, d.harm)
		}
		if d.HasEmptyDir() {
			r.EmptyDir = append(r.EmptyDir, d.ID())
		}
		if d.surge != nil && d.surge.State().GaveWay == "" && slices.Contains(d.surge.State().Released, d.ID()) {
			r.Surged = append(r.Surged, d.ID())
		}
	}
	for owner, s := range e.surges {
		switch state := s.State(); {
		case state.GaveWay != "":
			plain := finding.New(finding.CannotSurge, "%s gets no replacement first, because of this: %s", owner, state.GaveWay)
			r.Findings = finding.Add(r.Findings, t.req.Node.Name, plain.About(owner.String()))
		case state.Unready:
			r.Unready = append(r.Unready, owner.String())
		}
	}
	slices.Sort(r.Unready)
}

// persist repeats a read until it succeeds, ctx ends or the error is final.
func persist[T any](ctx context.Context, read func() (T, error)) (found T, err error) {
	var earlier error
	for failures := 1; ; failures++ {
		if found, err = read(); err == nil || api.IsFinal(err) {
			return found, err
		}
		if ctx.Err() == nil || earlier == nil {
			earlier = err
		}
		if wait.Sleep(ctx, api.Backoff(failures)) != nil {
			return found, kube.Ended(ctx, earlier)
		}
	}
}
