package drain

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// Drainer empties a node. Each call is one try that may be repeated, and the context is its
// deadline. Implementations are safe for concurrent use.
type Drainer interface {
	Cordon(ctx context.Context, node Node) error
	Uncordon(ctx context.Context, node Node) error
	// Drain returns once the pods have left. If they do not, the error is a [*BlockedError].
	Drain(ctx context.Context, req Request) (Result, error)
	// WaitForVolumes returns once no volume is attached but those of pods that a drain leaves in
	// place. If some stay, the error is a [*BlockedError].
	WaitForVolumes(ctx context.Context, req Request) error
}

// Node names a Node. With a UID, a newer Node of the same name is left alone.
type Node struct {
	Name string
	UID  types.UID
}

// Request describes one try. With only Node set, it honours budgets and each pod's grace period.
type Request struct {
	Node Node
	// GracePeriod replaces each pod's own. Nil or a negative value keeps the pod's own.
	GracePeriod *time.Duration
	// Skip selects pods to leave in place. Nil selects none.
	Skip labels.Selector
	// NoWait makes one pass of evictions and waits for nothing. It is for a node whose kubelet
	// cannot answer. Pods that stay are in Result.Left and are no error.
	NoWait bool
	// BypassBudgets deletes, with their grace period, the pods whose eviction a budget refuses.
	BypassBudgets bool
	// RequireCordon ends the drain with [ErrUncordoned] as soon as the Node is seen to be schedulable.
	RequireCordon bool
	// Progress, if set, is called one at a time when what is awaited changes. Changes that follow
	// each other closely are merged.
	Progress func(Progress)
}

// Progress is the state of a wait.
type Progress struct {
	// Left of Total pods, or volumes, are still there.
	Left     int       `json:"left"`
	Total    int       `json:"total"`
	Blockers []Blocker `json:"blockers,omitempty"`
}

// Result is what a try did. It is filled even when the try fails.
type Result struct {
	// Evicted counts the pods that have left.
	Evicted int
	// Left holds the pods that are still there after a NoWait pass.
	Left []Blocker
	// Returned holds pods that came to the node in spite of the cordon. They are left alone.
	Returned []Pod
	// Unmanaged are the evicted pods that no controller brings back.
	Unmanaged []Pod
	// EmptyDir are the evicted pods whose emptyDir data is lost.
	EmptyDir []Pod
}

// Pod names a pod.
type Pod struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid,omitempty"`
}

func (p Pod) String() string { return p.Namespace + "/" + p.Name }

// Cause is why a pod or volume is still there. Later versions may add causes.
type Cause string

// The causes of waiting.
const (
	CauseTerminating    Cause = "terminating"     // within its grace period
	CauseBudget         Cause = "budget"          // a PodDisruptionBudget allows no disruption
	CauseUnhealthyPod   Cause = "unhealthy-pod"   // not ready, and its budget's policy holds it all the same
	CauseSeveralBudgets Cause = "several-budgets" // the API evicts no pod that two budgets select
	CauseFinalizer      Cause = "finalizer"
	CauseAdmission      Cause = "admission"      // a webhook or policy refused the eviction
	CauseSilentKubelet  Cause = "silent-kubelet" // nobody confirms that the pod has stopped
	CauseVolume         Cause = "volume"         // still attached
	CauseCritical       Cause = "critical"       // a system-critical pod, which goes after the others
	CauseAPI            Cause = "api"            // the request failed, or has had no answer yet
)

// Blocker is a pod or a volume that is still there, and why.
type Blocker struct {
	// Pod is zero for a volume.
	Pod    Pod    `json:"pod,omitzero"`
	Volume string `json:"volume,omitempty"`
	Cause  Cause  `json:"cause"`
	// Detail is for people: the budget and its numbers, the finalizer, the admission message.
	Detail string `json:"detail"`
}

// Preview is what a drain of one node would do.
type Preview struct {
	// Pods would be evicted.
	Pods []Pod `json:"pods,omitempty"`
	// Unmanaged are those of Pods that no controller brings back.
	Unmanaged []Pod `json:"unmanaged,omitempty"`
	// EmptyDir are those of Pods whose emptyDir data is lost.
	EmptyDir []Pod `json:"emptyDir,omitempty"`
	// Warnings are the Findings as sentences.
	Warnings []string `json:"warnings,omitempty"`
	// Findings say what may hold the drain up or be stranded by it.
	Findings []Finding `json:"findings,omitempty"`
}
