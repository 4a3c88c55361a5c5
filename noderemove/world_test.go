package noderemove_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800) // thousands of short-lived clusters, on a small heap
	// No test asks a real name server. The first lookup makes a channel, which must not belong to one test's clock.
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }}
	_, _ = net.DefaultResolver.LookupHost(context.Background(), "first.invalid")
	m.Run()
	// The peers of an embedded etcd keep their connections until a read times out, seconds after it has stopped.
	if err := wait.Until(context.Background(), 30*time.Second, time.Second, func(context.Context) error { return goleak.Find() }); err != nil {
		log.Fatal(err)
	}
}

// world is a simulated cluster. Whatever a test does in it, a broken promise fails that test.
type world struct {
	*testing.T
	*simcluster.Cluster
	waived []simcluster.Promise
	events []noderemove.Event
}

// usual is cp1, cp2 and cp3 with etcd, which cp1 leads, and the workers w1 and w2.
var usual simcluster.Config

func sized(controlPlanes, workers, etcdOnly int) simcluster.Config {
	return simcluster.Config{Hosts: simcluster.Hosts(controlPlanes, workers, etcdOnly)}
}

// simulate runs a subtest on a clock of its own, so the real defaults of every wait are tested.
func simulate(t *testing.T, name string, cfg simcluster.Config, test func(*world)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) { test(newWorld(t, cfg)) })
	})
}

func newWorld(t *testing.T, cfg simcluster.Config) *world {
	cluster, err := simcluster.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	w := &world{T: t, Cluster: cluster}
	t.Cleanup(func() {
		defer cluster.Close()
		for _, breach := range cluster.Breaches() {
			if !slices.Contains(w.waived, breach.Promise) {
				t.Errorf("broken promise: %s: %s", breach.Promise, breach.How)
			}
		}
		for _, h := range cluster.Inventory() {
			if _, open := cluster.Host(h.Name).Logins(); open != 0 {
				t.Errorf("%d connections to %s are left open", open, h.Name)
			}
		}
	})
	return w
}

func (w *world) waive(promises ...simcluster.Promise) { w.waived = append(w.waived, promises...) }

// plan has a kubeconfig that names cp1, and no inventory.
func (w *world) plan(names ...string) *noderemove.Builder {
	return w.unconnected(names...).WithRESTConfig(w.RESTConfig("cp1"))
}

// asking is plan for a person who has yet to see it, so Build shows losses and does not refuse them.
func (w *world) asking(names ...string) *noderemove.Builder {
	return w.plan(names...).SkipConfirmation(false).WithConfirmer(noderemove.Prompt(strings.NewReader("yes\n"), io.Discard))
}

// described has an inventory as well.
func (w *world) described(names ...string) *noderemove.Builder {
	return w.plan(names...).WithHosts(w.Inventory()...)
}

// inventoryOnly reads admin.conf and tunnels.
func (w *world) inventoryOnly(names ...string) *noderemove.Builder {
	return w.unconnected(names...).WithHosts(w.Inventory()...)
}

func (w *world) unconnected(names ...string) *noderemove.Builder {
	w.Leaving(names...)
	return w.NewPlan(names...).SkipConfirmation(true).WithEventHandler(func(e noderemove.Event) { w.events = append(w.events, e) })
}

// inventoryWith returns the inventory, with one host described otherwise.
func (w *world) inventoryWith(name string, edit func(*noderemove.Host)) []noderemove.Host {
	hosts := w.Inventory()
	edit(&hosts[slices.IndexFunc(hosts, func(h noderemove.Host) bool { return h.Name == name })])
	return hosts
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) build(b *noderemove.Builder) *noderemove.Plan {
	w.Helper()
	plan, err := b.Build(w.Context())
	w.must(err)
	return plan
}

func (w *world) run(b *noderemove.Builder) (*noderemove.Report, error) {
	w.Helper()
	return w.build(b).Run(w.Context())
}

func (w *world) succeeds(b *noderemove.Builder) *noderemove.Report {
	w.Helper()
	report, err := w.run(b)
	w.must(err)
	for _, target := range report.Targets {
		if !target.Complete {
			w.Errorf("no error, but %s is not complete: %+v", target.Name, target.Steps)
		}
	}
	return report
}

// fails expects Build to pass and Run to fail. A nil reason stands for any.
func (w *world) fails(b *noderemove.Builder, reason error, words ...string) *noderemove.Report {
	w.Helper()
	report, err := w.run(b)
	w.wantError(err, reason, words...)
	return report
}

// refuses expects Build to fail, without a single write.
func (w *world) refuses(b *noderemove.Builder, reason error, words ...string) {
	w.Helper()
	_ = w.refusal(b, reason, words...)
}

// refusal is refuses for a test that looks further into the error.
func (w *world) refusal(b *noderemove.Builder, reason error, words ...string) error {
	w.Helper()
	before := len(w.writes())
	_, err := b.Build(w.Context())
	w.wantError(err, reason, words...)
	wantList(w, "writes", w.writes()[before:])
	return err
}

func (w *world) wantError(err, reason error, words ...string) {
	w.Helper()
	if err == nil || reason != nil && !errors.Is(err, reason) {
		w.Fatalf("got the error %v, want %v %q", err, reason, words)
	}
	w.mentions(err.Error(), words...)
}

// mentions pays no heed to where lines are wrapped.
func (w *world) mentions(text string, words ...string) {
	w.Helper()
	for _, word := range words {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), word) {
			w.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func wantList[T comparable](w *world, what string, got []T, want ...T) {
	w.Helper()
	if !slices.Equal(got, want) {
		w.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (w *world) wantMembers(names ...string) {
	w.Helper()
	for _, e := range w.Etcd {
		wantList(w, "etcd members", e.Members(), names...)
	}
}

// writes leaves out the lock.
func (w *world) writes() (writes []string) {
	for _, call := range w.Calls() {
		if call.Write && !strings.Contains(call.What, "leases") {
			writes = append(writes, call.String())
		}
	}
	return writes
}

func (w *world) count(words string) (n int) {
	for _, call := range w.Calls() {
		if strings.Contains(call.String(), words) {
			n++
		}
	}
	return n
}

// inOrder expects the first call with each of these words to come in this order.
func (w *world) inOrder(words ...string) {
	w.Helper()
	last := -1
	for _, word := range words {
		i := slices.IndexFunc(w.Calls(), func(c simcluster.Call) bool { return strings.Contains(c.String(), word) })
		if i <= last {
			w.Fatalf("%q is missing or too early in:\n%s", word, strings.Join(w.writes(), "\n"))
		}
		last = i
	}
}

// gone expects hosts without Node, member, kubelet or file.
func (w *world) gone(names ...string) {
	w.Helper()
	for _, name := range names {
		h := w.Host(name)
		if m := h.Machine(); h.Node() != nil || m.Kubelet || len(m.Files) > 0 || slices.Contains(w.Etcd[0].Members(), name) {
			w.Errorf("%s is not gone: Node %t, kubelet %t, files %v, members %v",
				name, h.Node() != nil, m.Kubelet, slices.Sorted(maps.Keys(m.Files)), w.Etcd[0].Members())
		}
	}
}

// whole expects Nodes whose hosts no reset has touched.
func (w *world) whole(names ...string) {
	w.Helper()
	for _, name := range names {
		if h := w.Host(name); h.Node() == nil || !h.Machine().Kubelet || h.Machine().Files[simcluster.ClusterCA] == "" {
			w.Errorf("%s has lost its Node, its kubelet or its files", name)
		}
	}
}

func (w *world) wantCordoned(name string, want bool) {
	w.Helper()
	if got := w.Host(name).Node().Spec.Unschedulable; got != want {
		w.Errorf("%s is cordoned: %t, want %t", name, got, want)
	}
}

// wantSteps compares with a line such as "cordon=done drain=failed".
func (w *world) wantSteps(steps []noderemove.StepState, want string) {
	w.Helper()
	var got []string
	for _, s := range steps {
		got = append(got, fmt.Sprintf("%s=%s", s.Step, s.Status))
	}
	wantList(w, "steps", got, strings.Fields(want)...)
}

// said returns the messages of the events of one kind, a line each.
func (w *world) said(kind noderemove.EventKind) (lines string) {
	for _, e := range w.events {
		if e.Kind == kind {
			lines += e.String() + "\n"
		}
	}
	return lines
}

func (w *world) took(since time.Time, least, most time.Duration) {
	w.Helper()
	if took := time.Since(since); took < least || took > most {
		w.Errorf("it took %s, want %s to %s", took, least, most)
	}
}

const always = 1 << 30

// on stands in for the first so many calls with these words.
func (w *world) on(words string, times int64, instead func(do func() error) error) {
	var seen atomic.Int64
	w.Intercept(func(call simcluster.Call, do func() error) error {
		if strings.Contains(call.String(), words) && seen.Add(1) <= times {
			return instead(do)
		}
		return do()
	})
}

func (w *world) failing(words string, times int64, err error) {
	w.on(words, times, func(func() error) error { return err })
}

// after calls then once, when the first call with these words has had its effect.
func (w *world) after(words string, then func()) {
	w.on(words, 1, func(do func() error) error {
		defer then()
		return do()
	})
}

// pin puts a pod on a node, under a budget that never yields.
func (w *world) pin(node string) {
	w.API.Add(simapi.Pod("pinned-"+node, node, "pinned"), simapi.Budget("pinned", 0))
}
