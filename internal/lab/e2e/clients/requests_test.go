//go:build e2e

package clients

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/kubenoderemove/kube-noderemove/internal/lab"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func asItComes(b *noderemove.Builder) *noderemove.Builder { return b }

func oneByOne(b *noderemove.Builder) *noderemove.Builder {
	return b.Serial(1)
}

// allOnTheTarget holds Services that have no replica on any other node.
var allOnTheTarget = trial{targets: []string{"w1"}, spare: "w2", apps: []app{
	{name: "single", replicas: 1}, {name: "budgeted", replicas: 1, budget: true}, {name: "triple", replicas: 3},
}}

func TestSlowNoRequestFailsDuringASurge(t *testing.T) {
	l := lab.Use(t)
	seen, _ := allOnTheTarget.run(t, l, allOnTheTarget.ours(l, asItComes))
	for name, got := range seen {
		if t.Logf("%s: %s", name, got); got.failed > 0 || got.sent < 100 {
			t.Fail()
		}
	}
}

func BenchmarkSurge(b *testing.B) { besideKubectl(b, allOnTheTarget, asItComes) }

// The lab has two workers, so cp3 plays the third.
func BenchmarkTwoWorkersOfThree(b *testing.B) {
	besideKubectl(b, trial{targets: []string{"w1", "w2"}, spare: "cp3", apps: []app{{name: "pair", replicas: 2}}}, oneByOne)
}

func besideKubectl(b *testing.B, t trial, options func(*noderemove.Builder) *noderemove.Builder) {
	l := lab.Use(b)
	total := scores{}
	measure := func(tool string, empty func(context.Context) error) {
		seen, _ := t.run(b, l, empty)
		for _, a := range t.apps {
			total.add(b, tool+"-"+a.name, seen[a.name])
		}
	}
	for b.Loop() {
		measure("ours", t.ours(l, options))
		measure("kubectl", t.kubectl(b))
	}
	total.report(b)
}

// BenchmarkTwentyDeployments compares the time to surge twenty Deployments of one replica with that for one.
func BenchmarkTwentyDeployments(b *testing.B) {
	l := lab.Use(b)
	timed := func(deployments int) time.Duration {
		t := trial{targets: []string{"w1"}, spare: "w2", unwatched: true}
		for i := range deployments {
			t.apps = append(t.apps, app{name: fmt.Sprint("app-", i), replicas: 1})
		}
		_, took := t.run(b, l, t.ours(l, asItComes))
		return took
	}
	var one, twenty time.Duration
	for b.Loop() {
		one += timed(1)
		twenty += timed(20)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(one.Seconds()/float64(b.N), "one-s")
	b.ReportMetric(twenty.Seconds()/float64(b.N), "twenty-s")
	b.ReportMetric(twenty.Seconds()/one.Seconds(), "times-longer")
}

// BenchmarkControlPlane reads an object through the Service "kubernetes", as a pod on w2 would, while
// cp3 is removed and reset. kubectl has no such command to compare with.
func BenchmarkControlPlane(b *testing.B) {
	total := scores{}
	for b.Loop() {
		l := lab.Use(b, "cp3")
		identity, err := rest.TLSConfigFor(l.RESTConfig("cp1"))
		if err != nil {
			b.Fatal(err)
		}
		identity.NextProtos = nil
		url := "https://" + net.JoinHostPort(clusterIP(b, l.Client("cp1"), "kubernetes"), "443") + "/api/v1/namespaces/default"
		stop := steadily(l, clientOn(b, "w2", identity), url)
		err = lab.Attempt(b.Context(), l.Plan("cp3"))
		// A server that was killed stays an endpoint until its lease expires.
		time.Sleep(20 * time.Second)
		if total.add(b, "ours", stop()); err != nil {
			b.Fatal(err)
		}
	}
	total.report(b)
}
