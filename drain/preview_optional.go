package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/internal/text"
)

// Unchecked is a check that was left out, because it lacked a permission or an answer.
type Unchecked struct {
	// Subject is what was not checked, such as "the admission webhooks".
	Subject string
	// Permissions are what the check needs, if one of them was refused. Each is worded like the
	// arguments of kubectl auth can-i.
	Permissions []string
	// Reason says what went wrong, if no permission was refused.
	Reason string
}

// NotChecked returns the one finding that stands for all these checks. It is about no single node.
func NotChecked(checks ...Unchecked) Finding {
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
		messages = append(messages, "left out for lack of a permission: "+list(refused))
		remedies = append(remedies, "grant this user: "+list(permissions))
	}
	if len(failed) > 0 {
		messages = append(messages, "not checked for lack of an answer: "+list(failed))
		remedies = append(remedies, "try again, or check that yourself")
	}
	return Finding{Code: CodeNotChecked, Message: text.Line(strings.Join(messages, "; ")), Remedy: text.Line(strings.Join(remedies, "; "))}
}

// optionalPatience is the deadline of most optional reads. They run side by side.
const optionalPatience = 10 * time.Second

// optionalReads are the reads that a preview can do without. None of them fails it.
type optionalReads struct {
	ctx     context.Context
	running sync.WaitGroup

	mu     sync.Mutex
	missed []Unchecked
}

// start runs read in the background, and notes the subject as not checked if read fails or passes its
// deadline. Read must end with its context, and what it writes may be used only after wait.
func (r *optionalReads) start(subject string, deadline time.Duration, read func(context.Context) error, permissions ...string) {
	r.running.Go(func() {
		ctx, cancel := context.WithTimeout(r.ctx, deadline)
		defer cancel()
		missed := Unchecked{Subject: subject}
		switch err := read(ctx); {
		case err == nil:
			return
		case apierrors.IsForbidden(err) && len(permissions) > 0:
			missed.Permissions = permissions
		case ctx.Err() != nil:
			missed.Reason = fmt.Sprintf("it took more than %s", deadline)
		default:
			missed.Reason = err.Error()
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.missed = append(r.missed, missed)
	})
}

func (r *optionalReads) wait() []Unchecked {
	r.running.Wait()
	slices.SortFunc(r.missed, func(a, b Unchecked) int { return cmp.Compare(a.Subject, b.Subject) })
	return r.missed
}
