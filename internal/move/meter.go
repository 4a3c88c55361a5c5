package move

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const reportEvery = 5 * time.Second

// meter reports bytes, rate and time left until it is stopped.
type meter struct {
	done atomic.Int64
	stop func()
}

func startMeter(report func(string), activity string, total int64) *meter {
	m, start, stopped := &meter{}, time.Now(), make(chan struct{})
	report(activity + " " + Size(total))
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(reportEvery):
				report(activity + " " + describeProgress(m.done.Load(), total, time.Since(start)))
			}
		}
	})
	m.stop = func() {
		close(stopped)
		reporter.Wait()
	}
	return m
}

func (m *meter) add(bytes int64) { m.done.Add(bytes) }

func (m *meter) Write(p []byte) (int, error) {
	m.add(int64(len(p)))
	return len(p), nil
}

func describeProgress(done, total int64, spent time.Duration) string {
	if done == 0 {
		return Size(total)
	}
	total = max(total, done) // files may have grown
	rate := float64(done) / spent.Seconds()
	left := time.Duration(float64(total-done)/rate) * time.Second
	return fmt.Sprintf("%s of %s, %s/s, %s left", Size(done), Size(total), Size(int64(rate)), left)
}

// Size is like "1.5 GiB".
func Size(bytes int64) string {
	size, unit := float64(bytes), ""
	for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if size >= 1024 {
			size, unit = size/1024, larger
		}
	}
	if unit == "" {
		return fmt.Sprintf("%d B", bytes)
	}
	return fmt.Sprintf("%.1f %s", size, unit)
}
