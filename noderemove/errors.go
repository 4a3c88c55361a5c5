package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-multierror"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// Reasons to refuse or stop, for [errors.Is]. Errors from the components are
// passed on too, such as [etcdmember.ErrWouldLoseQuorum],
// [executor.ErrUnreachable] and [*drain.BlockedError].
var (
	// ErrInvalid means invalid input: a blank or unknown name, an invalid option,
	// or a missing component.
	ErrInvalid = reason.ErrInvalid
	// ErrNotConfirmed means that the plan was not confirmed.
	ErrNotConfirmed = errors.New("the removal was not confirmed")
	// ErrLossNotAccepted means that the removal would cause a loss that nobody has accepted. See [LossError].
	ErrLossNotAccepted = finding.ErrNotAccepted
	// ErrWarnings means that the plan has a finding that [Builder.FailOnWarnings] names.
	ErrWarnings = errors.New("fail_on_warnings forbids a finding of the plan")
	// ErrPermission means that the Kubernetes user lacks a permission that the
	// removal needs.
	ErrPermission = errors.New("missing Kubernetes permissions")
	// ErrIdentity means that the plan could not confirm that the host, the Node and
	// the etcd member are the same machine.
	ErrIdentity = reason.ErrIdentity
	// ErrNodeUnreachable means that a kubelet does not report, so a drain cannot succeed.
	ErrNodeUnreachable = errors.New("the Node is unreachable")
	// ErrLastControlPlane means that no other API server is serving.
	ErrLastControlPlane = reason.ErrLastControlPlane
	// ErrDependedOn means that the remaining hosts, or this run itself, depend on a
	// target.
	ErrDependedOn = reason.ErrDependedOn
	// ErrPlanOutdated means that the cluster has changed, and a run would do more
	// than what was confirmed.
	ErrPlanOutdated = reason.ErrPlanOutdated
	// ErrCannotMove means that the plan has found no way to move a volume, or has found an unfinished move.
	ErrCannotMove = errors.New("a volume cannot move")
	// ErrLock means that the run could not get the lock in time, or has lost it.
	ErrLock = errors.New("this run does not hold the lock")

	// ErrNodeReplaced means that a newer Node has a target's name. That Node was
	// not changed. It is an [ErrPlanOutdated].
	ErrNodeReplaced = reason.ErrNodeReplaced
	// ErrUncordoned means that somebody uncordoned a target, or undid its removal, during the run.
	// It is an [ErrPlanOutdated].
	ErrUncordoned = reason.ErrUncordoned
	// ErrCannotUndo means that a target has left etcd, or that its reset or a [CustomStep] after
	// the drain has begun. Finish the removal instead.
	ErrCannotUndo = errors.New("the removal cannot be undone")
	// ErrGaveUp means that a step used up its own attempts or time. An error that
	// comes from the end of the caller's context does not match it.
	ErrGaveUp = reason.ErrGaveUp
	// ErrPermanent makes [IsRetryable] false. Wrap it in the error of a check, step or hook of your own.
	ErrPermanent = reason.ErrPermanent
)

// LossError lists the losses that keep a removal from starting or from going on.
type LossError = finding.LossError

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
	{"interrupted", passes, is(context.Canceled),
		"A signal or a canceled context stopped the run. Run it again, or [undo](undo.md)."},
	{"not-confirmed", lasts, is(ErrNotConfirmed), "Nobody typed `yes`. Answer on a terminal, or add `--yes`."},
	{"unknown-name", lasts, as[*UnknownNameError],
		"No Node, etcd member or host has this name. Correct it, or add `--ignore-missing`."},
	{"invalid", lasts, is(ErrInvalid), "A flag, variable or input file is wrong."},
	{"cannot-undo", lasts, is(ErrCannotUndo),
		"The removal is past [the point of no return](undo.md#the-point-of-no-return). Finish it."},
	{"fail-on-warnings", passes, is(ErrWarnings), "The plan has a finding that `fail_on_warnings` refuses. Apply its remedy."},
	{"lock", passes, is(ErrLock), "The run could not get the lock, or lost it. Run again. A killed run keeps the lock for 15 s."},
	{"node-replaced", lasts, is(ErrNodeReplaced, drain.ErrNodeReplaced),
		"A new Node has the target's name. Run again only if that one should go too."},
	{"uncordoned", lasts, is(ErrUncordoned, drain.ErrUncordoned), "Someone uncordoned the Node or undid the removal. Ask why."},
	{"plan-outdated", passes, is(ErrPlanOutdated),
		"The plan differs from the one that was confirmed or approved. Read the new one."},
	{"loss-not-accepted", passes, is(ErrLossNotAccepted),
		"Nobody has accepted a [loss](#losses). Apply its remedy, or add the `--accept` that is printed."},
	{"permission", lasts, is(ErrPermission, drain.ErrForbidden),
		"The Kubernetes user lacks the [permissions](permissions.md) that the message lists."},
	{"permission", lasts, apierrors.IsForbidden, ""},
	{"identity", lasts, is(ErrIdentity, etcdmember.ErrAmbiguous),
		"The host, the Node and the etcd member may be different machines, or a machine that should be off is alive. Correct the " +
			"address. After a new machine ID, restart the kubelet. If the machine is gone, set `reset_nodes=false`."},
	{"node-unreachable", passes, is(ErrNodeUnreachable),
		"The kubelet does not report. Fix it, or see [A dead node](runbooks.md#a-dead-node)."},
	{"last-control-plane", passes, is(ErrLastControlPlane), "No other API server is serving. Add or repair one first."},
	{"depended-on", lasts, is(ErrDependedOn),
		"[Other nodes](runbooks.md#if-other-nodes-depend-on-the-old-host) or this run need the target, or the tags skip the etcd " +
			"step. Give the run another jump host, node or `--server`."},
	{"quorum", passes, is(etcdmember.ErrWouldLoseQuorum, etcdmember.ErrQuorumLost),
		"etcd would lose its quorum, or has lost it. Repair or remove the unhealthy members first, or follow etcd's [disaster " +
			"recovery](https://etcd.io/docs/latest/op-guide/recovery/)."},
	{"quorum", lasts, is(etcdmember.ErrLastVoter), ""},
	{"drain-blocked", lasts, isBlockedForGood,
		"Pods, volumes or replacements took too long. See [A stuck drain](runbooks.md#a-stuck-drain)."},
	{"drain-blocked", passes, as[*drain.BlockedError], ""},
	{"host-key", lasts, is(executor.ErrUnknownHostKey),
		"The host's SSH key is unknown. Add it to known_hosts, or use `--host-key-checking accept-new`."},
	{"host-denied", lasts, is(executor.ErrDenied),
		"The SSH login or [sudo](permissions.md#hosts) was refused, or the host's key has changed."},
	{"host-unreachable", passes, is(executor.ErrUnreachable, executor.ErrConnectionLost),
		"The host does not answer. Check the address, or see [A dead node](runbooks.md#a-dead-node)."},
	{"cannot-move", lasts, is(ErrCannotMove), "No node can take a [local volume](volumes.md), or a move is unfinished."},
	{"reset-refused", lasts, is(reset.ErrRefused), "The reset [would not be safe](reset.md#refusals)."},
	{"reset-failed", passes, as[*reset.ActionError],
		"An action failed, or something is left on the host. See [After a failure](safety.md#after-a-failure)."},
	{"reset-failed", lasts, as[*reset.LeftoversError], ""},
	{"unsupported", lasts, is(errors.ErrUnsupported), "The Node belongs to k3s or a similar [distribution](distributions.md)."},
	{"timeout", passes, is(ErrGaveUp, context.DeadlineExceeded),
		"A step used up its attempts or its time. Fix what it waited for, and run again."},
	{"other", lasts, is(ErrPermanent), "Any other cause, such as an error from your own step."},
	{"other", lasts, apierrors.IsUnauthorized, ""},
}

func isBlockedForGood(err error) bool {
	blocked, ok := errors.AsType[*drain.BlockedError](err)
	return ok && slices.ContainsFunc(blocked.Blockers, func(b drain.Blocker) bool { return b.Cause == drain.CauseSeveralBudgets })
}

// ErrorCode returns a code for the cause of an error that programs can store
// and compare, such as "drain-blocked". It returns "other" for a cause that has
// no code, and "" for nil. Codes are stable, and later versions may add some.
// For several errors, call it on each [StepError].
func ErrorCode(err error) string {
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

func is(targets ...error) func(error) bool {
	return func(err error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
	}
}

func as[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// IsRetryable reports whether building and running the same plan again may
// succeed later without manual action. It is false for nil, and if any one of
// several errors needs manual action. An error that this package does not know,
// such as that of your own check, is retryable unless it wraps [ErrPermanent].
func IsRetryable(err error) bool {
	if several, ok := errors.AsType[*multierror.Error](err); ok && slices.ContainsFunc(several.Errors, isLasting) {
		return false
	}
	return err != nil && !isLasting(err)
}

func isLasting(err error) bool {
	for _, cause := range causes {
		if !cause.passes && cause.matches(err) {
			return true
		}
	}
	return false
}

// StepError says where a removal failed or was refused. Build and Run return every one of them in
// a *multierror.Error.
type StepError struct {
	// Node is the target's name, and empty if the error is about the run as a whole.
	Node string
	Step Step
	Err  error
}

func (e *StepError) Error() string {
	var where []string
	if e.Node != "" {
		where = append(where, e.Node)
	}
	if e.Step != StepCheck && e.Step != StepConfirm {
		where = append(where, string(e.Step))
	}
	return text.Line(strings.Join(append(where, fmt.Sprint(e.Err)), ": "))
}

func (e *StepError) Unwrap() error { return e.Err }

// UnknownNameError is a name that matches no Node, etcd member or host in
// [Builder.WithHosts]. It is an [ErrInvalid].
type UnknownNameError struct {
	Name string
	// Near are known names that look like it, and differ from it by more than a number.
	Near []string
}

func (e *UnknownNameError) Error() string {
	msg := fmt.Sprintf("no Node, etcd member or host in the inventory is named %q; it may have been removed already", e.Name)
	if len(e.Near) > 0 {
		msg += "; if not, did you mean " + text.Line(strings.Join(e.Near, " or ")) + "?"
	}
	return msg
}

func (e *UnknownNameError) Unwrap() error { return ErrInvalid }

// problems gathers errors, so that all that is wrong is told at once.
type problems struct {
	mu  sync.Mutex
	all *multierror.Error
}

func (p *problems) add(node string, step Step, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.all = multierror.Append(p.all, &StepError{Node: node, Step: step, Err: err})
		p.all.ErrorFormat = listErrors
	}
}

func (p *problems) refuse(node string, err error) { p.add(node, StepCheck, err) }

func (p *problems) err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.all.ErrorOrNil()
}

// first returns the first error, without its place.
func (p *problems) first() error {
	if p.err() == nil {
		return nil
	}
	return errors.Unwrap(p.all.Errors[0])
}

// interrupted makes sure that the reason why ctx ended is among the errors, whatever the parts
// made of it.
func interrupted(ctx context.Context, err error) error {
	all, failed := errors.AsType[*multierror.Error](err)
	cause := context.Cause(ctx)
	if !errors.Is(cause, ErrLock) {
		cause = ctx.Err()
	}
	if !failed || cause == nil || errors.Is(err, cause) || errors.Is(err, ErrLock) {
		return err
	}
	return multierror.Append(all, &StepError{Step: StepCheck, Err: cause})
}

func listErrors(errs []error) string {
	if len(errs) == 1 {
		return errs[0].Error()
	}
	list := text.Count(len(errs), "problem") + ":"
	for _, err := range errs {
		list += "\n  - " + err.Error()
	}
	return list
}
