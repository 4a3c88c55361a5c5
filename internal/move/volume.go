package move

import (
	"cmp"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"

	"github.com/kubenoderemove/kube-noderemove/internal/record"
)

const (
	localPathNode     = "local.path.provisioner/selected-node"
	staticProvisioner = "local-volume-provisioner-"
)

func describe(pv *corev1.PersistentVolume, from, to string) Volume {
	return Volume{Name: pv.Name, Claim: claimOf(pv), Path: pathOf(pv), From: from, To: to}
}

func claimOf(pv *corev1.PersistentVolume) string {
	if pv.Spec.ClaimRef == nil {
		return ""
	}
	return pv.Spec.ClaimRef.Namespace + "/" + pv.Spec.ClaimRef.Name
}

// pathOf is empty unless it is a local or hostPath volume.
func pathOf(pv *corev1.PersistentVolume) string {
	switch {
	case pv.Spec.Local != nil:
		return path.Join("/", pv.Spec.Local.Path)
	case pv.Spec.HostPath != nil:
		return path.Join("/", pv.Spec.HostPath.Path)
	}
	return ""
}

func isWithin(inner, outer string) bool {
	return strings.HasPrefix(inner+"/", strings.TrimSuffix(outer, "/")+"/")
}

func hasAffinity(pv *corev1.PersistentVolume) bool {
	return pv.Spec.NodeAffinity != nil && pv.Spec.NodeAffinity.Required != nil
}

func admits(pv *corev1.PersistentVolume, node *corev1.Node) bool {
	return volume.CheckNodeAffinity(pv, node.Labels) == nil
}

// hasLeft reports whether a move off the Node has pointed the volume elsewhere.
func hasLeft(pv *corev1.PersistentVolume, from *corev1.Node) bool {
	return pv.Annotations[record.MovedFrom] == from.Name && !admits(pv, from)
}

// affinityTo has the form from which local-path-provisioner reads the node to clean.
func affinityTo(node *corev1.Node) *corev1.VolumeNodeAffinity {
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{
			Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels[corev1.LabelHostname]},
		}},
	}}}}
}

// savedFrom returns what it takes to create the volume again, pinned to the Node if it was not pinned.
func savedFrom(pv *corev1.PersistentVolume, node *corev1.Node) *corev1.PersistentVolume {
	pv = pv.DeepCopy()
	pv.Spec.ClaimRef.ResourceVersion = ""
	if !hasAffinity(pv) {
		pv.Spec.NodeAffinity = affinityTo(node)
	}
	return &corev1.PersistentVolume{Spec: pv.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: pv.Name, Labels: pv.Labels, Annotations: pv.Annotations, OwnerReferences: pv.OwnerReferences, Finalizers: pv.Finalizers,
	}}
}

// relocated returns the volume as its provisioner would have made it on the other Node.
func relocated(pv *corev1.PersistentVolume, from, to *corev1.Node) *corev1.PersistentVolume {
	pv = pv.DeepCopy()
	pv.Spec.NodeAffinity = affinityTo(to)
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, record.MovedFrom, from.Name)
	if pv.Annotations[localPathNode] != "" {
		pv.Annotations[localPathNode] = to.Name
	}
	// Each node's static provisioner cleans the volumes that carry its name, which may end with the Node's UID.
	switch name := pv.Annotations[volume.AnnDynamicallyProvisioned]; {
	case name == staticProvisioner+from.Name:
		pv.Annotations[volume.AnnDynamicallyProvisioned] = staticProvisioner + to.Name
	case strings.HasPrefix(name, staticProvisioner+from.Name+"-"):
		pv.Annotations[volume.AnnDynamicallyProvisioned] = staticProvisioner + to.Name + "-" + string(to.UID)
	}
	for key, value := range pv.Labels {
		if value == from.Labels[key] {
			pv.Labels[key] = cmp.Or(to.Labels[key], value)
		}
	}
	for i := range pv.OwnerReferences {
		if owner := &pv.OwnerReferences[i]; owner.Kind == "Node" && owner.Name == from.Name {
			owner.Name, owner.UID = to.Name, to.UID
		}
	}
	return pv
}

// reservationFor names a claim that never exists, and so keeps every real one away from a spare volume.
func reservationFor(pv *corev1.PersistentVolume) *corev1.ObjectReference {
	return &corev1.ObjectReference{Namespace: metav1.NamespaceSystem, Name: "noderemove-move-" + pv.Name}
}

func isReservedFor(spare, pv *corev1.PersistentVolume) bool {
	return spare.Spec.ClaimRef != nil && spare.Spec.ClaimRef.Name == reservationFor(pv).Name && spare.Spec.ClaimRef.UID == ""
}

// overlaps reports whether another volume has files on the Node that pv would have there too.
func overlaps(other, pv *corev1.PersistentVolume, node *corev1.Node) bool {
	theirs, ours := pathOf(other), pathOf(pv)
	return other.Name != pv.Name && theirs != "" && (isWithin(theirs, ours) || isWithin(ours, theirs)) && admits(other, node)
}

// isSpareFor reports whether another volume only offers pv's directory to future claims, as the
// static provisioner does with each empty disk. The moved volume takes its place.
func isSpareFor(other, pv *corev1.PersistentVolume) bool {
	return pathOf(other) == pathOf(pv) && hasAffinity(other) && (other.Spec.ClaimRef == nil || isReservedFor(other, pv))
}
