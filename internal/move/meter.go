package move

import (
	"fmt"
	"time"
)

const reportEvery = 5 * time.Second

// meter reports bytes, rate and time left as the work advances.
type meter struct {
	report          func(string)
	activity        string
	done, total     int64
	start, reported time.Time
}

func startMeter(report func(string), activity string, total int64) *meter {
	if total > 0 {
		report(activity + " " + formatSize(total))
	}
	return &meter{report: report, activity: activity, total: total, start: time.Now(), reported: time.Now()}
}

func (m *meter) add(bytes int64) {
	m.done += bytes
	if time.Since(m.reported) >= reportEvery {
		m.report(m.activity + " " + describeProgress(m.done, m.total, time.Since(m.start)))
		m.reported = time.Now()
	}
}

func (m *meter) Write(p []byte) (int, error) {
	m.add(int64(len(p)))
	return len(p), nil
}

func describeProgress(done, total int64, spent time.Duration) string {
	if done <= total/100 { // too little to tell a rate from
		return formatSize(done) + " of " + formatSize(total)
	}
	total = max(total, done) // files may have grown
	rate := float64(done) / spent.Seconds()
	left := time.Duration(float64(total-done)/rate) * time.Second
	return fmt.Sprintf("%s of %s, %s/s, %s left", formatSize(done), formatSize(total), formatSize(int64(rate)), left)
}

// formatSize is like "1.5 GiB".
func formatSize(bytes int64) string {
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
