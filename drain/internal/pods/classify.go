package pods

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Policy is the part of a drain's request that decides what becomes of the pods. drain.Request documents it.
type Policy struct {
	Node           string
	Skip, WaitFor  labels.Selector
	Accepts        func(finding.Finding) bool
	GracePeriod    *time.Duration
	MinGracePeriod time.Duration
	Stranded       []string
	Only           []Name
	Moves          map[string]error

	HonorMarks bool
	NoWait     bool
	Surge      bool
	SafeSurge  bool
	Temporary  bool
}

// Fate is what a drain does about a pod that has to leave.
type Fate int

// The fates.
const (
	Evicted Fate = iota
	Awaited      // it is left to finish
	Refused      // its eviction is a loss that has not been accepted, so the drain stops
)

// Pod is a pod that has to leave, and what becomes of it.
type Pod struct {
	*corev1.Pod
	Owner Controller
	Fate  Fate
	// Why says why it is awaited.
	Why string
	// Harm is what its eviction costs. It has no code if that is nothing, or if the pod is awaited.
	Harm finding.Finding
	// Grace is the grace period of its eviction in seconds, or nil for its own.
	Grace *int64
	// Mark is its annotation or label against eviction, if any.
	Mark string
}

// classify is the one place that decides about a pod that has to leave. EffectOnJob is empty unless
// the pod's Job would not survive.
func (p Policy) classify(pod *corev1.Pod, effectOnJob string, clock kube.Clock) Pod {
	c := Pod{Pod: pod, Owner: ControllerOf(pod), Grace: p.graceFor(pod), Mark: markOn(pod, clock)}
	switch {
	case IsFinished(pod):
	case p.WaitFor != nil && p.WaitFor.Matches(labels.Set(pod.Labels)):
		return c.await(fmt.Sprintf("it matches the selector %q", p.WaitFor))
	case p.HonorMarks && c.Mark != "":
		return c.await("it is marked " + c.Mark)
	case pod.DeletionTimestamp == nil:
		c.Harm = c.harm(effectOnJob)
	}
	if c.Harm.Code != "" {
		c.Harm.Node, c.Harm.Object = p.Node, text.Line(c.Object())
	}
	switch {
	case !c.Harm.IsLoss() || p.Accepts == nil || p.Accepts(c.Harm):
	case c.Harm.Code == finding.JobLosesWork && !p.NoWait:
		return c.await(c.Harm.Message)
	default:
		c.Fate = Refused
	}
	return c
}

func (p Pod) await(because string) Pod {
	p.Fate, p.Why, p.Harm = Awaited, "it is allowed to finish, because "+because, finding.Finding{}
	return p
}

func (p Pod) harm(effectOnJob string) finding.Finding {
	lostWork := func(format string, args ...any) finding.Finding {
		return finding.New(finding.JobLosesWork, format, args...).WithRemedy("let it finish first, or start the work again afterwards")
	}
	switch {
	case !p.runsToCompletion() && !p.HasController():
		marked := ""
		if p.Mark != "" {
			marked = ", and it is marked " + p.Mark
		}
		return finding.New(finding.BarePod, "it has no controller, so nothing recreates it%s", marked).
			WithRemedy("run it on another node and delete it here, or give it a controller")
	case !p.runsToCompletion() && p.Mark != "":
		key, _, _ := strings.Cut(p.Mark, "=")
		verb := "annotate"
		if key == clusterAPIMark {
			verb = "label"
		}
		return finding.New(finding.DoNotDisrupt, "it is marked %s, and does not finish by itself", p.Mark).
			WithRemedy("ask whoever set the mark; to remove it, run: %s", Kubectl("-n", p.Namespace, verb, "pod", p.Name, key+"-"))
	case !p.runsToCompletion():
		return finding.Finding{}
	case p.Mark != "":
		return lostWork("an eviction interrupts work that is marked %s", p.Mark)
	case !p.HasController():
		return lostWork("an eviction ends its work, and it has no controller to start that again")
	case p.Owner.Kind != Job:
		return lostWork("an eviction ends its work, and %s may not start that again", p.Owner)
	case effectOnJob != "":
		return lostWork("an eviction interrupts the work of %s, %s", p.Owner, effectOnJob)
	case p.Status.Phase == corev1.PodRunning:
		return finding.New(finding.JobLosesWork,
			"an eviction interrupts the work of %s, which starts that work again in a new pod", p.Owner).
			WithRemedy("to let it finish first, set drain_wait_selector=job-name").AsNotice()
	}
	return finding.Finding{}
}

// Kubectl returns a command line that is safe to paste into a shell.
func Kubectl(args ...string) string { return "kubectl " + shellescape.QuoteCommand(args) }

func (p Policy) graceFor(pod *corev1.Pod) *int64 {
	// Rounding up keeps a short grace period from becoming none.
	seconds := func(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }
	switch {
	case p.GracePeriod != nil && *p.GracePeriod >= 0:
		return new(seconds(*p.GracePeriod))
	case p.MinGracePeriod > 0 && pod.DeletionTimestamp == nil:
		return new(max(seconds(p.MinGracePeriod), ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 0)))
	}
	return nil
}

// The marks by which other tools are told to leave a pod alone.
const (
	KarpenterMark  = "karpenter.sh/do-not-disrupt"
	autoscalerMark = "cluster-autoscaler.kubernetes.io/safe-to-evict"
	clusterAPIMark = "cluster.x-k8s.io/drain"
)

// markOn reads each mark as its own tool does.
func markOn(pod *corev1.Pod, clock kube.Clock) string {
	karpenter, autoscaler, clusterAPI := pod.Annotations[KarpenterMark], pod.Annotations[autoscalerMark], pod.Labels[clusterAPIMark]
	lasts, _ := time.ParseDuration(karpenter) // It counts from the pod's start, and is 0 for other text.
	switch behavior := strings.ToLower(strings.Replace(clusterAPI, "-", "", 1)); {
	case karpenter == "true", lasts > 0 && (pod.Status.StartTime == nil || clock.Since(pod.Status.StartTime.Time) < lasts):
		return KarpenterMark + "=" + karpenter
	case autoscaler == "false", autoscaler == "on-completion":
		return autoscalerMark + "=" + autoscaler
	case behavior == "skip", behavior == "waitcompleted":
		return clusterAPIMark + "=" + clusterAPI
	}
	return ""
}

// ID returns the pod's name.
func (p Pod) ID() Name { return NameOf(p.Pod) }

// Object names the pod's controller, which outlasts the pod, or the pod itself if it has none.
func (p Pod) Object() string {
	if p.HasController() {
		return p.Owner.String()
	}
	return "Pod " + p.ID().String()
}

// Loss returns the pod's Harm with the pod's name in its message, or nothing if that is no loss.
func (p Pod) Loss() (loss finding.Finding) {
	if p.Harm.IsLoss() {
		loss = p.Harm
		loss.Message = text.Line(p.ID().String()) + ": " + loss.Message
	}
	return loss
}

// HasController reports whether anything may bring the pod back once it is evicted.
func (p Pod) HasController() bool { return p.Owner != Controller{} }

func (p Pod) isRestarted() bool {
	restart := p.Spec.RestartPolicy
	return p.Owner.Kind != Job && restart != corev1.RestartPolicyNever && restart != corev1.RestartPolicyOnFailure
}

// runsToCompletion goes by the restart policy. Longhorn and KubeVirt restart their pods themselves, and
// move them only when an eviction is asked for.
func (p Pod) runsToCompletion() bool {
	return !p.isRestarted() && !slices.Contains([]string{"longhorn.io", "kubevirt.io"}, ownerGroup(p.Pod))
}

// IsReplicated reports whether the pod's controller is meant to keep a number of pods ready.
func (p Pod) IsReplicated() bool {
	return p.HasController() && p.isRestarted() && p.Owner.Kind != DaemonSet && p.Owner.Kind != "Node" && !p.ServesItsNode()
}

// ServesItsNode reports whether the pod is a daemon of Rook or Longhorn that has a controller for each
// node. It is not meant to move, and the checks for the last copy of data judge it.
func (p Pod) ServesItsNode() bool {
	daemons := []string{"rook-ceph-osd", "rook-ceph-mon", "rook-ceph-crashcollector", "rook-ceph-exporter"}
	return slices.Contains(daemons, p.Labels["app"]) || p.Owner.Kind == "InstanceManager" && ownerGroup(p.Pod) == "longhorn.io"
}

// HasEmptyDir reports whether an eviction deletes the pod's scratch data.
func (p Pod) HasEmptyDir() bool {
	return slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
}

// IsCritical reports whether the pod may serve the others on the node, as DNS and storage drivers do.
func (p Pod) IsCritical() bool {
	const systemCriticalPriority = 2_000_000_000
	return schedulinghelpers.PodPriority(p.Pod) >= systemCriticalPriority ||
		slices.Contains([]string{"system-cluster-critical", "system-node-critical"}, p.Spec.PriorityClassName)
}

// Where returns the pods for which keep is true.
func Where(all []Pod, keep func(Pod) bool) []Pod {
	return slices.DeleteFunc(slices.Clone(all), func(p Pod) bool { return !keep(p) })
}

// Names returns the pods' names.
func Names(all []Pod) (names []Name) {
	for _, p := range all {
		names = append(names, p.ID())
	}
	return names
}
