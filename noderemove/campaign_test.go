package noderemove_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

var seed = flag.Uint64("seed", 1, "the seed of the campaign and of the property test")

var whole = flag.Bool("whole", false, "inject every fault of the campaigns, which takes minutes")

// oneIn is the seeded share of a campaign's faults that are injected.
func oneIn() int {
	switch {
	case *whole:
		return 1
	case testing.Short():
		return 40
	}
	return 10
}

// removal is one command on one cluster.
type removal struct {
	name    string
	cluster simcluster.Config
	command func(*world) *noderemove.Builder
	prepare func(*world)
	// leastFaults is nine tenths of the usual count, so that the campaign cannot shrink unnoticed.
	leastFaults int
}

var removals = []removal{
	{name: "two workers", leastFaults: 277, command: func(w *world) *noderemove.Builder {
		return w.described("w1", "w2").LoadBalancerDelay(5 * time.Second)
	}},
	{name: "the leader with the events cluster and the survivors' settings", leastFaults: 489, cluster: simcluster.Config{Events: true},
		command: func(w *world) *noderemove.Builder { return w.described("cp1").UpdateSurvivors(true) }},
	{name: "two stacked control planes over SSH alone", leastFaults: 423, cluster: simcluster.Config{Stacked: true, Hosts: simcluster.Hosts(3, 1, 0)},
		command: func(w *world) *noderemove.Builder { return w.inventoryOnly("cp1", "cp2") }},
	{name: "a stacked control plane with no inventory", leastFaults: 266, cluster: simcluster.Config{Stacked: true},
		command: func(w *world) *noderemove.Builder { return w.plan("cp3") }},
	{name: "a host with etcd alone", leastFaults: 147, cluster: sized(2, 1, 1),
		command: func(w *world) *noderemove.Builder { return w.described("e1") }},
	{name: "a control plane that is off", leastFaults: 217, prepare: func(w *world) { w.Host("cp1").PowerOff() },
		command: func(w *world) *noderemove.Builder { return w.described("cp1").NodePoweredOff(true) }},
	{name: "a worker whose single replica surges", leastFaults: 252, prepare: addShop, command: func(w *world) *noderemove.Builder {
		return w.described("w2").DrainSurge(true).WaitForReplacements(true)
	}},
}

// addShop adds a Deployment of one replica that only a surge can move.
func addShop(w *world) {
	w.API.AddDeployment("shop", "w2")
	w.API.Add(simapi.Budget("shop", 0))
	w.API.Behave(simapi.Behavior{StartDelay: 2 * time.Second})
}

// fault is one failure at the nth call of a kind. Calls side by side have no fixed order, so they
// are counted by kind.
type fault struct {
	call string
	nth  int
	// after lets the call take effect first. fatal is the death of the run: nothing more is heard of it.
	after, fatal bool
	// bare404 is the answer of a gateway that has lost its route. Every call to the API gets it.
	bare404 bool
	// variant chooses among the ways in which a call can fail, and the pauses before the next run.
	variant int
}

func (f fault) String() string {
	if f.bare404 {
		return fmt.Sprintf("bare 404 for %s no. %d", f.call, f.nth)
	}
	return fmt.Sprintf("%s %s %s no. %d", map[bool]string{false: "failure", true: "death"}[f.fatal],
		map[bool]string{false: "before", true: "after"}[f.after], f.call, f.nth)
}

// replacedPod matches the names of pods that a controller has made, which depend on timing.
var replacedPod = regexp.MustCompile(`-new-\d+`)

// alike matches calls that are made dozens of times in one way. The first three get faults, and every fifth.
var alike = regexp.MustCompile(`selfsubjectaccessreviews|update leases|/readyz`)

// kindOf does not tell API servers apart: which one is asked depends on the faults.
func kindOf(call simcluster.Call) string {
	if call.Part == simcluster.PartAPI {
		call.To = "server"
	}
	return replacedPod.ReplaceAllString(call.String(), "-new")
}

func (f fault) err(part simcluster.Part) error {
	switch {
	case part == simcluster.PartHost && !f.after && f.variant%2 == 0:
		return executor.ErrUnreachable
	case part == simcluster.PartHost:
		return executor.ErrConnectionLost
	case f.bare404:
		return simcluster.GatewayError(http.StatusNotFound)
	case part == simcluster.PartAPI:
		return apiFailures[f.variant/3%len(apiFailures)]
	}
	return errors.New("connection reset by peer")
}

var apiFailures = []error{
	errors.New("connection reset by peer"),
	apierrors.NewInternalError(errors.New("etcdserver: leader changed")),
	simcluster.GatewayError(http.StatusForbidden),
	simcluster.GatewayError(http.StatusConflict),
	simcluster.GatewayError(http.StatusTooManyRequests),
}

// TestCampaign fails every call of a removal before it takes effect and after, kills the run at every
// write in the same two ways, and then gives the same command again. Each time the cluster must end
// as it does without a fault, and the monitors must have seen no breach.
func TestCampaign(t *testing.T) {
	t.Parallel()
	var injected, calls atomic.Int64
	t.Cleanup(func() {
		t.Logf("seed %d: %d faults injected at %d calls of %d removals", *seed, injected.Load(), calls.Load(), len(removals))
	})
	for i, r := range removals {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(*seed, uint64(i)))
			faults, want := r.undisturbed(t, random)
			var ran atomic.Int64
			t.Cleanup(func() {
				if t.Logf("%d of %d faults were injected", ran.Load(), len(faults)); len(faults) < r.leastFaults || wholeCampaign() && int(ran.Load()) < r.leastFaults {
					t.Errorf("want at least %d", r.leastFaults)
				}
			})
			for _, f := range faults {
				if !f.after && !f.fatal && !f.bare404 {
					calls.Add(1)
				}
				if random.IntN(oneIn()) != 0 {
					continue
				}
				simulate(t, f.String(), r.cluster, func(w *world) {
					if r.disturbed(w, f, want) {
						injected.Add(1)
						ran.Add(1)
					}
					w.wantState("after the rerun", want)
				})
			}
		})
	}
}

// wholeCampaign is false if a flag leaves faults out.
func wholeCampaign() bool {
	return oneIn() == 1 && !strings.Contains(flag.Lookup("test.run").Value.String(), "/")
}

func (w *world) wantState(when string, want map[string]string) {
	w.Helper()
	got := endState(w)
	for _, key := range slices.Concat(slices.Collect(maps.Keys(got)), slices.Collect(maps.Keys(want))) {
		a, has := got[key]
		if b, wanted := want[key]; a != b || has != wanted {
			w.Fatalf("%s, %s is %.600q (there: %t), want %.600q (there: %t)", when, key, a, has, b, wanted)
		}
	}
}

// undisturbed returns the faults that there are to inject, and the state to end in.
func (r removal) undisturbed(t *testing.T, random *rand.Rand) (faults []fault, end map[string]string) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, r.cluster)
		if r.prepare != nil {
			r.prepare(w)
		}
		for _, target := range w.succeeds(r.command(w)).Targets {
			if h := w.Host(target.Name); h.Node() != nil || r.prepare == nil && len(h.Machine().Files) > 0 {
				w.Fatalf("%s is still there", target.Name)
			}
		}
		faults, end = faultsAt(w.Calls(), random), endState(w)
	})
	return faults, end
}

func faultsAt(calls []simcluster.Call, random *rand.Rand) (faults []fault) {
	made, writes := map[string]int{}, map[string]bool{}
	for _, call := range calls {
		made[kindOf(call)]++
		writes[kindOf(call)] = call.Write
	}
	for _, call := range slices.Sorted(maps.Keys(made)) {
		for i := range 4 * made[call] {
			if nth := i / 4; alike.MatchString(call) && nth > 2 && nth%5 != 0 {
				continue
			}
			// A death at a read leaves what a death at the write before it does.
			f := fault{call: call, nth: i/4 + 1, after: i&1 != 0, fatal: i&2 != 0, variant: random.IntN(6 * len(apiFailures))}
			if !f.fatal || writes[call] {
				faults = append(faults, f)
			}
			if i%4 == 0 && strings.HasPrefix(call, string(simcluster.PartAPI)) {
				f.bare404 = true
				faults = append(faults, f)
			}
		}
	}
	return faults
}

// pause brings the next run at once, before the lock has run out, or after the Node has turned unreachable.
func (f fault) pause() time.Duration {
	return []time.Duration{0, 5 * time.Second, time.Minute}[f.variant%3]
}

// inject runs a command with the fault. It reports whether the call came: a few, such as renewals
// of the lock, depend on timing.
func (f fault) inject(w *world, command *noderemove.Builder) (injected bool, _ *noderemove.Report, _ error) {
	ctx, kill := context.WithCancel(w.Context())
	defer kill()
	var mu sync.Mutex
	seen, dead, over := 0, false, false
	w.Intercept(func(call simcluster.Call, do func() error) error {
		mu.Lock()
		defer mu.Unlock()
		if dead {
			return f.err(call.Part)
		}
		if over || kindOf(call) != f.call {
			return do()
		}
		if seen++; seen != f.nth {
			return do()
		}
		if f.after {
			_ = do()
		}
		if injected, dead = true, f.fatal; dead {
			kill()
		}
		return f.err(call.Part)
	})
	report, err := command.Start(ctx).Wait()
	synctest.Wait()
	mu.Lock()
	dead, over = false, true
	mu.Unlock()
	return injected, report, err
}

func (r removal) disturbed(w *world, f fault, want map[string]string) bool {
	if r.prepare != nil {
		r.prepare(w)
	}
	injected, report, err := f.inject(w, r.command(w))

	// A run that reports success has done the job, except on a host that its report says it could not read.
	if err == nil {
		expected := maps.Clone(want)
		for key, now := range endState(w) {
			host, _, isFile := strings.Cut(key, ":")
			if isFile && slices.ContainsFunc(report.FollowUps, func(s string) bool { return strings.HasPrefix(s, "The files of "+host+" could not be read") }) {
				expected[key] = now
			}
		}
		w.wantState("after a run that reported success", expected)
	}

	time.Sleep(f.pause())
	r.rerun(w)
	return injected
}

func (r removal) rerun(w *world) {
	plan, err := r.command(w).Build(w.Context())
	// Without an inventory, nothing knows the name of a Node that has gone.
	if _, unknown := errors.AsType[*noderemove.UnknownNameError](err); !unknown {
		w.must(err)
		_, err = plan.Run(w.Context())
		w.must(err)
	}
}

// endState leaves open which surviving API server has taken a target's place.
func endState(w *world) map[string]string {
	state := w.State()
	pods, err := w.Admin.CoreV1().Pods("default").List(w.Context(), metav1.ListOptions{LabelSelector: "app=shop"})
	w.must(err)
	for _, pod := range pods.Items {
		state["the pods of shop"] += fmt.Sprintln(pod.Status.Phase, pod.Labels, pod.Annotations, len(pod.OwnerReferences))
	}
	for _, h := range w.Inventory() {
		if host := w.Host(h.Name); host.Node() != nil {
			state[h.Name+" conditions"] = fmt.Sprint(w.drainConditions(h.Name))
			for _, key := range []string{"ConfigMap cluster-info", "ConfigMap kubeadm-config"} {
				state[key] = strings.ReplaceAll(state[key], host.APIEndpoint(), "a survivor")
			}
		}
	}
	return state
}
