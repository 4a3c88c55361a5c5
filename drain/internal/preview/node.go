package preview

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/pods"
	"github.com/kubenoderemove/kube-noderemove/internal/base/text"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

const (
	routeReflector = "projectcalico.org/RouteReflectorClusterID"
	// clusterAPI starts the annotations by which Cluster API names a Node's Machine.
	clusterAPI = "cluster.x-k8s.io/"
	// openShiftMachine has the value NAMESPACE/NAME.
	openShiftMachine = "machine.openshift.io/machine"
)

// nodeMarks are the annotations that, set to "true", tell other tools to leave a Node alone.
var nodeMarks = []string{"cluster-autoscaler.kubernetes.io/scale-down-disabled", pods.KarpenterMark}

// deletingFinalizers says what the controller of each finalizer deletes with the Node.
var deletingFinalizers = map[string]string{
	"topolvm.io/node":          "TopoLVM deletes the claims and volumes of the node",
	"topolvm.cybozu.com/node":  "TopoLVM deletes the claims and volumes of the node",
	"karpenter.sh/termination": "Karpenter terminates the machine",
}

// checkNodeLosses reports the Node's marks, and what else goes when the Node does.
func checkNodeLosses(f *facts, _ *optionalReads) func(*Target) {
	isReflector := func(node *corev1.Node) bool { return node.Annotations[routeReflector] != "" }
	return func(t *Target) {
		if t.Object == nil {
			return
		}
		object, notes := "Node "+t.Node, t.Object.Annotations
		if marks := slices.DeleteFunc(slices.Clone(nodeMarks), func(key string) bool { return notes[key] != "true" }); len(marks) > 0 {
			t.add(finding.New(finding.DoNotDisrupt, "%s is marked %s=true", object, strings.Join(marks, "=true and ")).About(object).
				WithRemedy("ask whoever set the mark; to remove it, run: %s %s-",
					pods.Kubectl("annotate", "node", t.Node), strings.Join(marks, "- ")))
		}
		if t.Temporary {
			return
		}
		for _, finalizer := range t.Object.Finalizers {
			if effect := deletingFinalizers[finalizer]; effect != "" {
				t.add(finding.New(finding.DeletedWithNode, "when %s is deleted, %s (finalizer %s)", object, effect, finalizer).
					About(object).
					WithRemedy("copy what you need from it first, or keep the Node with --drain-only"))
			}
		}
		if namespace, machine := machineOf(notes); machine != "" {
			t.add(finding.New(finding.ManagedNode, "%s belongs to the Machine %s/%s, whose controller may replace or keep the machine",
				object, namespace, machine).About(object).WithRemedy("delete that instead, in the cluster that manages it: %s",
				pods.Kubectl("-n", namespace, "delete", "machine", machine)))
		}
		if isReflector(t.Object) && !slices.ContainsFunc(f.remaining, isReflector) {
			t.add(finding.New(finding.LastReflector,
				"no remaining node is a route reflector of Calico, so pods lose the routes between nodes").
				About(object).WithRemedy("make a remaining node a route reflector first: give it the annotation %s, and the labels that "+
				"your BGPPeers select", routeReflector))
		}
	}
}

func machineOf(annotations map[string]string) (namespace, name string) {
	if name := annotations[clusterAPI+"machine"]; name != "" {
		return cmp.Or(annotations[clusterAPI+"cluster-namespace"], metav1.NamespaceDefault), name
	}
	namespace, name, _ = strings.Cut(annotations[openShiftMachine], "/")
	return namespace, name
}

// checkNode warns of what in the Node object will hold up the drain or the deletion.
func checkNode(*facts, *optionalReads) func(*Target) {
	return func(t *Target) {
		if t.Object == nil {
			return
		}
		object := "Node " + t.Node
		if c := kube.Readiness(t.Object); c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue && !t.NoWait {
			why := cmp.Or(c.Message, c.Reason, "no reason given")
			t.add(finding.New(finding.NotReady, "%s is not Ready (%s), so its pods may never stop", object, why).About(object).
				WithRemedy("fix its kubelet or container runtime, or set allow_ungraceful_removal=true " +
					"to continue even if pods remain"))
		}
		// Those of k3s and RKE2 are always there, and one of them removes the etcd member.
		finalizers := slices.DeleteFunc(slices.Clone(t.Object.Finalizers), func(name string) bool {
			return deletingFinalizers[name] != "" || strings.HasPrefix(name, "wrangler.cattle.io/")
		})
		if len(finalizers) > 0 && !t.Temporary {
			patch, _ := json.Marshal(map[string]map[string][]string{"metadata": {"$deleteFromPrimitiveList/finalizers": finalizers}})
			t.add(finding.New(finding.NodeFinalizer,
				"the finalizer %s will block the deletion of %s until the finalizer's controller removes it",
				text.And(finalizers), object).About(object).
				WithRemedy("if that controller no longer runs, run: %s", pods.Kubectl("patch", "node", t.Node, "-p", string(patch))))
		}
	}
}
