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
	// firstWaitPause is how long a step waits before an Event says so. It doubles, to spare the API.
	firstWaitPause, longestWaitPause = 5 * time.Second, 5 * time.Minute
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

// AnnounceStart comes before the first change.
func (k *Keeper) AnnounceStart(ctx context.Context) {
	k.event(ctx, corev1.EventTypeNormal, "Started", "started "+k.Origin)
}

// AnnounceDraining sets the condition DrainInProgress, once.
func (k *Keeper) AnnounceDraining(ctx context.Context) { k.changePhase(ctx, phaseNone, phaseDraining) }

// AnnounceDrained sets the condition Drained, if this run has announced a drain.
func (k *Keeper) AnnounceDrained(ctx context.Context) {
	k.changePhase(ctx, phaseDraining, phaseDrained)
}

// AnnounceWaits repeats what a step says, until its result is called.
func (k *Keeper) AnnounceWaits(ctx context.Context, step string, latest func() string) (ended func()) {
	return wait.InBackground(ctx, func(ctx context.Context) {
		said := ""
		for pause := firstWaitPause; wait.Sleep(ctx, pause) == nil; {
			if now := latest(); now != said {
				said, pause = now, min(2*pause, longestWaitPause)
				k.event(ctx, corev1.EventTypeNormal, "Waiting", "is in the step "+step+": "+now)
			}
		}
	})
}

// AnnounceFinish takes a sentence about the state of the target.
func (k *Keeper) AnnounceFinish(ctx context.Context, state string) {
	k.AnnounceDrained(ctx)
	k.event(ctx, corev1.EventTypeNormal, "Finished", "finished. "+state)
}

// AnnounceStop is AnnounceFinish for a run that has left work undone.
func (k *Keeper) AnnounceStop(ctx context.Context, state, why string) {
	k.changePhase(ctx, phaseDraining, phaseStopped)
	k.event(ctx, corev1.EventTypeWarning, "Stopped", "stopped. "+state+" It stopped because "+why)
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

// event is safe for concurrent use.
func (k *Keeper) event(ctx context.Context, eventType, what, message string) {
	why, message := k.Operation+what, k.Operation+" "+message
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

// phase is how far a drain has come.
type phase string

const (
	phaseNone     phase = "" // there are no conditions
	phaseDraining phase = "Draining"
	phaseDrained  phase = "Drained"
	phaseStopped  phase = "Stopped"
)

func (k *Keeper) changePhase(ctx context.Context, from, to phase) {
	if k.phase == from && !k.IsGone() {
		k.setPhase(ctx, to)
	}
}

// setPhase sets the conditions DrainInProgress and Drained. It tries twice, so that one slow answer does
// not leave a drain in progress. Each patch names its version, so a late one cannot replace a newer one.
func (k *Keeper) setPhase(ctx context.Context, to phase) {
	k.phase = to
	try := func(ctx context.Context) error {
		node, err := k.read(ctx)
		if err != nil {
			return wait.Final{Err: err}
		}
		patch, err := patchFor(node, func(node *corev1.Node, _ *Record) error {
			k.setConditions(node)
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
func (k *Keeper) setConditions(node *corev1.Node) {
	node.Status.Conditions = slices.DeleteFunc(node.Status.Conditions, isOurs)
	if _, found := On(node); !found || k.phase == phaseNone {
		return
	}
	now, message := metav1.NewTime(k.Clock.Now()), k.Operation+" started "+k.Origin
	add := func(kind corev1.NodeConditionType, trueIn phase) {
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
	add(corev1.NodeDrainInProgress, phaseDraining)
	add(corev1.NodeDrained, phaseDrained)
}

// HasConditions reports whether a run has left conditions on the Node.
func (k *Keeper) HasConditions() bool { return slices.ContainsFunc(k.Node().Status.Conditions, isOurs) }

func isOurs(c corev1.NodeCondition) bool { return strings.HasPrefix(c.Reason, reasonPrefix) }
