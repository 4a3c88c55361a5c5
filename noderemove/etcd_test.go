package noderemove_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

var errWouldLoseQuorum = etcdmember.ErrWouldLoseQuorum

func TestQuorum(t *testing.T) {
	simulate(t, "with one member off a healthy one is refused, and the dead one goes", usual, func(w *world) {
		w.Etcd[0].Stop("cp2")
		w.refuses(w.plan("cp3"), errWouldLoseQuorum, "cp2")
		w.succeeds(w.plan("cp2"))
		w.wantMembers("cp1", "cp3")
	})
	simulate(t, "three shrink to one in a run, with a warning", usual, func(w *world) {
		w.mentions(w.build(w.plan("cp1", "cp2")).String(), "single voting member")
		w.succeeds(w.plan("cp1", "cp2"))
		w.wantMembers("cp3")
		wantList(w, "handovers", []int{w.count("move the leadership")}, 1)
	})
	simulate(t, "seven shrink one at a time, and an even count is a warning", sized(7, 0, 0), func(w *world) {
		w.mentions(w.build(w.plan("cp7")).String(), "6 voting members")
		for _, name := range []string{"cp7", "cp6", "cp5", "cp4"} {
			w.succeeds(w.plan(name))
		}
		w.wantMembers("cp1", "cp2", "cp3")
	})
	simulate(t, "the last control plane and the last voter stay", usual, func(w *world) {
		w.refuses(w.plan("cp1", "cp2", "cp3"), etcdmember.ErrLastVoter)
		w.refuses(w.plan("cp1", "cp2", "cp3").ResetNodes(false).AllowUngracefulRemoval(true), noderemove.ErrLastControlPlane)
		w.refuses(w.inventoryOnly("cp1", "cp2", "cp3"), noderemove.ErrLastControlPlane)
	})
	simulate(t, "a quorum that is lost has its own error, though the API is down with it", usual, func(w *world) {
		w.Etcd[0].Stop("cp2")
		w.Etcd[0].Stop("cp3")
		w.refuses(w.described("cp3"), etcdmember.ErrQuorumLost, "snapshot")
		w.refuses(w.inventoryOnly("cp3"), etcdmember.ErrQuorumLost, "snapshot")
	})
	simulate(t, "the events cluster is judged before the main one changes", simcluster.Config{Events: true}, func(w *world) {
		w.Etcd[1].Stop("cp2")
		w.refuses(w.plan("cp3"), errWouldLoseQuorum, "events")
	})
	simulate(t, "the events cluster cannot be forgotten", simcluster.Config{Events: true}, func(w *world) {
		w.refuses(w.plan("cp3").WithEtcdMembership(w.Etcd[0]), noderemove.ErrInvalid, "events")
	})
}

// TestNoAcceptedPlanLosesQuorumAndNoSafeOneIsRefused has the monitors judge every state on the way.
func TestNoAcceptedPlanLosesQuorumAndNoSafeOneIsRefused(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*seed, 0))
	for i := range 210 {
		size := 1 + i%7
		cfg := sized(1, 0, size)
		cfg.Hosts[0].Roles = []noderemove.Role{noderemove.RoleControlPlane}
		var all, dead, targets []string
		for _, h := range cfg.Hosts[1:] {
			if all = append(all, h.Name); len(all) > 1 && random.IntN(6) == 0 {
				cfg.Learners = append(cfg.Learners, h.Name)
			}
			if random.IntN(5) == 0 {
				dead = append(dead, h.Name)
			}
		}
		for _, n := range random.Perm(size)[:1+random.IntN(size)] {
			targets = append(targets, all[n])
		}
		leader := all[random.IntN(size)]
		simulate(t, fmt.Sprintf("%v of %d, dead %v, learners %v, leader %s", targets, size, dead, cfg.Learners, leader), cfg, func(w *world) {
			voters := without(all, cfg.Learners...)
			if slices.Contains(voters, leader) {
				w.Etcd[0].Lead(leader)
			}
			for _, name := range dead {
				w.Etcd[0].Stop(name)
			}
			if someOrderIsSafe(voters, dead, targets) {
				w.succeeds(w.described(targets...))
				w.wantMembers(without(all, targets...)...)
				return
			}
			err := w.refusal(w.described(targets...), nil)
			if len(without(voters, slices.Concat(dead, targets)...)) > 0 && !errors.Is(err, errWouldLoseQuorum) && !errors.Is(err, etcdmember.ErrQuorumLost) {
				w.Errorf("refused for the wrong reason: %v", err)
			}
		})
	}
}

func without(names []string, gone ...string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(gone, name) })
}

// someOrderIsSafe tries them all, and so shares no reasoning with the plan.
func someOrderIsSafe(voters, dead, targets []string) bool {
	return 2*len(without(voters, dead...)) > len(voters) && (len(targets) == 0 || slices.ContainsFunc(targets, func(next string) bool {
		return someOrderIsSafe(without(voters, next), dead, without(targets, next))
	}))
}

func TestRemovingAMember(t *testing.T) {
	unhealthy := errors.New("etcdserver: unhealthy cluster")
	simulate(t, "a refusal that passes is sat out", usual, func(w *world) {
		w.failing("remove cp3", 20, unhealthy)
		w.succeeds(w.plan("cp3"))
		w.mentions(w.said(noderemove.EventProgress), "unhealthy cluster")
		w.gone("cp3")
	})
	simulate(t, "a refusal that lasts ends in time, and the host is not reset", usual, func(w *world) {
		w.failing("remove cp3", always, unhealthy)
		began := time.Now()
		w.fails(w.plan("cp3"), unhealthy, "cp3: etcd")
		w.took(began, 10*time.Second, 2*time.Minute)
		w.whole("cp3")
	})
	simulate(t, "after an error the member list decides", usual, func(w *world) {
		w.on("remove cp3", always, func(do func() error) error { return errors.Join(do(), errors.New("request timed out")) })
		w.succeeds(w.plan("cp3"))
		wantList(w, "removals", []int{w.count("remove cp3")}, 1)
	})
	simulate(t, "a leader that cannot hand over is not removed", usual, func(w *world) {
		w.failing("move the leadership", always, unhealthy)
		w.fails(w.plan("cp1"), unhealthy, "leadership")
		w.wantMembers("cp1", "cp2", "cp3")
	})
	simulate(t, "a target that gets the leadership back hands it over again", usual, func(w *world) {
		w.after("move the leadership", func() { w.Etcd[0].Lead("cp1") })
		w.succeeds(w.plan("cp1"))
		wantList(w, "handovers", []int{w.count("move the leadership")}, 2)
	})
	simulate(t, "a host with etcd alone skips the Node's steps, and says so", sized(1, 1, 2), func(w *world) {
		w.mentions(w.build(w.plan("e1")).String(), "the host is not a Node")
		w.wantSteps(w.succeeds(w.plan("e1")).Targets[0].Steps,
			"cordon=skipped drain=skipped volumes=skipped replacements=skipped etcd=done references=done reset=done delete=skipped")
		w.gone("e1")
	})
	simulate(t, "a dead host whose member has an unknown address is not taken for no member", sized(2, 1, 1), func(w *world) {
		hosts := w.inventoryWith("e1", func(h *noderemove.Host) { h.Address, h.ClusterAddresses = "127.10.9.9", nil })
		w.refuses(w.plan("e1").WithHosts(hosts...).ResetNodes(false), noderemove.ErrIdentity, "no known host")
	})
	simulate(t, "a host that matches two members is refused", sized(2, 1, 2), func(w *world) {
		hosts := w.inventoryWith("e1", func(h *noderemove.Host) { h.ClusterAddresses = []string{h.Address, w.Host("e2").Address} })
		w.refuses(w.plan("e1").WithHosts(hosts[:4]...), etcdmember.ErrAmbiguous)
	})
}

func TestControlPlaneIsKnownWithoutItsLabel(t *testing.T) {
	for name, cfg := range map[string]simcluster.Config{"host etcd": usual, "stacked etcd": {Stacked: true}} {
		simulate(t, name, cfg, func(w *world) {
			w.Host("cp3").ChangeNode(func(n *corev1.Node) { n.Labels = nil })
			b := w.plan("cp3").WithConnector(nil).ResetNodes(false)
			wantList(w, "roles", w.build(b).Targets[0].Roles, noderemove.RoleControlPlane, noderemove.RoleEtcd)
			w.refuses(b.WithEtcdMembership(), noderemove.ErrInvalid, "WithEtcd")
		})
	}
}

func TestSnapshot(t *testing.T) {
	simulate(t, "is taken before any change, for the owner's eyes only", usual, func(w *world) {
		path := filepath.Join(w.TempDir(), "etcd.db")
		w.succeeds(w.plan("cp3").EtcdSnapshotPath(path))
		w.inOrder("snapshot", "patch nodes cp3")
		content, err := os.ReadFile(path)
		w.must(err)
		if info, _ := os.Stat(path); string(content) != "3 members" || runtime.GOOS != "windows" && info.Mode() != 0o600 {
			w.Errorf("the file has mode %v and holds %q", info.Mode(), content)
		}
	})
	simulate(t, "of an earlier run is kept", usual, func(w *world) {
		path := filepath.Join(w.TempDir(), "etcd.db")
		w.succeeds(w.plan("cp3").EtcdSnapshotPath(path))
		w.succeeds(w.plan("cp2").EtcdSnapshotPath(path))
		var contents []string
		files, _ := filepath.Glob(path + "*")
		for _, file := range files {
			content, _ := os.ReadFile(file)
			contents = append(contents, string(content))
		}
		wantList(w, "snapshots", contents, "2 members", "3 members")
	})
	simulate(t, "that fails stops the run, and keeps the older file", usual, func(w *world) {
		path, garbled := filepath.Join(w.TempDir(), "etcd.db"), errors.New("bad checksum")
		w.must(os.WriteFile(path, []byte("older"), 0o600))
		w.on("snapshot", always, func(do func() error) error { return errors.Join(do(), garbled) })
		w.fails(w.plan("cp3").EtcdSnapshotPath(path), garbled)
		wantList(w, "writes", w.writes())
		content, _ := os.ReadFile(path)
		if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 1 || string(content) != "older" {
			w.Errorf("the directory has %v, and the file holds %q", files, content)
		}
	})
	simulate(t, "needs a part that can take one", usual, func(w *world) {
		b := w.plan("cp3").EtcdSnapshotPath(filepath.Join(w.TempDir(), "etcd.db"))
		w.build(b.WithEtcdMembership(struct{ etcdmember.EtcdMembership }{w.Etcd[0]}))
		w.refuses(b.WithEtcdSnapshotter(nil), noderemove.ErrInvalid, "WithEtcdSnapshotter")
	})
}
