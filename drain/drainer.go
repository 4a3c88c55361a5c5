package drain

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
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

// Request describes one attempt. With only Node set, it evicts what `kubectl
// drain --force` would, and respects PodDisruptionBudgets and each pod's grace period.
type Request struct {
	Node Node
	// AlsoLeaving names other nodes that are being removed. They count as gone.
	AlsoLeaving []string
	// Temporary says that the node will return to service, so a preview reports
	// nothing as lost that only waits for it.
	Temporary bool

	// GracePeriod overrides each pod's termination grace period. Nil or a negative
	// value keeps the pod's own.
	GracePeriod *time.Duration
	// MinGracePeriod lengthens the shorter ones, unless GracePeriod overrides them.
	MinGracePeriod time.Duration
	// Skip selects pods to leave in place. Nil selects none.
	Skip labels.Selector
	// Only, if it is not empty, leaves every other pod in place.
	Only []Pod
	// Moves says, by the name of a PersistentVolume, that it moves off the node
	// before the drain (nil), or why it cannot. A preview reports nothing about one that moves.
	Moves map[string]error
	// NoWait requests each eviction once and does not wait. Use it for a node whose
	// kubelet does not respond. Pods that remain are listed in Result.Left and are
	// not an error.
	NoWait bool
	// BypassBudgets deletes the pods whose eviction a PodDisruptionBudget refuses.
	// They still get their grace period.
	BypassBudgets bool

	// RequireCordon ends the drain with [ErrUncordoned] as soon as the Node is seen to be schedulable.
	RequireCordon bool
	// Guard, if set, sees the latest Node before each change and during each wait.
	// Its error ends the call. It must be quick, and safe for concurrent use.
	Guard func(*corev1.Node) error
	// Accepts says whether a loss may happen. Nil accepts all. A pod whose work would
	// be lost is otherwise left to finish, and any other loss ends the drain before
	// its pod is evicted. It must be quick, and safe for concurrent use.
	Accepts func(Finding) bool
	// WaitFor selects pods that are left to finish in any case. They are never
	// evicted while they run; see [Client.WaitForPods]. Nil selects none.
	WaitFor labels.Selector
	// HonorMarks does the same for pods that have a do-not-evict annotation or
	// label of Karpenter, the Cluster Autoscaler or Cluster API.
	HonorMarks bool

	// Surge starts the replacement of a Deployment's pod before evicting it, where
	// the eviction would otherwise leave no ready pod or be blocked by a
	// PodDisruptionBudget. It needs [SurgePermissions], and does nothing with
	// NoWait.
	Surge bool
	// SafeSurge does that only where a rollout would do the same. It evicts plainly
	// if it lacks the permissions, or if a quota refuses the extra pod.
	SafeSurge bool
	// Workloads is the result of [Client.Workloads]. The ready pods of each
	// StatefulSet in it that has no PodDisruptionBudget leave one at a time.
	Workloads []Workload
	// Stranded names workloads whose replacements nothing waits for, except Surge.
	// See [Preview.Stranded] and [Result.Unready].
	Stranded []string

	// Progress, if set, is called when the things that are waited for change. Calls
	// never overlap, and changes that follow each other closely are merged.
	Progress func(Progress)
	// Warn, if set, gets the notices of [Client.WaitForReplacements] before that returns.
	Warn func(...Finding)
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
	// Pods are all the pods that were running, and have left or are stopping.
	Pods []Pod
	// Unready names the workloads whose surge had a replacement that ran and was
	// not ready when the attempt ended. It may be waiting for the old pod to stop.
	Unready []string
	// Findings are the losses that the evictions have caused, and the notices that a preview could not give.
	Findings []Finding
}

// Pod names a pod by its Namespace, Name and UID.
type Pod = pods.Name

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
	CauseVolumeServer   Cause = "volume-server"  // other pods mount a volume from it, and are evicted first
	CauseLoss           Cause = "loss"           // its eviction is a loss that has not been accepted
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
