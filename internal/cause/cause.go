// Package cause is the table of errors: the code of each, and whether it can pass by itself.
package cause

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// Whether a cause can pass with no change by a person.
const (
	passes = true
	lasts  = false
)

// causes are tried in order, so a narrow cause comes before a wide one.
var causes = []struct {
	code    string
	passes  bool
	matches func(error) bool
	// meaning is for the manual, which is generated from the first row of each code.
	meaning string
}{
	{"interrupted", passes, Is(context.Canceled),
		"A signal or a canceled context stopped the run. Run it again, or [undo](undo.md)."},
	{"not-confirmed", lasts, Is(reason.ErrNotConfirmed), "Nobody typed `yes`. Answer on a terminal, or add `--yes`."},
	{"unknown-name", lasts, as[*reason.UnknownNameError],
		"No Node, etcd member or host has this name. Correct it, or add `--ignore-missing`."},
	{"invalid", lasts, Is(reason.ErrInvalid), "A flag, variable or input file is wrong."},
	{"cannot-undo", lasts, Is(reason.ErrCannotUndo),
		"The removal is past [the point of no return](undo.md#the-point-of-no-return). Finish it."},
	{"fail-on-warnings", passes, Is(reason.ErrWarnings), "The plan has a finding that `fail_on_warnings` refuses. Apply its remedy."},
	{"lock", passes, Is(reason.ErrLock), "The run could not get the lock, or lost it. Run again. A killed run keeps the lock for 15 s."},
	{"node-replaced", lasts, Is(reason.ErrNodeReplaced, drain.ErrNodeReplaced),
		"A new Node has the target's name. Run again only if that one should go too."},
	{"uncordoned", lasts, Is(reason.ErrUncordoned, drain.ErrUncordoned), "Someone uncordoned the Node or undid the removal. Ask why."},
	{"plan-outdated", passes, Is(reason.ErrPlanOutdated),
		"The plan differs from the one that was confirmed or approved. Read the new one."},
	{"loss-not-accepted", passes, Is(finding.ErrNotAccepted),
		"Nobody has accepted a [loss](#losses). Apply its remedy, or add the `--accept` that is printed."},
	{"permission", lasts, Is(reason.ErrPermission, drain.ErrForbidden),
		"The Kubernetes user lacks the [permissions](permissions.md) that the message lists."},
	{"permission", lasts, apierrors.IsForbidden, ""},
	{"identity", lasts, Is(reason.ErrIdentity, etcdmember.ErrAmbiguous),
		"The host, the Node and the etcd member may be different machines, or a machine that should be off is alive. Correct the " +
			"address. After a new machine ID, restart the kubelet. If the machine is gone, set `reset_nodes=false`."},
	{"node-unreachable", passes, Is(reason.ErrNodeUnreachable),
		"The kubelet does not report. Fix it, or see [A dead node](runbooks.md#a-dead-node)."},
	{"last-control-plane", passes, Is(reason.ErrLastControlPlane), "No other API server is serving. Add or repair one first."},
	{"depended-on", lasts, Is(reason.ErrDependedOn),
		"[Other nodes](runbooks.md#if-other-nodes-depend-on-the-old-host) or this run need the target, or the tags skip the etcd " +
			"step. Give the run another jump host, node or `--server`."},
	{"quorum", passes, Is(etcdmember.ErrWouldLoseQuorum, etcdmember.ErrQuorumLost),
		"etcd would lose its quorum, or has lost it. Repair or remove the unhealthy members first, or follow etcd's [disaster " +
			"recovery](https://etcd.io/docs/latest/op-guide/recovery/)."},
	{"quorum", lasts, Is(etcdmember.ErrLastVoter), ""},
	{"drain-blocked", lasts, isBlockedForGood,
		"Pods, volumes or replacements took too long. See [A stuck drain](runbooks.md#a-stuck-drain)."},
	{"drain-blocked", passes, as[*drain.BlockedError], ""},
	{"host-key", lasts, Is(executor.ErrUnknownHostKey),
		"The host's SSH key is unknown. Add it to known_hosts, or use `--host-key-checking accept-new`."},
	{"host-denied", lasts, Is(executor.ErrDenied),
		"The SSH login or [sudo](permissions.md#hosts) was refused, or the host's key has changed."},
	{"host-unreachable", passes, Is(executor.ErrUnreachable, executor.ErrConnectionLost),
		"The host does not answer. Check the address, or see [A dead node](runbooks.md#a-dead-node)."},
	{"cannot-move", lasts, Is(reason.ErrCannotMove),
		"No node can take a [local volume](volumes.md), a policy refuses it, or a move is unfinished."},
	{"reset-refused", lasts, Is(reset.ErrRefused), "The reset [would not be safe](reset.md#refusals)."},
	{"reset-failed", passes, as[*reset.ActionError],
		"An action failed, or something is left on the host. See [After a failure](safety.md#after-a-failure)."},
	{"reset-failed", lasts, as[*reset.LeftoversError], ""},
	{"unsupported", lasts, Is(errors.ErrUnsupported), "The Node belongs to k3s or a similar [distribution](distributions.md)."},
	{"timeout", passes, Is(reason.ErrGaveUp, context.DeadlineExceeded),
		"A step used up its attempts or its time. Fix what it waited for, and run again."},
	{"other", lasts, Is(reason.ErrPermanent), "Any other cause, such as an error from your own step."},
	{"other", lasts, apierrors.IsUnauthorized, ""},
}

func isBlockedForGood(err error) bool { return IsBlockedBy(err, drain.CauseSeveralBudgets) }

// Is returns a test for any of the errors.
func Is(targets ...error) func(error) bool {
	return func(err error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
}

func as[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// Code returns "other" for an error that has no row, and "" for nil.
func Code(err error) string {
	if err == nil {
		return ""
	}
	for _, row := range causes {
		if row.matches(err) {
			return row.code
		}
	}
	return "other"
}

// Lasts reports whether any cause of an error needs a person.
func Lasts(err error) bool {
	for _, row := range causes {
		if !row.passes && row.matches(err) {
			return true
		}
	}
	return false
}

// IsBlockedBy reports whether an error says that a pod, a volume or a workload waits for this cause.
func IsBlockedBy(err error, cause drain.Cause) bool {
	blocked, ok := errors.AsType[*drain.BlockedError](err)
	return ok && slices.ContainsFunc(blocked.Blockers, func(b drain.Blocker) bool { return b.Cause == cause })
}
