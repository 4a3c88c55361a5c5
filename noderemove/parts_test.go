package noderemove_test

import (
	"context"
	"reflect"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/drain/draintest"
	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/etcdmember/etcdmembertest"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
	"github.com/kubenoderemove/kube-noderemove/reset/resettest"
)

// honestDrainer is the real one, for a test to replace a method of.
func (w *world) honestDrainer() *draintest.Fake {
	d := drain.New(w.API.PipeClient())
	return &draintest.Fake{TB: w, OnCordon: d.Cordon, OnDrain: d.Drain, OnWaitForVolumes: d.WaitForVolumes}
}

type idleResetter struct{ simcluster.Resetter }

func (idleResetter) Reset(context.Context, reset.Request) (reset.Result, error) {
	return reset.Result{}, nil
}

func TestPartThatLiesIsCaughtByTheReadBack(t *testing.T) {
	simulate(t, "a cordon", usual, func(w *world) {
		d := w.honestDrainer()
		d.OnCordon = func(context.Context, drain.Node) error { return nil }
		w.fails(w.plan("w1").WithDrainer(d), nil, "still schedulable")
		wantList(w, "calls", d.Calls(), "Cordon w1")
	})
	simulate(t, "a drain, which is then tried again", usual, func(w *world) {
		d := w.honestDrainer()
		d.OnDrain = func(context.Context, drain.Request) (drain.Result, error) { return drain.Result{}, nil }
		w.fails(w.plan("w1").WithDrainer(d).DrainRetries(1), nil, "default/web-w1")
		wantList(w, "calls", d.Calls(), "Cordon w1", "Drain w1", "Drain w1")
		w.whole("w1")
	})
	simulate(t, "a wait for volumes", usual, func(w *world) {
		d := w.honestDrainer()
		d.OnWaitForVolumes = func(context.Context, drain.Request) error { return nil }
		w.fails(w.plan("w1").WithDrainer(d), nil, simcluster.Volume)
		w.whole("w1")
	})
	simulate(t, "a member's removal", usual, func(w *world) {
		etcd := &etcdmembertest.Fake{TB: w, OnStatus: w.Etcd[0].Status, OnRemove: func(context.Context, etcdmember.Request) error { return nil }}
		w.fails(w.plan("cp3").WithEtcdMembership(etcd), nil, "cp3: etcd")
		w.whole("cp3")
	})
	simulate(t, "a handover", usual, func(w *world) {
		etcd := &etcdmembertest.Fake{TB: w, OnStatus: w.Etcd[0].Status, OnMoveLeader: func(context.Context, etcdmember.Request) error { return nil }}
		w.fails(w.plan("cp1").WithEtcdMembership(etcd), nil, "cp1: etcd", "leader")
	})
	simulate(t, "a reset", usual, func(w *world) {
		w.fails(w.plan("w1").WithResetter(idleResetter{}), nil, "w1: reset", "still has")
		w.whole("w1")
	})
	simulate(t, "a deletion", usual, func(w *world) {
		idle := noderemove.NodeDeleterFunc(func(context.Context, noderemove.DeleteRequest) error { return nil })
		w.fails(w.plan("w1").WithNodeDeleter(idle), nil, "w1: delete", "still exists")
	})
}

func TestPartThatHangsMeetsADeadline(t *testing.T) {
	simulate(t, "a drainer", usual, func(w *world) {
		d := w.honestDrainer()
		d.OnDrain = func(ctx context.Context, _ drain.Request) (drain.Result, error) {
			<-ctx.Done()
			return drain.Result{}, ctx.Err()
		}
		began := time.Now()
		w.fails(impatient(w.plan("w1")).WithDrainer(d), context.DeadlineExceeded)
		w.took(began, 10*time.Second, 11*time.Second)
	})
	simulate(t, "a deleter", usual, func(w *world) {
		hung := noderemove.NodeDeleterFunc(func(ctx context.Context, _ noderemove.DeleteRequest) error { <-ctx.Done(); return ctx.Err() })
		w.fails(w.plan("w1").WithNodeDeleter(hung).DeleteNodeRetries(0), context.DeadlineExceeded)
	})
}

func TestResetterGetsTheOptions(t *testing.T) {
	request := func(w *world, b *noderemove.Builder) reset.Options {
		w.waive(simcluster.ResetFirst)
		var opts reset.Options
		w.succeeds(b.WithResetter(&resettest.Fake{
			TB:        w,
			OnInspect: func(context.Context, reset.Request) (reset.Inspection, error) { return reset.Inspection{}, nil },
			OnReset: func(_ context.Context, req reset.Request) (reset.Result, error) {
				opts = req.Options
				return reset.Result{}, nil
			},
		}))
		opts.Tags, opts.SkipTags = append([]string(nil), opts.Tags...), append([]string(nil), opts.SkipTags...)
		return opts
	}
	simulate(t, "by default", usual, func(w *world) {
		if got, want := request(w, w.plan("w1")), (reset.Options{Profile: reset.ProfileKubeadm}); !reflect.DeepEqual(got, want) {
			w.Errorf("got %+v, want %+v", got, want)
		}
	})
	simulate(t, "as they were set", usual, func(w *world) {
		want := reset.Options{
			Profile: reset.ProfileKubespray, KeepPaths: []string{"/etc/cni"}, KeepRuntime: true, FlushFirewall: true, KeepNetwork: true,
			SkipTags: []string{"dns"}, Layout: reset.Layout{BinDir: "/opt/bin"},
		}
		if got := request(w, w.plan("w1").ResetProfile(reset.ProfileKubespray).ResetKeepPaths("/etc/cni").ResetKeepRuntime(true).
			FlushIptables(true).ResetRestartNetwork(false).SkipTags("dns").WithLayout(want.Layout)); !reflect.DeepEqual(got, want) {
			w.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestAResetHasTimeForEveryGracePeriod(t *testing.T) {
	simulate(t, "", usual, func(w *world) {
		w.succeeds(w.plan("w1").ResetGracePeriod(time.Hour).WithResetter(&resettest.Fake{
			TB: w, OnInspect: simcluster.Resetter{}.Inspect,
			OnReset: func(ctx context.Context, req reset.Request) (reset.Result, error) {
				select {
				case <-time.After(3 * time.Hour):
					return simcluster.Resetter{}.Reset(ctx, req)
				case <-ctx.Done():
					return reset.Result{}, ctx.Err()
				}
			},
		}))
	})
}

func TestPlanShowsWhatAResetterWithoutPathsDoes(t *testing.T) {
	simulate(t, "such as destroying a machine", usual, func(w *world) {
		cloud := &resettest.Fake{TB: w, OnInspect: func(context.Context, reset.Request) (reset.Inspection, error) {
			return reset.Inspection{Actions: []string{"destroy the VM"}}, nil
		}}
		w.mentions(w.build(w.plan("w1").WithResetter(cloud)).String(), "reset destroy the VM delete")
	})
}

func TestClientGosFakeIsEnoughForWorkers(t *testing.T) {
	ctx, client := t.Context(), fake.NewClientset(simapi.Node("node5"), simapi.Node("node6"), simapi.Node("node7"))
	plan, err := noderemove.NewPlan("node5", "node6").WithKubeClient(client).ResetNodes(false).SkipConfirmation(true).DrainRetries(3).Build(ctx)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := plan.Run(ctx); err != nil {
		t.Fatal(err)
	}
	for name, wantGone := range map[string]bool{"node5": true, "node6": true, "node7": false} {
		if _, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) != wantGone {
			t.Errorf("%s: got %v; want it gone: %t", name, err, wantGone)
		}
	}
}
