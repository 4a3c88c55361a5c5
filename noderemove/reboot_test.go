package noderemove_test

import (
	"fmt"
	"testing"

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

func (w *world) wantLeader(name string) {
	w.Helper()
	state, err := w.Etcd[0].Status(w.Context(), etcdmember.Request{})
	w.must(err)
	for _, m := range state.Members {
		if m.Leader != (m.Name == name) {
			w.Errorf("%s leads: %t; want the leader to be %s", m, m.Leader, name)
		}
	}
}

func TestDrainOfAnEtcdHost(t *testing.T) {
	const cordon = `{"spec":{"unschedulable":true}}`
	for name, cfg := range map[string]simcluster.Config{"host etcd": usual, "stacked etcd": {Stacked: true}} {
		simulate(t, "counts members that are already drained, with "+name, cfg, func(w *world) {
			w.succeeds(w.plan("cp3").DrainOnly(true))
			w.refuses(w.plan("cp2").DrainOnly(true), noderemove.ErrLossNotAccepted, "reboot-loses-quorum", "cp3 is cordoned")
			withoutEtcd := w.plan("cp2").DrainOnly(true).WithEtcdMembership().WithConnector(nil)
			w.refuses(withoutEtcd, noderemove.ErrLossNotAccepted, "reboot-loses-quorum", "cp3 is cordoned")
			w.succeeds(w.plan("cp3").Undo(true))
			w.succeeds(w.plan("cp2").DrainOnly(true))
		})
	}
	simulate(t, "stops and uncordons if another member is cordoned at the same moment", usual, func(w *world) {
		w.after("patch nodes cp2", func() { w.patchNode("cp3", cordon) })
		w.fails(w.plan("cp2").DrainOnly(true), noderemove.ErrLossNotAccepted, "reboot-loses-quorum")
		w.wantCordoned("cp2", false)
		wantList(w, "evictions", []int{w.count("eviction")}, 0)
	})
	simulate(t, "transfers the leadership to a member that is not cordoned", sized(5, 1, 0), func(w *world) {
		w.patchNode("cp2", cordon)
		w.succeeds(w.plan("cp1").DrainOnly(true))
		w.wantLeader("cp3")
		w.wantMembers("cp1", "cp2", "cp3", "cp4", "cp5")
	})
	simulate(t, "leaves another member's leadership alone", usual, func(w *world) {
		w.succeeds(w.plan("cp2").DrainOnly(true))
		w.wantLeader("cp1")
	})
	simulate(t, "goes by the Nodes, and says so, if the login is denied", usual, func(w *world) {
		w.failing("read the host's facts", always, executor.ErrDenied)
		findings := w.succeeds(w.plan("cp2").DrainOnly(true).WithEtcdMembership()).Findings
		w.mentions(fmt.Sprint(findings), "etcd was not asked", "access was denied")
	})
	simulate(t, "is the only drain that logs in", usual, func(w *world) {
		w.succeeds(w.plan("w1").DrainOnly(true).WithEtcdMembership())
		w.wantNoLogins()
	})
}

func TestDrainAsksEmbeddedEtcdThroughALogin(t *testing.T) {
	w := embedded(t, usual)
	w.succeeds(w.plan("cp1").DrainOnly(true))
	state, err := w.realEtcdStatus()
	w.must(err)
	for _, m := range state.Members {
		if m.Leader && m.Name == "cp1" {
			t.Error("the drained host still leads")
		}
	}
	w.succeeds(w.plan("cp1").Undo(true))

	w.Etcd[0].Stop("cp3") // its Node is still Ready
	w.refuses(w.plan("cp2").DrainOnly(true), noderemove.ErrLossNotAccepted, "reboot-loses-quorum")
}

func (w *world) realEtcdStatus() (etcdmember.Cluster, error) {
	client, err := etcdmember.New(w.Etcd[0].Real.ClientConfig())
	w.must(err)
	return client.Status(w.Context(), etcdmember.Request{})
}
