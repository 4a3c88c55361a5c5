package remaining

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

	"github.com/kubenoderemove/kube-noderemove/etcdmember"
	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/kubeadm"
	"github.com/kubenoderemove/kube-noderemove/internal/topology"
)

// awaitRoomForRestart reports whether the cluster comes to a state in which it can bear the edit.
func (ed Editor) awaitRoomForRestart(ctx context.Context, e edit) bool {
	if e.Kind.StaticPod() == "" {
		return true
	}
	ed.Progress("waiting until the other hosts can take over while %s restarts", e.host)
	others := ed.hosts.RemainingControlPlanes().Without(e.host)
	return wait.Until(ctx, restartTimeout, 2*wait.Pause, func(ctx context.Context) error {
		// An interrupted run may have edited another host, whose restart is still to come.
		steady := others.Where(func(m *topology.Machine) bool { return !ed.restartIsDue(ctx, m) })
		if _, err := ed.session.AnyServing(ctx, ed.facts, steady); err != nil || e.Kind != kubeadm.EtcdManifest {
			return err
		}
		if len(steady) < len(others) {
			return errors.New("another member is about to restart")
		}
		state, err := ed.facts.Etcd[0].Status(ctx)
		if err == nil && (!state.HasQuorum || state.Tolerates() < 1) {
			return etcdmember.ErrWouldLoseQuorum
		}
		return err
	}) == nil
}

// restartIsDue means that a manifest on m has been corrected, and its program or its kubelet has not followed yet.
func (ed Editor) restartIsDue(ctx context.Context, m *topology.Machine) bool {
	return m.Host != nil && slices.ContainsFunc(m.Host.Settings(), func(file kubeadm.File) bool {
		return file.Kind.StaticPod() != "" && !ed.isStale(m, file.Kind, file.Content) &&
			(ed.runsCorrected(ctx, m, file.Kind) != nil || ed.kubeletHasReported(ctx, m, file.Kind) != nil)
	})
}

func (ed Editor) isStale(m *topology.Machine, kind kubeadm.Kind, content string) bool {
	return mentions(kubeadm.File{Kind: kind, Content: content}, ed.gone(m, ed.Target))
}

// runsCorrected looks at the process, because the old one goes on answering for a while.
func (ed Editor) runsCorrected(ctx context.Context, m *topology.Machine, kind kubeadm.Kind) error {
	host, err := ed.session.Hosts.Executor(m)
	if err != nil {
		return err
	}
	args, err := kubeadm.RunningArgs(ctx, host, kind.StaticPod())
	if err == nil && (args == "" || ed.isStale(m, kind, args)) {
		return fmt.Errorf("%s is not running with the new settings", kind.StaticPod())
	}
	return err
}

func (ed Editor) healthyAfter(ctx context.Context, e edit, heartbeat time.Time) error {
	m, err := ed.session.ReadAgain(ctx, ed.facts, e.host)
	if err != nil {
		return err
	}
	ed.remember(m)
	kind := e.Kind
	switch {
	case !slices.Contains(m.Host.Settings(), e.corrected()):
		return wait.Final{Err: errors.New("the file's content differs from what was written")}
	case kind == kubeadm.KubeletConfig && m.Node != nil && m.Host.KubeletActive:
		return ed.kubeletIsBack(ctx, m, heartbeat)
	case kind.StaticPod() == "":
		return nil
	}
	if err := ed.runsCorrected(ctx, m, kind); err != nil {
		return err
	}
	if kind == kubeadm.EtcdManifest {
		state, err := ed.facts.Etcd[0].Status(ctx)
		if err != nil {
			return err
		}
		if member, _, _ := state.Find(m.EtcdHost()); !member.Healthy {
			return fmt.Errorf("its etcd is not healthy: %s", member.Problem)
		}
	}
	if m.Node == nil || !m.IsControlPlane() {
		return nil
	}
	if err := ed.session.Serves(ctx, ed.facts, m); err != nil {
		return err
	}
	return ed.kubeletHasReported(ctx, m, kind)
}

// heartbeat returns the last report of a kubelet that the edit is about to restart.
func (ed Editor) heartbeat(ctx context.Context, e edit) (time.Time, error) {
	if e.Kind != kubeadm.KubeletConfig || e.host.Node == nil {
		return time.Time{}, nil
	}
	node, err := ed.session.Node(ctx, e.host.Node.Name)
	return kube.Readiness(node).LastHeartbeatTime.Time, err
}

// kubeletIsBack waits for a restarted kubelet to post the Node's status, which it does when it starts.
func (ed Editor) kubeletIsBack(ctx context.Context, m *topology.Machine, before time.Time) error {
	node, err := ed.session.Node(ctx, m.Node.Name)
	if ready := kube.Readiness(node); err == nil && (ready.Status != corev1.ConditionTrue || !ready.LastHeartbeatTime.After(before)) {
		return errors.New("its kubelet has not reported since its restart")
	}
	return err
}

// kubeletHasReported is needed because a kubelet that uses only its own API server loses contact
// while that restarts, and its Node can turn NotReady even after the server is back. The mirror pod
// shows that the kubelet has reached the API since; the Node's Lease, that the Node will stay Ready.
func (ed Editor) kubeletHasReported(ctx context.Context, m *topology.Machine, kind kubeadm.Kind) error {
	client, program := ed.session.Client, kind.StaticPod()
	pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx,
		metav1.ListOptions{LabelSelector: "component=" + program, FieldSelector: "spec.nodeName=" + m.Node.Name})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool {
		return !ed.isStale(m, kind, kubeadm.FlagsOf(&pod).String()) && !readySince(&pod).IsZero()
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
	node, err := ed.session.Node(ctx, m.Node.Name)
	if err == nil && !kube.IsReady(node) {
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
