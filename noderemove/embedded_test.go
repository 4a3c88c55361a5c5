package noderemove_test

import (
	"bytes"
	"crypto/sha256"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest/realetcd"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// embedded has real etcd members, and so runs on the real clock. Its tests run before the parallel
// ones, which would starve etcd's heartbeats.
func embedded(t *testing.T, cfg simcluster.Config) *world {
	cfg.StartEtcd = func(cfg etcdtest.Config) (etcdtest.Cluster, error) { return realetcd.Start(cfg) }
	return newWorld(t, cfg)
}

func TestLeaderOfBothEmbeddedClustersLeavesOverSSH(t *testing.T) {
	w := embedded(t, simcluster.Config{Events: true, RealSSH: true})
	path := filepath.Join(t.TempDir(), "etcd.db")
	outputs := w.everyOutput(w.inventoryOnly("cp1").EtcdSnapshotPath(path))
	w.wantNoSecret(outputs)
	w.gone("cp1")
	w.wantMembers("cp2", "cp3")
	for _, e := range w.Etcd {
		w.must(e.Real.Put("still", "writable"))
		for _, call := range e.Real.Calls() {
			if call.Member == "cp1" && call.Method != "Status" && call.Method != "MoveLeader" {
				t.Errorf("the target was asked for %s", call.Method)
			}
		}
	}
	snapshot, err := os.ReadFile(path)
	w.must(err)
	if sum := sha256.Sum256(snapshot[:len(snapshot)-sha256.Size]); !bytes.HasSuffix(snapshot, sum[:]) {
		t.Error("the snapshot does not end in its checksum")
	}
}

func TestEmbeddedLearnerIsNoVoterAndCanLeave(t *testing.T) {
	w := embedded(t, simcluster.Config{Hosts: simcluster.Hosts(3, 0, 1), Learners: []string{"e1"}})
	w.Etcd[0].Stop("cp2")
	w.refuses(w.described("cp3"), errWouldLoseQuorum)
	w.mentions(w.build(w.described("e1")).String(), "e1 (learner)", "cp2 (UNHEALTHY)")
	w.succeeds(w.described("e1"))
	w.gone("e1")
}

func TestEmbeddedHostWithEtcdAloneIsFinishedByASecondRun(t *testing.T) {
	cfg := sized(1, 1, 3)
	cfg.Hosts[0].Roles = []noderemove.Role{noderemove.RoleControlPlane}
	w := embedded(t, cfg)
	w.failing("stop etcd and delete its data", 1, os.ErrPermission)
	w.fails(w.inventoryOnly("e1"), os.ErrPermission)
	w.wantMembers("e2", "e3")

	ours := w.Host("e1").Machine()
	w.Host("e1").Change(func(m *simcluster.Machine) {
		m.Files["/etc/ssl/etcd/ssl/ca.pem"] = string(etcdtest.NewAuthority("etcd-ca").PEM)
	})
	w.refuses(w.inventoryOnly("e1"), noderemove.ErrIdentity, "etcd CA")
	w.Host("e1").Change(func(m *simcluster.Machine) { *m = ours })
	w.succeeds(w.inventoryOnly("e1"))
	w.gone("e1")
}

func TestEmbeddedStackedClusterOnIPv6ShrinksToOneWithNoInventory(t *testing.T) {
	cfg := simcluster.Config{Hosts: simcluster.Hosts(3, 0, 0), Stacked: true}
	for i, ip := range []string{"2001:db8::2", "2001:0db8:0:0:0:0:0:21", "2001:DB8::22"} {
		cfg.Hosts[i].Address = ip
	}
	w := embedded(t, cfg)
	w.succeeds(w.plan("cp1", "cp2"))
	w.gone("cp1", "cp2")
	w.wantMembers("cp3")
	w.must(w.Etcd[0].Real.Put("still", "writable"))
	w.mentions(strings.ToLower(w.State()["ConfigMap cluster-info"]), "https://[2001:db8::22]:6443")
}

func TestEmbeddedEtcdIsGivenByACallerWithoutSSH(t *testing.T) {
	w := embedded(t, usual)
	w.waive(simcluster.ResetFirst)
	w.succeeds(w.plan("cp2").WithConnector(nil).ResetNodes(false).WithEtcd(w.Etcd[0].Real.ClientConfig()))
	w.wantMembers("cp1", "cp3")
}
