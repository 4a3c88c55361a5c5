package drain

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// Drainer empties a node. Each call is one attempt that can be repeated, and
// the context is its deadline. Implementations are safe for concurrent use.
type Drainer interface {
	Cordon(ctx context.Context, node Node) error
	Uncordon(ctx context.Context, node Node) error
	// Drain returns once the pods have left. If they do not, the error is a [*BlockedError].
	Drain(ctx context.Context, req Request) (Result, error)
	// WaitForVolumes returns once no volume is attached except those of pods that a
	// drain leaves in place. If some remain attached, the error is a
	// [*BlockedError].
	WaitForVolumes(ctx context.Context, req Request) error
}

// Node identifies a Node. If UID is set, a newer Node with the same name is not
// changed.
type Node struct {
	Name string
	UID  types.UID
	// ResourceVersion, if set, makes Cordon and Uncordon fail with [ErrNodeChanged] unless the Node
	// still has that version.
	ResourceVersion string
}

// Request describes one attempt. With only Node set, it respects
// PodDisruptionBudgets and each pod's grace period.
type Request struct {
	Node Node
	// GracePeriod overrides each pod's termination grace period. Nil or a negative
	// value keeps the pod's own.
	GracePeriod *time.Duration
	// Skip selects pods to leave in place. Nil selects none.
	Skip labels.Selector
	// NoWait requests each eviction once and does not wait. Use it for a node whose
	// kubelet does not respond. Pods that remain are listed in Result.Left and are
	// not an error.
	NoWait bool
	// BypassBudgets deletes the pods whose eviction a PodDisruptionBudget refuses.
	// They still get their grace period.
	BypassBudgets bool
	// RequireCordon ends the drain with [ErrUncordoned] as soon as the Node is seen to be schedulable.
	RequireCordon bool
	// Surge starts the replacement of a Deployment's pod before evicting it, where
	// the eviction would otherwise leave no ready pod or be blocked by a
	// PodDisruptionBudget. It needs [SurgePermissions], and does nothing with
	// NoWait.
	Surge bool
	// WaitFor selects pods that are allowed to finish, such as those of Jobs. They
	// are never evicted while they run; see [Client.WaitForPods]. Nil selects none.
	WaitFor labels.Selector
	// HonorMarks does the same for pods that have a do-not-evict annotation or
	// label of Karpenter, the Cluster Autoscaler or Cluster API.
	HonorMarks bool

	// Progress, if set, is called when the things that are waited for change. Calls
	// never overlap, and changes that follow each other closely are merged.
	Progress func(Progress)
}

// Progress is the state of a wait.
type Progress struct {
	// Left is how many pods, volumes or workloads are still waited for, out of
	// Total.
	Left     int       `json:"left"`
	Total    int       `json:"total"`
	Blockers []Blocker `json:"blockers,omitempty"`
}

// Result is what one attempt did. It is filled in even when the attempt fails.
type Result struct {
	// Evicted counts the pods that have left.
	Evicted int
	// Left lists the pods that are still on the node after a NoWait drain.
	Left []Blocker
	// Returned lists pods that were placed on the node despite the cordon. They are
	// not evicted.
	Returned []Pod
	// Unmanaged are the evicted pods that no controller recreates.
	Unmanaged []Pod
	// EmptyDir are the evicted pods whose emptyDir data is lost.
	EmptyDir []Pod
	// Surged are the evicted pods whose replacement was started first.
	Surged []Pod
}

// Pod names a pod.
type Pod struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid,omitempty"`
}

func (p Pod) String() string { return p.Namespace + "/" + p.Name }

// Cause is why a pod or volume is still on the node. Later versions may add
// causes.
type Cause string

// The causes of waiting.
const (
	CauseTerminating    Cause = "terminating"     // within its grace period
	CauseBudget         Cause = "budget"          // a PodDisruptionBudget allows no disruption
	CauseUnhealthyPod   Cause = "unhealthy-pod"   // not ready, but its PodDisruptionBudget still protects it
	CauseSeveralBudgets Cause = "several-budgets" // it matches more than one PodDisruptionBudget
	CauseFinalizer      Cause = "finalizer"
	CauseAdmission      Cause = "admission"      // a webhook or policy refused the eviction, or a webhook is down
	CauseSilentKubelet  Cause = "silent-kubelet" // no kubelet confirms that the pod has stopped
	CauseVolume         Cause = "volume"         // still attached
	CauseCritical       Cause = "critical"       // a system-critical pod, which is evicted after the others
	CauseWebhook        Cause = "webhook"        // it serves an admission webhook, and is evicted last
	CauseSurge          Cause = "surge"          // its replacement is not serving yet
	CauseUnfinished     Cause = "unfinished"     // it is allowed to finish
	CauseReplacement    Cause = "replacement"    // a workload has fewer ready pods than before
	CauseAPI            Cause = "api"            // the request failed, or has had no answer yet
)

// Blocker is a pod, a volume or a workload that is waited for, and why.
type Blocker struct {
	// Pod is zero for a volume or a workload.
	Pod    Pod    `json:"pod,omitzero"`
	Volume string `json:"volume,omitempty"`
	Cause  Cause  `json:"cause"`
	// Detail is for people: the PodDisruptionBudget and its numbers, the finalizer,
	// the admission message.
	Detail string `json:"detail"`
	// Workload is a kind and a name, such as "Deployment default/web".
	Workload string `json:"workload,omitempty"`
}

// Preview is what a drain of one node would do.
type Preview struct {
	// Pods are the pods that would be evicted.
	Pods []Pod `json:"pods,omitempty"`
	// Unmanaged are the Pods that no controller recreates.
	Unmanaged []Pod `json:"unmanaged,omitempty"`
	// EmptyDir are the Pods whose emptyDir data would be lost.
	EmptyDir []Pod `json:"emptyDir,omitempty"`
	// Surge are the Pods whose replacement is started first. A finding with
	// [CodeCannotSurge] reports the pods for which this is needed but not possible.
	Surge []Pod `json:"surge,omitempty"`
	// Awaited are the Pods that are allowed to finish first.
	Awaited []Pod `json:"awaited,omitempty"`
	// Findings report what may block the drain, and what the drain may leave
	// unusable.
	Findings []Finding `json:"findings,omitempty"`
	// LeftToDo lists what needs manual cleanup if the node never returns, with the
	// commands for it.
	LeftToDo []string `json:"leftToDo,omitempty"`
	// Skipped are the checks that lacked a permission or an answer. Only the first Preview of a call has them.
	Skipped []finding.Skipped `json:"-"`
}
