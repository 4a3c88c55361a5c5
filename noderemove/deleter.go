package noderemove

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/internal/retry"
)

// NodeDeleter deletes a Node. The plan repeats the call until it has read the Node back as absent.
// Implementations are safe for concurrent use.
type NodeDeleter interface {
	// DeleteNode is one try. An absent Node is a success.
	DeleteNode(ctx context.Context, req DeleteRequest) error
}

// DeleteRequest names a Node. With a UID, a newer Node of the same name is left alone.
type DeleteRequest struct {
	Name string
	UID  types.UID

	_ [0]func() // not comparable, so that it may gain a list
}

// NodeDeleterFunc lets a function serve as a [NodeDeleter].
type NodeDeleterFunc func(ctx context.Context, req DeleteRequest) error

// DeleteNode calls f.
func (f NodeDeleterFunc) DeleteNode(ctx context.Context, req DeleteRequest) error { return f(ctx, req) }

// NewNodeDeleter returns the deleter that a plan uses by default, for another one to build on.
func NewNodeDeleter(client kubernetes.Interface) NodeDeleter {
	return NodeDeleterFunc(func(ctx context.Context, req DeleteRequest) error {
		var opts metav1.DeleteOptions
		if req.UID != "" {
			opts.Preconditions = &metav1.Preconditions{UID: &req.UID}
		}
		if err := client.CoreV1().Nodes().Delete(ctx, req.Name, opts); !apierrors.IsNotFound(err) {
			return err
		}
		return nil
	})
}

func (r *run) deleteNode(ctx context.Context, t *target) (string, error) {
	for try := 0; ; try++ {
		err := withinDo(ctx, callTimeout, func(ctx context.Context) error {
			return r.deleter.DeleteNode(ctx, DeleteRequest{Name: t.node.Name, UID: t.node.UID})
		})
		switch node, readErr := r.sameNode(ctx, t); {
		case apierrors.IsNotFound(readErr):
			return "", nil
		case errors.Is(readErr, ErrPlanOutdated):
			return "", readErr
		case err != nil:
		case readErr != nil:
			err = fmt.Errorf("reading the Node back: %w", readErr)
		case len(node.Finalizers) > 0:
			err = fmt.Errorf("the Node is held by the finalizer %s", strings.Join(node.Finalizers, ", "))
		default:
			err = errors.New("the Node is still there")
		}
		if try == r.cfg.deleteRetries || ctx.Err() != nil {
			return "", err
		}
		r.retrying(t, StepDelete, err)
		if err := retry.Sleep(ctx, r.cfg.deleteDelay); err != nil {
			return "", err
		}
	}
}
