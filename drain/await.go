package drain

import (
	"cmp"
	"context"
	"time"
)

// await calls look whenever the view changes, and every second, until it finds nothing left.
func await(ctx context.Context, req Request, v *view, look func() ([]Blocker, error)) error {
	progress := &reporter{report: req.Progress}
	var state Progress
	blocked := func(err error) error {
		progress.flush(state)
		return &BlockedError{Node: req.Node.Name, Blockers: state.Blockers, Err: err}
	}
	for {
		started, fault := v.state()
		pause := time.Second
		if started && !final(fault) {
			left, err := look()
			// The deadline must not hide the fault that kept the watches from working.
			if ctx.Err() == nil || fault == nil {
				fault = cmp.Or(err, fault)
			}
			if err == nil || len(left) > 0 {
				state = Progress{Left: len(left), Total: max(state.Total, len(left)), Blockers: left}
			}
			if err == nil && len(left) == 0 {
				progress.flush(state)
				return nil
			}
			pause = progress.offer(func() Progress { return state })
		}
		if final(fault) {
			return blocked(fault)
		}
		select {
		case <-ctx.Done():
			return blocked(ended(ctx, fault))
		case <-v.changed:
		case <-time.After(pause):
		}
	}
}
