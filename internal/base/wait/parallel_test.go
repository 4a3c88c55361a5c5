package wait

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func answer(ctx context.Context, host string) (string, error) {
	switch host {
	case "silent":
		<-ctx.Done()
		return "", ctx.Err()
	case "refusing":
		return "", io.EOF
	case "late":
		<-ctx.Done()
	}
	return host, nil
}

func TestOnlyASilentCandidateCostsItsHeadStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		got, err := ForFirst(t.Context(), []string{"refusing", "silent", "good"}, time.Second, answer, nil)
		if got != "good" || err != nil || time.Since(start) != time.Second {
			t.Errorf("got %q, %v after %s", got, err, time.Since(start))
		}
	})
}

func TestALateSuccessIsDiscarded(t *testing.T) {
	var discarded string
	got, _ := ForFirst(t.Context(), []string{"late", "good"}, 0, answer, func(s string) { discarded = s })
	if got != "good" || discarded != "late" {
		t.Errorf("got %q and discarded %q", got, discarded)
	}
}

func TestEveryFailureIsKept(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := ForFirst(ctx, []string{"refusing", "silent"}, 0, answer, nil)
	if !errors.Is(err, io.EOF) || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
