package drain

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// answer is the meaning of the API's reply to a request.
type answer int

const (
	accepted answer = iota
	failed
	overloaded
	forbidden
	outdated // the pod has gone, or its name has passed to another
	heldByBudget
	heldBySeveralBudgets
	refusedByAdmission
	webhookDown
	namespaceEnding
)

// classify is the one place that depends on the server's wording, where the code alone is ambiguous:
// a webhook can choose any code, and two budgets give a bare 500.
func classify(err error) answer {
	if err == nil {
		return accepted
	}
	var apiErr apierrors.APIStatus
	if !errors.As(err, &apiErr) {
		return failed
	}
	status := apiErr.Status()
	says := func(words string) bool { return strings.Contains(status.Message, words) }
	switch {
	case says("admission webhook") && says("denied the request"), says("ValidatingAdmissionPolicy") && says("denied request"):
		return refusedByAdmission
	case says("failed calling webhook"):
		return webhookDown
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return namespaceEnding
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause),
		apierrors.IsTooManyRequests(err) && says("disruption budget"),
		apierrors.IsForbidden(err) && status.Details != nil && status.Details.Kind == "poddisruptionbudget":
		return heldByBudget
	case says("more than one PodDisruptionBudget"):
		return heldBySeveralBudgets
	case apierrors.IsTooManyRequests(err):
		return overloaded
	case apierrors.IsForbidden(err):
		return forbidden
	case apierrors.IsNotFound(err), apierrors.IsConflict(err):
		return outdated
	}
	return failed
}

func connectionFailed(err error) bool {
	var netErr net.Error
	return errors.As(err, &netErr) || errors.Is(err, io.ErrUnexpectedEOF) ||
		utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err)
}

// isTemporary reports whether the same request may succeed in a moment.
func isTemporary(err error) bool {
	var apiErr apierrors.APIStatus
	if !errors.As(err, &apiErr) {
		return connectionFailed(err)
	}
	answer := classify(err)
	return answer == overloaded || answer == webhookDown || apierrors.IsConflict(err) ||
		answer == forbidden && !errors.Is(err, ErrForbidden) ||
		answer == failed && apiErr.Status().Code >= http.StatusInternalServerError
}

// final reports whether an error ends a wait before its deadline.
func final(err error) bool {
	return errors.Is(err, ErrForbidden) || errors.Is(err, ErrNodeReplaced) || errors.Is(err, ErrUncordoned)
}

// absent reports whether the API server itself said that an object does not exist. A proxy that has
// lost its route answers 404 too.
func absent(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}

// explain adds to an error's message the causes that the server gave beside it.
func explain(err error) string {
	message := err.Error()
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		message += " " + cause.Message
	}
	return message
}
