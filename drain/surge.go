package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
)

// A surge releases one Deployment's pods on a node, and tells the eviction when each may go.
// It decides on fresh listings only. Its watch merely says when to look again.
type surge struct {
	eviction *eviction
	owner    controller
	record   release
	pods     sets.Set[Pod]

	mu       sync.Mutex
	settled  bool // the latest look is over
	waits    map[Pod]string
	err      error
	released sets.Set[Pod]
}

// state returns whether the pod may be evicted now, and otherwise what it waits for, if that is known.
func (s *surge) state(pod Pod) (mayGo bool, waitsFor string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return false, "the last step of its surge failed: " + s.err.Error()
	}
	return s.settled && s.waits[pod] == "", s.waits[pod]
}

// holds reports whether the latest verdict is that the pod must stay.
func (s *surge) holds(pod Pod) bool {
	_, waitsFor := s.state(pod)
	return waitsFor != ""
}

func (s *surge) fault() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *surge) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.eviction.view.changed.raise()
}

func (s *surge) run(ctx context.Context) {
	replicas := s.eviction.client.replicaSource(s.owner.namespace, s.record.Selector)
	v := newView()
	defer v.close()
	attach(v, replicas.follow(ctx, nil))
	for quietLooks := 0; ; quietLooks++ {
		s.update(func() { s.settled = false })
		waits, err := s.look(ctx, replicas)
		if ctx.Err() != nil {
			return
		}
		s.update(func() { s.settled, s.waits, s.err = true, waits, err })
		// The pause merges a burst of changes, and lets the eviction act on this verdict.
		if wait.Sleep(ctx, backoff(1)) != nil || err == nil && waits == nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-v.changed:
			quietLooks = 0
		case <-time.After(backoff(quietLooks)): // Endpoints, the Deployment and the time change too.
		}
	}
}

// look returns what each pod waits for, or nil once none of them is running.
func (s *surge) look(ctx context.Context, source source[replica]) (map[Pod]string, error) {
	replicas, err := source.all(ctx)
	if err != nil {
		return nil, err
	}
	replicas = slices.DeleteFunc(replicas, func(r replica) bool { return r.controller != s.owner })
	if !slices.ContainsFunc(replicas, func(r replica) bool { return s.pods.Has(r.Pod) }) {
		return nil, nil
	}
	goal, err := s.goal(ctx, replicas)
	if err != nil {
		return nil, err
	}
	waits, starting, releasing := map[Pod]string{}, "waiting for "+s.owner.String()+" to start a replacement", false
	for _, r := range replicas {
		if !s.eviction.req.Surge || !s.pods.Has(r.Pod) || r.release != nil || !r.ready || goal.ready == 0 {
			continue
		}
		waits[r.Pod] = starting
		if pod := s.eviction.pods.get(r.Namespace, r.Name); pod == nil || s.eviction.req.awaits(pod) != "" {
			continue
		}
		if err := s.release(ctx, r, goal); err != nil {
			return nil, err
		}
		releasing = true
	}
	if releasing {
		// A newly released pod changes whose turn it is, so none may go until a listing shows it.
		for pod := range s.pods {
			waits[pod] = starting
		}
		return waits, nil
	}
	if goal.spare(replicas, time.Now()) > 0 && s.eviction.req.Surge {
		if goal.unlisted, err = s.unlisted(ctx, replicas); err != nil {
			return nil, err
		}
	}
	for _, r := range goal.needs(replicas, time.Now()) {
		waits[r.Pod] = fmt.Sprintf("waiting for a replacement, so that %s keeps %s: %s", s.owner, text.Count(goal.ready, "ready pod"), goal.shortfall(replicas, time.Now()))
	}
	return waits, nil
}

func (s *surge) release(ctx context.Context, r replica, goal surgeGoal) error {
	e := s.eviction
	record := s.record
	record.UID, record.Hash, record.Ready = r.UID, r.labels[hashLabel], goal.ready
	return e.client.send(ctx, func(ctx context.Context) error {
		if err := e.guard(ctx); err != nil {
			return err
		}
		return e.client.releasePod(ctx, r.Pod, record)
	})
}

// surgeGoal is what a Deployment must have before a released pod may go.
type surgeGoal struct {
	ready    int
	minReady time.Duration
	failure  string         // why the Deployment cannot create pods
	unlisted map[Pod]string // ready pods that are not yet endpoints, with the Service
}

func (s *surge) goal(ctx context.Context, replicas []replica) (surgeGoal, error) {
	goal := surgeGoal{minReady: time.Duration(s.record.MinReadySeconds) * time.Second}
	readyNow := 0
	for _, r := range replicas {
		if r.release != nil {
			goal.ready = max(goal.ready, r.release.Ready)
			s.update(func() { s.released.Insert(r.Pod) })
		}
		if r.ready {
			readyNow++
		}
	}
	// Once a pod is released, the ready ones include replacements, so the earlier count holds.
	goal.ready = cmp.Or(goal.ready, readyNow)
	if !s.eviction.req.Surge {
		return goal, nil // The permission to read more was not asked for.
	}
	c := s.eviction.client
	deployment, err := getIfExists(ctx, c, c.kube.AppsV1().Deployments(s.owner.namespace).Get, s.owner.name)
	if err != nil || deployment == nil || deployment.DeletionTimestamp != nil {
		return surgeGoal{}, err
	}
	goal.ready = min(goal.ready, int(ptr.Deref(deployment.Spec.Replicas, 1)))
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			goal.failure = condition.Message
		}
	}
	return goal, nil
}

// unlisted returns the ready pods that a Service selects and does not send traffic to yet.
func (s *surge) unlisted(ctx context.Context, replicas []replica) (map[Pod]string, error) {
	services, err := s.eviction.client.services(ctx, s.owner.namespace)
	if err != nil {
		return nil, err
	}
	unlisted := map[Pod]string{}
	for _, service := range services {
		selected := slices.DeleteFunc(slices.Clone(replicas), func(r replica) bool { return !r.ready || !service.selector.Matches(r.labels) })
		if len(selected) == 0 {
			continue
		}
		endpoints, err := s.eviction.client.endpoints(ctx, s.owner.namespace, service.name)
		if err != nil {
			return nil, err
		}
		for _, r := range selected {
			if !slices.ContainsFunc(endpoints, func(e endpoint) bool { return e.ready && e.pod == r.Name }) {
				unlisted[r.Pod] = service.name
			}
		}
	}
	return unlisted, nil
}

// lacks returns why a pod of the ReplicaSet cannot take another's place, or nothing.
func (g surgeGoal) lacks(r replica, now time.Time) string {
	switch {
	case !r.ready:
		return r.trouble
	case g.minReady > 0 && (r.readySince.IsZero() || now.Sub(r.readySince) < g.minReady):
		return fmt.Sprintf("has not been ready for minReadySeconds (%s)", g.minReady)
	case g.unlisted[r.Pod] != "":
		return "is not yet an endpoint of Service " + g.unlisted[r.Pod]
	}
	return ""
}

// spare is how many serving pods the Deployment has beyond the goal, released ones included.
func (g surgeGoal) spare(replicas []replica, now time.Time) int {
	spare := -g.ready
	for _, r := range replicas {
		if r.release != nil || g.lacks(r, now) == "" {
			spare++
		}
	}
	return spare
}

// needs returns the released pods that must stay. It judges those of all nodes in one order, so that two
// drains never both count on the same replacement. A released pod that is not ready may recover, so it
// stays until it has been replaced too.
func (g surgeGoal) needs(replicas []replica, now time.Time) []replica {
	var unready, ready []replica
	for _, r := range replicas {
		switch {
		case r.release == nil:
		case r.ready:
			ready = append(ready, r)
		default:
			unready = append(unready, r)
		}
	}
	released := slices.Concat(unready, ready)
	return released[max(0, min(g.spare(replicas, now), len(released))):]
}

// shortfall explains why the goal is not met.
func (g surgeGoal) shortfall(replicas []replica, now time.Time) string {
	for _, r := range replicas {
		if lack := g.lacks(r, now); r.release == nil && lack != "" {
			return r.Name + " " + lack
		}
	}
	return cmp.Or(g.failure, "none has been created yet")
}
