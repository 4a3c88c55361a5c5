package clusterfacts

import (
	"context"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kubenoderemove/kube-noderemove/internal/base/wait"
	"github.com/kubenoderemove/kube-noderemove/internal/kube"
	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

// VolumePath is a local or hostPath PersistentVolume.
type VolumePath struct {
	Name string
	// Path is absolute and clean.
	Path string

	// movedFrom names a Node that has the original of a volume which has moved.
	movedFrom string
	affinity  *nodeaffinity.LazyErrorNodeSelector
}

// Volumes are the volumes of a cluster that name a path on a host.
type Volumes []VolumePath

// ListVolumes lists all PersistentVolumes. The result is not nil.
func ListVolumes(ctx context.Context, client kubernetes.Interface) ([]corev1.PersistentVolume, error) {
	all := []corev1.PersistentVolume{}
	err := eachPage(ctx, "", client.CoreV1().PersistentVolumes().List, func(page *corev1.PersistentVolumeList) {
		for _, pv := range page.Items {
			pv.ManagedFields = nil
			all = append(all, pv)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("reading the PersistentVolumes: %w", err)
	}
	return all, nil
}

// VolumePaths is [PathsOf] a new list.
func VolumePaths(ctx context.Context, client kubernetes.Interface) (Volumes, error) {
	all, err := ListVolumes(ctx, client)
	return PathsOf(all), err
}

// PathsOf takes volumes in every phase, since a released volume still holds data.
func PathsOf(all []corev1.PersistentVolume) (volumes Volumes) {
	for _, pv := range all {
		v := VolumePath{Name: pv.Name, movedFrom: pv.Annotations[record.MovedFrom]}
		switch {
		case pv.Spec.Local != nil:
			v.Path = path.Join("/", pv.Spec.Local.Path)
		case pv.Spec.HostPath != nil:
			v.Path = path.Join("/", pv.Spec.HostPath.Path)
		default:
			continue
		}
		if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
			v.affinity = nodeaffinity.NewLazyErrorNodeSelector(affinity.Required)
		}
		volumes = append(volumes, v)
	}
	return volumes
}

// On returns the volumes that may have data on a host. node is nil for a host without a Node.
func (v Volumes) On(node *corev1.Node) Volumes {
	return slices.DeleteFunc(slices.Clone(v), func(v VolumePath) bool { return !v.Admits(node) })
}

// Admits is false only if the volume's node affinity is known to rule the Node out.
func (v VolumePath) Admits(node *corev1.Node) bool {
	if node == nil || v.affinity == nil || v.movedFrom != "" && v.movedFrom == node.Name {
		return true
	}
	// The scheduler and the kubelet match a volume by labels alone, and ignore matchFields.
	matches, err := v.affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: node.Labels}})
	return matches || err != nil
}

// PodHostPaths returns the hostPath volumes of the pods that a drain takes from a Node, each with the name of a pod.
func PodHostPaths(ctx context.Context, client kubernetes.Interface, node string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	pods := map[string]string{}
	onNode := metav1.ListOptions{FieldSelector: "spec.nodeName=" + node}
	err := kube.EachPage(ctx, client.CoreV1().Pods("").List, onNode, func(page *corev1.PodList) bool {
		for _, pod := range page.Items {
			owner := metav1.GetControllerOf(&pod)
			stays := pod.Annotations[corev1.MirrorPodAnnotationKey] != "" || owner != nil && owner.Kind == "DaemonSet"
			for _, v := range pod.Spec.Volumes {
				if v.HostPath != nil && !stays && pod.Spec.NodeName == node {
					pods[path.Join("/", v.HostPath.Path)] = pod.Namespace + "/" + pod.Name
				}
			}
		}
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("reading the pods, whose hostPath volumes the reset must keep: %w", err)
	}
	return pods, nil
}
