package surge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Surge releases one Deployment's pods on a node, and tells the drain when each may go.
// It decides on fresh listings only. Its watch merely says when to look again.
type Surge struct {
	Cluster *pods.Cluster
	Owner   pods.Controller
	Record  pods.Release
	Pods    sets.Set[pods.Name]
	// Insists makes it wait, or fail, where it would otherwise give way to a plain eviction.
	Insists bool
	// Turn is shared with the Deployment's surges on other nodes, so that together they keep to maxSurge.
	Turn *semaphore.Weighted
	// MayRelease reports whether the drain is about to evict the pod.
	MayRelease func(pods.Name) bool
	// Guard comes just before each release.
	Guard   func(context.Context) error
	Changed api.Signal

	mu    sync.Mutex
	state State
}

// State is the result of a surge's latest look.
type State struct {
	// Waits says what each pod waits for. It is nil until the first look is over.
	Waits map[pods.Name]string
	// Err is why the latest look failed.
	Err error
	// Released are the pods that it has seen outside their ReplicaSet.
	Released []pods.Name
	// Unready means that a replacement runs and is not ready, and that none has served yet.
	Unready bool
	// GaveWay is why the pods are evicted without a replacement after all.
	GaveWay string

	looking bool
	served  bool
}

// Verdict returns whether the pod may be evicted now, and otherwise what it waits for, if that is known.
func (s State) Verdict(pod pods.Name) (mayGo bool, waitsFor string) {
	if s.Err != nil {
		return false, "the last step of its surge failed: " + s.Err.Error()
	}
	return s.Waits != nil && !s.looking && s.Waits[pod] == "", s.Waits[pod]
}

// State returns the latest state.
func (s *Surge) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

func (s *Surge) publish(state State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = state
	s.Changed.Raise()
}

// Run returns once none of the pods needs it, or when ctx ends.
func (s *Surge) Run(ctx context.Context) {
	if s.Turn.Acquire(ctx, 1) != nil {
		return
	}
	defer s.Turn.Release(1)
	source := s.Cluster.ReplicasIn(s.Owner.Namespace).WithLabels(s.Record.Selector)
	v := api.NewView()
	defer v.Close()
	source.Watch(ctx, v, nil)
	var state State
	for quietLooks := 0; ; quietLooks++ {
		state.looking = true
		s.publish(state)
		replicas, err := source.All(ctx)
		replicas = slices.DeleteFunc(replicas, func(r *pods.Replica) bool { return r.Owner != s.Owner })
		state.Waits, state.looking = map[pods.Name]string{}, false
		over := !slices.ContainsFunc(replicas, func(r *pods.Replica) bool { return s.Pods.Has(r.Name) })
		if state.Err = err; err == nil && !over {
			state.Err = s.look(ctx, replicas, &state)
		}
		if ctx.Err() != nil {
			return
		}
		s.publish(state)
		// The pause merges a burst of changes, and lets the drain act on this verdict.
		if state.Err == nil && over || state.GaveWay != "" || wait.Sleep(ctx, api.Backoff(1)) != nil {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-v.Changed:
			quietLooks = 0
		case <-time.After(api.Backoff(quietLooks)): // Endpoints, the Deployment and the time change too.
		}
	}
}

// look releases the pods whose turn it is, and notes in the state what each pod waits for.
func (s *Surge) look(ctx context.Context, replicas []*pods.Replica, state *State) error {
	g, err := s.goal(ctx, replicas)
	if err != nil {
		return err
	}
	spare, releasing := g.maxSurge, false
	for _, r := range replicas {
		if s.Pods.Has(r.Name) && r.Release != nil {
			spare--
			if !slices.Contains(state.Released, r.Name) {
				state.Released = append(slices.Clip(state.Released), r.Name)
			}
		}
	}
	for _, r := range replicas {
		if !s.Pods.Has(r.Name) || r.Release != nil || !r.Ready || g.ready == 0 {
			continue
		}
		state.Waits[r.Name] = fmt.Sprintf("waiting for its turn, because the maxSurge of %s is %d", s.Owner, g.maxSurge)
		if spare <= 0 || !s.MayRelease(r.Name) {
			continue
		}
		err := s.release(ctx, r, g)
		if !s.Insists && (errors.Is(err, api.ErrForbidden) || api.Classify(err) == api.RefusedByAdmission) {
			state.Waits, state.GaveWay = map[pods.Name]string{}, err.Error()
			return nil
		}
		if err != nil {
			return err
		}
		spare, releasing = spare-1, true
	}
	if releasing {
		// A newly released pod changes whose turn it is, so none may go until a listing shows it.
		for pod := range s.Pods {
			state.Waits[pod] = "waiting for " + s.Owner.String() + " to start a replacement"
		}
		return nil
	}
	if g.spare(replicas) > 0 {
		if g.unlisted, err = s.unlisted(ctx, replicas); s.needs(err) {
			return err
		}
	}
	staying := g.mustStay(replicas)
	if len(staying) > 0 && !s.Insists && strings.Contains(g.failure, "exceeded quota") {
		state.Waits, state.GaveWay = map[pods.Name]string{}, g.failure
		return nil
	}
	for _, r := range staying {
		state.Waits[r.Name] = fmt.Sprintf("waiting for a replacement, so that %s keeps %s: %s",
			s.Owner, text.Count(g.ready, "ready pod"), g.shortfall(replicas))
	}
	state.served = state.served || slices.ContainsFunc(state.Released, func(pod pods.Name) bool { return state.Waits[pod] == "" })
	state.Unready = !state.served && slices.ContainsFunc(replicas, func(r *pods.Replica) bool {
		return !s.Pods.Has(r.Name) && r.HasRun && !r.Ready
	})
	return nil
}

// needs reports whether the surge cannot do without a read that has ended with this error. A surge
// that an earlier run began is finished even without the permissions.
func (s *Surge) needs(err error) bool {
	return err != nil && (s.Insists || !errors.Is(err, api.ErrForbidden))
}

// release makes the pod's ReplicaSet let go of it and start another. The ReplicaSet stays its owner, though
// not its controller, so that the pod goes with its Deployment and no tool takes it for a stray.
func (s *Surge) release(ctx context.Context, r *pods.Replica, g goal) error {
	record := s.Record
	record.UID, record.Hash, record.Ready = r.UID, r.Labels[pods.HashLabel], g.ready
	encoded, err := json.Marshal(record)
	if err != nil {
		return err
	}
	change := patch{
		Labels:      map[string]*string{pods.HashLabel: nil},
		Annotations: map[string]*string{pods.ReleaseAnnotation: new(string(encoded))},
	}
	if r.ControllerUID != "" {
		change.Owners = []ownerPatch{{UID: r.ControllerUID}}
	}
	return s.Cluster.Send(ctx, func(ctx context.Context) error {
		if err := s.Guard(ctx); err != nil {
			return err
		}
		ctx, cancel := UntilAnswered(ctx)
		defer cancel()
		return change.apply(ctx, s.Cluster, r.Name)
	})
}

// patch is a strategic merge patch, in which nil removes a key. A successor of the same name refuses the UID.
type patch struct {
	UID         types.UID          `json:"uid"`
	Labels      map[string]*string `json:"labels,omitempty"`
	Annotations map[string]*string `json:"annotations,omitempty"`
	Owners      []ownerPatch       `json:"ownerReferences,omitempty"`
}

type ownerPatch struct {
	UID        types.UID `json:"uid"`
	Controller bool      `json:"controller"`
}

func (p patch) apply(ctx context.Context, c *pods.Cluster, pod pods.Name) error {
	p.UID = pod.UID
	body, err := json.Marshal(map[string]patch{"metadata": p})
	if err == nil {
		options := metav1.PatchOptions{FieldManager: kube.FieldManager}
		_, err = c.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, body, options)
	}
	return err
}

// UntilAnswered lets a request outlive ctx by a moment. A release or an eviction that was abandoned
// could take effect after the pod has been put back, and undo that.
func UntilAnswered(ctx context.Context) (context.Context, context.CancelFunc) {
	const moment = 5 * time.Second
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = wait.Sleep(longer, moment) // Either way it is time to cancel.
		cancel()
	})
	return longer, func() { stop(); cancel() }
}
