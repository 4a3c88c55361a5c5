// Package preview foresees what draining some nodes would lose, interrupt or wait for. It changes nothing.
package preview

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// Input is the nodes to drain, and what the caller knows already.
type Input struct {
	Policies []pods.Policy
	// Nodes and Volumes are listed if they are nil.
	Nodes      []corev1.Node
	Volumes    []corev1.PersistentVolume
	IsLeaving  func(*corev1.Node) bool
	OnlyLosses bool
}

// A check starts the optional reads that it needs, and returns its judge. The judge is called for each
// target once all reads have ended.
type check func(*facts, *optionalReads) func(*Target)

// lossChecks find what a drain destroys or strands. noticeChecks find what it interrupts, and what holds it
// up. A pod that has a finding gets no further notice, so the worst come first.
var (
	lossChecks   = []check{checkVolumes, checkLonghorn, checkRook, checkOtherStorage, checkNodeLosses, checkPods, checkRoom, checkSpread}
	noticeChecks = []check{checkReleased, checkEvictions, checkWebhooks, checkReplicas, checkAttachments, checkNode}
)

// Run returns a Target for each policy, and the checks that lacked a permission or an answer.
func Run(ctx context.Context, r *pods.Reader, in Input) ([]*Target, []finding.Skipped, error) {
	f, err := gather(ctx, r, in)
	if err != nil {
		return nil, nil, err
	}
	reads := &optionalReads{ctx: ctx}
	start := func(checks []check) (judges []func(*Target)) {
		for _, check := range checks {
			judges = append(judges, check(f, reads))
		}
		return judges
	}
	judge := func(judges []func(*Target)) {
		for _, t := range f.targets {
			for _, judge := range judges {
				judge(t)
			}
		}
	}
	losses := start(lossChecks)
	var notices []func(*Target)
	if !in.OnlyLosses {
		notices = start(noticeChecks)
	}
	skipped := reads.wait()
	judge(losses)
	f.shareStranded()
	if !in.OnlyLosses {
		// Whether a pod surges depends on the losses, and the notices depend on that.
		err = f.planSurges(ctx)
	}
	judge(notices)
	return f.targets, skipped, cmp.Or(ctx.Err(), err)
}
