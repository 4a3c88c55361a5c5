package drain

import (
	"slices"
	"time"
)

// progressGap merges the changes of a busy drain, in which hundreds come in a second.
const progressGap = 200 * time.Millisecond

// reporter passes on progress when it has changed.
type reporter struct {
	report func(Progress)
	last   Progress
	looked time.Time
}

// offer reports the current state, unless it has just looked. It returns when to offer again.
func (r *reporter) offer(current func() Progress) time.Duration {
	if wait := progressGap - time.Since(r.looked); wait > 0 {
		return wait
	}
	if r.report != nil {
		r.flush(current())
		r.looked = time.Now()
	}
	// Time alone changes a cause: a pod becomes overdue.
	return time.Second
}

func (r *reporter) flush(p Progress) {
	if r.report == nil || p.Left == r.last.Left && p.Total == r.last.Total && slices.Equal(p.Blockers, r.last.Blockers) {
		return
	}
	r.last = p
	p.Blockers = slices.Clone(p.Blockers)
	r.report(p)
}
