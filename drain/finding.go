package drain

import (
	"fmt"
	"slices"

	"al.essio.dev/pkg/shellescape"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// Finding is a loss or a notice.
type Finding = finding.Finding

// The codes of findings.
const (
	CodeBudget          = "budget"           // a PodDisruptionBudget allows no eviction now
	CodeSeveralBudgets  = "several-budgets"  // a pod matches more than one PodDisruptionBudget, so it cannot be evicted
	CodeNoRoom          = "no-room"          // no remaining node would accept a replacement
	CodeLastCopy        = "last-copy"        // data exists only on the targets
	CodeAllReplicas     = "all-replicas"     // every ready pod of a controller or a Service is on the targets
	CodeJobLosesWork    = "job-loses-work"   // a Job's running pod would be evicted
	CodeDoNotDisrupt    = "do-not-disrupt"   // a pod or the Node is marked against eviction
	CodeStaleAttachment = "stale-attachment" // no pod uses the volume of a VolumeAttachment
	CodeNodeFinalizer   = "node-finalizer"   // a finalizer will block the deletion of the Node
	CodeNotReady        = "not-ready"        // the Node is not Ready, so its pods may never stop
	CodeGracePeriodCut  = "grace-period-cut" // a pod gets less time to stop than it asks for
	CodeWebhook         = "webhook"          // an admission webhook that must answer is down, or runs only on the targets
	CodeCannotSurge     = "cannot-surge"     // a pod's replacement should be started first, but cannot be
	CodeNotChecked      = "not-checked"      // a check lacked a permission or an answer
)

// namesShown is how many pods a finding names before it counts the rest.
const namesShown = 3

// findings collects the findings about one node. Pods with the same finding share one.
type findings struct {
	list     []Finding
	pods     map[Finding][]string
	leftToDo []string
}

// leave notes what a person has to do once the node has gone for good.
func (fs *findings) leave(format string, args ...any) {
	if line := text.Line(fmt.Sprintf(format, args...)); !slices.Contains(fs.leftToDo, line) {
		fs.leftToDo = append(fs.leftToDo, line)
	}
}

// kubectlCommand returns a command line that is safe to paste into a shell.
func kubectlCommand(args ...string) string { return "kubectl " + shellescape.QuoteCommand(args) }

func (fs *findings) add(f Finding, pods ...string) {
	if fs.pods == nil {
		fs.pods = map[Finding][]string{}
	}
	if _, seen := fs.pods[f]; !seen {
		fs.list = append(fs.list, f)
	}
	fs.pods[f] = append(fs.pods[f], pods...)
}

func (fs *findings) about(node string) (all []Finding) {
	for _, f := range fs.list {
		if pods := fs.pods[f]; len(pods) > 0 {
			f.Message = text.Some(pods, namesShown) + ": " + f.Message
		}
		all = finding.Add(all, node, f)
	}
	return all
}

// ownerOf names the pod's controller, or the pod itself if it has none.
func ownerOf(pod *corev1.Pod) string {
	if !unmanaged(pod) {
		return controllerOf(pod).String()
	}
	return "Pod " + nameOf(pod).String()
}
