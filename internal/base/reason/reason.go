// Package reason holds the errors that the internal packages share with package noderemove, which
// exports and documents them.
package reason

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// The reasons.
var (
	ErrInvalid          = errors.New("invalid input")
	ErrIdentity         = errors.New("the machine's identity cannot be confirmed")
	ErrLastControlPlane = errors.New("no other control plane is serving")
	ErrDependedOn       = errors.New("the target is still needed")
	ErrGaveUp           = errors.New("the run reached its retry limit or timeout")
	ErrPermanent        = errors.New("trying again does not help")
	ErrNotConfirmed     = errors.New("the removal was not confirmed")
	ErrWarnings         = errors.New("fail_on_warnings forbids a finding of the plan")
	ErrPermission       = errors.New("missing Kubernetes permissions")
	ErrNodeUnreachable  = errors.New("the Node is unreachable")
	ErrCannotMove       = errors.New("a volume cannot move")
	ErrLock             = errors.New("this run does not hold the lock")
	ErrCannotUndo       = errors.New("the removal cannot be undone")
	ErrPlanOutdated     = errors.New("the plan is out of date")
	ErrNodeReplaced     = fmt.Errorf("%w: another Node has registered under its name", ErrPlanOutdated)
	ErrUncordoned       = fmt.Errorf("%w: somebody has uncordoned its Node", ErrPlanOutdated)
)

type marked struct {
	error
	marks []error
}

func (m *marked) Unwrap() []error { return append([]error{m.error}, m.marks...) }

// Mark returns an error that reads like err, and also matches the marks. It returns nil for nil.
func Mark(err error, marks ...error) error {
	if err == nil {
		return nil
	}
	return &marked{err, marks}
}

// Invalid returns an ErrInvalid.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// Identity returns an ErrIdentity.
func Identity(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrIdentity, fmt.Errorf(format, args...))
}

// Outdated returns an ErrPlanOutdated.
func Outdated(format string, args ...any) error {
	return fmt.Errorf("%w: %s; make a new plan", ErrPlanOutdated, fmt.Sprintf(format, args...))
}

// UnknownNameError is a name that matches no Node, etcd member or host in the inventory. It is an [ErrInvalid].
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
