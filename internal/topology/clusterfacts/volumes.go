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
)

// VolumePath is a local or hostPath PersistentVolume.
type VolumePath struct {
	Name string
	// Path is absolute and clean.
	Path string

	affinity *nodeaffinity.LazyErrorNodeSelector
}

// Volumes are the volumes of a cluster that name a path on a host.
type Volumes []VolumePath

// VolumePaths lists them in every phase, since a released volume still holds data.
func VolumePaths(ctx context.Context, client kubernetes.Interface) (Volumes, error) {
	var volumes Volumes
	err := eachPage(ctx, "", client.CoreV1().PersistentVolumes().List, func(page *corev1.PersistentVolumeList) {
		for _, pv := range page.Items {
			v := VolumePath{Name: pv.Name}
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
	})
	if err != nil {
		return nil, fmt.Errorf("reading the PersistentVolumes: %w", err)
	}
	return volumes, nil
}

// On returns the volumes that may have data on a host. node is nil for a host without a Node.
func (v Volumes) On(node *corev1.Node) Volumes {
	return slices.DeleteFunc(slices.Clone(v), func(v VolumePath) bool { return !v.Admits(node) })
}

// Admits is false only if the volume's node affinity is known to rule the Node out.
func (v VolumePath) Admits(node *corev1.Node) bool {
	if node == nil || v.affinity == nil {
		return true
	}
	// The scheduler and the kubelet match a volume by labels alone, and ignore matchFields.
	matches, err := v.affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: node.Labels}})
	return matches || err != nil
}
