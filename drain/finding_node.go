package drain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// nodeMarks are the annotations that, set to "true", tell other tools to leave a Node alone.
var nodeMarks = []string{karpenterAnnotation, "cluster-autoscaler.kubernetes.io/scale-down-disabled"}

func marksOf(node *corev1.Node) (marks map[string]string) {
	for _, key := range nodeMarks {
		if node.Annotations[key] == "true" {
			if marks == nil {
				marks = map[string]string{}
			}
			marks[key] = "true"
		}
	}
	return marks
}

// checkMarks warns of marks against eviction that the drain will not honour.
func checkMarks(*Client, *previewFacts, *optionalReads) judge {
	return func(found *findings, t *target) {
		for _, key := range slices.Sorted(maps.Keys(cmp.Or(t.node, &corev1.Node{}).Annotations)) {
			found.add(Finding{
				Code: CodeDoNotDisrupt, Object: "Node " + t.name, Message: fmt.Sprintf("Node %s is marked %s=true, but will be drained", t.name, key),
				Remedy: "ask whoever set the mark; to remove it, run: " + kubectlCommand("annotate", "node", t.name, key+"-"),
			})
		}
		for _, pod := range t.evicted {
			if mark := markOn(pod); mark != "" && pod.DeletionTimestamp == nil {
				found.add(Finding{
					Code: CodeDoNotDisrupt, Object: ownerOf(pod), Message: "the mark " + mark + " will not prevent the eviction",
					Remedy: "set drain_honor_marks=true to wait until the pod has finished or its mark is removed",
				}, nameOf(pod).String())
			}
		}
	}
}

// checkNode warns of what in the Node object will hold up the drain or the deletion.
func checkNode(*Client, *previewFacts, *optionalReads) judge {
	return func(found *findings, t *target) {
		if t.node == nil {
			return
		}
		object := "Node " + t.name
		for _, c := range t.node.Status.Conditions {
			if c.Type == corev1.NodeReady && c.Status != corev1.ConditionTrue && !t.req.NoWait {
				found.add(Finding{
					Code: CodeNotReady, Object: object,
					Message: fmt.Sprintf("%s is not Ready (%s), so its pods may never stop", object, cmp.Or(c.Message, c.Reason, "no reason given")),
					Remedy:  "fix its kubelet or container runtime, or set allow_ungraceful_removal=true to continue even if pods remain",
				})
			}
		}
		for _, finalizer := range t.node.Finalizers {
			patch, _ := json.Marshal(map[string]map[string][]string{"metadata": {"$deleteFromPrimitiveList/finalizers": {finalizer}}})
			found.add(Finding{
				Code: CodeNodeFinalizer, Object: object,
				Message: fmt.Sprintf("the finalizer %s will block the deletion of %s until the finalizer's controller removes it", finalizer, object),
				Remedy:  "if that controller no longer runs, run: " + kubectlCommand("patch", "node", t.name, "-p", string(patch)),
			})
		}
	}
}
