package noderemove

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// NodeDeleter deletes a Node. The plan repeats the call until it has verified
// that the Node is gone. Implementations are safe for concurrent use.
type NodeDeleter interface {
	// DeleteNode makes one attempt. It succeeds if the Node does not exist.
	DeleteNode(ctx context.Context, req DeleteRequest) error
}

// DeleteRequest identifies a Node. If UID is set, a newer Node with the same
// name is not deleted.
type DeleteRequest struct {
	Name string
	UID  types.UID

	_ [0]func() // not comparable, so that it may gain a list
}

// NodeDeleterFunc adapts a function to a [NodeDeleter].
type NodeDeleterFunc func(ctx context.Context, req DeleteRequest) error

// DeleteNode calls f.
func (f NodeDeleterFunc) DeleteNode(ctx context.Context, req DeleteRequest) error { return f(ctx, req) }

// NewNodeDeleter returns the deleter that a plan uses by default. A custom
// deleter can wrap it.
func NewNodeDeleter(client kubernetes.Interface) NodeDeleter {
	return NodeDeleterFunc(func(ctx context.Context, req DeleteRequest) error {
		var opts metav1.DeleteOptions
		if req.UID != "" {
			opts.Preconditions = &metav1.Preconditions{UID: &req.UID}
		}
		if err := client.CoreV1().Nodes().Delete(ctx, req.Name, opts); !kube.IsGone(err) {
			return err
		}
		return nil
	})
}
