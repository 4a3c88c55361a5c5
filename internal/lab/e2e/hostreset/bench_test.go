//go:build e2e

package hostreset

import (
	"testing"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// BenchmarkDrainedWorker times the calls of one removal: Inspect, then Reset.
// Run it with -test.benchtime 3x.
func BenchmarkDrainedWorker(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		lab.Use(b, "w1").Do("kubectl", "drain", "w1", "--force", "--ignore-daemonsets", "--delete-emptydir-data")
		req := reset.Request{Executor: connect(b, "w1", executor.SSHConfig{Host: lab.Address("w1")}), Options: kubespray}
		b.StartTimer()

		if _, err := reset.New().Inspect(b.Context(), req); err != nil {
			b.Fatal(err)
		}
		start := b.Elapsed()
		req.Progress = func(action string) { b.Logf("%.2f s: %s", (b.Elapsed() - start).Seconds(), action) }
		if _, err := reset.New().Reset(b.Context(), req); err != nil {
			b.Fatal(err)
		}
	}
}
