package noderemove_test

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-multierror"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func TestBadInputIsRefusedBeforeAnyConnection(t *testing.T) {
	type builder = *noderemove.Builder
	for words, spoil := range map[string]func(builder) builder{
		"drain_timeout":             func(b builder) builder { return b.DrainTimeout(0) },
		"drain_retries":             func(b builder) builder { return b.DrainRetries(-1) },
		"drain_retry_delay_seconds": func(b builder) builder { return b.DrainRetryDelay(-1) },
		"drain_grace_period":        func(b builder) builder { return b.DrainGracePeriod(300) },
		"drain_skip_selector":       func(b builder) builder { return b.DrainSkipSelector("app in (") },
		"volume_detach_timeout":     func(b builder) builder { return b.VolumeDetachTimeout(0) },
		"delete_node_retries":       func(b builder) builder { return b.DeleteNodeRetries(-1) },
		"delete_node_delay_seconds": func(b builder) builder { return b.DeleteNodeDelay(-1) },
		"load_balancer_delay":       func(b builder) builder { return b.LoadBalancerDelay(-1) },
		"lock_timeout":              func(b builder) builder { return b.LockTimeout(-1) },
		"serial":                    func(b builder) builder { return b.Serial(-1) },
		"drain_wait_selector":       func(b builder) builder { return b.DrainWaitSelector("app in (") },
		"drain_wait_timeout":        func(b builder) builder { return b.DrainWaitTimeout(0) },
		"reset_grace_period":        func(b builder) builder { return b.ResetGracePeriod(-1) },
		"is not a target":           func(b builder) builder { return b.ExpectNodeUID("w2", "uid-w2") },
		"is empty":                  func(b builder) builder { return b.ExpectNodeUID("w1", "") },
		"WithCheck":                 func(b builder) builder { return b.WithCheck(nil) },
		"a Wrap method":             func(b builder) builder { return b.WrapDrainer(nil) },
		"forks":                     func(b builder) builder { return b.Forks(0) },
		"reset_profile":             func(b builder) builder { return b.ResetProfile("everything") },
		"reset_keep_paths":          func(b builder) builder { return b.ResetKeepPaths("relative") },
		"unknown tag":               func(b builder) builder { return b.SkipTags("rest") },
		"etcd_snapshot_path":        func(b builder) builder { return b.EtcdSnapshotPath(filepath.Join("no", "such", "file")) },
		"given twice":               func(b builder) builder { return b.WithHosts(noderemove.Host{Name: "a"}, noderemove.Host{Name: "a"}) },
		"unknown role": func(b builder) builder {
			return b.WithHosts(noderemove.Host{Name: "a", Roles: []noderemove.Role{"boss"}})
		},
		"call WithRESTConfig": func(b builder) builder { return b.WithRESTConfig(nil) },
		"call WithSSH":        func(b builder) builder { return b.WithConnector(nil).WithResetter(nil) },
		"update_survivors":    func(b builder) builder { return b.WithConnector(nil).UpdateSurvivors(true) },
	} {
		simulate(t, words, usual, func(w *world) {
			w.refuses(spoil(w.plan("w1")), noderemove.ErrInvalid, words)
			wantList(w, "calls", w.Calls())
		})
	}
	simulate(t, "no name, or a blank one", usual, func(w *world) {
		for _, names := range [][]string{nil, {""}, {" \t"}, {"w1", ""}} {
			w.refuses(w.plan(names...), noderemove.ErrInvalid, "blank")
		}
		w.refuses(new(noderemove.Builder), noderemove.ErrInvalid)
		wantList(w, "calls", w.Calls())
	})
}

func TestNames(t *testing.T) {
	simulate(t, "a mistyped name stops the right ones too, and has near matches", usual, func(w *world) {
		unknown, ok := errors.AsType[*noderemove.UnknownNameError](w.refusal(w.plan("w1", "cpp2"), noderemove.ErrInvalid))
		if !ok || unknown.Name != "cpp2" || len(unknown.Near) == 0 || unknown.Near[0] != "cp2" {
			w.Errorf("got %+v, want cp2 as the nearest match", unknown)
		}
	})
	simulate(t, "a name given twice is one target", usual, func(w *world) {
		if targets := w.build(w.plan("w1", "W1", "w1")).Targets; len(targets) != 1 {
			w.Errorf("got %d targets", len(targets))
		}
	})
	renamed := sized(1, 2, 0)
	renamed.Hosts[1].NodeName, renamed.Hosts[2].Name = "w1.example.com", "W2"
	simulate(t, "every step uses the overridden or lower-case Node name", renamed, func(w *world) {
		w.succeeds(w.described("w1", "W2"))
		w.inOrder("patch nodes w1.example.com", "w1: stop the kubelet", "delete nodes w1.example.com")
		w.gone("w1", "W2")
	})
	simulate(t, "a Node with a domain that the inventory lacks is not passed over", renamed, func(w *world) {
		hosts := w.inventoryWith("w1", func(h *noderemove.Host) { h.NodeName = "" })
		w.refuses(w.plan("w1").WithHosts(hosts...), noderemove.ErrIdentity, "w1.example.com", "kube_override_hostname")
	})
	simulate(t, "a host that is not asked and has no Node may be one that nobody describes", usual, func(w *world) {
		hosts := w.inventoryWith("w1", func(h *noderemove.Host) { *h = noderemove.Host{Name: "old", Address: "127.10.9.9", Roles: h.Roles} })
		w.mentions(w.build(w.plan("old").WithHosts(hosts...).ResetNodes(false)).String(), "if it is one of w1, which match no host in the inventory")
	})
	simulate(t, "a described host that has left is a success", usual, func(w *world) {
		w.succeeds(w.described("cp3"))
		before := len(w.writes())
		report := w.succeeds(w.described("cp3"))
		w.wantSteps(report.Targets[0].Steps, "cordon=already-done drain=already-done volumes=already-done replacements=already-done "+
			"api-server=already-done etcd=already-done references=already-done reset=already-done delete=already-done")
		if wantList(w, "writes", w.writes()[before:]); report.Changed {
			w.Error("the report says that something changed")
		}
	})
}

func TestBuild(t *testing.T) {
	simulate(t, "a dry run shows all, changes nothing and takes no lock", usual, func(w *world) {
		bare, scratch := simapi.Pod("bare", "w1", "bare"), simapi.Pod("scratch", "w1", "scratch")
		bare.OwnerReferences = nil
		scratch.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
		w.API.Add(bare, scratch)
		began := time.Now()
		plan := w.build(w.described("cp1", "w1").UpdateSurvivors(true).AcceptLosses("bare-pod"))
		w.took(began, 0, time.Second)
		w.mentions(plan.String(), "w1 (worker;", "cp1 (control-plane, etcd;", "! [bare-pod] w1: default/bare",
			"lose their emptyDir data: default/scratch", "cp1 (leader), cp2, cp3; tolerates 1 failure", "after cp2, cp3; tolerates 0 failures")
		w.mentions(plan.Details(), "default/web-w1", "deletes /var/lib/kubelet")
		if wantList(w, "writes", w.writes()); w.count("leases") > 0 {
			w.Error("the lock was touched")
		}
	})
	simulate(t, "missing rights, an unreachable target and a missing sudo are told at once", sized(3, 3, 0), func(w *world) {
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool {
			return r.Verb == "delete" || r.Subresource == "eviction"
		})
		w.Host("w1").Freeze()
		w.Host("w2").Freeze()
		w.Host("w3").Change(func(m *simcluster.Machine) { m.UID = 1000 })
		began := time.Now()
		err := w.refusal(w.plan("w1", "w2", "w3").Forks(1), noderemove.ErrPermission, "delete nodes", "create pods/eviction", "reset_nodes=false", "sudo")
		w.took(began, 0, 15*time.Second)
		w.wantError(err, executor.ErrUnreachable)
		w.wantError(err, executor.ErrDenied)
		all, _ := errors.AsType[*multierror.Error](err)
		var nodes []string
		for _, one := range all.Errors {
			step, _ := errors.AsType[*noderemove.StepError](one)
			nodes = append(nodes, step.Node)
		}
		wantList(w, "nodes of the errors", nodes, "w1", "w2", "w3", "")
	})
	simulate(t, "an unreachable target and an unreachable survivor cost one timeout together", sized(5, 0, 0), func(w *world) {
		w.Host("cp2").Freeze()
		w.Host("cp3").Freeze()
		began := time.Now()
		w.refuses(w.described("cp3"), executor.ErrUnreachable)
		w.took(began, 0, 15*time.Second)
	})
	simulate(t, "a user who may read nothing learns of every right", usual, func(w *world) {
		w.API.Deny(func(authorizationv1.ResourceAttributes) bool { return true })
		w.refuses(w.described("w1"), noderemove.ErrPermission, "list nodes", "patch nodes", "delete nodes")
	})
	simulate(t, "a control plane needs the lock's rights, and a worker does not", usual, func(w *world) {
		w.API.Deny(func(r authorizationv1.ResourceAttributes) bool { return r.Resource == "leases" })
		w.refuses(w.plan("cp3"), noderemove.ErrPermission, "create leases")
		w.succeeds(w.plan("w1"))
	})
	simulate(t, "an unrelated dead host delays nothing", usual, func(w *world) {
		w.Host("w2").Freeze()
		w.Host("cp3").Freeze()
		began := time.Now()
		w.succeeds(w.inventoryOnly("w1"))
		w.took(began, 0, 3*time.Second)
		w.gone("w1")
	})
	simulate(t, "cancellation is the reason that Build gives", usual, func(w *world) {
		w.Host("w1").Freeze()
		ctx, cancel := context.WithCancel(w.Context())
		time.AfterFunc(time.Second, cancel)
		began := time.Now()
		_, err := w.plan("w1").Build(ctx)
		w.wantError(err, context.Canceled)
		w.took(began, time.Second, time.Second)
	})
}

func TestConfirmation(t *testing.T) {
	for answer, yes := range map[string]bool{"yes\n": true, "yes\r\n": true, "y\n": false, "YES\n": false, "yes please\n": false, "\n": false, "": false} {
		simulate(t, "the answer "+answer, usual, func(w *world) {
			var shown strings.Builder
			report, err := w.run(w.plan("w1", "cp3").SkipConfirmation(false).WithConfirmer(noderemove.Prompt(strings.NewReader(answer), &shown)))
			w.mentions(shown.String(), "w1 (worker", "cp3 (control-plane, etcd")
			if asked := strings.Count(shown.String(), "Type 'yes'"); asked != 1 || report.Changed != yes {
				w.Errorf("asked %d times; changed: %t", asked, report.Changed)
			}
			if yes {
				w.must(err)
				return
			}
			w.wantError(err, noderemove.ErrNotConfirmed, "nothing was changed")
			wantList(w, "writes", w.writes())
		})
	}
	simulate(t, "with nobody to ask, Run refuses", usual, func(w *world) {
		w.fails(w.plan("cp3").SkipConfirmation(false), noderemove.ErrNotConfirmed, "WithConfirmer")
		if wantList(w, "writes", w.writes()); w.count("leases") > 0 {
			w.Error("the lock was touched")
		}
	})
	simulate(t, "a confirmer's error is a no, whatever else it returns", usual, func(w *world) {
		broken := noderemove.ConfirmerFunc(func(context.Context, *noderemove.Plan) (bool, error) { return true, io.ErrClosedPipe })
		w.fails(w.plan("w1").SkipConfirmation(false).WithConfirmer(broken), io.ErrClosedPipe)
		wantList(w, "writes", w.writes())
	})
	simulate(t, "a prompt ends on cancellation", usual, func(w *world) {
		silent, keyboard := io.Pipe()
		defer keyboard.Close()
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		_, err := w.build(w.plan("w1").SkipConfirmation(false).WithConfirmer(noderemove.Prompt(silent, io.Discard))).Run(ctx)
		w.wantError(err, noderemove.ErrNotConfirmed)
		w.wantError(err, context.DeadlineExceeded)
	})
}

func TestOutdatedPlanChangesNothing(t *testing.T) {
	registerAgain := func(w *world) { w.Host("cp3").ChangeNode(func(n *corev1.Node) { n.UID = "new" }) }
	for name, c := range map[string]struct {
		meanwhile func(*world)
		reason    error
	}{
		"the Node has registered again": {registerAgain, noderemove.ErrPlanOutdated},
		"the member has been replaced":  {func(w *world) { w.Etcd[0].Replace("cp3") }, noderemove.ErrPlanOutdated},
		"the address leads elsewhere": {
			func(w *world) { w.Host("cp3").Change(func(m *simcluster.Machine) { m.AnsweredBy = "w2" }) }, noderemove.ErrIdentity,
		},
		"the Node has become unreachable": {func(w *world) { w.Host("cp3").ChangeNode(unreachable) }, noderemove.ErrNodeUnreachable},
		"a survivor's etcd has died":      {func(w *world) { w.Etcd[0].Stop("cp2") }, errWouldLoseQuorum},
	} {
		simulate(t, name, usual, func(w *world) {
			plan := w.build(w.described("cp3"))
			c.meanwhile(w)
			report, err := plan.Run(w.Context())
			w.wantError(err, c.reason)
			if wantList(w, "writes", w.writes()); report.Changed || len(report.Targets) != 1 || report.Targets[0].Complete {
				w.Errorf("the report is %+v", report)
			}
		})
	}
	simulate(t, "a worker has become a control plane", usual, func(w *world) {
		plan := w.build(w.plan("w1"))
		w.Host("w1").ChangeNode(func(n *corev1.Node) { n.Labels["node-role.kubernetes.io/control-plane"] = "" })
		_, err := plan.Run(w.Context())
		w.wantError(err, noderemove.ErrPlanOutdated)
		wantList(w, "writes", w.writes())
	})
	simulate(t, "a host that had left has joined again", usual, func(w *world) {
		node, machine := w.Host("w1").Node(), w.Host("w1").Machine()
		w.succeeds(w.described("w1"))
		plan := w.build(w.described("w1"))
		w.API.Add(node)
		w.Host("w1").Change(func(m *simcluster.Machine) { *m = machine })
		_, err := plan.Run(w.Context())
		w.wantError(err, noderemove.ErrPlanOutdated)
		w.whole("w1")
	})
	simulate(t, "a plan that is not from Build", usual, func(w *world) {
		_, err := (&noderemove.Plan{Targets: w.build(w.plan("w1")).Targets}).Run(w.Context())
		w.wantError(err, noderemove.ErrInvalid)
	})
	simulate(t, "edits to the plan or its builder do not reach the run", usual, func(w *world) {
		b := w.plan("w1")
		plan := w.build(b)
		b.ResetNodes(false)
		plan.Targets[0].Name, plan.Targets[0].NodeName = "w2", "w2"
		_, err := plan.Run(w.Context())
		w.must(err)
		w.gone("w1")
		w.whole("w2")
	})
}

func unreachable(n *corev1.Node) { simapi.Readiness(n).Status = corev1.ConditionUnknown }
