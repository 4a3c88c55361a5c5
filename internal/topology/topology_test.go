package topology_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/base/address"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
	"github.com/kubenoderemove/kube-noderemove/reset"
)

func node(name, ip string, edit func(*corev1.Node)) corev1.Node {
	n := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: ip}}; edit != nil {
		edit(&n)
	}
	return n
}

func TestAnyEvidenceGivesARole(t *testing.T) {
	cluster := &clusterfacts.Facts{
		Nodes: []corev1.Node{
			node("plain", "192.0.2.10", nil),
			node("tainted", "192.0.2.2", func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: "node-role.kubernetes.io/master"}} }),
			node("announced", "192.0.2.3", nil),
			node("mirrored", "192.0.2.4", nil),
			node("endpoint", "192.0.2.1", nil),
			node("marked", "192.0.2.6", func(n *corev1.Node) { n.Annotations = map[string]string{"kube-noderemove/roles": "etcd,boss"} }),
		},
		APIEndpoints: []string{"192.0.2.3:6443"},
		Etcds:        map[string]kubeadm.Flags{"mirrored": {}},
		ExternalEtcd: []string{"https://192.0.2.1:2379"},
	}
	described := topology.Machines{{Name: "Plain"}, {Name: "no-node", Roles: []string{topology.Etcd}}}
	got := map[string]string{}
	for _, m := range topology.Join(described, cluster, reset.Layout{}) {
		got[m.Name] = strings.Join(m.Roles, ",")
	}
	want := map[string]string{
		"Plain": "worker", "no-node": "etcd", "tainted": "control-plane", "announced": "control-plane", "mirrored": "etcd", "endpoint": "etcd", "marked": "etcd",
	}
	if !maps.Equal(got, want) || described[0].Node != nil {
		t.Errorf("got %v, want %v; the description's Node is %v", got, want, described[0].Node)
	}
}

func TestAnAddressThatTwoMachinesClaimIsNeithersOwn(t *testing.T) {
	all := topology.Join(topology.Machines{{Name: "a", Address: "192.0.2.1:2201"}, {Name: "b", Address: "192.0.2.1:2202"}}, &clusterfacts.Facts{}, reset.Layout{})
	if own := all.Own(); !slices.Equal(own, address.Set{"a", "b"}) {
		t.Errorf("got %v", own)
	}
}

func TestAMarkHoldsOnlyUnderItsOwnCordon(t *testing.T) {
	marked := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		cordoned  bool
		taintedAt time.Time
		want      bool
	}{
		"the same cordon": {true, marked.Add(-time.Hour), true},
		"uncordoned":      {false, marked.Add(-time.Hour), false},
		"a later cordon":  {true, marked.Add(time.Hour), false},
	} {
		n := node("w1", "192.0.2.1", nil)
		n.Annotations, n.Spec.Unschedulable = map[string]string{"kube-noderemove/drained": marked.Format(time.RFC3339)}, c.cordoned
		n.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, TimeAdded: new(metav1.NewTime(c.taintedAt))}}
		if got := (&topology.Machine{Node: &n}).WasMarked(); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
