package ansibletest

import (
	"flag"
	"runtime/metrics"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/base/input"
)

// smallAmount limits the time only while fuzzing, so that no ordinary test depends on the machine's load.
func smallAmount() input.Amount {
	small := input.Amount{Read: 2 << 20, Produced: 16 << 20, Files: 10_000, Time: time.Hour}
	if flag.Lookup("test.fuzz").Value.String() != "" {
		small.Time = 5 * time.Second
	}
	return small
}

// SmallBudget is quick to use up.
func SmallBudget() *input.Budget { return input.Limited(smallAmount()) }

// WithinBudget is for fuzz targets. It gives a reader a small budget, and fails the test if the
// reader takes more time or memory than that, whether or not it refuses its input in the end.
func WithinBudget(t *testing.T, read func(*input.Budget)) {
	t.Helper()
	// Allocations include garbage, which the budget does not count.
	const garbage = 8
	small, b, before := smallAmount(), SmallBudget(), allocated()
	stop := b.Start()
	read(b)
	stop()
	if over := -b.Left().Time; over >= 0 {
		t.Errorf("it took %s, and the budget is %s", small.Time+over, small.Time)
	}
	if bytes := allocated() - before; bytes > uint64(garbage*small.Produced) {
		t.Errorf("it allocated %d MiB, and the budget is %d MiB", bytes>>20, small.Produced>>20)
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
