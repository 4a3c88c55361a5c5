package noderemove_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

// extraAddress gives a simulated host an address that its Node does not report.
type extraAddress struct {
	host, ip string
	// restart is what the release prints. It is empty if nothing on the host can hand the address over.
	restart   string
	onRelease func()
	released  atomic.Bool
}

type loginWithAddress struct {
	executor.Executor
	io.Closer
	extra *extraAddress
}

func (a *extraAddress) connector(w *world) noderemove.Connector {
	return noderemove.ConnectorFunc(func(ctx context.Context, h noderemove.Host) (executor.Executor, error) {
		ex, err := w.Connect(ctx, h)
		if err != nil || h.Name != a.host {
			return ex, err
		}
		return loginWithAddress{ex, ex.(io.Closer), a}, nil
	})
}

func (l loginWithAddress) Run(ctx context.Context, cmd executor.Command) (executor.Result, error) {
	switch cmd.Name {
	case kubeadm.ReleaseCommand:
		if l.extra.released.Store(l.extra.restart != ""); l.extra.onRelease != nil {
			l.extra.onRelease()
		}
		return executor.Result{Stdout: []byte(l.extra.restart)}, nil
	case kubeadm.StartCommand:
		l.extra.released.Store(false)
	}
	result, err := l.Executor.Run(ctx, cmd)
	if cmd.Script == kubeadm.ProbeScript && !l.extra.released.Load() {
		result.Stdout = bytes.Replace(result.Stdout, []byte("addresses\x00"), []byte("addresses\x003: eth1 inet "+l.extra.ip+"/24 scope global eth1\n"), 1)
		if l.extra.restart != "" {
			result.Stdout = append([]byte("announcers\x00keepalived\n\x00"), result.Stdout...)
		}
	}
	return result, err
}

// keepsServing expects the removal to be refused or stopped while the API server still runs.
func (w *world) keepsServing(b *noderemove.Builder) {
	w.Helper()
	if report, err := b.Start(w.Context()).Wait(); w.count("stop the API server") > 0 || !errors.Is(err, noderemove.ErrDependedOn) {
		w.Errorf("the error is %v, the findings are %v, and the writes %v", err, report.Findings, w.writes())
	}
}

func TestNobodyIsCutOffInAnUnusualCluster(t *testing.T) {
	simulate(t, "each control plane resolves the API's name to itself, and the workers to the target", usual, func(w *world) {
		const name = "api.invalid"
		for host, to := range map[string]string{"cp1": "cp1", "cp2": "cp2", "cp3": "cp3", "w1": "cp1", "w2": "cp1"} {
			w.write(host, "/etc/hosts", w.Host(to).Address+" "+name+"\n")
			w.write(host, simcluster.KubeletConf, simcluster.Kubeconfig(name+":6443"))
		}
		w.keepsServing(w.plan("cp1"))
	})
	simulate(t, "a worker's proxy knows only the target, by a name", usual, func(w *world) {
		w.write("w1", "/etc/hosts", w.Host("cp1").Address+" first.invalid\n")
		w.proxyOfW1("first.invalid:6443")
		w.keepsServing(w.plan("cp1"))
	})
	simulate(t, "the nodes use the target's second interface", usual, func(w *world) {
		second := &extraAddress{host: "cp1", ip: "127.10.7.7"}
		w.API.Add(simcluster.ConfigMap("kube-system", "kube-proxy", "kubeconfig.conf", simcluster.Kubeconfig(second.ip+":6443")))
		w.write("w1", simcluster.KubeletConf, simcluster.Kubeconfig(second.ip+":6443"))
		w.keepsServing(w.plan("cp1").WithConnector(second.connector(w)))
	})
	simulate(t, "the only other upstream dies during a step of the caller's", sized(5, 1, 0), func(w *world) {
		w.proxyOfW1(w.api("cp1"), w.api("cp4"))
		w.keepsServing(w.plan("cp1").WithStep(noderemove.CustomStep{Name: "backup", Before: noderemove.StepAPIServer,
			Run: func(context.Context, noderemove.Target) error { w.Host("cp4").PowerOff(); return nil }}))
	})
	simulate(t, "a worker is pointed at the target during the drain", usual, func(w *world) {
		w.after("eviction", func() { w.proxyOfW1(w.api("cp1")) })
		w.keepsServing(w.plan("cp1"))
	})
	simulate(t, "a worker that was to go too has failed, and stays", usual, func(w *world) {
		w.proxyOfW1(w.api("cp1"))
		w.pin("w1")
		w.keepsServing(impatient(w.plan("w1", "cp1")).AnyErrorsFatal(false))
	})
	simulate(t, "the other control plane fails just after the virtual address was released", sized(2, 1, 3), func(w *world) {
		vip := &extraAddress{host: "cp1", ip: "127.10.7.7", restart: "systemctl start keepalived", onRelease: func() {
			w.failing("cp2: get /readyz", always, errors.New("connection refused"))
		}}
		w.API.Add(simcluster.ConfigMap("kube-system", "kube-proxy", "kubeconfig.conf", simcluster.Kubeconfig(vip.ip+":6443")))
		report := w.fails(w.plan("cp1").WithConnector(vip.connector(w)), nil)
		if vip.released.Load() {
			w.Errorf("the last API server no longer offers the address; left to do: %q", report.FollowUps)
		}
	})
}

func TestRerunsOfAnEmbedder(t *testing.T) {
	simulate(t, "a control plane's Node has gone, but its etcd member has not", simcluster.Config{Stacked: true}, func(w *world) {
		plan := w.build(w.plan("cp3").ExpectNodeUID("cp3", w.Host("cp3").Node().UID).IgnoreMissing(true))
		w.dropNode("cp3")
		_, err := plan.Run(w.Context())
		w.must(err)
		w.gone("cp3")
	})
	simulate(t, "a described host was destroyed, and its Node has gone", usual, func(w *world) {
		uid := w.Host("w1").Node().UID
		plan := func() *noderemove.Builder {
			return w.described("w1").ExpectNodeUID("w1", uid).IgnoreMissing(true).WithStep(noderemove.CustomStep{Name: "destroy",
				Run: func(context.Context, noderemove.Target) error { w.Host("w1").PowerOff(); return nil }})
		}
		w.succeeds(plan())
		w.mentions(fmt.Sprint(codes(w.succeeds(plan()).Findings)), "not-checked")
	})
	simulate(t, "a partial reset is not taken for a whole one when the login fails", usual, func(w *world) {
		w.waive(simcluster.ResetFirst)
		hook := func(context.Context, noderemove.HookPoint) error { return nil }
		w.succeeds(w.plan("w1").Tags("pre-remove", "dns").WithBeforeHook(hook))
		w.failing("w1: read the host's facts", always, executor.ErrDenied)
		if plan, err := w.plan("w1").WithBeforeHook(hook).Build(w.Context()); err == nil {
			w.Errorf("the plan has %+v", plan.Targets[0].Steps)
		}
	})
	simulate(t, "a Node that was put back in service counts as alive", usual, func(w *world) {
		w.fails(w.plan("w1").UncordonOnFailure(true).WithBeforeHook(hookAt(noderemove.StepReset, func() error { return io.EOF })), io.EOF)
		w.build(w.plan("w1").WrapResetter(func(r reset.Resetter) reset.Resetter { return wantsAlive{r, w} }))
	})
	simulate(t, "the plan says that the tries are used up", usual, func(w *world) {
		w.pin("w1")
		ctx, cancel := context.WithCancel(w.Context())
		defer cancel()
		w.after("eviction", cancel)
		_, _ = w.build(w.plan("w1").DrainDisableEviction(true)).Run(ctx)
		<-time.After(24 * time.Hour)
		w.mentions(w.build(w.plan("w1").DrainDisableEviction(true)).String(), "earlier runs have used up all")
	})
}

type wantsAlive struct {
	reset.Resetter
	w *world
}

func (r wantsAlive) Inspect(ctx context.Context, req reset.Request) (reset.Inspection, error) {
	if !req.NodeAlive {
		r.w.Error("the Node is Ready and schedulable, but the reset is told that it is not alive")
	}
	return r.Resetter.Inspect(ctx, req)
}
