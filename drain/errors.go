package drain

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
)

var (
	// ErrForbidden means that the client lacks a permission, so retrying does not
	// help. A refusal by a webhook or an admission policy is not this error, but a
	// [CauseAdmission].
	ErrForbidden = api.ErrForbidden
	// ErrNodeReplaced means that the name now belongs to a Node with another UID,
	// which was not changed.
	ErrNodeReplaced = errors.New("the Node was replaced by another Node with the same name")
	// ErrNodeChanged means that the Node no longer has [Node.ResourceVersion], and was not changed.
	ErrNodeChanged = errors.New("the Node has changed since it was read")
	// ErrUncordoned means that the Node is schedulable, although [Request.RequireCordon] is set.
	ErrUncordoned = errors.New("the Node is no longer cordoned")

	errNoNode = errors.New("no node name was given")
)

// BlockedError says what was still on a node when a wait ended.
type BlockedError struct {
	Node     string
	Blockers []Blocker
	// Err is what ended the wait: the context's error, or the API's.
	Err error
}

// Error is one line that names each pod or volume and its cause. It is safe to
// print on a terminal.
func (e *BlockedError) Error() string {
	var reasons []string // in the order first seen
	subjects := map[string][]string{}
	for _, b := range e.Blockers {
		reason := fmt.Sprintf("%s: %s", b.Cause, b.Detail)
		if subjects[reason] == nil {
			reasons = append(reasons, reason)
		}
		subjects[reason] = append(subjects[reason], b.subject())
	}
	message := e.Node + " is not drained"
	if len(e.Blockers) > 0 && e.Blockers[0].Workload != "" {
		message = "the pods evicted from " + e.Node + " have not been replaced"
	}
	if e.Err != nil {
		message += " (" + e.Err.Error() + ")"
	}
	separator := ": "
	for _, reason := range reasons {
		message += fmt.Sprintf("%s%s [%s]", separator, strings.Join(subjects[reason], ", "), reason)
		separator = "; "
	}
	return text.Line(message)
}

func (e *BlockedError) Unwrap() error { return e.Err }

// String is one line with the pod or volume, the cause and the detail. It is
// safe to print on a terminal.
func (b Blocker) String() string {
	return text.Line(fmt.Sprintf("%s [%s: %s]", b.subject(), b.Cause, b.Detail))
}

func (b Blocker) subject() string { return cmp.Or(b.Volume, b.Workload, b.Pod.String()) }
