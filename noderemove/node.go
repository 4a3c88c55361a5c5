package noderemove

import (
	"context"
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// nodePatch is a JSON merge patch, in which null deletes.
type nodePatch struct {
	Metadata struct {
		UID             types.UID          `json:"uid,omitempty"`
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		// Taints replaces the whole list, so it needs the ResourceVersion.
		Taints []corev1.Taint `json:"taints,omitzero"`
	} `json:"spec,omitzero"`
}

// sameNode reads the target's Node, and fails if another has taken its name.
func (p *parts) sameNode(ctx context.Context, t *target) (*corev1.Node, error) {
	node, err := p.session.Node(ctx, t.machine.Node.Name)
	if err == nil && node.UID != t.machine.Node.UID {
		return nil, ErrNodeReplaced
	}
	return node, err
}

// patchNode applies what edit puts into the patch. The API takes the UID in it as a precondition.
func (p *parts) patchNode(ctx context.Context, t *target, edit func(*corev1.Node, *nodePatch) error) error {
	return kube.Retry(ctx, func(ctx context.Context) error {
		var patch nodePatch
		node, err := p.sameNode(ctx, t)
		if err == nil {
			patch.Metadata.UID, err = node.UID, edit(node, &patch)
		}
		if err != nil {
			return wait.Final{Err: err}
		}
		body, err := json.Marshal(patch)
		if err == nil {
			_, err = p.session.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: kube.FieldManager})
		}
		return err
	})
}

// setMetadata sets labels and annotations of the target's Node. A nil value deletes one.
func (p *parts) setMetadata(ctx context.Context, t *target, labels, annotations map[string]*string) error {
	return p.patchNode(ctx, t, func(_ *corev1.Node, patch *nodePatch) error {
		patch.Metadata.Labels, patch.Metadata.Annotations = labels, annotations
		return nil
	})
}
