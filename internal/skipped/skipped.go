// Package skipped gathers the checks that lacked a permission or an answer, so that one finding
// can name them all, whichever package made them.
package skipped

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// Check is a check that was skipped.
type Check struct {
	// Subject is what was not checked, such as "the admission webhooks".
	Subject string
	// Permissions are what the check needs, if one of them was refused. Each is written like the
	// arguments of kubectl auth can-i.
	Permissions []string
	// Reason says what went wrong, if no permission was refused.
	Reason string
}

type contextKey struct{}

// Collect returns a context under which [Note] appends to checks. It is for one call at a time.
func Collect(ctx context.Context, checks *[]Check) context.Context {
	return context.WithValue(ctx, contextKey{}, checks)
}

// Note passes checks to the caller of [Collect], if there is one.
func Note(ctx context.Context, checks []Check) {
	if all, ok := ctx.Value(contextKey{}).(*[]Check); ok {
		*all = append(*all, checks...)
	}
}

// Describe returns the text of the finding for these checks.
func Describe(checks []Check) (message, remedy string) {
	var refused, failed, permissions, remedies []string
	for _, check := range checks {
		if len(check.Permissions) > 0 {
			refused, permissions = append(refused, check.Subject), append(permissions, check.Permissions...)
		} else {
			failed = append(failed, fmt.Sprintf("%s (%s)", check.Subject, check.Reason))
		}
	}
	list := func(items []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ", ")
	}
	var messages []string
	if len(refused) > 0 {
		messages = append(messages, "not checked because a permission is missing: "+list(refused))
		remedies = append(remedies, "grant this user: "+list(permissions))
	}
	if len(failed) > 0 {
		messages = append(messages, "not checked because there was no answer: "+list(failed))
		remedies = append(remedies, "try again, or check this yourself")
	}
	return text.Line(strings.Join(messages, "; ")), text.Line(strings.Join(remedies, "; "))
}
