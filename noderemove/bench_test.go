package noderemove_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
)

// BenchmarkControlPlaneAmongManyNodes removes cp3 from a cluster of five Nodes, and from one of a
// thousand with fifty dead. Each command on a host takes 50 ms, and the API server 2 s to stop.
func BenchmarkControlPlaneAmongManyNodes(b *testing.B) {
	remove := func(workers, dead int) time.Duration {
		hosts := simcluster.Hosts(3, workers, 0)
		for i := range hosts {
			hosts[i].Address = fmt.Sprintf("127.10.%d.%d", 1+i/250, 1+i%250)
		}
		cluster, err := simcluster.New(simcluster.Config{Hosts: hosts})
		if err != nil {
			b.Fatal(err)
		}
		defer cluster.Close()
		for i := range dead {
			cluster.Host(fmt.Sprint("w", 1+i*workers/dead)).PowerOff()
		}
		cluster.Intercept(func(call simcluster.Call, do func() error) error {
			if call.Part == simcluster.PartHost {
				time.Sleep(50 * time.Millisecond)
			}
			return do()
		})
		began := time.Now()
		if _, err := cluster.NewPlan("cp3").WithRESTConfig(cluster.RESTConfig("cp1")).SkipConfirmation(true).Start(b.Context()).Wait(); err != nil {
			b.Fatal(err)
		}
		return time.Since(began)
	}
	var small, large time.Duration
	for b.Loop() {
		small, large = small+remove(2, 0), large+remove(997, 50)
	}
	b.ReportMetric(small.Seconds()/float64(b.N), "five-s")
	b.ReportMetric(large.Seconds()/float64(b.N), "thousand-s")
	b.ReportMetric(float64(large)/float64(small), "ratio")
	b.ReportMetric(0, "ns/op")
}
