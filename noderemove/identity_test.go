package noderemove_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubenoderemove/kube-noderemove/executor"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/etcdtest"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simapi"
	"github.com/kubenoderemove/kube-noderemove/internal/lab/simcluster"
	"github.com/kubenoderemove/kube-noderemove/noderemove"
)

var foreignCA = string(etcdtest.NewAuthority("kubernetes").PEM)

func (w *world) reboot(name string) {
	w.Host(name).Change(func(m *simcluster.Machine) { m.BootID += "-again" })
}

// clone gives a host, and its Node, the machine ID of another.
func (w *world) clone(from, to string) {
	id := w.Host(from).Machine().MachineID
	w.Host(to).Change(func(m *simcluster.Machine) { m.MachineID = id })
	w.Host(to).ChangeNode(func(n *corev1.Node) { n.Status.NodeInfo.MachineID = id })
}

func (w *world) misroute(name, to string) {
	w.Host(name).Change(func(m *simcluster.Machine) { m.AnsweredBy = to })
}

// dropNode leaves a host whose Node somebody has deleted by hand.
func (w *world) dropNode(name string) {
	w.API.Remove(simapi.Node(name))
	w.waive(simcluster.DrainedFirst)
}

func TestWrongMachineIsRefused(t *testing.T) {
	simulate(t, "a stale address leads to another Node's machine", usual, func(w *world) {
		w.misroute("w1", "w2")
		w.refuses(w.plan("w1"), noderemove.ErrIdentity, "machine of Node w2")
	})
	simulate(t, "a stale address leads to a stranger", usual, func(w *world) {
		w.Host("w1").Change(func(m *simcluster.Machine) { *m = simcluster.Machine{MachineID: "stranger", BootID: "other"} })
		w.refuses(w.plan("w1"), noderemove.ErrIdentity, "stranger")
	})
	simulate(t, "the inventory has two addresses swapped", usual, func(w *world) {
		hosts := w.inventoryWith("w1", func(h *noderemove.Host) { h.ClusterAddresses = []string{w.Host("w2").Address} })
		w.refuses(w.plan("w1").WithHosts(hosts...).ResetNodes(false), noderemove.ErrIdentity, "Node w2")
	})
	simulate(t, "a name with no Node leads to another Node's machine", usual, func(w *world) {
		w.dropNode("w1")
		w.misroute("w1", "w2")
		w.refuses(w.described("w1"), noderemove.ErrIdentity, "machine of Node w2")
	})
	simulate(t, "a name with no Node leads to the rebooted machine of a dead Node", usual, func(w *world) {
		w.dropNode("w1")
		w.misroute("w1", "w2")
		w.reboot("w2")
		w.Host("w2").ChangeNode(unreachable)
		w.refuses(w.described("w1"), noderemove.ErrIdentity, "machine of Node w2")
	})
	simulate(t, "a name with no Node leads to a host with etcd alone", sized(2, 1, 1), func(w *world) {
		w.dropNode("w1")
		w.misroute("w1", "e1")
		w.refuses(w.described("w1"), noderemove.ErrIdentity)
	})
	simulate(t, "one etcd host's address leads to another", sized(1, 1, 2), func(w *world) {
		w.misroute("e1", "e2")
		w.refuses(w.described("e1"), noderemove.ErrIdentity)
	})
	simulate(t, "a host with no Node belongs to another cluster", usual, func(w *world) {
		w.dropNode("w1")
		w.Host("w1").Change(func(m *simcluster.Machine) { m.Files[simcluster.ClusterCA] = foreignCA })
		w.refuses(w.described("w1"), noderemove.ErrIdentity, "CA")
	})
	simulate(t, "a dead Node's machine has since joined another cluster", usual, func(w *world) {
		w.Host("w1").ChangeNode(unreachable)
		w.reboot("w1")
		w.Host("w1").Change(func(m *simcluster.Machine) { m.Files[simcluster.ClusterCA] = foreignCA })
		w.refuses(w.plan("w1").AllowUngracefulRemoval(true), noderemove.ErrIdentity, "CA")
	})
	simulate(t, "a dead Node's machine has joined another cluster without a reboot", usual, func(w *world) {
		w.Host("w1").ChangeNode(unreachable)
		w.Host("w1").Change(func(m *simcluster.Machine) { m.Files[simcluster.ClusterCA] = foreignCA })
		w.refuses(w.plan("w1").AllowUngracefulRemoval(true), noderemove.ErrIdentity, "CA")
	})
	simulate(t, "the kubeconfig is another cluster's, and no target is asked", usual, func(w *world) {
		w.API.Add(simcluster.ConfigMap("kube-system", "kube-root-ca.crt", "ca.crt", foreignCA))
		w.refuses(w.described("w1").ResetNodes(false), noderemove.ErrIdentity, "kubeconfig")
	})
	simulate(t, "a second name for a host that stays", usual, func(w *world) {
		w.refuses(w.described("alias").WithHosts(noderemove.Host{Name: "alias", Address: w.Host("w2").Address}), noderemove.ErrIdentity, "w2")
	})
	simulate(t, "two names for one Node", usual, func(w *world) {
		w.refuses(w.described("w1").WithHosts(noderemove.Host{Name: "alias", NodeName: "w1"}), noderemove.ErrIdentity, "alias")
	})
	simulate(t, "two targets lead to one host", usual, func(w *world) {
		w.dropNode("w1")
		w.dropNode("w2")
		w.misroute("w2", "w1")
		w.refuses(w.described("w1", "w2"), noderemove.ErrIdentity, "are the same machine")
	})
	simulate(t, "a stale address leads to a clone", usual, func(w *world) {
		w.clone("w1", "w2")
		w.misroute("w1", "w2")
		w.refuses(w.plan("w1"), noderemove.ErrIdentity, "w2")
		w.reboot("w2")
		w.refuses(w.plan("w1"), noderemove.ErrIdentity, "w2")
	})
}

func TestRightMachineIsReset(t *testing.T) {
	simulate(t, "among clones, by its boot ID", usual, func(w *world) {
		w.clone("w1", "w2")
		w.succeeds(w.plan("w1"))
		w.gone("w1")
		w.whole("w2")
	})
	simulate(t, "after a reboot", usual, func(w *world) {
		w.reboot("w1")
		w.succeeds(w.plan("w1"))
		w.gone("w1")
	})
	simulate(t, "with no Node, by the cluster's CA", usual, func(w *world) {
		w.dropNode("w1")
		w.mentions(w.build(w.described("w1")).String(), "stopped without eviction")
		w.succeeds(w.described("w1"))
		w.gone("w1")
	})
	simulate(t, "but a host with no Node and no CA is left as it is", usual, func(w *world) {
		w.dropNode("w1")
		w.Host("w1").Change(func(m *simcluster.Machine) { delete(m.Files, simcluster.ClusterCA) })
		w.succeeds(w.described("w1"))
		wantList(w, "writes", w.writes())
	})
	simulate(t, "but a stranger at the address of a dead etcd host is left as it is", sized(2, 1, 1), func(w *world) {
		w.waive(simcluster.ResetFirst)
		w.Etcd[0].Stop("e1")
		w.Host("e1").Change(func(m *simcluster.Machine) {
			*m = simcluster.Machine{MachineID: "stranger", BootID: "other", Files: map[string]string{"/var/lib/kubelet/own": "data"}}
		})
		w.succeeds(w.described("e1"))
		w.wantMembers("cp1", "cp2")
		if writes := strings.Join(w.writes(), "\n"); strings.Contains(writes, "host e1") {
			w.Errorf("the writes were:\n%s", writes)
		}
	})
	simulate(t, "but somebody else's etcd on a worker keeps its data", usual, func(w *world) {
		w.Host("w1").Change(func(m *simcluster.Machine) { m.Files[simcluster.EtcdData] = "" })
		w.succeeds(w.plan("w1"))
		if files := w.Host("w1").Machine().Files; len(files) != 1 || !slices.Contains(w.writes(), "host w1: delete the cluster's CA") {
			w.Errorf("the host has %d files, want etcd's data alone", len(files))
		}
	})
}

// behind reaches every host through one jump host.
func behind(jump string) func(noderemove.Host) []string {
	return func(h noderemove.Host) []string {
		if h.Name == jump || h.Address == jump {
			return nil
		}
		return []string{jump}
	}
}

func TestTargetThatTheRunDependsOn(t *testing.T) {
	simulate(t, "the jump host, by name or address", usual, func(w *world) {
		for _, jump := range []string{"w1", w.Host("w1").Address, w.Host("w1").Address + ":2222"} {
			w.refuses(w.described("w1").WithJumpHosts(behind(jump)), noderemove.ErrDependedOn, "jump host")
		}
		w.succeeds(w.described("w2").WithJumpHosts(behind("w1")))
	})
}

func TestTargetThatRunsTheCallersPodIsRefused(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, usual)
		hostname, err := os.Hostname()
		w.must(err)
		w.API.Add(simapi.Pod(hostname, "w1", "operator"))
		w.refuses(w.plan("w1"), noderemove.ErrDependedOn, "this program's own pod")
		w.succeeds(w.plan("w2"))
	})
}

func TestAConnectorThatHangs(t *testing.T) {
	hanging := func(w *world) noderemove.Connector {
		return noderemove.ConnectorFunc(func(ctx context.Context, h noderemove.Host) (executor.Executor, error) {
			time.Sleep(time.Hour)
			return w.Connect(ctx, h)
		})
	}
	simulate(t, "meets a deadline, and its late executor is closed", usual, func(w *world) {
		began := time.Now()
		w.refuses(w.plan("w1").WithConnector(hanging(w)), executor.ErrUnreachable, "the connector")
		w.took(began, time.Minute, 3*time.Minute)
		time.Sleep(2 * time.Hour)
	})
	simulate(t, "does not hold up a cancellation", usual, func(w *world) {
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		began := time.Now()
		_, err := w.plan("cp3").WithConnector(hanging(w)).Build(ctx)
		w.wantError(err, context.DeadlineExceeded)
		w.took(began, time.Second, 2*time.Second)
		time.Sleep(2 * time.Hour)
	})
}

func TestWrappingTheConnectorStillRefusesTheJumpHost(t *testing.T) {
	simulate(t, "of WithSSH", usual, func(w *world) {
		b := w.described("w1").WithSSH(executor.SSHConfig{Jump: []executor.SSHConfig{{Host: "w1"}}}, executor.SudoConfig{})
		w.refuses(b.WithConnector(noderemove.ConnectorFunc(w.Connect)), noderemove.ErrDependedOn, "jump host")
	})
}

func TestAdviceForAServerOfK3sOrRKE2(t *testing.T) {
	for version, service := range map[string]string{"v1.33.1+k3s1": "k3s", "v1.33.1+rke2r1": "rke2-server"} {
		install := func(w *world, host string) {
			w.Host(host).ChangeNode(func(n *corev1.Node) { n.Status.NodeInfo.KubeletVersion = version })
		}
		simulate(t, "deletes the Node before it uninstalls "+service, usual, func(w *world) {
			install(w, "cp3")
			advice := w.refusal(w.plan("cp3"), errors.ErrUnsupported).Error()
			for _, next := range []string{"--drain-only", "healthy", "kubectl delete node cp3", "systemctl disable --now " + service, "-uninstall.sh"} {
				var found bool
				if _, advice, found = strings.Cut(advice, next); !found {
					w.Fatalf("%q is missing, or out of order", next)
				}
			}
			if service == "k3s" {
				w.mentions(advice, "erases", "/var/lib/rancher/k3s/storage")
			}
		})
		simulate(t, "never uninstalls the only "+service, sized(1, 1, 0), func(w *world) {
			install(w, "cp1")
			w.lacks(w.refusal(w.plan("cp1"), errors.ErrUnsupported, "only server").Error(), "uninstall.sh")
		})
	}
}
