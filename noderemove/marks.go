package noderemove

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

// What a run notes on a Node for the next one. Later versions must go on reading these.
const (
	// drainedAnnotation has the time, in RFC 3339, at which a run went past the drain.
	drainedAnnotation = "kube-noderemove/drained"
	// rolesAnnotation has the roles, with commas, since a reset destroys the evidence for them.
	rolesAnnotation = "kube-noderemove/roles"
	// excludedAnnotation has the time, in RFC 3339, at which the Node left the load balancers.
	excludedAnnotation = "kube-noderemove/excluded-from-load-balancers"
)

// wasMarked means that a run went past the drain here, and nobody has uncordoned the Node since.
func (m *machine) wasMarked() bool {
	if m.node == nil || !m.node.Spec.Unschedulable {
		return false
	}
	marked, err := time.Parse(time.RFC3339, m.node.Annotations[drainedAnnotation])
	return err == nil && !slices.ContainsFunc(m.node.Spec.Taints, func(t corev1.Taint) bool {
		// The node controller dates each cordon. The minute allows for its delay and its clock.
		return t.Key == corev1.TaintNodeUnschedulable && t.TimeAdded != nil && t.TimeAdded.After(marked.Add(time.Minute))
	})
}

// wasDrained adds that no kubelet is left to drain behind. With one, draining again costs nothing.
func (m *machine) wasDrained() bool {
	return m.wasMarked() && (!m.isReady() || m.facts != nil && !m.facts.KubeletActive)
}

// nodePatch is a JSON merge patch, in which null deletes.
type nodePatch struct {
	Metadata struct {
		UID             types.UID          `json:"uid,omitempty"`
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Taints []corev1.Taint `json:"taints,omitempty"`
	} `json:"spec,omitzero"`
}

// sameNode reads the target's Node, and fails if another has taken its name.
func (r *run) sameNode(ctx context.Context, t *target) (*corev1.Node, error) {
	node, err := retry.Get(ctx, func(ctx context.Context) (*corev1.Node, error) {
		return r.client.CoreV1().Nodes().Get(ctx, t.node.Name, metav1.GetOptions{})
	})
	if err == nil && node.UID != t.node.UID {
		return nil, errRegisteredAgain
	}
	return node, err
}

// patchNode applies what edit puts into the patch. The API takes the UID in it as a precondition.
func (r *run) patchNode(ctx context.Context, t *target, edit func(*corev1.Node, *nodePatch)) error {
	return retry.API(ctx, func(ctx context.Context) error {
		node, err := r.sameNode(ctx, t)
		if err != nil {
			return retry.Final(err)
		}
		var patch nodePatch
		patch.Metadata.UID = node.UID
		edit(node, &patch)
		body, err := json.Marshal(patch)
		if err == nil {
			_, err = r.client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{})
		}
		return err
	})
}

func (r *run) taintOutOfService(ctx context.Context, t *target) error {
	err := r.patchNode(ctx, t, func(node *corev1.Node, patch *nodePatch) {
		taint := corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute}
		if !slices.ContainsFunc(node.Spec.Taints, func(have corev1.Taint) bool { return have.MatchTaint(&taint) }) {
			// A merge patch replaces the whole list, so it must still be the list that was read.
			patch.Metadata.ResourceVersion, patch.Spec.Taints = node.ResourceVersion, append(slices.Clone(node.Spec.Taints), taint)
		}
	})
	if err != nil {
		return fmt.Errorf("tainting it out-of-service: %w", err)
	}
	return nil
}
