package noderemove_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// holdLock plays another run, which renews the lock for so long and is then killed.
func (w *world) holdLock(lasting time.Duration) {
	renew := func() {
		w.API.Add(&coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "noderemove"},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("colleague"), LeaseDurationSeconds: new(int32(15)), RenewTime: new(metav1.NowMicro())},
		})
	}
	renew()
	go func(end time.Time) {
		for time.Now().Before(end) && wait.Sleep(w.Context(), 5*time.Second) == nil {
			renew()
		}
	}(time.Now().Add(lasting))
}

func (w *world) lockHolder() string {
	lease, err := w.Admin.CoordinationV1().Leases("kube-system").Get(w.Context(), "noderemove", metav1.GetOptions{})
	w.must(err)
	return *lease.Spec.HolderIdentity
}

func TestLock(t *testing.T) {
	simulate(t, "a run names the holder, and goes on within 20 s of its death", usual, func(w *world) {
		w.holdLock(time.Minute)
		began := time.Now()
		w.after("patch nodes", func() { w.took(began, 75*time.Second, 80*time.Second) })
		w.succeeds(w.plan("cp3"))
		w.mentions(w.said(noderemove.EventProgress), "colleague")
		wantList(w, "the holder afterwards", []string{w.lockHolder()}, "")
	})
	for name, limit := range map[string]time.Duration{"ten minutes by default": 10 * time.Minute, "lock_timeout": 30 * time.Second} {
		simulate(t, "the wait ends after "+name, usual, func(w *world) {
			w.holdLock(time.Hour)
			b := w.plan("cp3")
			if name == "lock_timeout" {
				b.LockTimeout(limit)
			}
			began := time.Now()
			report := w.fails(b, noderemove.ErrLock, "colleague")
			w.took(began, limit, limit+3*time.Second)
			if wantList(w, "writes", w.writes()); report.Changed || w.lockHolder() != "colleague" {
				w.Errorf("changed: %t; holder: %s", report.Changed, w.lockHolder())
			}
		})
	}
	simulate(t, "a killed run's lock is taken over however short lock_timeout is", usual, func(w *world) {
		w.holdLock(0)
		w.succeeds(w.plan("cp3").LockTimeout(0))
	})
	simulate(t, "workers need none", usual, func(w *world) {
		w.holdLock(time.Hour)
		w.succeeds(w.plan("w1"))
		wantList(w, "calls for the lock", []int{w.count("leases")}, 0)
	})
	simulate(t, "a cancelled run releases it", usual, func(w *world) {
		w.pin("cp3")
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		_, err := w.build(w.plan("cp3")).Run(ctx)
		w.wantError(err, context.DeadlineExceeded)
		wantList(w, "the holder afterwards", []string{w.lockHolder()}, "")
	})
	for name, lose := range map[string]func(*world){
		"a run whose lock is taken stops":                    func(w *world) { w.holdLock(time.Hour) },
		"a run that cannot renew stops before the lock ends": func(w *world) { w.failing("leases", always, errors.New("reset by peer")) },
	} {
		simulate(t, name, usual, func(w *world) {
			w.pin("cp3")
			w.after("eviction", func() { lose(w) })
			began := time.Now()
			plan := w.build(w.plan("cp3").AllowUngracefulRemoval(true).WithEventHandler(func(e noderemove.Event) {
				if e.Status == noderemove.StatusFailed {
					w.took(began, 0, 14*time.Second)
				}
			}))
			_, err := plan.Run(w.Context())
			w.wantError(err, noderemove.ErrLock)
			w.wantMembers("cp1", "cp2", "cp3")
		})
	}
	for name, cfg := range map[string]simcluster.Config{"host etcd": usual, "stacked etcd": {Stacked: true}} {
		simulate(t, "of two runs that together name all three, the later is refused with "+name, cfg, func(w *world) {
			w.waive(simcluster.CordonedFirst)
			first, second := w.build(w.described("cp1", "cp2")), w.build(w.NewPlan("cp3").WithHosts(w.Inventory()...).SkipConfirmation(true))
			var wg sync.WaitGroup
			var secondErr error
			w.after("create leases", func() { wg.Go(func() { _, secondErr = second.Run(w.Context()) }) })
			_, err := first.Run(w.Context())
			wg.Wait()
			w.must(err)
			if !errors.Is(secondErr, noderemove.ErrLastControlPlane) && !errors.Is(secondErr, etcdmember.ErrLastVoter) {
				w.Errorf("the later run ended with %v", secondErr)
			}
			w.wantMembers("cp3")
			w.wantCordoned("cp3", false)
		})
	}
}

func TestReachingTheAPI(t *testing.T) {
	simulate(t, "a kubeconfig that names the target moves to a survivor before the first write", usual, func(w *world) {
		w.succeeds(w.plan("cp1"))
		for _, write := range w.writes() {
			if strings.HasPrefix(write, "api cp1") {
				w.Errorf("the target got %s", write)
			}
		}
	})
	simulate(t, "a bare client that is aimed at the target is refused", usual, func(w *world) {
		client := kubernetes.NewForConfigOrDie(w.RESTConfig("cp1"))
		w.refuses(w.plan("cp1").WithKubeClient(client), noderemove.ErrDependedOn, "WithRESTConfig")
		w.succeeds(w.plan("cp2").WithKubeClient(client))
		w.gone("cp2")
	})
	simulate(t, "a dead first control plane is passed over", usual, func(w *world) {
		w.Host("cp1").Freeze()
		began := time.Now()
		w.succeeds(w.inventoryOnly("w1"))
		w.succeeds(w.described("w2"))
		w.took(began, 0, 10*time.Second)
	})
	for name, kill := range map[string]func(*simcluster.Host){"refuses": (*simcluster.Host).PowerOff, "falls silent": (*simcluster.Host).Freeze} {
		for way, command := range map[string]func(*world, ...string) *noderemove.Builder{"a kubeconfig": (*world).plan, "a tunnel": (*world).inventoryOnly} {
			simulate(t, "the server behind "+way+" "+name+" in the drain, and the run keeps its lock and finishes", sized(5, 1, 0), func(w *world) {
				w.after("eviction", func() { kill(w.Host("cp1")) })
				began := time.Now()
				w.succeeds(command(w, "cp5"))
				w.took(began, 0, time.Minute)
				w.gone("cp5")
				if info := w.State()["ConfigMap cluster-info"]; strings.Contains(info, w.Host("cp5").APIEndpoint()) {
					w.Errorf("cluster-info is %s", info)
				}
			})
		}
	}
	simulate(t, "the successor dies in the drain, and cluster-info gets one that lives", sized(5, 1, 0), func(w *world) {
		w.after("eviction", w.Host("cp2").PowerOff)
		w.succeeds(w.plan("cp1"))
		if info := w.State()["ConfigMap cluster-info"]; strings.Contains(info, w.Host("cp2").APIEndpoint()) {
			w.Error("cluster-info names the dead cp2")
		}
	})
	simulate(t, "a control plane stays if the others are Ready but do not serve", sized(2, 1, 3), func(w *world) {
		w.Host("cp2").Freeze()
		w.refuses(w.plan("cp1"), noderemove.ErrLastControlPlane, "cp2")
	})
}
