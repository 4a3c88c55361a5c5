package drain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// An eviction sees a fixed set of pods off one node. One goroutine, in run, owns its state.
type eviction struct {
	client *Client
	req    Request
	grace  *int64

	view    *view
	node    *mirror[*corev1.Node]
	pods    *mirror[*corev1.Pod]
	budgets map[string]*mirror[*budget] // by scope

	found    nodePods
	surges   map[controller]*surge
	waiting  []*departure
	inFlight int
	replies  chan reply
	requests sync.WaitGroup
}

// errWithdrawn is the reply to a request that was not sent, because its pod had to wait again by its turn.
var errWithdrawn = errors.New("the eviction is no longer needed")

type reply struct {
	to  *departure
	err error
}

func (c *Client) newEviction(ctx context.Context, req Request, found nodePods, plan surgePlan, hooks []webhook) *eviction {
	e := &eviction{
		client: c, req: req, grace: req.graceSeconds(), view: newView(), found: found,
		budgets: map[string]*mirror[*budget]{}, surges: map[controller]*surge{}, replies: make(chan reply, maxInFlight),
	}
	e.node = attach(e.view, c.nodeSource(req.Node.Name).follow(ctx, nil))
	e.pods = attach(e.view, c.podSource(req.Node.Name).follow(ctx, found.listing))
	for _, scope := range scopes(namespacesOf(found.leaving)) {
		e.budgets[scope] = c.budgets.share(ctx, e.view, scope, c.budgetSource(scope))
	}
	for owner, record := range plan.deployments {
		e.surges[owner] = &surge{eviction: e, owner: owner, record: record, pods: sets.New[Pod](), released: sets.New[Pod]()}
	}
	for _, pod := range found.leaving {
		d := &departure{pod: pod, surge: e.surges[plan.pods[nameOf(pod)]], awaited: req.awaits(pod) != ""}
		if d.surge != nil {
			d.surge.pods.Insert(nameOf(pod))
		}
		switch {
		case slices.ContainsFunc(hooks, func(h webhook) bool { return h.servedBy(pod) }):
			d.rank = webhookPod
		case critical(pod):
			d.rank = criticalPod
		}
		e.waiting = append(e.waiting, d)
	}
	return e
}

// graceSeconds rounds up, so that a short grace period never becomes none.
func (r Request) graceSeconds() *int64 {
	if r.GracePeriod == nil || *r.GracePeriod < 0 {
		return nil
	}
	seconds := int64(*r.GracePeriod / time.Second)
	if *r.GracePeriod%time.Second > 0 {
		seconds++
	}
	return &seconds
}

// run returns nil once the pods have left or, with NoWait, once each has had its answer.
func (e *eviction) run(ctx context.Context, progress *reporter, total int) error {
	ctx, cancel := context.WithCancel(ctx)
	defer e.requests.Wait()
	defer cancel()
	startSurges := sync.OnceFunc(func() {
		for _, s := range e.surges {
			e.requests.Go(func() { s.run(ctx) })
		}
	})
	for {
		started, fault := e.view.state()
		if err := cmp.Or(e.req.allows(e.latestNode()), fault); final(err) {
			return err
		}
		for _, s := range e.surges {
			if err := s.fault(); final(err) {
				return err
			}
		}
		pause := time.Second
		if started {
			startSurges()
			e.observe(e.pods.get)
			if e.inFlight == 0 && !slices.ContainsFunc(e.waiting, e.outstanding) || len(e.waiting) == 0 {
				return nil
			}
			pause = min(e.dispatch(ctx), progress.offer(func() Progress {
				unexplained := func(b Blocker) bool { return b.Detail == noAnswerYet }
				return Progress{Left: len(e.waiting), Total: total, Blockers: slices.DeleteFunc(e.blockers(), unexplained)}
			}))
		}
		select {
		case <-ctx.Done():
			return ended(ctx, fault)
		case r := <-e.replies:
			if err := e.receive(ctx, r); err != nil {
				return err
			}
		case <-e.view.changed:
		case <-time.After(pause):
		}
	}
}

// observe brings the departures up to date, and drops those that are over. A pod whose name now has
// another UID has left.
func (e *eviction) observe(current func(namespace, name string) *corev1.Pod) {
	e.waiting = slices.DeleteFunc(e.waiting, func(d *departure) bool {
		pod := current(d.pod.Namespace, d.pod.Name)
		if pod == nil || pod.UID != d.pod.UID {
			return true
		}
		d.pod, d.budgets, d.awaited, d.cleared = pod, e.budgetsOf(pod), e.req.awaits(pod) != "", true
		if d.surge != nil {
			d.cleared, d.surgeWait = d.surge.state(nameOf(pod))
		}
		return false
	})
}

func (e *eviction) budgetsOf(pod *corev1.Pod) budgets {
	scope := cmp.Or(e.budgets[pod.Namespace], e.budgets[metav1.NamespaceAll])
	return budgets(scope.in(pod.Namespace, func(b *budget) bool { return b.governs(pod) })).sorted()
}

// lookAgain ends a pass that waits for nothing with a listing.
func (e *eviction) lookAgain(ctx context.Context) error {
	now, err := retryRead(ctx, func() (*listing[*corev1.Pod], error) { return e.pods.source.read(ctx) })
	if err == nil {
		e.observe(func(namespace, name string) *corev1.Pod { return now.items[namespace][name] })
	}
	return err
}

// outstanding reports whether the try still has to wait for this pod.
func (e *eviction) outstanding(d *departure) bool {
	return !e.req.NoWait || d.asking || !d.awaited && !d.stopping(e.grace) && !d.answered()
}

// eager reports whether pods are offered for eviction without waiting for their budgets.
func (e *eviction) eager() bool { return e.req.NoWait || e.req.BypassBudgets }

// dispatch asks for every eviction that is due, and returns how long until the next one is.
func (e *eviction) dispatch(ctx context.Context) time.Duration {
	now, pause := time.Now(), time.Second
	eager, waits := e.eager(), e.order()
	for _, d := range e.waiting {
		if e.inFlight == maxInFlight {
			break
		}
		if d.asking || d.awaited || !d.cleared || d.stopping(e.grace) || !e.outstanding(d) || waits[d.rank] {
			continue
		}
		if due := d.due(eager); due.After(now) {
			pause = min(pause, due.Sub(now))
			continue
		}
		if !eager && len(d.budgets) == 1 && d.budgets[0].charges(d.pod) && !d.budgets.hold(d.pod) {
			if !d.budgets[0].claim(now) {
				continue
			}
			d.claimed = d.budgets[0]
		}
		d.asking, d.askedFor = true, d.budgets
		e.inFlight++
		pod, charged := nameOf(d.pod), d.claimed
		e.requests.Go(func() { e.replies <- reply{d, e.ask(ctx, pod, charged, d.surge)} })
	}
	return pause
}

// receive notes an answer, and returns an error if it ends the try.
func (e *eviction) receive(ctx context.Context, r reply) error {
	d := r.to
	e.inFlight--
	d.asking = false
	if d.claimed != nil && r.err != nil && classify(r.err) != heldByBudget {
		d.claimed.release()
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
	d.askedAt, d.answer, d.err = time.Now(), classify(r.err), r.err
	if d.answer == outdated {
		e.pods.relist.raise()
	}
	if final(r.err) {
		return r.err
	}
	return nil
}

func (e *eviction) blockers() []Blocker {
	var blockers []Blocker
	node, waits, now := e.latestNode(), e.order(), time.Now()
	for _, d := range e.waiting {
		cause, detail := d.why(e.req, node, waits, now)
		blockers = append(blockers, Blocker{Pod: nameOf(d.pod), Cause: cause, Detail: detail})
	}
	return blockers
}

// evicted returns the pods that were running and have left or are stopping, as they were before.
func (e *eviction) evicted() []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(e.found.leaving), func(pod *corev1.Pod) bool {
		return finished(pod) || slices.ContainsFunc(e.waiting, func(d *departure) bool {
			return nameOf(d.pod) == nameOf(pod) && !d.stopping(nil)
		})
	})
}

// latestNode returns nil only for a Node that is known to have gone.
func (e *eviction) latestNode() *corev1.Node {
	if started, _ := e.node.state(); !started {
		return e.found.node
	}
	return e.node.get("", e.req.Node.Name)
}

// guard comes just before each change to a pod. It runs in that request's turn, which may have been
// long in coming, and asks the server if the Node is not being watched.
func (e *eviction) guard(ctx context.Context) error {
	if !e.req.RequireCordon || e.node.current() {
		return e.req.allows(e.latestNode())
	}
	node, err := e.client.kube.CoreV1().Nodes().Get(ctx, e.req.Node.Name, metav1.GetOptions{})
	switch {
	case absent(err):
		return nil
	case err != nil:
		return err
	}
	return e.req.allows(node)
}

// ask evicts one pod, or deletes it if budgets refuse and may be bypassed. Charged is the budget whose
// status the eviction will change, and s the pod's surge, if any.
func (e *eviction) ask(ctx context.Context, pod Pod, charged *budget, s *surge) error {
	if charged != nil {
		done, err := charged.turns.take(ctx)
		if err != nil {
			return err
		}
		defer done()
	}
	options := metav1.DeleteOptions{GracePeriodSeconds: e.grace}
	if pod.UID != "" {
		options.Preconditions = &metav1.Preconditions{UID: &pod.UID}
	}
	send := func(remove func(context.Context) error) error {
		return e.client.send(ctx, func(ctx context.Context) error {
			// The request may have queued for long, and the server charges a budget before it checks the UID.
			now := e.pods.get(pod.Namespace, pod.Name)
			if now == nil || now.UID != pod.UID {
				return nil
			}
			if e.req.awaits(now) != "" || charged != nil && e.budgetsOf(now).hold(now) || s != nil && s.holds(pod) {
				return errWithdrawn
			}
			if err := e.guard(ctx); err != nil {
				return err
			}
			if s != nil {
				longer, cancel := untilAnswered(ctx)
				defer cancel()
				return remove(longer)
			}
			return remove(ctx)
		})
	}
	err := send(func(ctx context.Context) error { return e.client.evict(ctx, pod, options) })
	if answer := classify(err); !e.req.BypassBudgets || answer != heldByBudget && answer != heldBySeveralBudgets {
		return err
	}
	return send(func(ctx context.Context) error {
		return e.client.kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options)
	})
}

func (c *Client) evict(ctx context.Context, pod Pod, options metav1.DeleteOptions) error {
	body := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: &options}
	if c.fake {
		return c.kube.PolicyV1().Evictions(pod.Namespace).Evict(ctx, body)
	}
	// The typed call would sit out a budget's Retry-After of 10 s, however soon the budget is ready.
	return c.kube.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		MaxRetries(0).Body(body).Do(ctx).Error()
}
