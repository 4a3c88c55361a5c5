package api

import (
	"errors"
	"io"
	"net"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Answer is the meaning of the API's reply to a request.
type Answer int

// The answers.
const (
	Accepted Answer = iota
	Failed
	Overloaded
	Forbidden
	Outdated // the pod has gone, or its name has passed to another
	HeldByBudget
	HeldBySeveralBudgets
	RefusedByAdmission
	WebhookDown
	NamespaceEnding
)

// Classify is the one place that depends on the server's wording, where the code alone is ambiguous:
// a webhook can choose any code, and two budgets give a bare 500.
func Classify(err error) Answer {
	if err == nil {
		return Accepted
	}
	var apiErr apierrors.APIStatus
	if !errors.As(err, &apiErr) {
		return Failed
	}
	status := apiErr.Status()
	says := func(words string) bool { return strings.Contains(status.Message, words) }
	switch {
	case says("admission webhook") && says("denied the request"), says("ValidatingAdmissionPolicy") && says("denied request"):
		return RefusedByAdmission
	case says("failed calling webhook"):
		return WebhookDown
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return NamespaceEnding
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause),
		apierrors.IsTooManyRequests(err) && says("disruption budget"),
		apierrors.IsForbidden(err) && status.Details != nil && status.Details.Kind == "poddisruptionbudget":
		return HeldByBudget
	case says("more than one PodDisruptionBudget"):
		return HeldBySeveralBudgets
	case apierrors.IsTooManyRequests(err):
		return Overloaded
	case apierrors.IsForbidden(err):
		return Forbidden
	case kube.IsGone(err), apierrors.IsConflict(err) && !apierrors.IsUnexpectedServerError(err):
		return Outdated
	}
	return Failed
}

// IsFromBudget reports whether PodDisruptionBudgets have refused an eviction.
func (a Answer) IsFromBudget() bool { return a == HeldByBudget || a == HeldBySeveralBudgets }

func connectionFailed(err error) bool {
	var netErr net.Error
	return errors.As(err, &netErr) || errors.Is(err, io.ErrUnexpectedEOF) ||
		utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err)
}

// RetryAfter returns the pause that the server has asked for.
func RetryAfter(err error) time.Duration {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	return time.Duration(seconds) * time.Second
}

// ErrForbidden is a 403 that comes from a lack of permission.
var ErrForbidden = errors.New("permission denied")

var errFinal = errors.New("waiting does not help")

// Final marks an error, which may be nil, as one that ends a wait before its deadline.
func Final(err error) error {
	if err == nil {
		return nil
	}
	return reason.Mark(err, errFinal)
}

// IsFinal reports whether [Final] has marked an error.
func IsFinal(err error) bool { return errors.Is(err, errFinal) }
