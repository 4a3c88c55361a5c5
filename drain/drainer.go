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
	// Surge starts the replacement of a Deployment's pod before evicting it, where the eviction would
	// otherwise leave no ready pod or be blocked by a budget. It needs [SurgePermissions], and does
	// nothing with NoWait.
	Surge bool
	// WaitFor selects pods that are left to finish by themselves, such as those of Jobs. They are never
	// evicted while they run; see [Client.WaitForPods]. Nil selects none.
	WaitFor labels.Selector
	// HonorMarks does the same for pods with Karpenter's, the cluster autoscaler's or Cluster API's
	// mark against eviction.
	HonorMarks bool

	// Progress, if set, is called one at a time when what is awaited changes. Changes that follow
	// each other closely are merged.
	Progress func(Progress)
}

// Progress is the state of a wait.
type Progress struct {
	// Left of Total pods, volumes or workloads are still waited for.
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
	// Surged are the evicted pods that got their replacement first.
	Surged []Pod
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
	CauseAdmission      Cause = "admission"      // a webhook or policy refused the eviction, or a webhook is down
	CauseSilentKubelet  Cause = "silent-kubelet" // nobody confirms that the pod has stopped
	CauseVolume         Cause = "volume"         // still attached
	CauseCritical       Cause = "critical"       // a system-critical pod, which goes after the others
	CauseWebhook        Cause = "webhook"        // it serves an admission webhook, and goes last
	CauseSurge          Cause = "surge"          // its replacement is not serving yet
	CauseUnfinished     Cause = "unfinished"     // it is left to finish by itself
	CauseReplacement    Cause = "replacement"    // a workload has fewer ready pods than before
	CauseAPI            Cause = "api"            // the request failed, or has had no answer yet
)

// Blocker is a pod, a volume or a workload that is waited for, and why.
type Blocker struct {
	// Pod is zero for a volume or a workload.
	Pod    Pod    `json:"pod,omitzero"`
	Volume string `json:"volume,omitempty"`
	Cause  Cause  `json:"cause"`
	// Detail is for people: the budget and its numbers, the finalizer, the admission message.
	Detail string `json:"detail"`
	// Workload is a kind and a name, such as "Deployment default/web".
	Workload string `json:"workload,omitempty"`
}

// Preview is what a drain of one node would do.
type Preview struct {
	// Pods would be evicted.
	Pods []Pod `json:"pods,omitempty"`
	// Unmanaged are those of Pods that no controller brings back.
	Unmanaged []Pod `json:"unmanaged,omitempty"`
	// EmptyDir are those of Pods whose emptyDir data is lost.
	EmptyDir []Pod `json:"emptyDir,omitempty"`
	// Surge are those of Pods that get their replacement first. A finding with [CodeCannotSurge] names
	// the pods that need this and cannot have it.
	Surge []Pod `json:"surge,omitempty"`
	// Awaited are those of Pods that are left to finish first.
	Awaited []Pod `json:"awaited,omitempty"`
	// Warnings are the Findings as sentences.
	Warnings []string `json:"warnings,omitempty"`
	// Findings say what may hold the drain up or be stranded by it.
	Findings []Finding `json:"findings,omitempty"`
	// LeftToDo says what is stranded if the node never comes back, with the commands that fix it.
	LeftToDo []string `json:"leftToDo,omitempty"`
}
