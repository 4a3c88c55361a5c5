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
	ErrIdentity         = errors.New("the machine's identity is in doubt")
	ErrLastControlPlane = errors.New("no other control plane is serving")
	ErrDependedOn       = errors.New("the target is still needed")
)

// Invalid returns an ErrInvalid.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// Identity returns an ErrIdentity.
func Identity(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrIdentity, fmt.Errorf(format, args...))
}
