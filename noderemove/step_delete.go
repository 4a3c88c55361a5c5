package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

func deleteRights(v *survey) []kube.Right {
	if v.cfg.deleter != nil {
		return nil
	}
	return []kube.Right{{Verb: "delete", Resource: "nodes"}}
}

func decideDelete(_ *survey, t *target) (Status, string) {
	return StatusPending, "Node " + t.machine.Node.Name
}

func deleteNode(ctx context.Context, r *run, t *target) (string, error) {
	for try := 0; ; try++ {
		err := wait.DoWithin(ctx, wait.CallTimeout, r.parts.deleter.DeleteNode, DeleteRequest{Name: t.machine.Node.Name, UID: t.machine.Node.UID})
		switch node, readErr := r.parts.sameNode(ctx, t); {
		case kube.IsGone(readErr):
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
