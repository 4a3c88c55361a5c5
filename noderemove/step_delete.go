package noderemove

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/kubenoderemove/kube-noderemove/drain"
	"github.com/kubenoderemove/kube-noderemove/internal/base/reason"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/finding"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/option"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/clusterfacts"
)

// NodeDeleter deletes a Node. The plan repeats the call until it has verified
// that the Node is gone. Implementations are safe for concurrent use.
type NodeDeleter interface {
	// DeleteNode makes one attempt. It succeeds if the Node does not exist.
	DeleteNode(ctx context.Context, req DeleteRequest) error
}

// DeleteRequest identifies a Node. If UID is set, a newer Node with the same
// name is not deleted. If ResourceVersion is set, neither is a Node that has changed.
type DeleteRequest struct {
	Name            string
	UID             types.UID
	ResourceVersion string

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
		opts := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{}}
		if req.UID != "" {
			opts.Preconditions.UID = &req.UID
		}
		if req.ResourceVersion != "" {
			opts.Preconditions.ResourceVersion = &req.ResourceVersion
		}
		if err := client.CoreV1().Nodes().Delete(ctx, req.Name, opts); !kube.IsGone(err) {
			return err
		}
		return nil
	})
}

type deleteStep struct{ baseStep }

func deleteRights(v *survey) []kube.Right {
	if v.cfg.deleter != nil {
		return nil
	}
	return []kube.Right{{Verb: "delete", Resource: "nodes"}}
}

func (s *deleteStep) decide() (Status, string) { return StatusPending, "Node " + s.machine.Node.Name }

func (s *deleteStep) check(out *verdict) {
	if s.isPending() && s.facts.Cluster.Values[clusterfacts.Calico] != "" {
		out.warn(finding.New("calico-record", "Calico keeps a record of it in etcd").
			WithRemedy("afterwards, run calicoctl delete node %s", s.machine.Node.Name))
	}
}

func (s *deleteStep) act(ctx context.Context) (string, error) {
	for try := 0; ; try++ {
		err := s.deleteOnce(ctx)
		switch {
		case err == nil || ctx.Err() != nil || errors.Is(err, ErrPlanOutdated):
			return "", err
		case try == s.cfg.Number(option.DeleteNodeRetries):
			return "", reason.Mark(err, ErrGaveUp)
		}
		s.retrying(err)
		if err := wait.Sleep(ctx, s.cfg.Time(option.DeleteNodeDelay)); err != nil {
			return "", err
		}
	}
}

func (s *deleteStep) deleteOnce(ctx context.Context) error {
	err := s.node.LetWrite(ctx, func(ctx context.Context, node drain.Node) error {
		return s.deleter.DeleteNode(ctx, DeleteRequest{Name: node.Name, UID: node.UID, ResourceVersion: node.ResourceVersion})
	})
	switch readErr := s.node.Refresh(ctx); {
	case s.node.IsGone():
		return nil
	case err != nil:
		return err
	case readErr != nil:
		return fmt.Errorf("checking that the Node is deleted: %w", readErr)
	case len(s.node.Node().Finalizers) > 0:
		return fmt.Errorf("the Node's deletion is blocked by the finalizer %s", strings.Join(s.node.Node().Finalizers, ", "))
	}
	return errors.New("the Node still exists")
}

func (s *deleteStep) summarize(out *summary) {
	out.say(s.node.IsGone(), "it has no Node")
	out.say(!s.node.IsGone() && s.anyStep(wipesHost, StatusDone, StatusAlreadyDone), "its Node still exists")
	switch {
	case !out.Complete || !s.cfg.runs(deletesNode):
	case s.machine.Described:
		out.leave("Remove %s from the inventory.", s.name)
	case s.run.problems.err() != nil && !s.cfg.On(option.IgnoreMissing):
		out.leave("Leave %s out of the next run: it has been removed, so its name is no longer known.", s.name)
	}
}

func (s *deleteStep) passed() string {
	switch {
	case s.node.IsGone() && !slices.Equal(s.machine.Roles, []string{topology.Etcd}):
		return "it has no Node " + s.machine.WantedNodeName() + " any more"
	case !s.node.IsGone() && s.node.Node().DeletionTimestamp != nil:
		return "its Node is being deleted"
	}
	return ""
}
