// Package reason holds the errors that the gathering packages share with package noderemove,
// which exports and documents them.
package reason

import (
	"errors"
	"fmt"
)

// The reasons.
var (
	ErrInvalid          = errors.New("invalid input")
	ErrIdentity         = errors.New("the machine's identity cannot be confirmed")
	ErrLastControlPlane = errors.New("no other control plane is serving")
	ErrDependedOn       = errors.New("the target is still needed")
	ErrGaveUp           = errors.New("the run reached its retry limit or timeout")
	ErrPermanent        = errors.New("trying again does not help")
	ErrPlanOutdated     = errors.New("the plan is out of date")
	ErrNodeReplaced     = fmt.Errorf("%w: another Node has registered under its name", ErrPlanOutdated)
	ErrUncordoned       = fmt.Errorf("%w: somebody has uncordoned its Node", ErrPlanOutdated)
)

type marked struct {
	error
	marks []error
}

func (m *marked) Unwrap() []error { return append([]error{m.error}, m.marks...) }

// Mark returns an error that reads like err, and also matches the marks.
func Mark(err error, marks ...error) error { return &marked{err, marks} }

// Invalid returns an ErrInvalid.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// Identity returns an ErrIdentity.
func Identity(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrIdentity, fmt.Errorf(format, args...))
}
