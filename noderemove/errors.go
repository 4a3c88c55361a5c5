package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/go-multierror"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/cause"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// Reasons to refuse or stop, for [errors.Is]. Errors from the components are
// passed on too, such as [etcdmember.ErrWouldLoseQuorum],
// [executor.ErrUnreachable] and [*drain.BlockedError].
var (
	// ErrInvalid means invalid input: a blank or unknown name, an invalid option,
	// or a missing component.
	ErrInvalid = reason.ErrInvalid
	// ErrNotConfirmed means that the plan was not confirmed.
	ErrNotConfirmed = reason.ErrNotConfirmed
	// ErrLossNotAccepted means that the removal would cause a loss that nobody has accepted. See [LossError].
	ErrLossNotAccepted = finding.ErrNotAccepted
	// ErrWarnings means that the plan has a finding that [Builder.FailOnWarnings] names.
	ErrWarnings = reason.ErrWarnings
	// ErrPermission means that the Kubernetes user lacks a permission that the
	// removal needs.
	ErrPermission = reason.ErrPermission
	// ErrIdentity means that the plan could not confirm that the host, the Node and
	// the etcd member are the same machine.
	ErrIdentity = reason.ErrIdentity
	// ErrNodeUnreachable means that a kubelet does not report, so a drain cannot succeed.
	ErrNodeUnreachable = reason.ErrNodeUnreachable
	// ErrLastControlPlane means that no other API server is serving.
	ErrLastControlPlane = reason.ErrLastControlPlane
	// ErrDependedOn means that the remaining hosts, or this run itself, depend on a
	// target.
	ErrDependedOn = reason.ErrDependedOn
	// ErrPlanOutdated means that the cluster has changed, and a run would do more
	// than what was confirmed.
	ErrPlanOutdated = reason.ErrPlanOutdated
	// ErrCannotMove means that there is no way to move a volume, or that the plan has found an unfinished move.
	ErrCannotMove = reason.ErrCannotMove
	// ErrLock means that the run could not get the lock in time, or has lost it.
	ErrLock = reason.ErrLock

	// ErrNodeReplaced means that a newer Node has a target's name. That Node was
	// not changed. It is an [ErrPlanOutdated].
	ErrNodeReplaced = reason.ErrNodeReplaced
	// ErrUncordoned means that somebody uncordoned a target, or undid its removal, during the run.
	// It is an [ErrPlanOutdated].
	ErrUncordoned = reason.ErrUncordoned
	// ErrCannotUndo means that a target has left etcd, or that its reset or a [CustomStep] after
	// the drain has begun. Finish the removal instead.
	ErrCannotUndo = reason.ErrCannotUndo
	// ErrGaveUp means that a step used up its own attempts or time. An error that
	// comes from the end of the caller's context does not match it.
	ErrGaveUp = reason.ErrGaveUp
	// ErrPermanent makes [IsRetryable] false. Wrap it in the error of a check, step or hook of your own.
	ErrPermanent = reason.ErrPermanent
)

// LossError lists the losses that keep a removal from starting or from going on.
type LossError = finding.LossError

// ErrorCode returns a code for the cause of an error that programs can store
// and compare, such as "drain-blocked". It returns "other" for a cause that has
// no code, and "" for nil. Codes are stable, and later versions may add some.
// For several errors, call it on each [StepError].
func ErrorCode(err error) string { return cause.Code(err) }

// IsRetryable reports whether building and running the same plan again may
// succeed later without manual action. It is false for nil, and if any one of
// several errors needs manual action. An error that this package does not know,
// such as that of your own check, is retryable unless it wraps [ErrPermanent].
func IsRetryable(err error) bool {
	if several, ok := errors.AsType[*multierror.Error](err); ok && slices.ContainsFunc(several.Errors, cause.Lasts) {
		return false
	}
	return err != nil && !cause.Lasts(err)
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

// UnknownNameError is a name that matches no Node, etcd member or host in [Builder.WithHosts]. It is an
// [ErrInvalid]. Its fields are the Name, and the known names that are Near it.
type UnknownNameError = reason.UnknownNameError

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
	why := context.Cause(ctx)
	if !errors.Is(why, ErrLock) {
		why = ctx.Err()
	}
	if !failed || why == nil || errors.Is(err, why) || errors.Is(err, ErrLock) {
		return err
	}
	return multierror.Append(all, &StepError{Step: StepCheck, Err: why})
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
