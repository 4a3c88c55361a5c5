package input

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachLimitIsNamedAndTheRefusalStays(t *testing.T) {
	for want, amount := range map[string]Amount{"64 MiB read": {Read: 33 << 20}, "512 MiB produced": {Produced: 257 << 20}, "1000000 files": {Files: 500_001}} {
		b := New()
		if err := b.Draw(amount); err != nil {
			t.Fatal(err)
		}
		if err := b.Draw(amount); !errors.Is(err, ErrBudget) || !strings.Contains(err.Error(), want) || !errors.Is(b.Err(), err) {
			t.Errorf("got %v and then %v, want %q", err, b.Err(), want)
		}
	}
}

func TestBorrowedMemoryCountsUntilItIsReleased(t *testing.T) {
	b := New()
	all := b.Left().Produced
	release, err := b.Borrow(all)
	if err != nil || b.Left().Produced != 0 {
		t.Fatal(err, b.Left())
	}
	release()
	if err := b.Fits(all); err != nil || b.Left().Produced != all {
		t.Error(err, b.Left())
	}
}

func TestOnlyWorkUsesUpTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New()
		time.Sleep(time.Hour)
		stop := b.Start()
		time.Sleep(time.Minute)
		stop()
		time.Sleep(time.Hour)
		if left := b.Left().Time; left != 4*time.Minute {
			t.Fatalf("%s are left", left)
		}

		never, began := make(chan int), time.Now()
		defer close(never)
		time.AfterFunc(time.Minute, func() {
			if got := b.Pending(time.Second); got != "pipe" {
				t.Errorf("it waits for %q", got)
			}
		})
		_, err := await(t.Context(), b, "pipe", func() (int, error) { return <-never, nil })
		if !errors.Is(err, ErrBudget) || !strings.Contains(err.Error(), "5m0s") || time.Since(began) != 4*time.Minute || b.Pending(0) != "" {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}
