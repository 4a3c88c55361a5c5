package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubenoderemove/kube-noderemove/internal/gather"
	"github.com/kubenoderemove/kube-noderemove/internal/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/retry"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/wait"
)

func deleteRights(v *survey) []gather.Right {
	if v.cfg.deleter != nil {
		return nil
	}
	return []gather.Right{{Verb: "delete", Resource: "nodes"}}
}

func decideDelete(_ *survey, t *target) (Status, string) {
	return StatusPending, "Node " + t.machine.Node.Name
}

func deleteNode(ctx context.Context, r *run, t *target) (string, error) {
	for try := 0; ; try++ {
		err := retry.DoWithin(ctx, retry.CallTimeout, r.parts.deleter.DeleteNode, DeleteRequest{Name: t.machine.Node.Name, UID: t.machine.Node.UID})
		switch node, readErr := r.parts.sameNode(ctx, t); {
		case apierrors.IsNotFound(readErr):
			return "", nil
		case errors.Is(readErr, ErrPlanOutdated):
			return "", readErr
		case err != nil:
		case readErr != nil:
			err = fmt.Errorf("checking that the Node is deleted: %w", readErr)
		case len(node.Finalizers) > 0:
			err = fmt.Errorf("the Node's deletion is blocked by the finalizer %s", strings.Join(node.Finalizers, ", "))
		default:
			err = errors.New("the Node still exists")
		}
		if ctx.Err() != nil {
			return "", err
		} else if try == r.cfg.deleteRetries {
			return "", reason.Mark(err, ErrGaveUp)
		}
		r.journal.retrying(t.name, StepDelete, err)
		if err := wait.Sleep(ctx, r.cfg.deleteDelay); err != nil {
			return "", err
		}
	}
}

func nodeIsDeleted(_ *survey, t *target) string {
	switch m := t.machine; {
	case m.Node != nil && m.Node.DeletionTimestamp != nil:
		return "its Node is being deleted"
	case m.Node == nil && !slices.Equal(m.Roles, []string{topology.Etcd}):
		return "it has no Node " + m.WantedNodeName() + " any more"
	}
	return ""
}
