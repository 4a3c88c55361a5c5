package pods

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubenoderemove/kube-noderemove/drain/internal/api"
	"github.com/kubenoderemove/kube-noderemove/internal/fit"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
)

// Replica is what matters of a pod, on any node, that is neither finished nor terminating.
type Replica struct {
	Name
	Owner Controller
	// ControllerUID is that of its direct controller, such as a ReplicaSet.
	ControllerUID types.UID
	Node          string
	Labels        labels.Set
	Created       time.Time
	Release       *Release // nil unless a surge has released it
	Cost          string   // its pod-deletion-cost
	HasRun        bool     // one of its containers has started
	IgnoresCordon bool
	Ready         bool
	ReadySince    time.Time
	Trouble       string // why it is not ready
}

// ReplicasIn yields the replicas of a namespace.
func (c *Cluster) ReplicasIn(namespace string) api.Source[*Replica] {
	return api.NewSource(c.Client, c.CoreV1().Pods(namespace), newReplica)
}

func newReplica(pod *corev1.Pod) (*Replica, bool) {
	r := &Replica{
		Name: NameOf(pod), Owner: ControllerOf(pod), Node: pod.Spec.NodeName, Labels: pod.Labels,
		Created: pod.CreationTimestamp.Time, Release: ReleaseOf(pod), Cost: pod.Annotations[corev1.PodDeletionCost],
		HasRun: pod.Status.Phase == corev1.PodRunning, IgnoresCordon: fit.ToleratesCordon(pod), Trouble: "is not ready",
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		r.ControllerUID = owner.UID
	}
	for _, container := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if waiting := container.State.Waiting; waiting != nil {
			r.Trouble = fmt.Sprintf("is not ready (%s)", waiting.Reason)
		}
	}
	// An init container can wait for the old pod too. A sidecar that runs shows nothing about the others.
	for i, container := range pod.Status.InitContainerStatuses {
		ordinary := i < len(pod.Spec.InitContainers) && pod.Spec.InitContainers[i].RestartPolicy == nil
		r.HasRun = r.HasRun || ordinary && container.State.Running != nil
	}
	for _, condition := range pod.Status.Conditions {
		switch {
		case condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue:
			r.Ready, r.ReadySince = true, condition.LastTransitionTime.Time
		case condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse:
			// The rest of the scheduler's message is about preemption.
			why, _, _ := strings.Cut(cmp.Or(condition.Message, condition.Reason), ". ")
			r.Trouble = "cannot be scheduled: " + why
		}
	}
	return r, IsLive(pod)
}

// Cover is where a controller has a ready pod, apart from the leaving nodes.
type Cover int

// The covers. The zero value also stands for a controller that has not been looked at.
const (
	InService    Cover = iota // on a node that is Ready and not cordoned
	OutOfService              // only on other nodes
	Uncovered
)

// Covers returns the cover of each of the pods' controllers. It stops reading a namespace once all are in service.
func (r *Reader) Covers(ctx context.Context, leaving []Pod) (map[Controller]Cover, error) {
	leaving = Where(leaving, Pod.IsReplicated)
	byNamespace, err := ByNamespace(ctx, leaving, func(ctx context.Context, namespace string) (map[Controller]Cover, error) {
		covers := map[Controller]Cover{}
		for _, p := range Where(leaving, func(p Pod) bool { return p.Namespace == namespace }) {
			covers[p.Owner] = Uncovered
		}
		var nodeErr error
		smallPages := metav1.ListOptions{Limit: 100}
		err := api.EachPage(ctx, r.Client, r.CoreV1().Pods(namespace).List, smallPages, func(page *corev1.PodList) bool {
			nodeErr = r.improve(ctx, covers, page.Items)
			return len(covers) > 0 && nodeErr == nil
		})
		return covers, cmp.Or(err, nodeErr)
	})
	if err != nil {
		return nil, err
	}
	all := map[Controller]Cover{}
	for _, covers := range byNamespace {
		maps.Copy(all, covers)
	}
	return all, nil
}

// improve takes these pods into account, and deletes the controllers that are in service.
func (r *Reader) improve(ctx context.Context, covers map[Controller]Cover, page []corev1.Pod) (err error) {
	for i := range page {
		owner, name := ControllerOf(&page[i]), page[i].Spec.NodeName
		if covers[owner] == InService || !IsServing(&page[i]) || r.Leaving.Has(name) {
			continue
		}
		node := r.Nodes[name]
		if r.Nodes == nil {
			if node, err = api.Find(ctx, r.Client, r.CoreV1().Nodes().Get, name); err != nil {
				return err
			}
		}
		covers[owner] = OutOfService
		if kube.IsReady(node) && !node.Spec.Unschedulable {
			delete(covers, owner)
		}
	}
	return nil
}
