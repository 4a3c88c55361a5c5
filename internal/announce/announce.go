// Package announce shows a removal to whoever looks at the Node with kubectl, through Events and
// conditions. It returns no errors, because a removal must not fail for lack of either.
package announce

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

const (
	// writeTimeout is the longest that one write holds a removal up.
	writeTimeout = 2 * time.Second
	// maxMessage is the API's limit on the message of an Event, in bytes.
	maxMessage = 1024
	// reasonPrefix tells our conditions from those of another tool.
	reasonPrefix = "NodeRemove"
)

// Announcer writes Events and conditions. It is safe for concurrent use.
type Announcer struct {
	Client kubernetes.Interface
	Log    *slog.Logger

	// A kind of write is given up once it has been forbidden, or has had no answer.
	noEvents, noConditions atomic.Bool
}

// Rights are those that an Announcer needs.
func Rights() []authorizationv1.ResourceAttributes {
	return []authorizationv1.ResourceAttributes{
		{Verb: "create", Resource: "events", Namespace: metav1.NamespaceDefault},
		{Verb: "patch", Resource: "nodes", Subresource: "status"},
	}
}

// write goes on after cancellation, since an interruption is worth announcing too.
func (a *Announcer) write(ctx context.Context, givenUp *atomic.Bool, request func(context.Context) error) {
	if givenUp.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
	defer cancel()
	if err := request(ctx); err != nil {
		a.Log.Debug("the removal could not be shown on the Node", "error", err)
		if apierrors.IsForbidden(err) || ctx.Err() != nil {
			givenUp.Store(true)
		}
	}
}

// Event records an Event of a type such as [corev1.EventTypeNormal].
func (a *Announcer) Event(ctx context.Context, node *corev1.Node, eventType, why, message string) {
	now := metav1.Now()
	a.write(ctx, &a.noEvents, func(ctx context.Context) error {
		_, err := a.Client.CoreV1().Events(metav1.NamespaceDefault).Create(ctx, &corev1.Event{
			ObjectMeta:     metav1.ObjectMeta{Name: "noderemove." + strings.ToLower(rand.Text())},
			InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID},
			Type:           eventType, Reason: why, Message: text.Cut(text.Line(message), maxMessage),
			Source: corev1.EventSource{Component: kube.FieldManager}, ReportingController: kube.FieldManager,
			FirstTimestamp: now, LastTimestamp: now, Count: 1,
		}, metav1.CreateOptions{FieldManager: kube.FieldManager})
		return err
	})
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

// conditionPatch is an entry of a strategic merge patch.
type conditionPatch struct {
	Type               corev1.NodeConditionType `json:"type"`
	Directive          string                   `json:"$patch,omitempty"`
	Status             corev1.ConditionStatus   `json:"status,omitempty"`
	Reason             string                   `json:"reason,omitempty"`
	Message            string                   `json:"message,omitempty"`
	LastHeartbeatTime  metav1.Time              `json:"lastHeartbeatTime,omitzero"`
	LastTransitionTime metav1.Time              `json:"lastTransitionTime,omitzero"`
}

type statusPatch struct {
	Metadata struct {
		UID types.UID `json:"uid,omitempty"`
	} `json:"metadata"`
	Status struct {
		Conditions []conditionPatch `json:"conditions"`
	} `json:"status"`
}

// SetPhase sets the conditions DrainInProgress and Drained. It leaves alone those that another tool had set on node.
func (a *Announcer) SetPhase(ctx context.Context, node *corev1.Node, phase Phase, message string) {
	var patch statusPatch
	patch.Metadata.UID = node.UID
	for _, c := range []struct {
		kind   corev1.NodeConditionType
		trueIn Phase
	}{{corev1.NodeDrainInProgress, Draining}, {corev1.NodeDrained, Drained}} {
		if slices.ContainsFunc(node.Status.Conditions, func(have corev1.NodeCondition) bool { return have.Type == c.kind && !isOurs(have) }) {
			continue
		}
		entry := conditionPatch{Type: c.kind, Directive: "delete"}
		if phase != None {
			entry = conditionPatch{
				Type: c.kind, Status: corev1.ConditionFalse, Reason: reasonPrefix + string(phase), Message: text.Cut(text.Line(message), maxMessage),
				LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
			}
		}
		if phase == c.trueIn {
			entry.Status = corev1.ConditionTrue
		}
		patch.Status.Conditions = append(patch.Status.Conditions, entry)
	}
	if len(patch.Status.Conditions) == 0 {
		return
	}
	a.write(ctx, &a.noConditions, func(ctx context.Context) error {
		body, err := json.Marshal(patch)
		if err == nil {
			_, err = a.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.StrategicMergePatchType, body, metav1.PatchOptions{FieldManager: kube.FieldManager}, "status")
		}
		return err
	})
}

// HasConditions reports whether SetPhase has left conditions on the Node.
func HasConditions(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, isOurs)
}

func isOurs(c corev1.NodeCondition) bool { return strings.HasPrefix(c.Reason, reasonPrefix) }
