package noderemove

import (
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// errorCodes are tried in order, so a narrow cause comes before a wide one.
var errorCodes = []struct {
	code    string
	matches func(error) bool
}{
	{"interrupted", is(context.Canceled)},
	{"not-confirmed", is(ErrNotConfirmed)},
	{"unknown-name", as[*UnknownNameError]},
	{"invalid", is(ErrInvalid)},
	{"cannot-undo", is(ErrCannotUndo)},
	{"fail-on-warnings", is(ErrWarnings)},
	{"lock", is(ErrLock)},
	{"node-replaced", is(ErrNodeReplaced, drain.ErrNodeReplaced)},
	{"uncordoned", is(ErrUncordoned, drain.ErrUncordoned)},
	{"plan-outdated", is(ErrPlanOutdated)},
	{"permission", is(ErrPermission, drain.ErrForbidden)},
	{"permission", apierrors.IsForbidden},
	{"identity", is(ErrIdentity, etcdmember.ErrAmbiguous)},
	{"node-unreachable", is(ErrNodeUnreachable)},
	{"last-control-plane", is(ErrLastControlPlane)},
	{"depended-on", is(ErrDependedOn)},
	{"quorum", is(etcdmember.ErrWouldLoseQuorum, etcdmember.ErrQuorumLost, etcdmember.ErrLastVoter)},
	{"drain-blocked", as[*drain.BlockedError]},
	{"host-key", is(executor.ErrUnknownHostKey)},
	{"host-denied", is(executor.ErrDenied)},
	{"host-unreachable", is(executor.ErrUnreachable, executor.ErrConnectionLost)},
	{"reset-refused", is(reset.ErrRefused)},
	{"reset-failed", as[*reset.ActionError]},
	{"reset-failed", as[*reset.LeftoversError]},
	{"unsupported", is(errors.ErrUnsupported)},
	{"timeout", is(ErrGaveUp, context.DeadlineExceeded)},
}

// ErrorCode returns a code for the cause of an error that programs can store
// and compare, such as "drain-blocked". It returns "other" for a cause that has
// no code, and "" for nil. Codes are stable, and later versions may add some.
// For several errors, call it on each [StepError].
func ErrorCode(err error) string {
	if err == nil {
		return ""
	}
	for _, row := range errorCodes {
		if row.matches(err) {
			return row.code
		}
	}
	return "other"
}

func is(causes ...error) func(error) bool {
	return func(err error) bool {
		return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
	}
}

func as[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
