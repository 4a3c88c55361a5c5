package record

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

var (
	errUndone    = reason.Mark(fmt.Errorf("%w: somebody has undone its removal", reason.ErrPlanOutdated), reason.ErrUncordoned)
	errRestarted = reason.Mark(fmt.Errorf("%w: another run has begun its removal anew", reason.ErrPlanOutdated), reason.ErrUncordoned)
)

// Cluster is what the keepers of one run share.
type Cluster struct {
	Client kubernetes.Interface
	Clock  kube.Clock
	Log    *slog.Logger
	// Operation begins the reason of each Event, as in RemovalStarted. Origin says who started it.
	Operation, Origin string

	// eventsFail spares a run the Events that are forbidden, or get no answer.
	eventsFail atomic.Bool
}

// Keeper follows one Node through a run. Each read stops the run if somebody has put the Node back in
// service, and each write succeeds only on the version that was read. So a removal and an undo
// cannot both win.
type Keeper struct {
	*Cluster
	// latest is the Node as it was last seen, and accepted the last version with which the run could go on.
	latest, accepted atomic.Pointer[corev1.Node]
	gone             atomic.Bool
	// rule judges the latest version.
	rule func() error
	// started is the time in the record, if this keeper wrote it.
	started time.Time
	phase   phase
}

// Keep returns the keeper of a Node. A nil Node counts as gone, and nothing is written to one that is gone.
func (c *Cluster) Keep(node *corev1.Node) *Keeper {
	k := &Keeper{Cluster: c}
	k.rule = k.stillLeaving
	k.latest.Store(node)
	k.accepted.Store(node)
	k.gone.Store(node == nil)
	return k
}

// Node returns the Node as it was last seen.
func (k *Keeper) Node() *corev1.Node { return k.latest.Load() }

// IsGone means that the API server has said that there is no such Node.
func (k *Keeper) IsGone() bool { return k.gone.Load() }

// Record returns that of the Node as it was last seen.
func (k *Keeper) Record() Record {
	r, _ := On(k.Node())
	return r
}

// HasRecord reports whether the Node had a record when it was last seen.
func (k *Keeper) HasRecord() bool {
	_, found := On(k.Node())
	return found
}

// Require replaces the rule that the Node must not come back into service.
func (k *Keeper) Require(rule func() error) { k.rule = rule }

func (k *Keeper) stillLeaving() error { return k.Allows(k.Node()) }

// Allows fails for a version of the Node that somebody has put back in service. It is safe for concurrent use.
func (k *Keeper) Allows(now *corev1.Node) error {
	before := k.accepted.Load()
	_, hadRecord := On(before)
	_, hasRecord := On(now)
	isAnotherCordon := !cordonedAt(before).IsZero() && cordonedAt(now).After(cordonedAt(before))
	switch {
	case before.Spec.Unschedulable && (!now.Spec.Unschedulable || isAnotherCordon):
		return reason.ErrUncordoned
	case hadRecord && !hasRecord: // an undo leaves somebody else's cordon in place
		return errUndone
	}
	return nil
}

// Refresh reads the Node, and fails if the run must not go on. It is safe for concurrent use.
func (k *Keeper) Refresh(ctx context.Context) error {
	if k.Node() == nil {
		return nil
	}
	node, err := k.read(ctx)
	k.gone.Store(kube.IsGone(err))
	switch {
	case k.IsGone():
		return k.rule()
	case err != nil:
		return err
	}
	return k.accept(node)
}

func (k *Keeper) read(ctx context.Context) (*corev1.Node, error) {
	node, err := kube.Get(ctx, func(ctx context.Context) (*corev1.Node, error) {
		return k.Client.CoreV1().Nodes().Get(ctx, k.Node().Name, metav1.GetOptions{})
	})
	if err == nil && node.UID != k.Node().UID {
		return nil, reason.ErrNodeReplaced
	}
	return node, err
}

func (k *Keeper) accept(node *corev1.Node) error {
	k.latest.Store(node)
	if err := k.rule(); err != nil {
		return err
	}
	was, _ := On(k.accepted.Load())
	started := k.Record().Started
	if !was.Started.IsZero() && !started.IsZero() && !started.Equal(was.Started) && !started.Equal(k.started) {
		return errRestarted
	}
	k.accepted.Store(node)
	return nil
}

// LetWrite lets a component change the very version of the Node that has just been judged.
func (k *Keeper) LetWrite(ctx context.Context, write func(context.Context, drain.Node) error) error {
	return wait.Until(ctx, wait.CallTimeout, wait.Pause, func(ctx context.Context) error {
		if err := k.Refresh(ctx); err != nil {
			return wait.Final{Err: err}
		}
		node := k.Node()
		err := write(ctx, drain.Node{Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion})
		if errors.Is(err, drain.ErrNodeChanged) || apierrors.IsConflict(err) {
			return err
		}
		return wait.Final{Err: err}
	})
}

// edit lets change work on a fresh copy of the Node and its record, and writes what it has changed.
func (k *Keeper) edit(ctx context.Context, change func(*corev1.Node, *Record) error) error {
	return kube.Retry(ctx, func(ctx context.Context) error {
		if err := k.Refresh(ctx); err != nil || k.IsGone() {
			return wait.Final{Err: err}
		}
		patch, err := patchFor(k.Node(), change)
		if err != nil || patch == nil {
			return wait.Final{Err: err}
		}
		node, err := k.patch(ctx, patch)
		switch {
		case kube.IsGone(err):
			return wait.Final{Err: k.Refresh(ctx)}
		case err != nil:
			return err
		}
		k.latest.Store(node)
		k.accepted.Store(node)
		return nil
	})
}

func (k *Keeper) patch(ctx context.Context, patch []byte, subresource ...string) (*corev1.Node, error) {
	options := metav1.PatchOptions{FieldManager: kube.FieldManager}
	return k.Client.CoreV1().Nodes().Patch(ctx, k.Node().Name, types.StrategicMergePatchType, patch, options, subresource...)
}

// patchFor returns a patch that applies only to this version of the Node, or nil if nothing changes.
func patchFor(node *corev1.Node, change func(*corev1.Node, *Record) error) ([]byte, error) {
	draft := node.DeepCopy()
	before, _ := On(node)
	after, _ := On(node)
	if err := change(draft, &after); err != nil {
		return nil, err
	}
	switch stored := string(encode(after)); stored {
	case string(encode(before)):
	case "{}":
		delete(draft.Annotations, removalAnnotation)
	default:
		metav1.SetMetaDataAnnotation(&draft.ObjectMeta, removalAnnotation, stored)
	}
	if equality.Semantic.DeepEqual(node, draft) {
		return nil, nil
	}
	unversioned := *node
	unversioned.ResourceVersion = "" // so that the version is among the differences
	return strategicpatch.CreateTwoWayMergePatch(encode(&unversioned), encode(draft), corev1.Node{})
}

func encode[T Record | *corev1.Node](value T) []byte {
	encoded, _ := json.Marshal(value) // these types cannot fail
	return encoded
}
