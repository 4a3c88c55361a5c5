package record

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Events and conditions show a removal to whoever looks at the Node with kubectl. Their methods return
// no errors, because a removal must not fail for lack of either.

const (
	// announceTimeout is the longest that one attempt holds a removal up.
	announceTimeout = 2 * time.Second
	// maxMessage is the API's limit on the message of an Event, in bytes.
	maxMessage = 1024
	// reasonPrefix tells our conditions from those of another tool.
	reasonPrefix = "NodeRemove"
)

// OptionalRights are those that Events and conditions need.
func OptionalRights() []kube.Right {
	return []kube.Right{
		{Verb: "create", Resource: "events", Namespace: metav1.NamespaceDefault},
		{Verb: "patch", Resource: "nodes", Subresource: "status"},
	}
}

// announce goes on after cancellation, since an interruption is worth announcing too.
func (k *Keeper) announce(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), announceTimeout)
	defer cancel()
	err := request(ctx)
	if err != nil {
		k.Log.Debug("the removal could not be shown on the Node", "error", err)
	}
	return err
}

// Event records an Event of a type such as [corev1.EventTypeNormal]. It is safe for concurrent use.
func (k *Keeper) Event(ctx context.Context, eventType, why, message string) {
	node, now := k.Node(), metav1.NewTime(k.Clock.Now())
	if node == nil || k.eventsFail.Load() {
		return
	}
	err := k.announce(ctx, func(ctx context.Context) error {
		_, err := k.Client.CoreV1().Events(metav1.NamespaceDefault).Create(ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Name: "noderemove." + strings.ToLower(rand.Text())},
			InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID},
			Type:           eventType, Reason: why, Message: text.Cut(text.Line(message), maxMessage),
			Source: corev1.EventSource{Component: kube.FieldManager}, ReportingController: kube.FieldManager,
			FirstTimestamp: now, LastTimestamp: now, Count: 1,
		}, metav1.CreateOptions{FieldManager: kube.FieldManager})
		return err
	})
	if apierrors.IsForbidden(err) || errors.Is(err, context.DeadlineExceeded) {
		k.eventsFail.Store(true)
	}
}

// Phase is how far a drain has come.
type Phase string

// The phases. None removes the conditions.
const (
	None     Phase = ""
	Draining Phase = "Draining"
	Drained  Phase = "Drained"
	Stopped  Phase = "Stopped"
)

// Phase returns what SetPhase was last given.
func (k *Keeper) Phase() Phase { return k.phase }

// SetPhase sets the conditions DrainInProgress and Drained. It tries twice, so that one slow answer does
// not leave a drain in progress. Each patch names its version, so a late one cannot replace a newer one.
func (k *Keeper) SetPhase(ctx context.Context, phase Phase, message string) {
	k.phase = phase
	try := func(ctx context.Context) error {
		node, err := k.read(ctx)
		if err != nil {
			return wait.Final{Err: err}
		}
		patch, err := patchFor(node, func(node *corev1.Node, _ *Record) error {
			k.setConditions(node, message)
			return nil
		})
		if patch != nil {
			_, err = k.patch(ctx, patch, "status")
		}
		return err
	}
	for range 2 {
		err := k.announce(ctx, func(ctx context.Context) error { return kube.Retry(ctx, try) })
		if !errors.Is(err, context.DeadlineExceeded) {
			return
		}
	}
}

// setConditions leaves alone those that another tool has set, and sets none on a Node whose removal was undone.
func (k *Keeper) setConditions(node *corev1.Node, message string) {
	node.Status.Conditions = slices.DeleteFunc(node.Status.Conditions, isOurs)
	if _, found := On(node); !found || k.phase == None {
		return
	}
	now := metav1.NewTime(k.Clock.Now())
	add := func(kind corev1.NodeConditionType, trueIn Phase) {
		condition := corev1.NodeCondition{
			Type: kind, Status: corev1.ConditionFalse, Reason: reasonPrefix + string(k.phase),
			Message: text.Cut(text.Line(message), maxMessage), LastHeartbeatTime: now, LastTransitionTime: now,
		}
		if k.phase == trueIn {
			condition.Status = corev1.ConditionTrue
		}
		if !slices.ContainsFunc(node.Status.Conditions, func(theirs corev1.NodeCondition) bool { return theirs.Type == kind }) {
			node.Status.Conditions = append(node.Status.Conditions, condition)
		}
	}
	add(corev1.NodeDrainInProgress, Draining)
	add(corev1.NodeDrained, Drained)
}

// HasConditions reports whether a run has left conditions on the Node.
func (k *Keeper) HasConditions() bool { return slices.ContainsFunc(k.Node().Status.Conditions, isOurs) }

func isOurs(c corev1.NodeCondition) bool { return strings.HasPrefix(c.Reason, reasonPrefix) }
