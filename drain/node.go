package drain

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubectl "k8s.io/kubectl/pkg/drain"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Cordon marks the node unschedulable. It writes nothing if the node is already
// unschedulable.
func (c *Client) Cordon(ctx context.Context, node Node) error {
	return c.setUnschedulable(ctx, node, true)
}

// Uncordon marks the node schedulable. It writes nothing if the node is already
// schedulable.
func (c *Client) Uncordon(ctx context.Context, node Node) error {
	return c.setUnschedulable(ctx, node, false)
}

func (c *Client) setUnschedulable(ctx context.Context, node Node, unschedulable bool) error {
	if node.Name == "" {
		return errNoNode
	}
	nodes := c.cluster.CoreV1().Nodes()
	attempt := func(ctx context.Context) error {
		found, err := nodes.Get(ctx, node.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if err := node.is(found); err != nil || !kubectl.NewCordonHelper(found).UpdateIfRequired(unschedulable) {
			return err
		}
		if node.ResourceVersion != "" && node.ResourceVersion != found.ResourceVersion {
			return api.Final(ErrNodeChanged)
		}
		// The helper's own patch goes by name alone. With the UID in it, a newer Node refuses it.
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"resourceVersion":%q},"spec":{"unschedulable":%t}}`,
			found.UID, found.ResourceVersion, unschedulable)
		options := metav1.PatchOptions{FieldManager: kube.FieldManager}
		stored, err := nodes.Patch(ctx, node.Name, types.StrategicMergePatchType, patch, options)
		if err == nil && stored.Spec.Unschedulable != unschedulable {
			return api.Final(fmt.Errorf("the API server accepted spec.unschedulable=%t for Node %q but did not store it; "+
				"check the mutating admission webhooks", unschedulable, node.Name))
		}
		return err
	}
	err := c.cluster.Retry(ctx, attempt)
	if apierrors.IsInvalid(err) {
		// A second look tells a replaced Node from any other reason.
		return c.cluster.Retry(ctx, attempt)
	}
	return err
}

// is checks that found, which is nil for a Node that has gone, is not a successor of n.
func (n Node) is(found *corev1.Node) error {
	if found != nil && n.UID != "" && found.UID != n.UID {
		return api.Final(fmt.Errorf("%w: %q has UID %s, not %s", ErrNodeReplaced, n.Name, found.UID, n.UID))
	}
	return nil
}

// allows checks that the drain may go on. Found is nil for a Node that has gone, which takes no new pods.
func (r Request) allows(found *corev1.Node) error {
	if err := r.Node.is(found); err != nil {
		return err
	}
	if r.RequireCordon && found != nil && !found.Spec.Unschedulable {
		return api.Final(ErrUncordoned)
	}
	if r.Guard != nil && found != nil {
		return api.Final(r.Guard(found))
	}
	return nil
}

// getNode returns nil for a Node that has gone: its pods and attachments can outlive it.
func (c *Client) getNode(ctx context.Context, node Node) (*corev1.Node, error) {
	if node.Name == "" {
		return nil, errNoNode
	}
	found, err := api.Find(ctx, c.cluster.Client, c.cluster.CoreV1().Nodes().Get, node.Name)
	if err != nil {
		return nil, err
	}
	return found, node.is(found)
}

// nodeSource yields the Node of this name.
func (c *Client) nodeSource(name string) api.Source[*corev1.Node] {
	return api.NewSource(c.cluster.Client, c.cluster.CoreV1().Nodes(), func(node *corev1.Node) (*corev1.Node, bool) {
		return node, node.Name == name
	}).WithField("metadata.name", name)
}
