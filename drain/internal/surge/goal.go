package surge

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// goal is what a Deployment must have before a released pod may go.
type goal struct {
	ready    int
	maxSurge int
	minReady time.Duration
	clock    kube.Clock
	failure  string               // why the Deployment cannot create pods
	unlisted map[pods.Name]string // ready pods that are not yet endpoints, with the Service
}

func (s *Surge) goal(ctx context.Context, replicas []*pods.Replica) (g goal, err error) {
	readyNow := 0
	for _, r := range replicas {
		if r.Release != nil {
			g.ready = max(g.ready, r.Release.Ready)
		}
		if r.Ready {
			readyNow++
		}
	}
	// Once a pod is released, the ready ones include replacements, so the earlier count holds.
	g.ready = cmp.Or(g.ready, readyNow)
	if g.minReady = time.Duration(s.Record.MinReadySeconds) * time.Second; g.minReady > 0 {
		if g.clock, err = s.Cluster.Clock(ctx); err != nil {
			return g, err
		}
	}
	deployment, err := api.Find(ctx, s.Cluster.Client, s.Cluster.AppsV1().Deployments(s.Owner.Namespace).Get, s.Owner.Name)
	switch {
	case s.needs(err):
		return g, err
	case err != nil:
		return g, nil //nolint:nilerr // The pods' records say enough.
	case deployment == nil || deployment.DeletionTimestamp != nil:
		return goal{}, nil
	}
	wanted := int(ptr.Deref(deployment.Spec.Replicas, 1))
	g.maxSurge, _ = intstr.GetScaledValueFromIntOrPercent(rolloutOf(deployment).MaxSurge, wanted, true)
	g.ready, g.maxSurge = min(g.ready, wanted), max(g.maxSurge, 1)
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			g.failure = condition.Message
		}
	}
	return g, nil
}

// unlisted returns the ready pods that a Service selects and does not send traffic to yet.
func (s *Surge) unlisted(ctx context.Context, replicas []*pods.Replica) (map[pods.Name]string, error) {
	services, err := s.Cluster.ServicesIn(s.Owner.Namespace).All(ctx)
	if err != nil {
		return nil, err
	}
	unlisted := map[pods.Name]string{}
	for _, service := range services {
		selected := slices.DeleteFunc(slices.Clone(replicas), func(r *pods.Replica) bool {
			return !r.Ready || !service.Selector.Matches(r.Labels)
		})
		if len(selected) == 0 {
			continue
		}
		endpoints, err := s.Cluster.Endpoints(ctx, s.Owner.Namespace, service.Name)
		if err != nil {
			return nil, err
		}
		for _, r := range selected {
			if !slices.ContainsFunc(endpoints, func(e pods.Endpoint) bool { return e.Ready && e.Pod == r.Name.Name }) {
				unlisted[r.Name] = service.Name
			}
		}
	}
	return unlisted, nil
}

// lacks returns why a pod of the ReplicaSet cannot take another's place, or nothing.
func (g goal) lacks(r *pods.Replica) string {
	switch {
	case !r.Ready:
		return r.Trouble
	case g.minReady > 0 && (r.ReadySince.IsZero() || g.clock.Since(r.ReadySince) < g.minReady):
		return fmt.Sprintf("has not been ready for minReadySeconds (%s)", g.minReady)
	case g.unlisted[r.Name] != "":
		return "is not yet an endpoint of Service " + g.unlisted[r.Name]
	}
	return ""
}

// spare is how many serving pods the Deployment has beyond the goal, released ones included.
func (g goal) spare(replicas []*pods.Replica) int {
	spare := -g.ready
	for _, r := range replicas {
		if r.Release != nil || g.lacks(r) == "" {
			spare++
		}
	}
	return spare
}

// mustStay returns the released pods that are still needed. It judges those of all nodes in one order, so
// that two drains never both count on the same replacement. A released pod that is not ready may recover,
// so it stays until it has been replaced too.
func (g goal) mustStay(replicas []*pods.Replica) []*pods.Replica {
	var unready, ready []*pods.Replica
	for _, r := range replicas {
		switch {
		case r.Release == nil:
		case r.Ready:
			ready = append(ready, r)
		default:
			unready = append(unready, r)
		}
	}
	released := slices.Concat(unready, ready)
	return released[max(0, min(g.spare(replicas), len(released))):]
}

// shortfall explains why the goal is not met.
func (g goal) shortfall(replicas []*pods.Replica) string {
	for _, r := range replicas {
		if lack := g.lacks(r); r.Release == nil && lack != "" {
			return r.Name.Name + " " + lack
		}
	}
	return cmp.Or(g.failure, "none has been created yet")
}
