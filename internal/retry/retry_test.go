package retry

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestUntilEndsOnTimeWithTheLastRealReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, tries := time.Now(), 0
		err := Until(t.Context(), time.Minute, time.Second, func(ctx context.Context) error {
			if tries++; tries < 3 {
				return io.EOF
			}
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, io.EOF) || time.Since(start) != time.Minute {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
}

func TestAPIRepeatsOnlyWhatMayPass(t *testing.T) {
	for name, tc := range map[string]struct {
		err   error
		tries int
	}{
		"a dropped connection": {io.EOF, apiTries},
		"a server's fault":     {apierrors.NewInternalError(io.EOF), apiTries},
		"a bad request":        {apierrors.NewBadRequest("no"), 1},
		"a final error":        {Final(io.EOF), 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			if err := API(t.Context(), func(context.Context) error { tries++; return tc.err }); err == nil || tries != tc.tries {
				t.Errorf("%s: %v after %d tries, want %d", name, err, tries, tc.tries)
			}
		})
	}
}
