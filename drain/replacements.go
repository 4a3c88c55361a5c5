package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

// Workload is the controller of evicted pods. For a Deployment's pods it is the Deployment.
type Workload struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Ready is how many ready pods it had before the evictions.
	Ready int `json:"ready"`
}

func (w Workload) controller() controller { return controller{w.Kind, w.Namespace, w.Name} }

func (w Workload) String() string { return w.controller().String() }

// Workloads returns the controllers of the pods that a drain would evict, with
// their ready pods as they are now. Pods that remain on the node or run to
// completion do not count. It changes nothing. Call it before [Client.Drain],
// and keep the result for [Client.WaitForReplacements].
func (c *Client) Workloads(ctx context.Context, req Request) ([]Workload, error) {
	found, err := c.survey(ctx, req)
	if err != nil {
		return nil, err
	}
	node, leaving := req.Node.Name, found.leaving
	replicas := remember(func(ctx context.Context, namespace string) ([]replica, error) {
		return c.replicaSource(namespace, "").all(ctx)
	})
	going := sets.New(namesOf(leaving)...)
	var workloads []Workload
	for _, pod := range leaving {
		owner := controllerOf(pod)
		if finished(pod) || !replicated(pod) || slices.ContainsFunc(workloads, func(w Workload) bool { return w.controller() == owner }) {
			continue
		}
		all, err := replicas.get(ctx, pod.Namespace)
		if err != nil {
			return nil, err
		}
		ready, beforeSurge := 0, 0
		for _, r := range all {
			switch {
			case r.controller != owner:
			case r.release != nil:
				beforeSurge = max(beforeSurge, r.release.Ready)
			case r.ready && (r.node != node || going.Has(r.Pod)):
				ready++
			}
		}
		workloads = append(workloads, Workload{Kind: owner.kind, Namespace: owner.namespace, Name: owner.name, Ready: max(ready, beforeSurge)})
	}
	return workloads, nil
}

// merged names each workload once, with its highest count.
func merged(workloads []Workload) (distinct []Workload) {
	for _, w := range workloads {
		if i := slices.IndexFunc(distinct, func(other Workload) bool { return other.controller() == w.controller() }); i >= 0 {
			distinct[i].Ready = max(distinct[i].Ready, w.Ready)
		} else {
			distinct = append(distinct, w)
		}
	}
	return distinct
}

// WaitForReplacements waits until each workload has, on other nodes, as many
// ready pods as it had before the drain. Pass it what [Client.Workloads]
// returned, and give ctx a deadline. If a workload still has too few ready pods
// when ctx ends, the error is a [*BlockedError].
//
// It needs only [Permissions]. If it may also get Deployments and StatefulSets,
// it notices when one is scaled down or a Deployment is deleted, and stops
// waiting for the pods that are no longer wanted.
func (c *Client) WaitForReplacements(ctx context.Context, req Request, workloads []Workload) error {
	if req.Node.Name == "" {
		return errNoNode
	}
	workloads = slices.DeleteFunc(merged(workloads), func(w Workload) bool { return w.Ready <= 0 })
	v := newView()
	defer v.close()
	mirrors := map[string]*mirror[replica]{}
	for _, w := range workloads {
		if mirrors[w.Namespace] == nil {
			mirrors[w.Namespace] = c.replicas.share(ctx, v, w.Namespace, c.replicaSource(w.Namespace, ""))
		}
	}
	scales := scaleCheck{client: c, pods: mirrors, next: time.Now().Add(scaleInterval), forbidden: sets.New[controller]()}
	err := await(ctx, req, v, func() ([]Blocker, error) {
		scales.lower(ctx, workloads)
		left, err := shortOf(ctx, req, workloads, func(_ context.Context, namespace string) ([]replica, error) {
			return mirrors[namespace].in(namespace, func(replica) bool { return true }), nil
		})
		if len(left) > 0 {
			return left, err
		}
		// Only a listing ends the wait.
		return shortOf(ctx, req, workloads, func(ctx context.Context, namespace string) ([]replica, error) {
			return c.replicaSource(namespace, "").all(ctx)
		})
	})
	if blocked, ok := errors.AsType[*BlockedError](err); ok && len(blocked.Blockers) == 0 {
		for _, w := range workloads {
			blocked.Blockers = append(blocked.Blockers, Blocker{Workload: w.String(), Cause: CauseAPI, Detail: "its pods could not be listed"})
		}
	}
	return err
}

func shortOf(ctx context.Context, req Request, workloads []Workload, read func(context.Context, string) ([]replica, error)) (left []Blocker, _ error) {
	replicas := remember(read)
	for _, w := range workloads {
		all, err := replicas.get(ctx, w.Namespace)
		if err != nil {
			return nil, err
		}
		ready, unready := 0, []string(nil)
		for _, r := range all {
			switch {
			case r.controller != w.controller() || r.node == req.Node.Name || r.release != nil:
			case r.ready:
				ready++
			default:
				unready = append(unready, r.Name+" "+r.trouble)
			}
		}
		if ready < w.Ready {
			detail := fmt.Sprintf("%d of %d pods are ready", ready, w.Ready)
			if len(unready) > 0 {
				detail += "; " + slices.Min(unready)
			}
			left = append(left, Blocker{Workload: w.String(), Cause: CauseReplacement, Detail: detail})
		}
	}
	return left, nil
}

// scaleInterval is how often a long wait asks whether the workloads still want their pods.
const scaleInterval = 10 * time.Second

// scaleCheck lowers the counts of workloads that have been scaled down or deleted.
type scaleCheck struct {
	client    *Client
	pods      map[string]*mirror[replica] // by namespace
	next      time.Time
	forbidden sets.Set[controller] // A role may allow one kind or namespace and not another.
}

func (s *scaleCheck) lower(ctx context.Context, workloads []Workload) {
	if time.Now().Before(s.next) {
		return
	}
	for i, w := range workloads {
		if s.forbidden.Has(w.controller()) {
			continue
		}
		err := s.client.send(ctx, func(ctx context.Context) error {
			wanted, err := s.wantedBy(ctx, w)
			workloads[i].Ready = min(w.Ready, wanted)
			return err
		})
		// Without an answer the count stays as it is.
		if final(err) {
			s.forbidden.Insert(w.controller())
		}
	}
	s.next = time.Now().Add(scaleInterval)
}

// wantedBy returns the workload's replicas, or its count if they are unknown.
func (s *scaleCheck) wantedBy(ctx context.Context, w Workload) (int, error) {
	var replicas *int32
	var err error
	switch apps := s.client.kube.AppsV1(); w.Kind {
	case kindDeployment:
		found, getErr := apps.Deployments(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
		if err = getErr; err == nil {
			replicas = found.Spec.Replicas
		}
	case "StatefulSet":
		found, getErr := apps.StatefulSets(w.Namespace).Get(ctx, w.Name, metav1.GetOptions{})
		if err = getErr; err == nil {
			replicas = found.Spec.Replicas
		}
	}
	// Other API groups have a StatefulSet too, so only a missing Deployment is known to be deleted.
	// A ReplicaSet can outlive it, and then still wants its pods.
	itsOwn := func(r replica) bool { return r.controller == w.controller() && r.release == nil }
	if absent(err) && w.Kind == kindDeployment && len(s.pods[w.Namespace].in(w.Namespace, itsOwn)) == 0 {
		return 0, nil
	}
	return int(ptr.Deref(replicas, int32(w.Ready))), err
}
