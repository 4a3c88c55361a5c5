package hostedit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
	"github.com/kubenoderemove/kube-noderemove/internal/topology/references"
)

// heartbeat returns the last report of a kubelet that the edit is about to restart.
func (e Editor) heartbeat(ctx context.Context, ref topology.Reference) (time.Time, error) {
	if ref.Change.Kind != references.KubeletConfig || ref.Host.Node == nil {
		return time.Time{}, nil
	}
	node, err := e.Session.Node(ctx, ref.Host.Node.Name)
	return kube.Readiness(node).LastHeartbeatTime.Time, err
}

// kubeletIsBack waits for a restarted kubelet to post the Node's status, which it does when it starts.
func (e Editor) kubeletIsBack(ctx context.Context, m *topology.Machine, before time.Time) error {
	node, err := e.Session.Node(ctx, m.Node.Name)
	if ready := kube.Readiness(node); err == nil && (ready.Status != corev1.ConditionTrue || !ready.LastHeartbeatTime.After(before)) {
		return errors.New("its kubelet has not reported since its restart")
	}
	return err
}

// kubeletHasReported is needed because a kubelet that uses only its own API server loses contact
// while that restarts, and its Node can turn NotReady even after the server is back. The mirror pod
// shows that the kubelet has reached the API since; the Node's Lease, that the Node will stay Ready.
func (e Editor) kubeletHasReported(ctx context.Context, m *topology.Machine, kind references.Kind) error {
	client, program := e.Session.Client, restartedPrograms[kind]
	pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx,
		metav1.ListOptions{LabelSelector: "component=" + program, FieldSelector: "spec.nodeName=" + m.Node.Name})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool {
		_, stale := references.Rewrite(references.File{Kind: kind, Content: kubeadm.FlagsOf(&pod).String()}, e.Gone, "")
		return !stale && !readySince(&pod).IsZero()
	})
	if i < 0 {
		return fmt.Errorf("its kubelet has not reported that the new %s is ready", program)
	}
	// The role that version 1.0 documents may not read this Lease.
	renewal, err := client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, m.Node.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsForbidden(err) && !kube.IsGone(err) {
		return err
	}
	if err == nil && renewal.Spec.RenewTime != nil && renewal.Spec.RenewTime.Time.Before(readySince(&pods.Items[i])) {
		return errors.New("its kubelet has not renewed its Lease since the restart")
	}
	node, err := e.Session.Node(ctx, m.Node.Name)
	if err == nil && kube.Readiness(node).Status != corev1.ConditionTrue {
		return errors.New("its Node is not Ready")
	}
	return err
}

// readySince is zero for a pod that is not ready.
func readySince(pod *corev1.Pod) time.Time {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue {
			return cmp.Or(c.LastTransitionTime.Time, time.Unix(0, 0))
		}
	}
	return time.Time{}
}
