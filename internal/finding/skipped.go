package finding

import (
	"fmt"
	"slices"
	"strings"
)

// Skipped is a check that lacked a permission or an answer.
type Skipped struct {
	// Subject is what was not checked, such as "the admission webhooks".
	Subject string
	// Permissions are what the check needs, if one of them was refused. Each is written like the
	// arguments of kubectl auth can-i.
	Permissions []string
	// Reason says what went wrong, if no permission was refused.
	Reason string
}

// LacksPermission is false for a check that got no answer.
func (s Skipped) LacksPermission() bool { return len(s.Permissions) > 0 }

// OfSkipped returns one finding that names all the skipped checks, or none if there are none.
func OfSkipped(checks []Skipped) []Finding {
	var refused, failed, permissions, messages, remedies []string
	for _, check := range checks {
		if check.LacksPermission() {
			refused = append(refused, check.Subject)
			permissions = append(permissions, check.Permissions...)
		} else {
			failed = append(failed, fmt.Sprintf("%s (%s)", check.Subject, check.Reason))
		}
	}
	list := func(items []string) string {
		return strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ", ")
	}
	if len(refused) > 0 {
		messages = append(messages, "not checked because a permission is missing: "+list(refused))
		remedies = append(remedies, "grant this user: "+list(permissions))
	}
	if len(failed) > 0 {
		messages = append(messages, "not checked because there was no answer: "+list(failed))
		remedies = append(remedies, "try again, or check this yourself")
	}
	if len(messages) == 0 {
		return nil
	}
	return []Finding{New(NotChecked, "%s", strings.Join(messages, "; ")).WithRemedy("%s", strings.Join(remedies, "; "))}
}
