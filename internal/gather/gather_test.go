package gather_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

// inCluster gathers the facts of a simulated cluster, and expects that to change nothing.
func inCluster(t *testing.T, prepare func(*simcluster.Cluster, *gather.Config), check func(*gather.Facts)) {
	synctest.Test(t, func(t *testing.T) {
		cluster, err := simcluster.New(simcluster.Config{})
		if err != nil {
			t.Fatal(err)
		}
		defer cluster.Close()
		cfg := gather.Config{
			REST: cluster.RESTConfig("cp1"), Memberships: cluster.Memberships(), LogInToTargets: true,
			Connect: func(ctx context.Context, m topology.Machine) (executor.Executor, error) {
				return cluster.Connect(ctx, noderemove.Host{Address: m.Address})
			},
		}
		prepare(cluster, &cfg)
		session, err := gather.Open(t.Context(), cfg)
		if err != nil {
			t.Fatal(err)
		}
		facts, err := session.Gather(t.Context())
		if session.Close(); err != nil {
			t.Fatal(err)
		}
		if slices.ContainsFunc(cluster.Calls(), func(c simcluster.Call) bool { return c.Write }) || cluster.OpenLogins() > 0 {
			t.Errorf("%d logins are left open after the calls %v", cluster.OpenLogins(), cluster.Calls())
		}
		check(facts)
	})
}

func TestTheFactsOfAControlPlane(t *testing.T) {
	var successor string
	inCluster(t, func(c *simcluster.Cluster, cfg *gather.Config) {
		cfg.Names, successor = []string{"cp1", "w1"}, c.Host("cp2").APIEndpoint()
	}, func(f *gather.Facts) {
		cp1 := f.Targets[1]
		if fmt.Sprint(f.Targets) != "[w1 cp1]" || !cp1.Members["main"].Leader || !cp1.OwnsEtcd || f.Targets[0].OwnsEtcd || f.Successor != successor {
			t.Errorf("the targets are %v, with the members %v, and the successor is %s", f.Targets, cp1.Members, f.Successor)
		}
		if len(unread(f)) > 0 {
			t.Errorf("unread: %v", unread(f))
		}
	})
}

func TestWhatCouldNotBeLearnedIsAmongTheFacts(t *testing.T) {
	down := errors.New("etcd is down")
	inCluster(t, func(c *simcluster.Cluster, cfg *gather.Config) {
		cfg.Names = []string{"cp3"}
		c.Host("w1").PowerOff()
		c.Host("w2").Change(func(m *simcluster.Machine) { m.AnsweredBy = "cp2" })
		c.Intercept(func(call simcluster.Call, do func() error) error {
			if call.Part == simcluster.PartEtcd {
				return down
			}
			return do()
		})
	}, func(f *gather.Facts) {
		if fmt.Sprint(unread(f)) != "[w1 w2]" || !errors.Is(unread(f)[1].Problem, reason.ErrIdentity) || !errors.Is(f.EtcdErr, down) || !f.EtcdNeeded {
			t.Errorf("unread: %v; etcd: %v", unread(f), f.EtcdErr)
		}
	})
}

func TestAWorkersRemovalReadsNoOtherHost(t *testing.T) {
	inCluster(t, func(_ *simcluster.Cluster, cfg *gather.Config) { cfg.Names = []string{"w1"} }, func(f *gather.Facts) {
		if read := f.Machines.Where(func(m *topology.Machine) bool { return m.Host != nil }); fmt.Sprint(read) != "[w1]" {
			t.Errorf("these were read: %v", read)
		}
	})
}

func unread(f *gather.Facts) topology.Machines {
	return f.MayName(f.Targets).Where(func(m *topology.Machine) bool { return m.Host == nil })
}
