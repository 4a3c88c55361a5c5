package preview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/internal/finding"
)

// optionalTimeout is the deadline of most optional reads. They run side by side.
const optionalTimeout = 10 * time.Second

// optionalReads are the reads that a preview can do without. None of them fails it.
type optionalReads struct {
	ctx     context.Context
	running sync.WaitGroup

	mu     sync.Mutex
	missed []finding.Skipped
}

// start runs read in the background, and notes the subject as not checked if read fails or passes its
// deadline. Read must end with its context, and what it writes may be used only after wait.
func (r *optionalReads) start(subject string, deadline time.Duration, read func(context.Context) error, permissions ...string) {
	r.running.Go(func() {
		ctx, cancel := context.WithTimeout(r.ctx, deadline)
		defer cancel()
		r.note(subject, read(ctx), deadline, permissions...)
	})
}

// note records how a read has ended.
func (r *optionalReads) note(subject string, err error, deadline time.Duration, permissions ...string) {
	missed := finding.Skipped{Subject: subject}
	switch {
	case err == nil:
		return
	case apierrors.IsForbidden(err):
		missed.Permissions = permissions
	case errors.Is(err, context.DeadlineExceeded):
		missed.Reason = fmt.Sprintf("it took more than %s", deadline)
	default:
		missed.Reason = err.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.missed = append(r.missed, missed)
}

func (r *optionalReads) wait() []finding.Skipped {
	r.running.Wait()
	slices.SortFunc(r.missed, func(a, b finding.Skipped) int { return cmp.Compare(a.Subject, b.Subject) })
	return r.missed
}
