package reset

import (
	"errors"
	"fmt"

	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

// ErrRefused matches every [*RefusedError].
var ErrRefused = errors.New("reset refused")

// RefusedError says why a reset will not start. Nothing has changed, and trying again does not help.
type RefusedError struct {
	// Path is the path that caused the refusal, if there is one.
	Path   string
	Reason string
}

func (e *RefusedError) Error() string { return text.Line("reset refused: " + e.Reason) }

// Unwrap returns [ErrRefused].
func (e *RefusedError) Unwrap() error { return ErrRefused }

func refuse(path, format string, args ...any) error {
	return &RefusedError{Path: path, Reason: fmt.Sprintf(format, args...)}
}

// ActionError names the action at which a reset stopped. No later action has run.
type ActionError struct {
	Action string
	Err    error
}

func (e *ActionError) Error() string { return text.Line(fmt.Sprintf("%s: %v", e.Action, e.Err)) }

// Unwrap returns the cause.
func (e *ActionError) Unwrap() error { return e.Err }

// MountError names mounts that block a reset. Their data has not been touched.
type MountError struct {
	Paths []string
	// Hung means that the file system did not answer in time. Otherwise it is in use, or was
	// mounted while the reset ran.
	Hung bool
}

func (e *MountError) Error() string {
	if e.Hung {
		return text.Line("no answer from the mount at " + text.Some(e.Paths, 5) + ": restore its server or reboot the host, then run again")
	}
	return text.Line("still mounted: " + text.Some(e.Paths, 5) + ": stop the processes that use it, then run again")
}

// LeftoversError lists what is still on a host after the actions that should
// have removed it.
type LeftoversError struct {
	Leftovers []string
}

func (e *LeftoversError) Error() string {
	return text.Line("left on the host: " + text.Some(e.Leftovers, 10))
}
