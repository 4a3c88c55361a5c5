//go:build e2e

package controlplane_test

import (
	"context"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/lab"
)

// BenchmarkWriteGap removes cp1 while it leads etcd, and reports the longest time that a steady
// writer on cp2 went without a write.
func BenchmarkWriteGap(b *testing.B) {
	measure := func(remove func(b *testing.B, l *lab.Lab, leader uint64)) func(*testing.B) {
		return func(b *testing.B) {
			var worst time.Duration
			for b.Loop() {
				l := lab.Use(b, "cp1")
				leader := makeLeader(b, l, "cp1")
				client := etcdClient(b, "cp2")
				write := func(ctx context.Context) error {
					_, err := client.Put(ctx, "steady-writer", "x")
					return err
				}
				l.Eventually("the writer has connected", func() error { return write(b.Context()) })
				stop := longestGap(100*time.Millisecond, write)
				remove(b, l, leader)
				l.Eventually("etcd takes writes again", func() error { return write(b.Context()) })
				worst = max(worst, stop())
			}
			b.ReportMetric(worst.Seconds(), "gap-s")
			b.ReportMetric(0, "ns/op")
		}
	}
	b.Run("whole removal", measure(func(_ *testing.B, l *lab.Lab, _ uint64) { l.Remove(l.Plan("cp1")) }))
	b.Run("no handover", measure(func(b *testing.B, l *lab.Lab, leader uint64) {
		client, err := etcdmember.New(etcdmember.Config{Endpoints: []string{etcdURL("cp2")}, TLS: etcdTLS(b)})
		if err != nil {
			b.Fatal(err)
		}
		l.Eventually("the leader is removed", func() error {
			return client.Remove(b.Context(), etcdmember.Request{Member: etcdmember.ID(leader)})
		})
	}))
}

// BenchmarkDeadMember times Build and Run for a control plane that has lost power.
func BenchmarkDeadMember(b *testing.B) {
	for b.Loop() {
		b.StopTimer()
		l := lab.Use(b, "cp3")
		l.Do("stop", "cp3")
		l.Do("kubectl", "wait", "node/cp3", "--for=condition=Ready=Unknown", "--timeout=150s")
		b.StartTimer()
		l.Remove(l.Plan("cp3").ResetNodes(false).AllowUngracefulRemoval(true))
	}
}
