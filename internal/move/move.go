// Package move moves local and hostPath PersistentVolumes to another Node.
//
// The PersistentVolume itself says which copy is current, so no run has to trust another's memory:
//
//   - It names the old Node: the original is current. Any copy is unfinished, and is made anew.
//   - It is missing: the original is current, and no pod can start. A run first creates it again from the record.
//   - It names the new Node: the copy is current, and nothing points it back.
//
// A run creates the third state only from the second, after it has seen that no pod has the volume and
// that both sides are equal. It notes that in the record first, because somebody may delete the new
// volume by force. With that note, the first two states hold only if both sides are shown to be still equal.
//
// Nothing writes to the original. On the new host, only a directory that has this move's marker is
// written to, and the marker is put only into an empty one.
//
// The caller holds the cluster's lock, so that no two runs work on one move.
package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/executor"
)

// Volume is a PersistentVolume that moves, or has moved. The original stays at Path on From.
type Volume struct {
	Name string `json:"name"`
	// Claim is a namespace and a name.
	Claim string `json:"claim"`
	Path  string `json:"path"`
	// From and To are the names of Nodes.
	From string `json:"from"`
	To   string `json:"to"`
	// Bytes and Files are what the plan measured. They are zero if an earlier run made the copy.
	Bytes int64 `json:"bytes,omitempty"`
	Files int64 `json:"files,omitempty"`
}

// Login returns an executor that runs commands as root on a Node's machine, and on no other.
type Login func(ctx context.Context, node string) (executor.Executor, error)

// Request names volumes that pods use together. They all have the same From and To.
type Request struct {
	Volumes []Volume
	Login   Login
	// Evict returns when these pods have left the old Node, which is cordoned.
	Evict func(ctx context.Context, pods []*corev1.Pod) error
	// Guard, if set, fails once another run may be working on this move.
	Guard func(context.Context) error
	// ReadyTimeout limits the wait for the pods on the new Node. With zero, there is no wait.
	ReadyTimeout time.Duration
	// Progress gets what the move is doing, in a few words. Calls never overlap.
	Progress func(string)
}

// Mover moves volumes. Both calls can be repeated, also by another process.
type Mover interface {
	// Move returns when the PersistentVolumes name the new Node, and their pods are ready there.
	Move(ctx context.Context, req Request) error
	// Undo ends an unfinished move. Volumes that name the old Node stay there, and lose their partial
	// copy. But once one of them names the new Node, the others follow it.
	Undo(ctx context.Context, req Request) error
}

// ErrCopyLeft means that an undo has done everything but remove a partial copy.
var ErrCopyLeft = errors.New("a partial copy could not be removed")

// New returns the mover that copies with tar.
func New(client kubernetes.Interface) Mover { return mover{cluster{client}} }

type mover struct{ cluster }

// attempt is the state of one call.
type attempt struct {
	cluster
	Request
	intent
	from *corev1.Node
	// to is nil if that Node has been deleted.
	to *corev1.Node
	// switching names the volume that this attempt has last tried to create for the new Node.
	switching string
}

// restoreTimeout is how long a cancelled move may take to give the claims their volumes back.
const restoreTimeout = 15 * time.Second

func (m mover) Move(ctx context.Context, req Request) error {
	a, err := m.load(ctx, req)
	if err == nil && a.intent.Volumes == nil {
		err = a.begin(ctx)
	}
	if err != nil {
		return err
	}
	switch err := a.transfer(ctx); {
	case errors.Is(err, errCopyMayBeNewer):
		return err
	case err != nil:
		return a.retreat(ctx, err)
	}
	return a.finish(ctx)
}

func (m mover) Undo(ctx context.Context, req Request) error {
	a, err := m.load(ctx, req)
	if err != nil || a.intent.Volumes == nil {
		return err
	}
	unmoved, err := a.restoreAll(ctx)
	if err != nil {
		return err
	}
	if len(unmoved) < len(a.intent.Volumes) && a.to != nil {
		req.ReadyTimeout = 0
		if err := m.Move(ctx, req); err != nil {
			return fmt.Errorf("a volume has moved to %s and does not move back, so the undo must finish the move: %w", a.To, err)
		}
		return nil
	}
	err = a.abandon(ctx)
	if errors.Is(err, ErrCopyLeft) {
		return cmp.Or(a.forget(ctx), err)
	}
	return err
}

func (m mover) load(ctx context.Context, req Request) (*attempt, error) {
	if len(req.Volumes) == 0 {
		return nil, errors.New("the request has no volumes")
	}
	if req.Progress == nil {
		req.Progress = func(string) {}
	}
	if req.Guard == nil {
		req.Guard = context.Cause
	}
	a, first := &attempt{cluster: m.cluster, Request: req}, req.Volumes[0]
	var err error
	if a.from, err = find(ctx, a.CoreV1().Nodes().Get, first.From); err != nil {
		return nil, err
	}
	if a.from == nil {
		return nil, fmt.Errorf("there is no Node %s", first.From)
	}
	records, err := recordsOn(a.from)
	if err != nil {
		return nil, err
	}
	a.To = first.To
	if i := slices.IndexFunc(records, func(r intent) bool { return r.Volumes[0].Name == first.Name }); i >= 0 {
		a.intent = records[i]
	}
	a.to, err = find(ctx, a.CoreV1().Nodes().Get, a.To)
	return a, err
}

// begin writes the record, before anything else changes.
func (a *attempt) begin(ctx context.Context) error {
	for _, v := range a.Request.Volumes {
		pv, err := a.volume(ctx, v.Name)
		if err != nil {
			return err
		}
		if pv == nil || pv.DeletionTimestamp != nil || claimOf(pv) != v.Claim || pathOf(pv) != v.Path {
			return fmt.Errorf("PersistentVolume %s has changed since the plan was made; run the command again", v.Name)
		}
		a.intent.Volumes = append(a.intent.Volumes, savedFrom(pv, a.from))
	}
	users, err := a.users(ctx, a.intent.Volumes)
	if err != nil {
		return err
	}
	for _, pod := range users {
		comesBack := metav1.GetControllerOf(pod) != nil && pod.Spec.RestartPolicy != corev1.RestartPolicyNever
		if comesBack && (isReady(pod) || pod.Spec.NodeName == "") { // An earlier run may have evicted it.
			a.Ready++
		}
	}
	return a.save(ctx, a.intent)
}
