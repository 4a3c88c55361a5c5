package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/surge"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// An eviction sees a fixed set of pods off one node. One goroutine, in run, owns its state.
type eviction struct {
	client *Client
	req    Request
	found  nodeSurvey

	view    *api.View
	node    *api.Mirror[*corev1.Node]
	pods    *api.Mirror[*corev1.Pod]
	budgets *api.Mirror[*pods.Budget]
	surges  map[pods.Controller]*surge.Surge
	turns   []*recovery // the StatefulSets whose pods take turns

	all, waiting []*departure
	inFlight     int
	replies      chan reply
	requests     sync.WaitGroup
}

// errWithdrawn is the reply to a request that was not sent, because its pod had to wait again by its turn.
var errWithdrawn = errors.New("the eviction is no longer needed")

type reply struct {
	to  *departure
	err error
}

func (c *Client) newEviction(ctx context.Context, req Request, found nodeSurvey, plan surge.Plan, ranks ranking) *eviction {
	e := &eviction{
		client: c, req: req, found: found, view: api.NewView(), replies: make(chan reply, api.MaxInFlight),
		surges: map[pods.Controller]*surge.Surge{},
	}
	e.node = c.nodeSource(req.Node.Name).Watch(ctx, e.view, nil)
	e.pods = c.cluster.OnNode(req.Node.Name).Watch(ctx, e.view, found.Listing)
	e.budgets = c.budgets.Share(ctx, e.view, metav1.NamespaceAll)
	e.turns = c.newRecoveries(ctx, e.view, e.takingTurns())
	for owner, record := range plan.Deployments {
		e.surges[owner] = &surge.Surge{
			Cluster: c.cluster, Owner: owner, Record: record, Pods: sets.New[Pod](), Insists: req.Surge,
			Turn: c.surgeTurn(owner), MayRelease: e.mayEvict, Guard: e.guard, Changed: e.view.Changed,
		}
	}
	for _, pod := range found.Leaving {
		d := &departure{Pod: pod, wasFinished: pods.IsFinished(pod.Pod), rank: ranks.of(pod), mounts: ranks.mounts.Clients.Has(pod.ID())}
		if plan.Pods.Has(pod.ID()) {
			d.surge = e.surges[pod.Owner]
			d.surge.Pods.Insert(pod.ID())
		}
		e.all = append(e.all, d)
	}
	e.waiting = slices.Clone(e.all)
	return e
}

func (c *Client) surgeTurn(deployment pods.Controller) *semaphore.Weighted {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.surgeTurns[deployment] == nil {
		c.surgeTurns[deployment] = semaphore.NewWeighted(1)
	}
	return c.surgeTurns[deployment]
}

// run returns nil once the pods have left or, with NoWait, once each has had its answer.
func (e *eviction) run(ctx context.Context, progress *reporter, total int) error {
	ctx, cancel := context.WithCancel(ctx)
	defer e.requests.Wait()
	defer cancel()
	startSurges := sync.OnceFunc(func() {
		for _, s := range e.surges {
			e.requests.Go(func() { s.Run(ctx) })
		}
	})
	for {
		started, fault := e.view.State()
		if started {
			e.observe(e.pods.Get)
		}
		if err := e.mustStop(fault); err != nil {
			return err
		}
		pause := time.Second
		if started {
			if e.inFlight == 0 && !slices.ContainsFunc(e.waiting, e.outstanding) || len(e.waiting) == 0 {
				return nil
			}
			startSurges()
			pause = min(e.dispatch(ctx), progress.offer(func() Progress {
				unexplained := func(b Blocker) bool { return b.Detail == noAnswerYet }
				return Progress{Left: len(e.waiting), Total: total, Blockers: slices.DeleteFunc(e.blockers(), unexplained)}
			}))
		}
		select {
		case <-ctx.Done():
			return kube.Ended(ctx, fault)
		case r := <-e.replies:
			if err := e.receive(ctx, r); err != nil {
				return err
			}
		case <-e.view.Changed:
		case <-time.After(pause):
		}
	}
}

// mustStop returns what ends the drain before its deadline, if anything.
func (e *eviction) mustStop(watchErr error) error {
	faults := []error{e.req.allows(e.latestNode()), watchErr}
	for _, s := range e.surges {
		faults = append(faults, s.State().Err)
	}
	if i := slices.IndexFunc(faults, api.IsFinal); i >= 0 {
		return faults[i]
	}
	var losses []Finding
	for _, d := range e.waiting {
		if d.Fate == pods.Refused && !d.accepted() {
			losses = append(losses, d.Loss())
		}
	}
	if len(losses) > 0 {
		return &finding.LossError{Losses: losses}
	}
	return nil
}

// observe brings the departures up to date, and drops those that are over. A pod whose name now has
// another UID has left.
func (e *eviction) observe(current func(namespace, name string) *corev1.Pod) {
	e.waiting = slices.DeleteFunc(e.waiting, func(d *departure) bool {
		pod := current(d.Namespace, d.Name)
		if pod == nil || pod.UID != d.UID {
			return true
		}
		if pod != d.Pod.Pod || d.Mark != "" { // Time alone can end a mark.
			d.Pod = e.found.Classify(pod)
		}
		d.budgets, d.cleared = e.budgetsOf(pod), true
		if d.surge != nil {
			d.cleared, d.surgeWait = d.surge.State().Verdict(d.ID())
		}
		return false
	})
}

func (e *eviction) budgetsOf(pod *corev1.Pod) pods.Budgets {
	return pods.Governing(e.budgets.In(pod.Namespace), pod)
}

// mayEvict classifies a pod as it is now. Unlike the departures, it is safe for any goroutine.
func (e *eviction) mayEvict(name Pod) bool {
	pod := e.pods.Get(name.Namespace, name.Name)
	return pod != nil && pod.UID == name.UID && e.found.Classify(pod).Fate == pods.Evicted
}

// lookAgain ends a pass that waits for nothing with a listing.
func (e *eviction) lookAgain(ctx context.Context) error {
	now, err := persist(ctx, func() (*api.Listing[*corev1.Pod], error) { return e.client.cluster.OnNode(e.req.Node.Name).Read(ctx) })
	if err == nil {
		e.observe(now.Get)
	}
	return err
}

// outstanding reports whether the try still has to wait for this pod.
func (e *eviction) outstanding(d *departure) bool {
	return !e.req.NoWait || d.asking || d.Fate == pods.Evicted && !d.stopping() && !d.answered()
}

// eager reports whether pods are offered for eviction without waiting for their budgets.
func (e *eviction) eager() bool { return e.req.NoWait || e.req.BypassBudgets }

// dispatch asks for every eviction that is due, and returns how long until the next one is.
func (e *eviction) dispatch(ctx context.Context) time.Duration {
	now, pause := time.Now(), time.Second
	eager, waits := e.eager(), e.order()
	for _, d := range e.waiting {
		if e.inFlight == api.MaxInFlight {
			break
		}
		if d.asking || d.Fate != pods.Evicted || !d.cleared || d.stopping() || !e.outstanding(d) || waits[d.rank] {
			continue
		}
		if due := d.due(eager); due.After(now) {
			pause = min(pause, due.Sub(now))
			continue
		}
		if d.siblingWait = e.takeTurn(ctx, d); d.siblingWait != "" {
			continue
		}
		if !eager && len(d.budgets) == 1 && d.budgets[0].Charges(d.Pod.Pod) && !d.isHeld() {
			if !d.budgets[0].Claim(now) {
				continue
			}
			d.claimed = d.budgets[0]
		}
		d.asking, d.askedFor, d.harm = true, d.budgets, cmp.Or(d.Loss(), d.harm)
		e.inFlight++
		pod, charged := d.Pod, d.claimed
		e.requests.Go(func() { e.replies <- reply{d, e.ask(ctx, pod, charged, d.surge)} })
	}
	return pause
}

// receive notes an answer, and returns an error if it ends the try.
func (e *eviction) receive(ctx context.Context, r reply) error {
	d := r.to
	e.inFlight--
	d.asking = false
	if d.claimed != nil && r.err != nil && api.Classify(r.err) != api.HeldByBudget {
		d.claimed.Release()
	}
	d.claimed = nil
	if r.err != nil && ctx.Err() != nil {
		// The deadline says nothing about the pod, and must not hide the last real answer.
		return ctx.Err()
	}
	if errors.Is(r.err, errWithdrawn) {
		return nil
	}
	d.tries++
	d.askedAt, d.answer, d.err = time.Now(), api.Classify(r.err), r.err
	if d.answer == api.Outdated {
		e.pods.Relist()
	}
	if api.IsFinal(r.err) {
		return r.err
	}
	return nil
}

func (e *eviction) blockers() []Blocker {
	var blockers []Blocker
	node, waits := e.latestNode(), e.order()
	for _, d := range e.waiting {
		cause, detail := d.why(node, waits, e.found.Clock)
		blockers = append(blockers, Blocker{Pod: d.ID(), Cause: cause, Detail: detail})
	}
	return blockers
}

// latestNode returns nil only for a Node that is known to have gone.
func (e *eviction) latestNode() *corev1.Node {
	if started, _ := e.node.State(); !started {
		return e.found.node
	}
	return e.node.Get("", e.req.Node.Name)
}

// guard comes just before each change to a pod. It runs in that request's turn, which may have been
// long in coming, and asks the server if the Node is not being watched.
func (e *eviction) guard(ctx context.Context) error {
	if !e.req.RequireCordon && e.req.Guard == nil || e.node.IsCurrent() {
		return e.req.allows(e.latestNode())
	}
	node, err := e.client.cluster.CoreV1().Nodes().Get(ctx, e.req.Node.Name, metav1.GetOptions{})
	switch {
	case kube.IsGone(err):
		return nil
	case err != nil:
		return err
	}
	return e.req.allows(node)
}

// ask evicts one pod, or deletes it if budgets refuse and may be bypassed. Charged is the budget whose
// status the eviction will change, and s the pod's surge, if any.
func (e *eviction) ask(ctx context.Context, pod pods.Pod, charged *pods.Budget, s *surge.Surge) error {
	if charged != nil {
		done, err := charged.TakeTurn(ctx)
		if err != nil {
			return err
		}
		defer done()
	}
	cluster, options := e.client.cluster, metav1.DeleteOptions{GracePeriodSeconds: pod.Grace}
	if pod.UID != "" {
		options.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
	}
	send := func(remove func(context.Context) error) error {
		return cluster.Send(ctx, func(ctx context.Context) error {
			// The request may have queued for long, and the server charges a budget before it checks the UID.
			now := e.pods.Get(pod.Namespace, pod.Name)
			if now == nil || now.UID != pod.UID {
				return nil
			}
			if !e.mayEvict(pod.ID()) || charged != nil && e.budgetsOf(now).Hold(now) {
				return errWithdrawn
			}
			if err := e.guard(ctx); err != nil {
				return err
			}
			if s == nil {
				return remove(ctx)
			}
			if _, waitsFor := s.State().Verdict(pod.ID()); waitsFor != "" {
				return errWithdrawn
			}
			longer, cancel := surge.UntilAnswered(ctx)
			defer cancel()
			return remove(longer)
		})
	}
	err := send(func(ctx context.Context) error { return cluster.Evict(ctx, pod.Namespace, pod.Name, options) })
	if !e.req.BypassBudgets || !api.Classify(err).IsFromBudget() {
		return err
	}
	return send(func(ctx context.Context) error {
		return cluster.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options)
	})
}
