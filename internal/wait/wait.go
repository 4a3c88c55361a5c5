// Package wait has waits that end on cancellation. Any package may import it, as it imports only
// the standard library.
package wait

import (
	"context"
	"time"
)

// Sleep waits for d, or until ctx ends. It returns the cause if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return context.Cause(ctx)
}
