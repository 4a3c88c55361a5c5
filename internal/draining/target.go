// Package draining takes the pods off one target as the options say: the waits, the attempts and the
// use of force. Package drain makes each single attempt.
package draining

import (
	"fmt"
	"slices"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/approval"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

// Target is a Node whose pods are to leave, as the run sees it now.
type Target struct {
	Options option.Values
	Consent approval.Consent
	Node    *record.Keeper
	// Drainer acts, and Client reads back what it has done.
	Drainer drain.Drainer
	Client  *drain.Client

	// AlsoLeaving, Temporary and Moves are those of [drain.Request].
	AlsoLeaving []string
	Temporary   bool
	Moves       map[string]error
	// Preview is the latest one.
	Preview drain.Preview

	Progress func(message string, detail *drain.Progress)
	Retrying func(error)
	Warn     func(...finding.Finding)
}

// Request is what every call about the target's pods starts from.
func (t Target) Request() drain.Request {
	node := t.Node.Node()
	req := drain.Request{
		Node: drain.Node{Name: node.Name, UID: node.UID}, RequireCordon: true, Guard: t.Node.Allows, Accepts: t.Consent.Accepts,
		AlsoLeaving: t.AlsoLeaving, Temporary: t.Temporary, Moves: t.Moves, Stranded: slices.Clone(t.Preview.Stranded),
		NoWait:  kube.IsUnreachable(node) || t.Options.On(option.PoweredOff),
		Skip:    t.Options.Selector(option.DrainSkipSelector),
		WaitFor: t.Options.Selector(option.DrainWaitSelector), HonorMarks: t.Options.On(option.DrainHonorMarks),
		Surge: t.Options.On(option.DrainSurge), SafeSurge: !t.Options.IsSet(option.DrainSurge),
	}
	if grace := t.Options.Time(option.DrainGracePeriod); t.Options.IsSet(option.DrainGracePeriod) {
		req.GracePeriod = &grace
	} else {
		req.MinGracePeriod = grace
	}
	return req
}

// waitingFor returns a function that reports the progress of a wait for pods, volumes or workloads.
func (t Target) waitingFor(noun string) func(drain.Progress) {
	return func(p drain.Progress) {
		message := fmt.Sprintf("%d of %s left", p.Left, text.Count(p.Total, noun))
		// What holds the drain up matters more than what is merely slow.
		first := slices.IndexFunc(p.Blockers, func(b drain.Blocker) bool {
			return b.Cause != drain.CauseTerminating && b.Cause != drain.CauseCritical
		})
		if len(p.Blockers) > 0 {
			message += ": " + p.Blockers[max(0, first)].String()
		}
		if len(p.Blockers) > 1 {
			message += fmt.Sprintf(", and %d more", len(p.Blockers)-1)
		}
		t.Progress(message, &p)
	}
}

// Rights are the permissions that a drain needs with these options.
func Rights(options option.Values) []kube.Right {
	rights := drain.Permissions()
	if options.On(option.DisableEviction) {
		rights = append(rights, kube.Right{Verb: "delete", Resource: "pods"})
	}
	if options.On(option.DrainSurge) {
		rights = append(rights, drain.SurgePermissions()...)
	}
	return rights
}
